"""Windows Python under Wine, which .ci/systems/windows installs. No time here means anything."""

import io
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import zipfile
from importlib import resources
from pathlib import Path

import pytest

from matrix.workload.builtin import build_stem_model
from tests.conftest import Matrix
from tests.end_to_end.observing import count
from tests.end_to_end.servers import wait_for
from tests.systems.wine import linux_side

pytestmark = pytest.mark.slow
EXAMPLES = Path(__file__).parents[2] / "examples"
WINDOWS_SIDE = Path(__file__).parent / "wine/windows_side.py"
HOME = Path(os.environ.get("MATRIX_TEST_WINE", "missing"))
WINE = HOME / "wine"
PYTHON = r"Z:\opt\python\python.exe"
TWO_HOSTS = "model: builtin:stem\nlauncher: host\nthreads: 1\nmatrix: {env.SIDE: [a, b]}\n"


def on_windows(path):
    return "Z:" + str(path).replace("/", "\\")


class WineProcess(subprocess.Popen):
    """Wine may start its services under any program, and they would hold a pipe for errors open."""

    def __init__(self, command, **options):
        self._errors = tempfile.TemporaryFile("w+", encoding="utf-8")  # noqa: SIM115
        super().__init__(command, **{"stderr": self._errors, **options})

    def communicate(self):
        output, _ = super().communicate()
        with self._errors:
            self._errors.seek(0)
            return output, self._errors.read()


