"""Measures a model in the current Python and writes the results to a capture file.

This module is the main part of the script that `matrix capture --script` writes. The script runs
where matrix is not installed, so it follows a fixed plan.
"""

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

_MAX_OUTPUT_CHARACTERS = 2**24


def _ask(worker: WorkerProcess, request: WorkerRequest) -> Any:
    worker.send(request)
    return worker.receive()


def _time_blocks(worker: WorkerProcess, plan: Json, load_reply: LoadReply) -> list[BlockReply]:
    period = load_reply["quota_period"] or 0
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
    count = max(
        2, min(plan["blocks"], int(plan["launch_seconds"] * 1e3 / (load_reply["cycle_ms"] + 1)))
    )
    return [_ask(worker, request) for _ in range(count)]


def _profile_layers(worker: WorkerProcess, plan: Json) -> ProfileReply | None:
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


def _remaining_outputs(worker: WorkerProcess) -> Iterator[str]:
    while piece := _ask(worker, {"op": "more_outputs"}):
        yield piece


def _measure(plan: Json, folder: Path, log: WorkerLog) -> tuple[list[Json], DescriptionReply]:
    command = [sys.executable, *plan["python_flags"], str(folder / "runner.pyz"), "worker"]
    job: WorkerJob = plan["job"]
    launches = []
    for number in range(plan["launches"]):
        print(f"Launch {number + 1} of {plan['launches']}", file=sys.stderr)
        launch_job: WorkerJob = {**job, "layout": number}
        worker = WorkerProcess(command, dict(os.environ), str(folder), log, launch_job)
        with contextlib.closing(worker):
            _ask(worker, worker.first_request)
            load_reply: LoadReply = _ask(worker, {"op": "load"})
            del load_reply["pid"]
            launch: Json = {"turn": uuid.uuid4().hex[:12], "start": load_reply}
            launch["blocks"] = _time_blocks(worker, plan, load_reply)
            if not number:
                worker_description: DescriptionReply = _ask(worker, {"op": "describe"})
                worker_description["outputs"] += "".join(_remaining_outputs(worker))
            if number < plan["layer_launches"]:
                launch["profile"] = _profile_layers(worker, plan)
            launches.append(launch)
    return launches, worker_description


def _anonymise(text: str) -> str:
    """Removes the home folder, the user name and any credentials in URLs from the text."""
    home = os.path.expanduser("~")
    for spelling in {home, home.replace("\\", "/")} if len(home) > 3 else ():
        text = text.replace(spelling, "~")
    with contextlib.suppress(OSError, KeyError, ImportError):
        text = re.sub(rf"(?<=[/\\]){re.escape(getpass.getuser())}\b", "USER", text)
    return re.sub(r"(?<=://)[^/\s]+@", "", text)


def _capture(plan: Json, folder: Path, log: WorkerLog) -> Json:
    began = time.monotonic()
    launches, worker_description = _measure(plan, folder, log)
    facts = {
        key: "<hidden>"
        if key.startswith("env.") and re.match(plan["secret_assignment"], f"{key}={value}")
        else _anonymise(value)
        for key, value in worker_description["facts"].items()
    }
    keeps_outputs = (
        plan["keep_outputs"] and len(worker_description["outputs"]) < _MAX_OUTPUT_CHARACTERS
    )
    description = {
        **plan["description"],
        "facts": facts,
        "build_information": _anonymise(worker_description.get("build_information", "")),
        "loaded": worker_description["loaded"],
        "hashes": dict(zip(plan["hashes"], worker_description["hashes"])),
        "outputs": hashlib.sha256(base64.b64decode(worker_description["outputs"])).hexdigest()[:24]
        + ".npz",
    }
    return {
        **plan["header"],
        "created": datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds"),
        "seconds": time.monotonic() - began,
        "description": description,
        "graph": plan["graph"],
        "outputs": worker_description["outputs"] if keeps_outputs else None,
        "launches": launches,
    }


def _use_model(plan: Json, folder: Path, model_argument: Path | None) -> None:
    """Points the job at the model on the command line, or else at the model in the script."""
    job: WorkerJob = plan["job"]
    planned_path = job["streams"][0]["model"]["path"]
    model = model_argument.absolute() if model_argument else folder / planned_path
    if not model.is_file():
        fix = f"Give the path of {Path(planned_path).name} after the script's name."
        raise RunnerError(
            f"{model_argument} is not a file. {fix}"
            if model_argument
            else f"this script does not contain the model. {fix}"
        )
    if model_argument and fingerprint.file_hash(str(model)) != plan["hashes"]["model"]:
        raise RunnerError(
            f"{model_argument} is not the {Path(planned_path).name} that this script was made for."
        )
    job["streams"][0]["model"]["path"] = str(model)
    job["verify"] = [str(model) if path == planned_path else path for path in job["verify"]]


def _unused_file_name(stem: str) -> Path:
    names = (Path(f"{stem}-{number}.capture.json") for number in range(1, sys.maxsize))
    return next(name for name in names if not name.exists())


def _run(plan: Json, folder: Path, arguments: Any, log: WorkerLog) -> Path:
    out: Path = arguments.out or _unused_file_name(plan["stem"])
    if out.exists():
        raise RunnerError(
            f"{out} exists, and nothing is overwritten. Name another file with --out."
        )
    if not os.access(out.parent, os.W_OK):
        raise RunnerError(f"{out} cannot be written. Name another path with --out.")
    _use_model(plan, folder, arguments.model)
    out.write_text(json.dumps(_capture(plan, folder, log), separators=(",", ":")), "utf-8")
    return out


def main(folder: Path) -> int:
    """Runs the capture and returns the exit code.

    `folder` holds runner.pyz, plan.json and the files that the plan names.
    """
    plan = json.loads((folder / "plan.json").read_text("utf-8"))
    parser = argparse.ArgumentParser(
        description="Measures a model in this Python, and writes the results to one file."
    )
    parser.add_argument(
        "model",
        nargs="?",
        type=Path,
        help="the model file, if the script does not contain the model",
    )
    parser.add_argument("--out", type=Path, metavar="FILE", help="the file to write")
    parser.add_argument("--threads", type=int, default=plan["job"]["threads"], metavar="N")
    # Treat SIGTERM like Ctrl-C, so that the worker and the temporary files are cleaned up.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    arguments, log = parser.parse_args(), WorkerLog()
    if arguments.threads != plan["job"]["threads"]:
        plan["job"]["threads"] = arguments.threads
        plan["header"]["settings"]["threads"] = str(arguments.threads)
    try:
        out = _run(plan, folder, arguments, log)
    except (RunnerError, OSError) as error:
        cause = str(error).replace("name another Python with `interpreter`", "use another Python")
        last_log_line = [line for line in log.take().splitlines() if line.strip()][-1:]
        print(*last_log_line, f"error: {cause}", sep="\n", file=sys.stderr)
        return 3
    except KeyboardInterrupt:
        return 130
    print(f"Wrote {out}. Send that file back.")
    return 0
