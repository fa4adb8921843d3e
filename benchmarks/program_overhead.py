"""Measures how much matrix changes the time of third-party programs, against running them bare.

The machine's speed drifts by far more than the effect. So the bare program and the program under
matrix run at the same time on one core, where each gets half of the time and both meet the same
drift. Their frame rates are compared over the same seconds. `child` starts the program from a shell
script, so that the hooks run in a child process.
"""

import contextlib
import math
import os
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.applications import PROGRAMS, Application
from benchmarks.harness import options, scratch
from matrix.compare import intervals
from matrix.launch.connection import LaunchTarget
from matrix.launch.job import frame_window
from matrix.measure.session import prepare
from matrix.progress import Progress
from matrix.provision.build import provision
from matrix.provision.builds.base import BuildResult
from matrix.spec.load import parse_spec
from matrix.work import open_work
from matrix.work.base import Work

_FRAMES = "100000"
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "ORT_INTRA_OP_NUM_THREADS": "1"}
COMMANDS = {"direct": f"python app.py {_FRAMES}", "child": "sh start.sh"}


def _prepare_project(application: Application) -> None:
    """Makes the program print when each frame ends, and use one thread."""
    script = application.folder / "app.py"
    text = script.read_text().replace(
        "    result = frame()\n", "    result = frame()\n    print(time.monotonic(), flush=True)\n"
    )
    one_thread = '"EngineConfig.onnxruntime.intra_op_num_threads": 1, '
    script.write_text(text.replace("RapidOCR(params={", "RapidOCR(params={" + one_thread))
    (application.folder / "start.sh").write_text(f"python app.py {_FRAMES}\n")


def _open(application: Application, command: str) -> Work:
    python = str(application.installation / "bin/python")
    document = {"launcher": "host", "interpreter": python, "program": command, "env": _ONE_THREAD}
    spec = parse_spec(document, application.folder / "spec.yaml", lambda: "host")
    prepared = prepare(spec, Progress())
    built = provision(prepared.resolved, Progress())["default"]
    assert isinstance(built, BuildResult)
    [files] = prepared.work.values()
    return open_work(LaunchTarget(spec.environments[0], built, files), 120)


@contextlib.contextmanager
def _bare(application: Application, log: Path) -> Iterator[None]:
    with log.open("w") as output:
        process = subprocess.Popen(
            [*application.command, _FRAMES],
            cwd=application.folder,
            env=application.variables | _ONE_THREAD,
            stdout=output,
            stderr=subprocess.DEVNULL,
            # Linux shares a core among sessions, and matrix gives its worker a new session.
            start_new_session=True,
        )
    try:
        while not log.stat().st_size:
            assert process.poll() is None
            time.sleep(0.1)
        yield
    finally:
        process.kill()
        process.wait()


def _one_pair(application: Application, work: Work, log: Path, seconds: float) -> float:
    """Returns the log ratio of a frame's time under matrix to a bare frame's time."""
    with _bare(application, log):
        reply = work.start_free_run(frame_window(int(_FRAMES), 120, steady_seconds=seconds))
        ended = time.monotonic()
        work.stop()
        time.sleep(0.3)
    assert reply
    frames_ns = [ns for block in reply["blocks"] for ns in block["lanes"][0]["times_ns"]]
    # The first frames are left out, since the bare program is warm by then.
    frames_ns = frames_ns[len(frames_ns) // 5 :]
    ends = [float(line) for line in log.read_text().splitlines()]
    first, last = np.interp([ended - sum(frames_ns) / 1e9, ended], ends, range(len(ends)))
    return math.log((last - first) / len(frames_ns))


def main() -> None:
    asked = options(
        __doc__, programs=",".join(PROGRAMS), ways=",".join(COMMANDS), pairs=8, seconds=5.0
    )
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    for name in asked.programs.split(","):
        with scratch() as folder, scratch() as logs:
            application = PROGRAMS[name](folder)
            _prepare_project(application)
            for way in asked.ways.split(","):
                with contextlib.closing(_open(application, COMMANDS[way])) as work:
                    ratios = [
                        _one_pair(application, work, logs / "bare.log", asked.seconds)
                        for _ in range(asked.pairs)
                    ]
                found = intervals.paired_interval(ratios, 0.05)
                interval = f"[{found.low:.3f}, {found.high:.3f}]"
                print(f"{name}, {way}: {found.ratio:.3f}× {interval}", flush=True)


if __name__ == "__main__":
    main()
