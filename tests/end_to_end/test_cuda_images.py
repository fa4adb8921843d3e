"""The CUDA examples, built as users build them, on the stand-ins of .ci/cuda-images."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from matrix.launch.launchers.gpu_passthrough import runner_script
from matrix.machine.lookup import LOCAL_MACHINE
from matrix.workload.model import load_model
from tests.end_to_end import servers

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(bool(LOCAL_MACHINE.gpus), reason="this machine has a GPU"),
]
EXAMPLES = Path(__file__).parents[2] / "examples"
DRIVER = "/usr/local/nvidia/lib64"
FIRST_INFERENCE = """
import sys
sys.path.insert(0, "/repository")
from runner.channel import RunnerError
from runner.engines import import_engine
job = {"device": "cuda", "gpu_number": 0, "options": {}, "threads": 0, "precision": None, "tensorrt_cache": None, "custom_ops": [], "run_options": {}}
try:
    import_engine(sys.argv[1]).open_engine(job, {"path": "/model.onnx"}, False)
except RunnerError as refusal:
    print("Refused:", refusal)
"""


@pytest.fixture
def in_image(docker, needs):
    """Runs Python with the real libcuda, mounted as the container toolkit would, and no GPU."""
    needs(os.environ.get("MATRIX_TEST_DRIVER"), 'eval "$(.ci/cuda-images)"')
    mounts = {
        os.environ["MATRIX_TEST_DRIVER"]: DRIVER,
        EXAMPLES.parent: "/repository",
        load_model("builtin:detector").files.path: "/model.onnx",
    }

    def in_image(image, code, *arguments, before="true"):
        command = ["sh", "-c", f'{before}; exec python -c "$@" 2>&1', "sh", code, *arguments]
        container = docker.containers.run(
            image,
            command,
            volumes=[f"{source}:{target}:ro" for source, target in mounts.items()],
            environment={"LD_LIBRARY_PATH": DRIVER},
            network_mode="none",
            detach=True,
        )
        try:
            return container.wait()["StatusCode"], container.logs().decode()
        finally:
            container.remove()

    return in_image


def build_example(matrix, name, added=""):
    """Its images, after a run without a GPU has failed for that reason and timed nothing."""
    matrix.write("spec.yaml", (EXAMPLES / name).read_text() + added)
    built = matrix.json("build", "spec.yaml", env={"MATRIX_LAUNCHER": "docker"})["environments"]
    summary = matrix.json("run", "spec.yaml", code=3)
    errors = [item["error"] for item in summary["environments"] if item["launcher"] == "docker"]
    assert errors and all(error.startswith("no GPU, so nothing") for error in errors)
    assert summary["measurements"] == []
    return list(dict.fromkeys(item["image"] for item in built if item["image"]))


def assert_only_the_gpu_is_missing(in_image, image, engine, module):
    code, loaded = in_image(image, runner_script("cuda_libraries"), module)
    assert code == 0 and "libcudnn_cnn" in loaded and "libnvrtc-builtins" in loaded, loaded
    _, said = in_image(image, FIRST_INFERENCE, engine)
    assert "the driver finds no GPU" in said.partition("Refused:")[2], said
    assert "cannot open shared object" not in said and "undefined symbol" not in said


def assert_cuda_is_found_in_wheels(in_image, image):
    """As in a user's own virtualenv: the wheels lie beside onnxruntime, unknown to the loader."""
    site = "$(python -c 'import onnxruntime as o; print(o.__path__[0])')/.."
    hide = f'ln -s "$(find / -xdev -path "*/nvidia/cudnn" -printf %h -quit)" {site}/nvidia'
    hide += "; rm /etc/ld.so.cache"
    code, said = in_image(image, runner_script("cuda_libraries"), "onnxruntime", before=hide)
    assert code != 0 and "cannot open shared object" in said, said
    loaded = "print(open('/proc/self/maps').read())"
    _, said = in_image(image, FIRST_INFERENCE + loaded, "onnxruntime", before=hide)
    assert "cannot open shared object" not in said and "libcudnn.so.9" in said, said


