"""Runs an execution provider's compile step, and gives later launches the compiled artifacts.

The artifacts are made once, in the supervisor's scratch folder, which outlasts the launches.
"""

from __future__ import annotations

import base64
import io
import os
import shutil
import tempfile
import zipfile
from pathlib import Path

from . import timing
from .channel import RunnerError
from .engines import import_engine
from .protocol import CompileReply, WorkerJob

FOLDER = "artifacts"
PLACEHOLDER = "{artifacts}"
_MAX_RETURNED_BYTES = 2**28


def with_artifacts(job: WorkerJob) -> WorkerJob:
    """Returns the job with `{artifacts}` in its options replaced by the folder's path."""
    folder = os.path.abspath(FOLDER)
    if job["artifacts"] and not os.path.isdir(folder):
        # The user's folder is copied, since a provider may write to it. Replicas start at the same
        # time, so each replica makes a private copy and only the first rename succeeds.
        partial = os.path.join(tempfile.mkdtemp(dir="."), FOLDER)
        shutil.copytree(job["artifacts"], partial)
        try:
            os.rename(partial, folder)
        except OSError:
            shutil.rmtree(partial)
    options = {name: value.replace(PLACEHOLDER, folder) for name, value in job["options"].items()}
    return {**job, "options": options}


def _run_once(job: WorkerJob) -> None:
    module, stream = import_engine(job["engine"]), job["streams"][0]
    from .tensors import read_feeds

    engine = module.open_engine(job, stream["model"], profiling=False)
    for feed in read_feeds(stream["inputs"]):
        engine.bind(feed)()


def compile_artifacts(job: WorkerJob) -> CompileReply:
    """Loads the model on the compiling provider, runs each input, and returns the artifacts."""
    os.makedirs(FOLDER, exist_ok=True)
    try:
        ms = timing.timed_ms(lambda: _run_once(job))
    except RunnerError as error:
        raise RunnerError(f"compile: {error}") from error
    files = sorted(path for path in Path(FOLDER).rglob("*") if path.is_file())
    if not files:
        raise RunnerError(
            f"compile: {job['device']} wrote no artifacts. Check the provider option whose "
            f"value contains {PLACEHOLDER}."
        )
    size, packed = sum(path.stat().st_size for path in files), io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for path in files if size <= _MAX_RETURNED_BYTES else ():
            archive.write(path, path.relative_to(FOLDER))
    data = base64.b64encode(packed.getvalue()).decode() if size <= _MAX_RETURNED_BYTES else None
    return {"ms": ms, "bytes": size, "zip": data}
