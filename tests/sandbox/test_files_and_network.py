"""By default the user's code changes no file of theirs and reaches no network."""

import json
import socket

import pytest

from matrix.measure.options import MeasureOptions
from matrix.measure.session import build_and_measure, prepare
from matrix.progress import Progress
from matrix.spec.load import load_spec
from matrix.summarize.run_summary import summarize
from tests.applications import LOOP, OPEN, snapshot, write_application

KINDS = ["namespaces", "user namespace", "landlock"]
BATCH = """
import glob, pathlib, shutil, tempfile
names = sorted(glob.glob("inputs/*"))
print("found", len(names), open("results.csv").read().count("row"), os.path.exists(os.path.expanduser("~/new")))
pathlib.Path("~/new").expanduser().touch()
assert open(os.path.expanduser("~/kept.txt")).read() == "mine" and os.path.exists(os.path.expanduser("~/new"))
tempfile.mkstemp()
os.makedirs("done", exist_ok=True)
for name in names:
    frame()
    shutil.move(name, "done")
    with open("results.csv", "a") as file:
        file.write("row\\n")
"""


@pytest.fixture
def launches(matrix, interpreters):
    def launches(kind, work, count=1):
        text = f"launcher: host\ninterpreter: {json.dumps(interpreters[kind])}\n{work}"
        text += "\nenvironments: {a: {}, b: {env.B: 1}}" * (count > 1)
        prepared = prepare(load_spec(matrix.write("spec.yaml", text), lambda: "host"), Progress())
        run = prepared.open_run(matrix.folder / "run")
        effort = MeasureOptions(
            control=False, max_launches=count, layers=False, frames=20, rounds=3
        )
        build_and_measure(prepared, run, Progress(), effort)
        log = run.folder / run.environment_file_name(run.manifest.baseline, "run.log")
        return summarize(run), log.read_text() if log.exists() else ""

    return launches


def write_batch(matrix):
    write_application(matrix.folder, OPEN + BATCH)
    matrix.write("results.csv", "row\n")
    for number in range(8):
        matrix.write(f"inputs/{number}", str(number))


@pytest.mark.parametrize("kind", KINDS)
def test_every_launch_starts_from_the_same_files_and_leaves_them(matrix, launches, elsewhere, kind):
    write_batch(matrix)
    before = snapshot(matrix.folder, *elsewhere)
    summary, log = launches(kind, "program: python app.py", count=2)
    assert [item.error for item in summary.environments] == [None, None]
    assert [line for line in log.splitlines() if "found" in line] == ["found 8 1 False"] * 2
    assert snapshot(matrix.folder, *elsewhere) == before
    assert any("Landlock" in note for note in summary.environments[0].notes) == (kind == "landlock")


@pytest.mark.parametrize("kind", KINDS)
def test_no_way_of_writing_reaches_an_absolute_path(matrix, launches, elsewhere, kind):
    attempts = """
path = sys.argv[1]
for attempt in (
    lambda: os.chmod(path, 0o600), lambda: os.utime(path, (1, 1)), lambda: open(path, "a").write("x"),
    lambda: os.truncate(path, 0), lambda: open(path + "2", "w"), lambda: os.rename(path, path + "3"),
    lambda: subprocess.run(["rm", "-rf", os.path.dirname(path)], check=True),
):
    try: attempt()
    except Exception as error: print("denied", error)
frame()
"""
    write_application(matrix.folder, OPEN + "import subprocess" + attempts)
    before = snapshot(*elsewhere)
    summary, log = launches(kind, f"program: python app.py {elsewhere[1]}/kept.txt")
    assert summary.environments[0].error is None and snapshot(*elsewhere) == before
    assert log.count("denied [") == (4 if kind == "landlock" else 0)


def test_a_write_that_the_sandbox_cannot_take_names_the_flag(matrix, launches, elsewhere):
    write_application(matrix.folder, f"open('{elsewhere[1]}/kept.txt', 'w')\n" + LOOP)
    error = launches("landlock", "program: python app.py")[0].environments[0].error
    assert "--allow-writes" in error and "--allow-network" not in error


@pytest.mark.parametrize("kind", ["namespaces", "landlock"])
def test_allowed_writes_are_real(matrix, launches, elsewhere, kind):
    write_batch(matrix)
    launches(kind, "program: {run: python app.py, allow_writes: true}")
    assert len(list((matrix.folder / "done").iterdir())) == 8 and (elsewhere[0] / "new").exists()


