"""The readers on what the tools themselves print, against the same figures from another source."""

import ensurepip
import json
import os
import platform
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

from matrix.progress import Progress
from matrix.provision.build import provision
from matrix.provision.plan import resolve_environments
from matrix.share.pasted.parse import parse_pasted, read_pasted_file
from matrix.share.pasted.reader import LatencyStatistic
from matrix.spec.load import load_spec
from runner import fingerprint

BENCHMARK_APP = """
import sys
sys.modules["openvino_telemetry"] = None
from openvino.tools.benchmark.main import main
main()
"""


def read(*command, **options):
    english = os.environ | {"LC_ALL": "C", "PYTHONUNBUFFERED": "1"}
    said = subprocess.run(
        command, env=english, check=True, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options
    )  # fmt: skip
    return parse_pasted(said.stdout, "a")


def test_lscpu_agrees_with_a_fingerprint_flat_or_wrapped_by_a_terminal(needs):
    needs(shutil.which("lscpu") and shutil.which("script"), "lscpu and script")
    flat, own = read("lscpu"), fingerprint.machine_facts()
    for key in ("cpu.architecture", "cpu.features"):
        assert flat.facts[key] == own[key]
    wrapped = read("script", "-qc", "stty cols 80; lscpu", "/dev/null", stdin=subprocess.DEVNULL)
    assert (wrapped.facts, wrapped.notes) == (flat.facts, [])


def test_docker_info_agrees_with_the_daemon(docker, needs):
    needs(shutil.which("docker"), "the docker command")
    facts, info = read("docker", "info").facts, docker.info()
    assert facts["docker.Server Version"] == info["ServerVersion"]
    assert facts["docker.CPUs"] == str(info["NCPU"])
    assert facts["docker.Runtimes"].split() == sorted(info["Runtimes"])


@pytest.mark.parametrize("command", ["list", "freeze"])
def test_a_package_list_agrees_with_what_is_installed(command):
    facts = read(sys.executable, "-m", "uv", "pip", command, "--python", sys.executable).facts
    for name in ("numpy", "onnxruntime", "typing-extensions"):
        assert facts[f"packages.{name}"] == metadata.version(name)


@pytest.mark.parametrize("form", ["", "-v", "--format=json", "--format=freeze"])
def test_pips_own_list_agrees_with_what_is_installed(tmp_path, form):
    wheel = next((Path(ensurepip.__file__).parent / "_bundled").glob("pip-*.whl"), None)
    if not wheel:
        pytest.skip("this Python comes without pip")
    installed = {"opencv_python": "4.6.0.66", "torch": "2.5.1+cpu", "pytz": "2024.1"}
    for name, version in installed.items():
        folder = tmp_path / f"{name}-{version}.dist-info"
        folder.mkdir()
        (folder / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    options = ["--disable-pip-version-check", "--path", tmp_path, *form.split()]
    pasted = read(sys.executable, wheel / "pip", "list", *options)
    assert pasted.facts == {f"packages.{k.replace('_', '-')}": v for k, v in installed.items()}


@pytest.mark.parametrize("command", ["list", "list --json", "list --explicit", "env export"])
@pytest.mark.parametrize("tool", ["micromamba", pytest.param("conda", marks=pytest.mark.slow)])
def test_condas_lists_agree_with_its_records(tmp_path, tool, command):
    if not shutil.which(tool):
        pytest.skip(f"needs {tool}")
    records = {"libblas": ("3.9.0", "20_linux64_mkl"), "_openmp_mutex": ("4.5", "2_gnu")}
    (tmp_path / "conda-meta").mkdir()
    (tmp_path / "conda-meta/history").touch()
    for name, (version, build) in records.items():
        file, channel = f"{name}-{version}-{build}", "https://example.invalid/forge/linux-64"
        record = {"name": name, "version": version, "build": build, "build_number": 0, "depends": []}  # fmt: skip
        record |= {"channel": channel, "fn": f"{file}.conda", "url": f"{channel}/{file}.conda"}
        (tmp_path / f"conda-meta/{file}.json").write_text(json.dumps(record))
    pasted = read(tool, *command.split(), "-p", tmp_path)
    assert pasted.facts == {f"packages.conda:{k}": "=".join(v) for k, v in records.items()}


@pytest.mark.slow
def test_collect_env_agrees_with_what_is_installed():
    pasted = read(sys.executable, "-m", "torch.utils.collect_env")
    assert pasted.kinds == ["collect_env", "lscpu"]
    assert pasted.facts["python.version"] == platform.python_version()
    assert pasted.facts["packages.onnxruntime"] == metadata.version("onnxruntime")


def test_pytorchs_table_agrees_with_its_events():
    import torch

    model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.ReLU())
    options = {"record_shapes": True, "profile_memory": True, "with_flops": True}
    with torch.profiler.profile(**options) as profile, torch.profiler.record_function("my model"):
        for size in (16, 16, 32):
            model(torch.ones(1, 3, size, size))
    averages = profile.key_averages()
    pasted = parse_pasted(averages.table(row_limit=-1), "a")
    own = {event.key: event.self_cpu_time_total / 1e3 for event in averages}
    assert pasted.ms == pytest.approx(own, rel=1e-3, abs=1e-6)
    assert (pasted.calls["aten::conv2d"], pasted.complete, pasted.notes) == (3, True, [])
    for other in (profile.key_averages(group_by_input_shape=True), profile.events()):
        grouped = parse_pasted(other.table(row_limit=-1), "a")
        assert sum(grouped.ms.values()) == pytest.approx(sum(own.values()), rel=1e-3)
    assert not parse_pasted(averages.table(row_limit=1, sort_by="count"), "a").complete


@pytest.mark.slow
def test_benchmark_app_prints_what_its_reports_hold(matrix, tiny_model):
    spec = matrix.write("spec.yaml", f"model: {tiny_model}\nengine: openvino")
    python = provision(
        resolve_environments(load_spec(spec, lambda: "venv").environments), Progress()
    )["default"].python
    options = f"-m {tiny_model} -niter 20 -hint latency -pc -report_type average_counters"
    printed = read(*python, "-c", BENCHMARK_APP, *options.split(), cwd=matrix.folder)
    report, counters = (
        parse_pasted(read_pasted_file(matrix.folder / f"benchmark{part}_report.csv"), "a")
        for part in ("", "_average_counters")
    )
    assert (
        printed.figures[LatencyStatistic.THROUGHPUT] == report.figures[LatencyStatistic.THROUGHPUT]
    )
    assert printed.figures[LatencyStatistic.MEAN] == pytest.approx(
        report.figures.get(LatencyStatistic.MEAN, 0), abs=0.006
    )
    assert sorted(printed.ms.values()) == sorted(counters.ms.values())
    assert printed.complete and "MatMul" in printed.operators.values()
