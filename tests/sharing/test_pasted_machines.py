"""What differs between two pasted descriptions of machines."""

import pytest

from matrix.errors import MatrixError
from matrix.share.pasted.parse import parse_pasted
from matrix.share.single_samples import compare_single_samples


@pytest.fixture
def sample(samples):
    return lambda name: (samples / "tools" / name).read_text("utf-8")


def changes(first, second):
    summary = compare_single_samples(
        ("a", "b"), (parse_pasted(first, "a"), parse_pasted(second, "b"))
    )
    (found,) = summary.comparisons
    assert not found.layers
    return {item.key: (item.baseline, item.candidate) for item in found.differences}


@pytest.mark.parametrize(
    ("name", "old", "new", "expected"),
    [
        ("conda_list.txt", "openblas", "mkl", {"packages.conda:libblas": ("3.9.0=20_linux64_openblas", "3.9.0=20_linux64_mkl")}),
        ("collect_env.txt", "1.18.1", "1.20.1", {"packages.onnxruntime-gpu": ("1.18.1", "1.20.1")}),
        ("collect_env.txt", "[pip3] numpy==1.26.4\n", "", {"packages.numpy": ("1.26.4", None)}),
        ("lscpu.txt", " 8\n", " 2\n", {"cpu.count": ("8", "2")}),
        ("lscpu.txt", "4400.31", "4399.99", {}),
        ("lscpu.txt", "fpu sse2", "sse2 fpu", {}),
        ("docker_info.txt", "CPUs: 12", "CPUs: 2", {"docker.CPUs": ("12", "2")}),
        ("docker_info.txt", "runc nvidia", "nvidia runc", {}),
        ("docker_info.txt", "Containers: 7", "Containers: 9", {}),
        ("nvidia_smi.txt", "550.54.15", "535.54.03", {"gpu.driver": ("550.54.15", "535.54.03")}),
        ("nvidia_smi.txt", "12W /   72W |     310MiB", "70W /   72W |    9000MiB", {}),
        ("build_information.txt", "FP16 AVX AVX2", "AVX FP16 AVX2", {}),
        ("build_information.txt", "6.5.0-generic", "5.15.0-WSL2", {"build.Platform.Host": ("Linux 6.5.0-generic x86_64", "Linux 5.15.0-WSL2 x86_64")}),
        ("build_information.txt", "-O3 -O2", "-O2 -O3", {"build.C/C++.C++ flags (Release)": ("-O3 -O2", "-O2 -O3")}),
    ],
)  # fmt: skip
def test_only_what_changed_differs(sample, name, old, new, expected):
    assert old in sample(name)
    assert changes(sample(name), sample(name).replace(old, new)) == expected


def test_a_few_lines_are_enough():
    lscpu = "Architecture: x86_64\nCPU(s): {}\nModel: 85\nStepping: 7"
    assert changes(lscpu.format(8), lscpu.format(2)) == {"cpu.count": ("8", "2")}
    conda = "libblas  3.9.0  h1a2b3c4_{}  conda-forge"
    assert [*changes(conda.format("mkl"), conda.format("blis"))] == ["packages.conda:libblas"]


def test_different_listings_compare_only_what_both_have(sample, samples, compared):
    pip = "numpy==2.0.0\nrich==13.0\nmkl==2024.0"
    assert changes(sample("collect_env.txt"), pip) == {
        "packages.numpy": ("1.26.4", "2.0.0"),
        "packages.mkl": ("2023.1.0", "2024.0"),
    }
    assert changes(sample("nvidia_smi.txt"), sample("nvidia_smi.csv")) == {}
    summary = compared(samples / "tools/lscpu.txt", samples / "format-1/stem.capture.json")
    keys = {item.key for item in summary.comparisons[0].differences}
    assert keys == {"cpu.count", "cpu.model", "cpu.features"}


def test_nvidia_smi_on_windows_with_a_new_driver_and_a_cut_name():
    text = (
        "| NVIDIA-SMI 610.10     KMD Version: 610.10     CUDA UMD Version: 13.3 |\n"
        "|   0  NVIDIA GeForce RTX 4070 ...  WDDM  |   00000000:01:00.0  On |      N/A |\n"
        "| N/A   40C    P8      3W /  N/A |    10MiB /   8188MiB |   0%  Default |\n"
    )
    assert parse_pasted(text, "a").facts == {
        "gpu.driver": "610.10",
        "gpu.cuda": "13.3",
        "gpu.name": "NVIDIA GeForce RTX 4070 ...",
        "gpu.driver_model": "WDDM",
        "gpu.memory_mb": "8188",
        "gpu.count": "1",
    }
    listed = "GPU 0: NVIDIA GeForce RTX {} Laptop GPU (UUID: GPU-0)"
    assert changes(text, listed.format(4070)) == {}
    assert [*changes(text, listed.format(4060))] == ["gpu.name"]


def test_collect_env_on_windows_names_the_processor():
    text = "PyTorch version: 2.2.0\nIs debug build: False\n\nCPU:\nArchitecture=9\nDeviceID=CPU0\nName=Intel(R) Core(TM) i7-8700"
    assert parse_pasted(text, "a").facts["cpu.model"] == "Intel(R) Core(TM) i7-8700"


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("lscpu.txt", " 8\n", " 2\n"),
        ("docker_info.txt", "CPUs: 12", "CPUs: 2"),
        ("conda_list.txt", "openblas", "mkl"),
        ("collect_env.txt", "2.2.0", "2.3.0"),
        ("nvidia_smi.txt", "550.54.15", "535.54.03"),
        ("build_information.txt", "4.9.0", "4.8.0"),
    ],
)
def test_two_machines_in_one_file_are_refused(sample, name, old, new):
    with pytest.raises(MatrixError, match=r"a:\d+: .* Keep one"):
        parse_pasted(sample(name) + sample(name).replace(old, new), "a")


def test_no_credential_is_kept():
    text = "tools @ git+https://me:hunter2-token@example.org/tools.git\nexport TOKEN=hunter2-token"
    assert "hunter2" not in repr(parse_pasted(text, "a"))
