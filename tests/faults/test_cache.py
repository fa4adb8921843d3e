"""Packages in the cache that a cleaner or a user has eaten into."""

import shutil
import subprocess
import sys
import zipfile

import pytest

from matrix.machine.lookup import LOCAL_MACHINE
from matrix.progress import Progress
from matrix.provision.build import provision
from matrix.provision.building.build_log import BuildLog
from matrix.provision.building.virtualenv import build_overlay
from matrix.provision.plan import is_built, resolve_environments
from matrix.provision.versions.install_plan import InstallStep
from matrix.spec.load import load_spec
from matrix.workload import npm, program_folder

WHEEL = {
    "matrix_test_tiny/__init__.py": "from matrix_test_tiny.part import VALUE\n",
    "matrix_test_tiny/part.py": "VALUE = 42\n",
    "matrix_test_tiny-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: matrix_test_tiny\nVersion: 1\n",
    "matrix_test_tiny-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
}
HARMS = {
    "a module is gone": lambda folder: next(folder.rglob("part.py")).unlink(),
    "a module is emptied": lambda folder: next(folder.rglob("part.py")).write_text(""),
    "a package is gone": lambda folder: [
        shutil.rmtree(p) for p in list(folder.rglob("matrix_test_tiny*"))
    ],
    "an earlier release built it": lambda folder: (
        (folder.parent / ".complete").write_text(""),
        next(folder.rglob("part.py")).unlink(),
    ),
}


@pytest.fixture
def planned(matrix, monkeypatch):
    monkeypatch.setenv("MATRIX_CACHE", str(matrix.folder / "cache"))
    monkeypatch.setenv("UV_CACHE_DIR", str(matrix.folder / "uv"))
    wheel = matrix.folder / "matrix_test_tiny-1-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, text in WHEEL.items():
            archive.writestr(name, text)
        archive.writestr(
            "matrix_test_tiny-1.dist-info/RECORD", "".join(f"{name},,\n" for name in WHEEL)
        )
    monkeypatch.setenv("UV_FIND_LINKS", str(matrix.folder))
    spec = matrix.write(
        "spec.yaml", "{launcher: venv, command: x, packages: [matrix_test_tiny==1]}"
    )
    return lambda: resolve_environments(load_spec(spec, lambda: "venv").environments)


def value_in(planned):
    python = provision(planned, Progress())["default"].python
    return subprocess.check_output(
        [*python, "-c", "import matrix_test_tiny; print(matrix_test_tiny.VALUE)"], text=True
    )


@pytest.mark.slow
def test_a_damaged_virtualenv_is_noticed_and_built_again(matrix, planned):
    assert value_in(planned()) == "42\n" and is_built(planned()[0])
    for name, harm in HARMS.items():
        harm(next((matrix.folder / "cache/venvs").glob("*/env")))
        assert not is_built(planned()[0]), name
        assert value_in(planned()) == "42\n", name
    next((matrix.folder / "cache/venvs").glob("*/.complete")).write_text("")
    assert is_built(planned()[0])


def test_so_is_a_damaged_overlay(matrix, planned):
    def overlay():
        wheel = str(next(matrix.folder.glob("*.whl")))
        return build_overlay(
            LOCAL_MACHINE,
            (sys.executable,),
            InstallStep("sys", (wheel,)),
            (),
            BuildLog("", Progress()),
        )

    (module := overlay() / "matrix_test_tiny/part.py").unlink()
    overlay()
    assert module.read_text() == WHEEL["matrix_test_tiny/part.py"]


def test_uv_gets_a_cache_where_its_own_cannot_be_written(matrix, planned, monkeypatch):
    monkeypatch.setenv("UV_CACHE_DIR", str(matrix.write("a-file", "") / "uv"))
    wheel = str(next(matrix.folder.glob("*.whl")))
    folder = build_overlay(
        LOCAL_MACHINE, (sys.executable,), InstallStep("sys", (wheel,)), (), BuildLog("", Progress())
    )
    assert (folder / "matrix_test_tiny/part.py").is_file()


def test_the_copy_of_a_programs_folder_is_made_whole(matrix, monkeypatch):
    monkeypatch.setenv("MATRIX_CACHE", str(matrix.folder / "cache"))
    source = matrix.write("app/app.py", "print(1)").parent
    copy = program_folder._snapshot.__wrapped__(source).path / "app.py"
    copy.unlink()
    program_folder._snapshot.__wrapped__(source)
    assert copy.read_text() == "print(1)"


@pytest.mark.slow
def test_a_library_from_npm_is_fetched_again(tmp_path, needs):
    needs(shutil.which("npm"), "npm")

    def fetch():
        files = (("@tensorflow/tfjs-backend-cpu", r"tf-backend-cpu\.(es2017\.)?min\.js"),)
        return npm._fetch_into_cache.__wrapped__("tfjs", files, "4.22.0", tmp_path)

    whole = fetch()
    assert len(whole.hashes) == 2
    next(whole.path.iterdir()).unlink()
    assert fetch() == whole
