"""A place that cannot be written is named before anything is built or measured."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

RELEASED = Path(__file__).parents[1] / "samples/format-1/run"
# In a namespace of its own, since permissions do not stop root.
READ_ONLY = ("unshare", "--map-root-user", "--mount", "sh", "-ec")
MOUNT = 'mount --bind "$0" "$0"; mount -o remount,bind,ro "$0"; cd "$PWD"; exec "$@"'
EACH = """
import json, sys
from matrix.cli.main import main
for command in json.loads(sys.argv[1]):
    sys.argv = ["matrix", *command.split(), "--json"]
    try:
        main()
    except SystemExit as ended:
        print(int(ended.code))
"""
MEASURING = [
    "run spec.yaml",
    "run builtin:stem threads=1,2 launcher=host",
    "explain spec.yaml a b",
    "why threads=1 threads=2 --model builtin:stem --set launcher=host",
    "capture builtin:stem",
]
WRITING = [*MEASURING, "run spec.yaml --slurm", "merge run", "bundle run", "init builtin:stem"]


@pytest.fixture
def within(matrix, needs, monkeypatch):
    """Runs commands while a folder is read-only. Gives the output and exit code of each."""
    tried = [*READ_ONLY, MOUNT, matrix.folder, "true"]
    needs(shutil.which("unshare") and not subprocess.run(tried).returncode, "mount namespaces")
    matrix.write("spec.yaml", "{model: 'builtin:stem', launcher: host, environments: {a: , b: }}")
    shutil.copytree(RELEASED, matrix.folder / "run")
    (matrix.folder / "locked").mkdir()

    def run(folder, commands):
        each = [sys.executable, "-c", EACH, json.dumps(commands)]
        done = subprocess.run(
            [*READ_ONLY, MOUNT, matrix.folder / folder, *each],
            cwd=matrix.folder,
            capture_output=True,
            text=True,
        )
        printed = list(map(json.loads, done.stdout.splitlines()))
        assert len(printed) == 2 * len(commands), done.stderr
        return dict(zip(commands, zip(printed[::2], printed[1::2], strict=True), strict=True))

    return run


def assert_refused(results, fix):
    for command, (printed, code) in results.items():
        assert code == 2 and printed["error"].startswith("cannot write "), (command, printed)
        assert "Read-only file system" in printed["error"] and fix in printed["error"], command


def test_a_working_folder(within):
    assert_refused(within(".", WRITING), "--out")


@pytest.mark.slow
def test_an_out(within):
    others = ["report run", "diff run:onnxruntime=1.20.1 run:onnxruntime=1.21.0"]
    assert_refused(within("locked", [f"{c} --out locked/a/b" for c in WRITING + others]), "--out")


def test_a_cache(within, matrix, monkeypatch):
    monkeypatch.setenv("MATRIX_CACHE", str(matrix.folder / "locked"))
    matrix.write("venv.yaml", "{model: 'builtin:stem', launcher: venv}")
    matrix.write("command.yaml", "{command: 'true', launcher: host}")
    commands = [*MEASURING, "run command.yaml", "build venv.yaml", "init builtin:stem"]
    assert_refused(within("locked", commands), "MATRIX_CACHE")
    assert not list(matrix.folder.glob("runs/*/*"))


@pytest.mark.slow
def test_a_cache_that_has_all_that_is_needed_may_be_read_only(within, matrix, monkeypatch):
    monkeypatch.setenv("MATRIX_CACHE", str(matrix.folder / "locked"))
    matrix.run("{command: 'true', launcher: host, metric: first}")
    [(summary, code)] = within("locked", ["run spec.yaml"]).values()
    assert (code, summary["environments"][0]["status"]) == (0, "ok")
