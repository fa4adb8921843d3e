"""In a container too, the user's code writes to a throw-away layer."""

import sys

import pytest

from matrix.machine.daemon import DockerDaemon, same_lock_filter
from tests.applications import OPEN, snapshot, write_application

BATCH = """
import glob, shutil
names = sorted(glob.glob("/data/inputs/*"))
print("found", len(names), len(open("/log.csv").read()), os.path.exists("/tmp/mark"))
open("/tmp/mark", "w")
os.makedirs("/data/done")
for name in names:
    frame()
    shutil.move(name, "/data/done")
    open("/log.csv", "a").write("row")
"""


@pytest.fixture
def batch(matrix, runtime_image):
    write_application(matrix.folder, OPEN + BATCH)
    for name in (*(f"data/inputs/{number}" for number in range(6)), "log.csv"):
        matrix.write(name, "x")
    for path in (matrix.folder, *matrix.folder.rglob("*")):
        path.chmod(0o777)
    mounts = "{/data: data, /log.csv: log.csv}"
    return f"launcher: docker\nimage: {runtime_image}\nuser: '1234'\nmounts: {mounts}\n"


@pytest.mark.parametrize("overlays", [True, False], ids=["overlay", "copy"])
def test_each_launch_gets_the_mounts_as_they_were(matrix, docker, batch, overlays, monkeypatch):
    import matrix as api

    monkeypatch.setattr(DockerDaemon, "is_desktop", not overlays)
    before = snapshot(matrix.folder)
    spec = matrix.write("spec.yaml", f"{batch}program: python app.py")
    summary = api.run(spec, out=matrix.folder / "run")
    assert summary.environments[0].error is None
    log = next(matrix.folder.glob("run/environments/*/run.log")).read_text()
    # The pilot does not count, since its time includes the copying of the changed files.
    assert summary.measurements[0].launches == 4
    assert [line for line in log.splitlines() if "found" in line] == ["found 6 1 False"] * 5
    assert snapshot(matrix.folder) == before
    assert not docker.api.volumes(same_lock_filter())["Volumes"]


def test_allowed_writes_reach_the_mounts(matrix, batch, one_launch):
    one_launch(batch + "program: {run: python app.py, allow_writes: true}", layers=False)
    assert len(list((matrix.folder / "data/done").iterdir())) == 6
    assert (matrix.folder / "log.csv").read_text() == "x" + "row" * 6


def test_each_run_of_a_command_gets_the_mounts_as_they_were(matrix, batch, one_launch):
    before = snapshot(matrix.folder)
    command = "{run: 'ls /data/inputs | wc -l; rm /data/inputs/*', time: '(\\d+)'}"
    _, summary = one_launch(f"{batch}metric: memory\ncommand: {command}", layers=False)
    assert [(own.samples > 1, own.mean_ms) for own in summary.measurements] == [(True, 6)]
    assert snapshot(matrix.folder) == before


@pytest.mark.slow
def test_an_images_other_program_is_noted_and_named_as_the_cause(matrix, runtime_image, docker):
    loop = "for _ in range(20): frame(); time.sleep(%s)\n"
    write_application(matrix.folder, OPEN + loop % 0.04)
    matrix.write("Dockerfile", f"FROM {runtime_image}\nWORKDIR /app\nCOPY . .\n")
    image, _ = docker.images.build(path=str(matrix.folder), tag="stale-app:test", rm=True)
    matrix.write("app.py", OPEN + loop % 0.002)
    try:
        done = matrix(
            "why",
            sys.executable,
            "stale-app:test",
            "--set",
            "tolerance=40%",
            "--",
            "python",
            "app.py",
        )
    finally:
        docker.images.remove(image.id, force=True)
    said = " ".join(done.stdout.split())
    assert "Cause the image's own app.py, which differs from yours" in said
    assert "Fix Build the image again with your app.py" in said
    assert "The program ran the image's own app.py. Your copy is different." in said
