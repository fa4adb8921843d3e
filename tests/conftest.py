import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from matrix import secrets
from matrix.machine.lookup import default_daemon

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


class Matrix:
    """The real command, run in a folder of its own."""

    def __init__(self, folder):
        self.folder = Path(folder)

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
        return path

    def start(self, *arguments, env=None, **options):
        return subprocess.Popen(
            [sys.executable, "-m", "matrix", *map(str, arguments)],
            cwd=self.folder,
            env={**os.environ, **(env or {})},
            **{
                "stdin": subprocess.DEVNULL,
                "stdout": subprocess.PIPE,
                "stderr": subprocess.PIPE,
                **options,
            },
            encoding="utf-8",
        )

    def __call__(self, *arguments, code=0, env=None):
        process = self.start(*arguments, env=env)
        stdout, stderr = process.communicate()
        assert process.returncode in (code if isinstance(code, tuple) else (code,)), stdout + stderr
        assert "Traceback" not in stderr
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)

    def run(self, spec, *arguments, **options):
        self.write("spec.yaml", spec)
        return self.json("run", "spec.yaml", *arguments, **options)


@pytest.fixture(autouse=True)
def no_credential_is_known(monkeypatch):
    """One test's credentials would be hidden in the next one's text."""
    for name in (
        "_secret_values",
        "_short_secrets",
        "_output_only_secrets",
        "_declared_settings",
        "_declared_arguments",
        "_public_names",
    ):
        monkeypatch.setattr(secrets, name, set())


@pytest.fixture
def matrix(tmp_path):
    return Matrix(tmp_path)


def need(available, what):
    """In CI nothing may be missing."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


@pytest.fixture(scope="session")
def needs():
    return need


@pytest.fixture(scope="session")
def docker():
    need(default_daemon().is_reachable, "a Docker daemon")
    return default_daemon().client


@pytest.fixture(scope="session")
def compose():
    said = subprocess.run(
        "docker compose version || docker-compose version", shell=True, capture_output=True
    )
    need(b"Docker Compose version" in said.stdout, "Docker Compose")


@pytest.fixture
def one_launch(matrix):
    """Measures each environment once, without a control: enough to see that it works."""
    from matrix.measure.options import MeasureOptions
    from matrix.measure.session import build_and_measure, prepare
    from matrix.progress import Progress
    from matrix.spec.load import load_spec
    from matrix.summarize.run_summary import summarize

    def one_launch(text, layers=True, frames=40, launches=1, **options):
        prepared = prepare(load_spec(matrix.write("spec.yaml", text), lambda: "venv"), Progress())
        run = prepared.open_run(matrix.folder / "run")
        effort = MeasureOptions(
            control=False, max_launches=launches, layers=layers, frames=frames, **options
        )
        build_and_measure(prepared, run, Progress(), effort)
        return run, summarize(run)

    return one_launch


def pytest_sessionstart():
    # A background job ignores Ctrl-C, and the commands that the tests interrupt would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # So it is with a closed terminal under nohup. A handler is not inherited.
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: None)


# These tests list, remove or count containers and processes, so they must not run beside each other.
SYSTEM_FOLDERS = {"end_to_end", "faults", "sharing", "systems"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Divides the tests between the two processes of `-n 2 --dist loadgroup`."""
    for item in items if hasattr(config, "workerinput") else ():
        folder = item.path.relative_to(Path(__file__).parent).parts[0]
        item.add_marker(pytest.mark.xdist_group("system" if folder in SYSTEM_FOLDERS else "other"))


@pytest.fixture(scope="session", autouse=True)
def separate_timing_locks(request, tmp_path_factory):
    """With one timing lock, each of the two test processes would wait for the other."""
    with pytest.MonkeyPatch.context() as patch:
        if hasattr(request.config, "workerinput"):
            patch.setenv("MATRIX_LOCK", str(tmp_path_factory.mktemp("lock") / "timing.lock"))
        yield
