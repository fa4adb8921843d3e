"""The installer does with the lines what the plan means by them."""

import subprocess
import zipfile

from matrix.progress import Progress
from matrix.provision.build import provision
from matrix.provision.plan import resolve_environments

LIST = (
    "import importlib.metadata as m; print(*(f'{d.name}={d.version}' for d in m.distributions()))"
)


def write_wheel(folder, name, version, needs=""):
    folder.mkdir(exist_ok=True)
    about = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        info = f"{name}-{version}.dist-info"
        wheel.writestr(f"{info}/METADATA", about + (f"Requires-Dist: {needs}\n" if needs else ""))
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")


def test_a_virtualenv_from_wheels_links_markers_and_constraints(load, tmp_path):
    write_wheel(tmp_path / "vendor", "own", "1.0", needs="inner")
    for name, version in [("inner", "1.0"), ("inner", "2.0"), ("numpy", "2.0"), ("unused", "1.0")]:
        write_wheel(tmp_path / "links", name, version)
    files = {
        "r.txt": "--no-index\n-f links\n-c c.txt\nvendor/own-1.0-py3-none-any.whl\n"
        "unused; python_version < '3'",
        "c.txt": "inner<2\nunused==1.0",
    }
    spec = load("launcher: venv\npackages: r.txt", files, work="command: run")
    (built,) = provision(resolve_environments(spec.environments), Progress()).values()
    said = subprocess.run([*built.python, "-I", "-c", LIST], capture_output=True, text=True)
    assert set(said.stdout.split()) == {"own=1.0", "inner=1.0", "numpy=2.0"}
