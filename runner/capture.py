"""Measures the Python that runs it into one file, with no matrix at hand to direct it."""

from __future__ import annotations

import argparse
import base64
import contextlib
import datetime
import getpass
import hashlib
import json
import os
import re
import signal
import sys
import time
import uuid
from pathlib import Path
from typing import Any, Iterator

from . import fingerprint
from .channel import Json, RunnerError
from .protocol import (
    BlockReply,
    BlockRequest,
    BlockSize,
    DescriptionReply,
    LoadReply,
    ProfileReply,
    WorkerJob,
    WorkerRequest,
)
from .worker_process import WorkerLog, WorkerProcess

_LARGEST_OUTPUTS = 2**24


def _ask(worker: WorkerProcess, request: WorkerRequest) -> Any:
    worker.send(request)
    return worker.receive()


def _blocks(worker: WorkerProcess, plan: Json, start: LoadReply) -> list[BlockReply]:
    period = start["quota_period"] or 0
    seconds = max(plan["block_seconds"], period * plan["quota_periods"])
    size: BlockSize = {
        "seconds": seconds,
        "least": 1,
        "settle": period,
        "pace": None,
        "returning": False,
        "counts": None,
    }
    request: BlockRequest = {"op": "block", "size": size, "stream": None}
    count = max(2, min(plan["blocks"], int(plan["launch_seconds"] * 1e3 / (start["cycle_ms"] + 1))))
    return [_ask(worker, request) for _ in range(count)]


def _layers(worker: WorkerProcess, plan: Json) -> ProfileReply | None:
    def step(name: str, **arguments: Any) -> Any:
        return _ask(
            worker, {"op": "probe", "probe": "layers", "step": name, "arguments": arguments}
        )

    if not step("start"):
        return None
    for _ in range(plan["layer_blocks"]):
        step("block", seconds=plan["block_seconds"], settle=True)
    profile: ProfileReply = step("read")
    return profile


def _more_outputs(worker: WorkerProcess) -> Iterator[str]:
    while piece := _ask(worker, {"op": "more_outputs"}):
        yield piece


def _measure(plan: Json, folder: Path, log: WorkerLog) -> tuple[list[Json], DescriptionReply]:
    command = [sys.executable, *plan["python_flags"], str(folder / "runner.pyz"), "worker"]
    job: WorkerJob = plan["job"]
    launches = []
    for number in range(plan["launches"]):
        print(f"Launch {number + 1} of {plan['launches']}", file=sys.stderr)
        own: WorkerJob = {**job, "layout": number}
        worker = WorkerProcess(command, dict(os.environ), str(folder), log, own)
        with contextlib.closing(worker):
            _ask(worker, worker.first_request)
            start: LoadReply = _ask(worker, {"op": "load"})
            del start["pid"]
            launch: Json = {"turn": uuid.uuid4().hex[:12], "start": start}
            launch["blocks"] = _blocks(worker, plan, start)
            if not number:
                seen: DescriptionReply = _ask(worker, {"op": "describe"})
                seen["outputs"] += "".join(_more_outputs(worker))
            if number < plan["layer_launches"]:
                launch["profile"] = _layers(worker, plan)
            launches.append(launch)
    return launches, seen


def _anonymous(text: str) -> str:
    home = os.path.expanduser("~")
    for spelling in {home, home.replace("\\", "/")} if len(home) > 3 else ():
        text = text.replace(spelling, "~")
    with contextlib.suppress(OSError, KeyError, ImportError):
        text = re.sub(rf"(?<=[/\\]){re.escape(getpass.getuser())}\b", "USER", text)
    return re.sub(r"(?<=://)[^/\s]+@", "", text)


def _capture(plan: Json, folder: Path, log: WorkerLog) -> Json:
    began = time.monotonic()
    launches, seen = _measure(plan, folder, log)
    facts = {
        key: "<hidden>"
        if key.startswith("env.") and re.match(plan["secret_assignment"], f"{key}={value}")
        else _anonymous(value)
        for key, value in seen["facts"].items()
    }
    is_kept = plan["keep_outputs"] and len(seen["outputs"]) < _LARGEST_OUTPUTS
    description = {
        **plan["description"],
        "facts": facts,
        "build_information": _anonymous(seen.get("build_information", "")),
        "loaded": seen["loaded"],
        "hashes": dict(zip(plan["hashes"], seen["hashes"])),
        "outputs": hashlib.sha256(base64.b64decode(seen["outputs"])).hexdigest()[:24] + ".npz",
    }
    return {
        **plan["header"],
        "created": datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds"),
        "seconds": time.monotonic() - began,
        "description": description,
        "graph": plan["graph"],
        "outputs": seen["outputs"] if is_kept else None,
        "launches": launches,
    }


def _use_model(plan: Json, folder: Path, given: Path | None) -> None:
    job: WorkerJob = plan["job"]
    usual = job["streams"][0]["model"]["path"]
    model = given.absolute() if given else folder / usual
    if not model.is_file():
        fix = f"Give the path of {Path(usual).name} after the script's name."
        raise RunnerError(
            f"{given} is not a file. {fix}" if given else f"the model is apart. {fix}"
        )
    if given and fingerprint.file_hash(str(model)) != plan["hashes"]["model"]:
        raise RunnerError(f"{given} is not the {Path(usual).name} that this script was made for.")
    job["streams"][0]["model"]["path"] = str(model)
    job["verify"] = [str(model) if path == usual else path for path in job["verify"]]


def _free_name(stem: str) -> Path:
    names = (Path(f"{stem}-{number}.capture.json") for number in range(1, sys.maxsize))
    return next(name for name in names if not name.exists())


def _run(plan: Json, folder: Path, asked: Any, log: WorkerLog) -> Path:
    out: Path = asked.out or _free_name(plan["stem"])
    if out.exists():
        raise RunnerError(
            f"{out} exists, and nothing is overwritten. Name another file with --out."
        )
    if not os.access(out.parent, os.W_OK):
        raise RunnerError(f"{out} cannot be written. Name another place with --out.")
    _use_model(plan, folder, asked.model)
    out.write_text(json.dumps(_capture(plan, folder, log), separators=(",", ":")), "utf-8")
    return out


def main(folder: Path) -> int:
    """`folder` holds runner.pyz, plan.json and the files that the plan names."""
    plan = json.loads((folder / "plan.json").read_text("utf-8"))
    parser = argparse.ArgumentParser(description="Measures this Python into one file.")
    parser.add_argument("model", nargs="?", type=Path, help="the model, if it was sent apart")
    parser.add_argument("--out", type=Path, metavar="FILE", help="the file to write")
    parser.add_argument("--threads", type=int, default=plan["job"]["threads"], metavar="N")
    # So that the worker and the temporary files go too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    asked, log = parser.parse_args(), WorkerLog()
    if asked.threads != plan["job"]["threads"]:
        plan["job"]["threads"] = asked.threads
        plan["header"]["settings"]["threads"] = str(asked.threads)
    try:
        out = _run(plan, folder, asked, log)
    except (RunnerError, OSError) as error:
        cause = str(error).replace("name another Python with `interpreter`", "use another Python")
        said = [line for line in log.take().splitlines() if line.strip()][-1:]
        print(*said, f"error: {cause}", sep="\n", file=sys.stderr)
        return 3
    except KeyboardInterrupt:
        return 130
    print(f"Wrote {out}. Send that file back.")
    return 0
