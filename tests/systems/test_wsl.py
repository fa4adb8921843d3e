"""What can be known of Windows and WSL without either. test_windows.py runs them."""

import os

import pytest

from matrix.errors import MatrixError
from matrix.spec.load import load_spec
from runner.cpu_clock import drop_coarse_figures


def settings_of(matrix, text):
    spec = load_spec(matrix.write("spec.yaml", f"model: builtin:stem\n{text}"), lambda *_: "host")
    return spec.environments[0].settings


@pytest.fixture
def inside_wsl(matrix, monkeypatch):
    matrix.write("bin/wslpath", "").chmod(0o755)
    monkeypatch.setenv("PATH", f"{matrix.folder}/bin:{os.environ['PATH']}")


@pytest.mark.parametrize(
    ("interpreter", "machine", "command"),
    [
        ("[wsl, python3]", "wsl://", ("python3",)),
        (
            "[WSL.exe, -d, Ubuntu-24.04, --, ~/env/bin/python, -O]",
            "wsl://Ubuntu-24.04",
            ("~/env/bin/python",),
        ),
        ("wsl", "wsl://", ()),
        ("[nice, python.exe]", None, None),
    ],
)
def test_wsl_before_a_python_names_a_distribution(matrix, interpreter, machine, command):
    settings = settings_of(matrix, f"interpreter: {interpreter}")
    assert settings.machine == machine
    assert machine is None or settings.python_command == command


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("interpreter: [wsl, --cd, /, python3]", ":2.*Remove --cd"),
        ("machine: wsl://Debian\nlauncher: docker", "Docker Desktop"),
        ("interpreter: python.exe\nlauncher: venv", "run matrix on Windows"),
    ],
)
def test_what_cannot_cross_is_refused_with_the_fix(matrix, inside_wsl, text, message):
    with pytest.raises(MatrixError, match=message):
        settings_of(matrix, text)


def test_a_distribution_that_cannot_be_reached_says_what_it_needs(matrix):
    summary = matrix.run(
        "{model: 'builtin:stem', machine: 'wsl://Debian'}", code=3, env={"PATH": ""}
    )
    assert "wsl --install" in summary["environments"][0]["error"]


@pytest.mark.parametrize(("seconds", "cpu_ns"), [(0.008, None), (2, 15_625_000)])
def test_cpu_time_is_kept_only_over_many_ticks(seconds, cpu_ns):
    lane = {"times_ns": [1], "wall_ns": seconds * 1e9, "idle_cpu_ns": 0}
    block = {"lanes": [lane], "cpu_ns": 15_625_000, "counters": {"rest_ns": 1, "rest_cpu_ns": 0}}
    drop_coarse_figures(block, 100 / 64)
    assert (block["cpu_ns"], block["counters"], "idle_cpu_ns" in lane) == (cpu_ns, {}, False)
