"""Measures how much the sandbox changes a program's time, against the same program unconfined.

A comparison of two confined environments changes less, since both pay this cost. Both programs are
pinned to one core and take turns every few frames, so that the machine's drift cancels out.
"""

import contextlib
import math
import os
import random
import sys
from pathlib import Path

from benchmarks.harness import options, scratch
from matrix.compare import intervals
from matrix.launch.connection import LaunchTarget
from matrix.launch.job import frame_window
from matrix.measure.session import prepare
from matrix.progress import Progress
from matrix.protocol import FreeRunReply
from matrix.provision.build import provision
from matrix.provision.builds.base import BuildResult
from matrix.spec.load import parse_spec
from matrix.work import open_work
from matrix.work.base import Work
from tests.applications import convolutions
from tests.sandbox.conftest import NO_NAMESPACES, UNPRIVILEGED

_OPEN = """\
import os, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession("model.onnx", options)
"""
PROGRAMS = {
    "inference": """
while True:
    session.run(None, {"x": numpy.ones((4, 8, 64, 64), "f")})
""",
    "reads, moves and appends": """
for name in sorted(os.listdir("inputs")):
    session.run(None, {"x": numpy.load(f"inputs/{name}")})
    with open("log.csv", "a") as log:
        print(name, file=log)
    os.rename(f"inputs/{name}", f"done/{name}")
""",
}
KINDS = {"namespaces": UNPRIVILEGED if os.geteuid() == 0 else [], "landlock": NO_NAMESPACES}
_FRAMES = 100


def _refill(folder: Path) -> None:
    for path in (folder / "done").iterdir():
        path.rename(folder / "inputs" / path.name)


def _make_project(folder: Path, script: str) -> None:
    import numpy as np

    for name in ("inputs", "done"):
        (folder / name).mkdir(parents=True)
    convolutions(folder / "model.onnx", 20, ("batch", 8, 64, 64))
    for number in range(_FRAMES + 1):
        np.save(folder / f"inputs/{number}.npy", np.ones((4, 8, 64, 64), "f"))
    (folder / "app.py").write_text(_OPEN + script)


def _resident(folder: Path, wrapper: list[str], is_confined: bool) -> Work:
    allowed = dict.fromkeys(["allow_writes", "allow_network"], not is_confined)
    spec = {
        "launcher": "host",
        "interpreter": [*wrapper, sys.executable],
        "program": {"run": "python app.py", **allowed},
    }
    prepared = prepare(parse_spec(spec, folder / "spec.yaml", lambda: "host"), Progress())
    built = provision(prepared.resolved, Progress())["default"]
    assert isinstance(built, BuildResult)
    target = LaunchTarget(prepared.spec.environments[0], built, prepared.work["app", "default"])
    return open_work(target, 120)


def _one_pair(sides: list[Work]) -> list[FreeRunReply]:
    asked, order = frame_window(_FRAMES, 60, pauses_every=2), random.sample(range(2), 2)
    ran = {side: sides[side].start_free_run(asked) for side in order}
    while waiting := [side for side in order if not ran[side]]:
        ran |= {side: sides[side].continue_free_run() for side in waiting}
        order.reverse()
    return [own for side in range(2) if (own := ran[side])]


def _steady_ns(ran: FreeRunReply) -> int:
    return sum(block["lanes"][0]["wall_ns"] for block in ran["blocks"])


def measure(kind: str, program: str, pairs: int) -> None:
    logs: dict[str, list[float]] = {"frames": [], "start-up": []}
    with scratch() as folder, contextlib.ExitStack() as stack:
        sides = []
        for name, is_confined in (("open", False), ("confined", True)):
            _make_project(folder / name, PROGRAMS[program])
            resident = _resident(folder / name, KINDS[kind], is_confined)
            sides.append(stack.enter_context(contextlib.closing(resident)))
        # Like a pilot round, this shows the sandbox which files the program changes.
        _one_pair(sides)
        for _ in range(pairs):
            _refill(folder / "open")
            old, new = _one_pair(sides)
            logs["frames"].append(math.log(_steady_ns(new) / _steady_ns(old)))
            logs["start-up"].append(math.log(new["startup_ms"] / old["startup_ms"]))
    found = {name: intervals.paired_interval(own, 0.05) for name, own in logs.items()}
    said = (f"{name} {i.ratio:.3f}× [{i.low:.3f}, {i.high:.3f}]" for name, i in found.items())
    frame_ms = _steady_ns(old) / (_FRAMES - 1) / 1e6
    print(f"{kind}, {program} ({frame_ms:.1f} ms a frame): {', '.join(said)}", flush=True)


def main() -> None:
    asked = options(__doc__, pairs=30, kinds=",".join(KINDS))
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    for kind in asked.kinds.split(","):
        for program in PROGRAMS:
            measure(kind, program, asked.pairs)


if __name__ == "__main__":
    main()
