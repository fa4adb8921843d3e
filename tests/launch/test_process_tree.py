"""Every descendant of a worker is paused and killed, however late it starts or far it detaches."""

import contextlib
import importlib
import os
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

import psutil
import pytest

from tests.applications import LOOP, write_application

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="tests/systems has Windows's")
WORKER = """
import subprocess, sys
from runner.process_tree import {module} as system
system.adopt_descendants()
for line in sys.stdin:
    subprocess.run(["setsid", "-f", sys.executable, "-S", "-c", "import time; time.sleep(60)", "{mark}"])
    print(flush=True)
"""


def marked(mark):
    found = psutil.process_iter(["cmdline", "status"])
    return [own for own in found if own.info["cmdline"] and own.info["cmdline"][-1] == mark]


def soon(condition):
    deadline = time.monotonic() + 10
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def states(mark):
    return [own.info["status"] == "stopped" for own in marked(mark)]


# macOS's tree needs only `ps`, so Linux can run it too.
@pytest.fixture(params=["linux", "macos"])
def worker(request, monkeypatch):
    system, mark = importlib.import_module(f"runner.process_tree.{request.param}"), uuid.uuid4().hex
    monkeypatch.setattr(system, "_LISTING_SECONDS", 0, raising=False)
    command = [sys.executable, "-c", WORKER.format(module=request.param, mark=mark)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    process, tree = system.start(command, cwd=Path(__file__).parents[2], **pipes)

    def detach_one():
        process.stdin.write(b"\n")
        process.stdout.readline()

    with process:
        yield tree, detach_one, mark
        tree.kill()


def test_late_and_detached_children_are_paused_resumed_and_killed(worker):
    tree, detach_one, mark = worker
    for count in (1, 2):
        detach_one()
        assert soon(lambda: states(mark) == [False] * count)  # noqa: B023
        assert tree.pause() and soon(lambda: states(mark) == [True] * count)  # noqa: B023
        tree.resume()
    tree.kill()
    assert soon(lambda: not marked(mark))


def detaching(mark):
    child = f"['setsid', '-f', sys.executable, '-S', '-c', 'import time; time.sleep(60)', '{mark}']"
    return LOOP + f"    import subprocess; subprocess.run({child})\n"


@pytest.mark.parametrize("allowed", ["false", "true"])
def test_a_run_leaves_no_detached_child(matrix, one_launch, allowed):
    mark = uuid.uuid4().hex
    write_application(matrix.folder, detaching(mark))
    spec = f"launcher: host\nprogram: {{run: python app.py, allow_writes: {allowed}, allow_network: {allowed}}}"
    assert one_launch(spec, layers=False, frames=5)[1].measurements[0].samples == 4
    assert not marked(mark)


def test_a_killed_supervisor_leaves_no_detached_child(matrix):
    mark = uuid.uuid4().hex
    write_application(matrix.folder, detaching(mark) + "    time.sleep(1)\n")
    matrix.write(
        "spec.yaml",
        "launcher: host\nprogram: {run: python app.py, allow_writes: true, allow_network: true}",
    )
    with matrix.start("run", "spec.yaml", env={"TMPDIR": str(matrix.folder)}) as process:
        assert soon(lambda: marked(mark))
        for child in psutil.Process(process.pid).children():
            with contextlib.suppress(ProcessLookupError):
                os.kill(child.pid, signal.SIGKILL)
        process.kill()
    assert soon(lambda: not marked(mark))


def test_a_command_counts_the_memory_of_its_processes_together(one_launch):
    hold = f"{sys.executable} -S -c \"import time; held = b'x' * 100 * 2**20; time.sleep(1.2)\""
    spec = f"launcher: host\nmetric: memory\ncommand: >\n  {hold} & {hold} & {hold}; wait"
    assert one_launch(spec, layers=False)[1].measurements[0].peak_memory_mb > 180