class WindowsMatrix(Matrix):
    def __init__(self, folder, cache):
        super().__init__(folder)
        self.variables = {name: os.environ[name] for name in ("PATH", "HOME")}
        self.variables |= {
            "MATRIX_CACHE": on_windows(cache),
            "SSL_CERT_FILE": on_windows("/etc/ssl/certs/ca-certificates.crt"),
        }

    def python(self, *arguments, env=None, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
        return WineProcess(
            [WINE, PYTHON, *map(str, arguments)],
            cwd=self.folder,
            env={**self.variables, **(env or {})},
            encoding="utf-8",
            **{**pipes, **options},
        )

    def start(self, *arguments, **options):
        return self.python("-m", "matrix", *arguments, **options)

    def run(self, spec, *arguments, **options):
        return super().run(f"{spec}\nbudget: 1s", *arguments, **options)


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    if not WINE.exists():
        pytest.skip("needs .ci/systems/windows")
    # It keeps Wine's server up between the tests.
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([WINE, "cmd"], cwd="/tmp", **pipes) as first:
        assert first.stdout.readline()
        yield tmp_path_factory.mktemp("cache") / "Zoë Ångström 李"


@pytest.fixture
def windows(tmp_path, cache):
    folder = tmp_path / "Mes modèles 模型"
    folder.mkdir()
    return WindowsMatrix(folder, cache)


@pytest.fixture
def wsl(windows, tmp_path):
    programs = tmp_path / "programs"
    programs.mkdir()
    shutil.copy(WINDOWS_SIDE, programs)
    # As pip makes a script into a program: its launcher, a Python's name, and a zip file.
    launcher = resources.files("pip._vendor.distlib").joinpath("t64.exe").read_bytes()
    script = io.BytesIO()
    with zipfile.ZipFile(script, "w") as archive:
        archive.write(WINDOWS_SIDE, "__main__.py")
    (programs / "wsl.exe").write_bytes(launcher + f"#!{PYTHON}\n".encode() + script.getvalue())
    with linux_side.distribution({"MATRIX_CACHE": str(tmp_path / "linux")}) as port:
        windows.variables |= {"WINEPATH": on_windows(programs), "STAND_IN_WSL_PORT": str(port)}
        yield programs


@pytest.fixture
def desktop(windows, wsl, docker):
    with linux_side.daemon(os.environ["DOCKER_HOST"].removeprefix("unix://")) as port:
        script = on_windows(wsl / WINDOWS_SIDE.name)
        with windows.python(script, "docker", port, stdin=subprocess.PIPE) as pipe:
            assert "listening" in pipe.stdout.readline()
            windows.variables["MATRIX_BASE"] = os.environ["MATRIX_BASE"]
            yield


def facts_of(folder):
    found = {}
    for path in sorted(folder.glob("environments/*/*.json")):
        fingerprint = json.loads(path.read_bytes())
        found[fingerprint["environment"]] = fingerprint["facts"]
    return found


def assert_paired_and_alike(summary, pairs):
    assert [item["error"] for item in summary["environments"]] == [None] * (pairs + 1)
    found = [(item["paired"], item["outputs"]) for item in summary["comparisons"]]
    assert found == [(True, "match")] * pairs


def test_the_quickstart_builds_virtualenvs_and_says_that_it_was_emulated(windows):
    summary = windows.run((EXAMPLES / "quickstart.yaml").read_text(), "--out", "out")
    assert_paired_and_alike(summary, 1)
    assert {item["launcher"] for item in summary["environments"]} == {"venv"}
    assert summary["comparisons"][0]["verdict"] == "inconclusive"
    assert "Wine" in " ".join(summary["warnings"])
    for facts in facts_of(windows.folder / "out").values():
        assert facts["emulator"] == "Wine" and "Family" not in facts["cpu.model"]
    assert "Wine" in windows("report", "out").stdout
    windows("bundle", "out", "--out", "ticket.zip")
    assert Matrix(windows.folder).json("report", "ticket.zip")["comparisons"][0]["paired"]


def test_each_engine_opens_a_model_whose_path_is_not_ascii(windows):
    spec = "model: builtin:stem\nlauncher: host\nmatrix: {engine: [onnxruntime, opencv]}"
    summary = windows.run(spec)
    assert_paired_and_alike(summary, 1)
    assert [item["cpu_ms"] for item in summary["measurements"]] == [None] * 2


def test_cpu_time_is_taken_over_many_ticks(windows):
    windows.run(f"{TWO_HOSTS}metric: cpu", "--out", "out")
    samples = map(json.loads, (windows.folder / "out/samples.jsonl").read_text().splitlines())
    blocks = [sample["block"] for sample in samples if sample.get("block")]
    assert blocks and all(
        block["cpu_ns"] and block["lanes"][0]["wall_ns"] > 1.5e9 for block in blocks
    )


def test_a_program_runs_unchanged(windows):
    windows.write(
        "app.py",
        "import numpy, onnxruntime\n"
        "session = onnxruntime.InferenceSession('stem.onnx')\n"
        "for _ in range(10):\n"
        "    session.run(None, {'images': numpy.zeros((1, 3, 227, 227), 'f')})\n",
    )
    (windows.folder / "stem.onnx").write_bytes(build_stem_model().SerializeToString())
    spec = "program: python app.py\nlauncher: host\nmatrix: {env.SIDE: [a, b]}"
    refused = windows.run(spec, code=3)["environments"][0]["error"]
    assert "--allow-writes" in refused and "--allow-network" in refused
    spec += "\nprogram.allow_writes: true\nprogram.allow_network: true"
    assert_paired_and_alike(Matrix.run(windows, spec), 1)


def test_a_capture_opens_on_linux(windows):
    said = windows("capture", "builtin:stem", "--launches", 4, "--out", "é.capture.json")
    assert "Wine" in said.stdout
    summary = Matrix(windows.folder).json("report", "é.capture.json")
    assert [item["status"] for item in summary["environments"]] == ["ok"]


def wine_workers():
    listed = subprocess.run(["pgrep", "-fc", r"python\.exe.*runner\.pyz"], capture_output=True)
    return int(listed.stdout)


def test_ctrl_c_leaves_a_report_and_no_worker(windows):
    windows.write("spec.yaml", TWO_HOSTS)
    process = windows.start("run", "spec.yaml", "--out", "out")
    wait_for(lambda: count(windows.folder / "out", '"complete"') and wine_workers(), 300)
    process.send_signal(signal.SIGINT)
    _, errors = process.communicate()
    assert process.returncode == 130 and "Traceback" not in errors
    assert (windows.folder / "out/report.html").exists()
    wait_for(lambda: not wine_workers(), 30)


def test_ctrl_c_ends_a_build(windows):
    with socket.create_server(("127.0.0.1", 0)) as silent_index:
        silent_index.settimeout(300)
        url = f"http://127.0.0.1:{silent_index.getsockname()[1]}/simple"
        windows.write("spec.yaml", f"model: builtin:stem\nlauncher: venv\nindexes: [{url}]")
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        process = windows.start("run", "spec.yaml", env={"UV_HTTP_TIMEOUT": "600"}, **quiet)
        with silent_index.accept()[0]:
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130


def test_a_detached_child_of_a_worker_is_paused_and_killed_too(windows):
    script = windows.write(
        "freeze.py",
        """
import os, sys, time
from matrix.runner.process_tree import SYSTEM
writer = "import time\\nwhile True: open('log', 'a').write('.'); time.sleep(0.01)"
starter = f"import subprocess, sys; subprocess.Popen([sys.executable, '-c', {writer!r}], creationflags=subprocess.DETACHED_PROCESS)"
parent, tree = SYSTEM.start([sys.executable, "-c", starter])
def grows():
    time.sleep(0.3)
    size = os.path.getsize("log")
    time.sleep(1)
    return os.path.getsize("log") > size
while not os.path.exists("log"):
    time.sleep(0.1)
parent.wait()
print(tree.pause(), grows())
tree.resume()
print(grows())
tree.kill()
print(grows())
""",
    )
    assert windows.python(script.name).communicate()[0].split() == ["True", "False"] * 2


def test_windows_wsl_and_docker_are_one_paired_run(windows, desktop):
    spec = (EXAMPLES / "windows-wsl2-docker.yaml").read_text()
    summary = windows.run(spec.replace("builtin:detector", "builtin:stem"), "--out", "out")
    assert_paired_and_alike(summary, 2)
    facts = facts_of(windows.folder / "out")
    assert [facts[name]["os"] == "Windows" for name in ("windows", "wsl2")] == [True, False]
    differing = {item["key"] for item in summary["comparisons"][0]["differences"]}
    assert "os" in differing and not {"cpu.model", "cpu.architecture"} & differing
    found = {item["check"]: item["found"] for item in windows.json("doctor")["findings"]}
    assert found["cores"] == "Windows has {0}, WSL has {0}, Docker has {0}".format(os.cpu_count())


def test_a_container_that_dies_behind_a_named_pipe_fails_alone(windows, desktop, docker):
    spec = (
        "model: builtin:stem\nenvironments: {a: {launcher: host}, b: {launcher: docker, shm: 77m}}"
    )
    windows.write("spec.yaml", spec)
    process = windows.start("run", "spec.yaml", "--out", "out", "--json")
    wait_for(lambda: process.poll() is not None or count(windows.folder / "out", '"block"'), 600)
    for container in docker.containers.list(ignore_removed=True):
        if container.attrs["HostConfig"]["ShmSize"] == 77 * 2**20:
            container.kill()
    summary = json.loads(process.communicate()[0])
    assert [item["status"] for item in summary["environments"]] == ["ok", "failed"]


def test_a_missing_distribution_fails_alone(windows, wsl):
    spec = "model: builtin:stem\nlauncher: host\nenvironments: {a: {}, b: {interpreter: [wsl, -d, Arch, python3]}}"
    good, bad = windows.run(spec, code=3)["environments"]
    assert good["status"] == "ok"
    assert "Arch cannot be reached: There is no distribution with that name" in bad["error"]


def test_from_inside_wsl_a_windows_python_is_paired_with_linux_and_docker(matrix, cache, docker):
    tools = {
        "wslpath": 'printf "Z:%s\\n" "$2" | tr / \'\\\\\'',
        "python.exe": f'exec {WINE} python.exe "$@"',
    }
    for name, line in tools.items():
        matrix.write(f"bin/{name}", f"#!/bin/sh\n{line}\n").chmod(0o755)
    env = {"PATH": f"{matrix.folder}/bin:{os.environ['PATH']}", "MATRIX_CACHE": str(cache)}
    spec = f"""
model: builtin:stem
threads: 1
budget: 1s
environments:
  wsl2: {{launcher: host, interpreter: {sys.executable}}}
  windows: {{launcher: host, interpreter: python.exe}}
  docker: {{launcher: docker}}
"""
    assert_paired_and_alike(matrix.run(spec, "--out", "out", env=env), 2)
    assert facts_of(matrix.folder / "out")["windows"]["os"] == "Windows"