def test_the_upgrade_check(matrix, in_image):
    images = build_example(matrix, "cuda.yaml")
    assert len(images) == 3
    for image in images:
        assert_only_the_gpu_is_missing(in_image, image, "onnxruntime", "onnxruntime")
        assert_cuda_is_found_in_wheels(in_image, image)


def test_the_wheel_image_runs_a_real_model_on_the_cpu(matrix, docker):
    spec = (EXAMPLES / "cuda.yaml").read_text().replace("device: cuda", "device: cpu")
    model = "hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx"
    summary = matrix.run(spec.replace("builtin:detector", model) + "threads: 1\nbudget: 1s")
    assert [item["runtime"] for item in summary["measurements"]] == [
        f"onnxruntime {release}" for release in ("1.22.0", "1.26.0", "1.32.0")
    ]
    assert {item["outputs"] for item in summary["comparisons"]} == {"match"}
    assert (matrix.folder / summary["folder"] / "report.html").is_file()


def test_onnxruntime_on_a_cuda_image(matrix, in_image):
    matrix.write("spec.yaml", "{model: 'builtin:stem', device: cuda, cuda: 11.8}")
    image = matrix.json("build", "spec.yaml")["environments"][0]["image"]
    assert_only_the_gpu_is_missing(in_image, image, "onnxruntime", "onnxruntime")


def test_opencv_keeps_the_images_held_cudnn(matrix, in_image):
    only_the_baseline = "environments: {first: {cuda: {version: 11.8, arch: [8.6]}, opencv.flags: {WITH_IPP: OFF, WITH_TBB: ON}}}"
    [image] = build_example(matrix, "cuda-opencv.yaml", only_the_baseline)
    assert_only_the_gpu_is_missing(in_image, image, "opencv", "cv2")
    _, said = in_image(image, "pass", before="dpkg-query -W libcudnn8 libtbb12")
    assert "+cuda11.8" in said and "libtbb12" in said


def test_the_wsl2_report_finds_what_cudnn_opens_by_name(matrix, in_image):
    [image] = build_example(matrix, "wsl2-vs-docker.yaml", "cuda.arch: [8.6]")
    assert_only_the_gpu_is_missing(in_image, image, "opencv", "cv2")
    unlink = "rm /usr/local/cuda/lib64/libnvrtc.so; ldconfig"
    code, said = in_image(image, runner_script("cuda_libraries"), "cv2", before=unlink)
    assert code != 0 and "libnvrtc.so" in said


def test_tensorrt_libraries_reach_the_loader(matrix, in_image, tmp_path):
    """The wheel is a stand-in with the real one's layout."""
    library = tmp_path / "libnvinfer.so.10"
    source = b"int getInferLibVersion() { return 100800; }"
    command = ["cc", "-shared", "-xc", "-", f"-Wl,-soname,{library.name}", "-o", library]
    subprocess.run(command, input=source, check=True)
    name, folder = "tensorrt_cu11_libs-10.8.0", tmp_path / "index/tensorrt-cu11-libs"
    folder.mkdir(parents=True)
    with zipfile.ZipFile(folder / f"{name}-py3-none-any.whl", "w") as wheel:
        wheel.write(library, f"tensorrt_libs/{library.name}")
        about = "Metadata-Version: 2.1\nName: tensorrt-cu11-libs\nVersion: 10.8.0\n"
        wheel.writestr(f"{name}.dist-info/METADATA", about)
        wheel.writestr(f"{name}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{name}.dist-info/RECORD", "")
    port = servers.free_port()
    server = [sys.executable, "-m", "http.server", "-b", "127.0.0.1", "-d", folder.parent, port]
    with servers.serving(server, tmp_path / "log", lambda: servers.listens(port)):
        url = f"http://127.0.0.1:{port}"
        spec = {"model": "builtin:stem", "device": "tensorrt", "cuda": "11.8", "tensorrt": "10.8"}
        matrix.write("spec.yaml", json.dumps({**spec, "indexes": url}))
        image = matrix.json("build", "spec.yaml")["environments"][0]["image"]
    code = "import sys; sys.path.insert(0, '/repository'); from runner import tensorrt_cache; print(tensorrt_cache.library_version())"
    assert in_image(image, code)[1].split()[-1] == "100800"