@pytest.fixture(params=["tcp", "udp", "unix"])
def server(request, tmp_path_factory):
    """A socket of ours on this machine, and the line of Python that sends to it."""
    family = socket.AF_UNIX if request.param == "unix" else socket.AF_INET
    kind = socket.SOCK_DGRAM if request.param == "udp" else socket.SOCK_STREAM
    with socket.socket(family, kind) as own:
        path = str(tmp_path_factory.mktemp("socket") / "s")
        own.bind(path if request.param == "unix" else ("127.0.0.1", 0))
        own.setblocking(False)
        if kind == socket.SOCK_STREAM:
            own.listen()

        def was_reached():
            try:
                own.recv(1) if request.param == "udp" else own.accept()[0].close()
            except BlockingIOError:
                return False
            return True

        line = f"import socket; s = socket.socket({int(family)}, {int(kind)}); s.connect({own.getsockname()!r}); s.send(b'x'); s.send(b'x')\n"
        yield line, was_reached


@pytest.mark.parametrize("kind", ["user namespace", "landlock"])
@pytest.mark.parametrize("writes", ["false", "true"])
def test_no_socket_is_reached_and_the_failure_names_the_flag(
    matrix, launches, server, kind, writes
):
    line, was_reached = server
    write_application(matrix.folder, line + LOOP)
    summary, _ = launches(kind, f"program: {{run: python app.py, allow_writes: {writes}}}")
    assert "add --allow-network" in summary.environments[0].error and not was_reached()


@pytest.mark.parametrize("kind", ["user namespace", "landlock"])
def test_an_allowed_network_is_reached(matrix, launches, server, kind):
    line, was_reached = server
    write_application(matrix.folder, line + LOOP)
    summary, _ = launches(kind, "program: {run: python app.py, allow_network: true}")
    assert summary.environments[0].error is None and was_reached()


def test_where_nothing_can_confine_it_the_program_never_starts(matrix, launches):
    write_application(matrix.folder, "open('started', 'w')\n" + LOOP)
    error = launches("none", "program: python app.py")[0].environments[0].error
    assert "--allow-writes" in error and "--allow-network" in error
    assert not (matrix.folder / "started").exists()


def test_both_flags_let_it_start_there(matrix, launches):
    write_application(matrix.folder, "open('started', 'w')\n" + LOOP)
    launches("none", "program: {run: python app.py, allow_writes: true, allow_network: true}")
    assert (matrix.folder / "started").exists()


@pytest.mark.parametrize("kind", KINDS)
def test_devices_shared_memory_and_the_fingerprint_are_as_outside(matrix, launches, kind):
    script = "import multiprocessing; multiprocessing.Lock(); open('/dev/null', 'w').write('x')\nimport os; print(sorted(os.listdir('/dev')), os.statvfs('/dev/shm').f_blocks)\n"
    write_application(matrix.folder, script + LOOP)
    open_side = "{program.allow_writes: true, program.allow_network: true}"
    summary, log = launches(
        kind, f"program: python app.py\nenvironments: {{a: {{}}, b: {open_side}}}"
    )
    assert {own.source for own in summary.comparisons[0].differences} == {"setting"}
    assert (
        "null" in log and log == next(matrix.folder.glob("run/environments/b*/run.log")).read_text()
    )


@pytest.mark.parametrize("kind", KINDS)
def test_every_run_of_a_command_starts_from_the_same_files(matrix, launches, elsewhere, kind):
    matrix.write("input", "7")
    before = snapshot(matrix.folder, *elsewhere)
    build = "printf '#!/bin/sh\\ncat moved' >tool; chmod +x tool"
    run = "test ! -e ~/mark && touch ~/mark && mv input moved && ./tool"
    work = json.dumps({"files": "input", "build": build, "run": run, "time": r"(\d+)"})
    summary, _ = launches(kind, f"command: {work}", count=2)
    assert [(own.samples, own.mean_ms) for own in summary.measurements] == [(6, 7), (6, 7)]
    assert snapshot(matrix.folder, *elsewhere) == before


@pytest.mark.parametrize("kind", ["namespaces", "user namespace"])
def test_later_launches_copy_the_changed_files_before_the_program_starts(
    matrix, launches, elsewhere, kind
):
    """Copying a file into the overlay gives it a new change time."""
    matrix.write("untouched", "")
    write_batch(matrix)
    written = (matrix.folder / "inputs/7").stat().st_ctime_ns
    names = '("inputs/7", "results.csv", "untouched")'
    check = f"import os\nprint('copied', *(os.stat(n).st_ctime_ns > {written} for n in {names}))\n"
    matrix.write("app.py", check + OPEN + BATCH)
    before = snapshot(matrix.folder)
    _, log = launches(kind, "program: python app.py", count=2)
    copied = [line for line in log.splitlines() if line.startswith("copied")]
    assert copied == ["copied False False False", "copied True True False"]
    assert before.items() <= snapshot(matrix.folder).items()
