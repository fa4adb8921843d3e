"""Makes the stand-alone capture script. `matrix capture` runs that same script.

A capture does not use the scheduler in matrix/measure. The script must run where matrix is not
installed, and `matrix diff` compares its result with a local capture. Both must therefore be
measured by the same code, or a difference of method would look like a difference of speed.
"""

import base64
import io
import itertools
import json
import subprocess
import sys
import tempfile
import zipfile
from importlib import metadata
from pathlib import Path
from typing import Any

from matrix.compare.summary import Summary
from matrix.compare.verdict import INTERIM_ANALYSES
from matrix.engines import engines_that_read, model_format_of
from matrix.errors import EnvironmentFailure, MatrixError
from matrix.launch.archive import RUNNER_PACKAGE, runner_archive
from matrix.launch.connection import LaunchTarget
from matrix.launch.job import expected_file_hashes, model_facts
from matrix.machine.cache_and_lock import local_timing_lock
from matrix.machine.file_set import FileSet
from matrix.measure import block_sizes, rounds
from matrix.probes.layers import LAYER_ROUNDS
from matrix.progress import Progress
from matrix.provision.builds.base import BuildResult
from matrix.report.text import format_columns, printable
from matrix.report.view import Report
from matrix.results.manifest import FORMAT_VERSION
from matrix.secrets import PRIVATE_NAME, SECRET_ASSIGNMENT, redact_output
from matrix.share.capture_file import capture_as_run
from matrix.share.privacy import Scrubber
from matrix.spec.environment import Environment, make_environment
from matrix.spec.file_names import safe_file_name
from matrix.spec.flat_settings import display_value, flatten
from matrix.spec.launchers import HOST_LAUNCHER
from matrix.spec.load import workload_name
from matrix.summarize.run_summary import summarize
from matrix.templating import render
from matrix.work.model import ModelWork
from matrix.workload.work_files import WorkFiles, WorkFilesBuilder

MAX_MODEL_BYTES = 100 * 2**20
# A capture has no other environment to alternate with, so longer blocks are its only protection
# against a brief load on the machine.
_SCHEDULE = {
    "blocks": rounds.DEFAULT_ROUNDS,
    "block_seconds": 0.03,
    "launch_seconds": 4,
    "quota_periods": block_sizes.QUOTA_PERIODS,
    "layer_launches": INTERIM_ANALYSES[0],
    "layer_blocks": LAYER_ROUNDS,
}


class _UnpackedScriptPaths:
    """Tells a worker where files are, relative to the folder that the script unpacks itself
    into.
    """

    program_folder: str | None = None
    in_container = False

    def path_of(self, file_set: FileSet) -> str:
        return f"{file_set.digest}/{file_set.path.name}"


def _capture_plan(environment: Environment, work: WorkFiles, launches: int) -> dict[str, Any]:
    stream, workload = work.streams[0], workload_name(environment)
    target = LaunchTarget(environment, BuildResult(()), work)
    settings = {
        key: display_value(key, value)
        for key, value in environment.flat_settings.items()
        # Hashes, not paths, show whether two captures used the same files.
        if key not in ("interpreter", "model", "inputs")
    }
    sources = [
        source
        for feed in environment.settings.inputs
        for source in (feed.unnamed, *feed.named.values())
    ]
    header = {
        "kind": "capture",
        "format": FORMAT_VERSION,
        "version": metadata.version("repro-matrix"),
    }
    return {
        **_SCHEDULE,
        "launches": launches,
        "python_flags": environment.settings.python_flags,
        # A capture records only the runtimes' variables, so checking names and URLs is enough.
        "secret_assignment": f"{SECRET_ASSIGNMENT.pattern}|{PRIVATE_NAME.pattern}=|.*://",
        "header": {**header, "settings": settings},
        "stem": safe_file_name(workload).rpartition("-")[0],
        "job": ModelWork.jobs(target, _UnpackedScriptPaths(), None)[0],
        "hashes": expected_file_hashes(work.replicas[0]),
        "keep_outputs": not any(source.file for source in sources),
        "graph": stream.model.nodes,
        "description": {
            **model_facts(target),
            "workload": workload,
            "environment": "",
            "models": [workload],
            "inputs": stream.inputs.descriptions,
            "untested_dimensions": stream.inputs.untested_dimensions,
            "constant_inputs": stream.inputs.constant,
        },
    }


def _archive_entries(file_set: FileSet) -> dict[str, Path]:
    return {f"{file_set.digest}/{name}": file_set.path.parent / name for name, _ in file_set.hashes}


def _render_script(
    environment: Environment, work: WorkFiles, launches: int, with_model: bool
) -> str:
    stream = work.streams[0]
    model_files = _archive_entries(stream.model.files) if with_model else {}
    if sum(path.stat().st_size for path in model_files.values()) > MAX_MODEL_BYTES:
        raise MatrixError(
            f"{stream.model.files.path} is larger than the {MAX_MODEL_BYTES // 2**20} MiB "
            "that a script "
            "can hold. Add --without-model and send the model separately."
        )
    files = {
        "runner.pyz": runner_archive().path,
        **_archive_entries(stream.inputs.files),
        **model_files,
    }
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("plan.json", json.dumps(_capture_plan(environment, work, launches)))
        for name, path in files.items():
            archive.writestr(name, path.read_bytes())
    return render(
        "capture/capture.py.j2",
        engine=environment.settings.engine,
        version=metadata.version("repro-matrix"),
        package=RUNNER_PACKAGE,
        holds_model=with_model,
        payload=base64.encodebytes(buffer.getvalue()).decode(),
    )


def _run_script(command: list[str], progress: Progress) -> None:
    try:
        process = subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, errors="replace"
        )
    except OSError as error:
        raise MatrixError(f"{command[0]} cannot start: {error.strerror}.") from error
    last_line = "the Python process exited without an error message."
    with process:
        try:
            for line in process.stderr or ():
                last_line = redact_output(line.strip()) or last_line
                progress.status(last_line)
        except KeyboardInterrupt:
            process.terminate()
            raise
    if process.returncode:
        raise EnvironmentFailure(last_line.removeprefix("error: "))


def environment_from_flags(flags: dict[str, str | None], options: list[str]) -> Environment:
    """Returns the environment that the flags of `matrix capture` describe."""
    if any("=" not in option for option in options):
        raise MatrixError("--option takes NAME=VALUE, such as graph_optimization_level=off.")
    engine = engines_that_read(model_format_of(flags["model"] or ""))[0]
    settings = {key: value for key, value in {**flags, "options": options}.items() if value}
    flat_settings = dict(
        flatten({"engine": engine, **settings, "launcher": HOST_LAUNCHER}, Path.cwd())
    )
    environment = make_environment("", flat_settings, Path.cwd())
    if environment.settings.machine:
        raise MatrixError(
            "that Python is on the other side of WSL. Write a script with --script, and run "
            "the script there."
        )
    if environment.settings.in_browser:
        raise MatrixError("a browser engine cannot be captured. Use `matrix run` and `bundle`.")
    return environment


def unused_capture_path(environment: Environment) -> Path:
    names = (Path(f"{workload_name(environment)}-{n}.capture.json") for n in itertools.count(1))
    return next(name for name in names if not name.exists())


def export_script(environment: Environment, launches: int, path: Path, with_model: bool) -> str:
    """Writes the script for another machine, and returns a sentence that says how to run it
    there.
    """
    work = WorkFilesBuilder(seed=0).make(environment)
    path.write_bytes(_render_script(environment, work, launches, with_model).encode())
    contents, command = "the model and its inputs", f"python {path.name}"
    if not with_model:
        contents, command = "the inputs", f"{command} {work.streams[0].model.files.path.name}"
    return f"Wrote {path}, which holds {contents}. On the other machine: {command}"


def _measure(environment: Environment, launches: int, progress: Progress) -> dict[str, Any]:
    python = environment.settings.python_command or (sys.executable,)
    work = WorkFilesBuilder(seed=0).make(environment)
    progress.note(f"Measuring {' '.join(python)}")
    with tempfile.TemporaryDirectory() as scratch, local_timing_lock(progress):
        script, result = Path(scratch, "capture.py"), Path(scratch, "capture.json")
        script.write_text(_render_script(environment, work, launches, with_model=False), "utf-8")
        model = work.streams[0].model.files.path
        _run_script([*python, str(script), str(model), "--out", str(result)], progress)
        captured: dict[str, Any] = json.loads(result.read_bytes())
    return captured | {
        key: Scrubber().scrub_tree(captured[key]) for key in ("settings", "description")
    }


def capture_locally(
    environment: Environment, launches: int, path: Path, progress: Progress
) -> tuple[Summary, str]:
    """Measures into the capture file at `path`. Returns the summary and the text for the
    terminal.
    """
    captured = _measure(environment, launches, progress)
    path.write_text(json.dumps(captured, separators=(",", ":")), "utf-8")
    with tempfile.TemporaryDirectory() as scratch:
        summary = summarize(capture_as_run(path, Path(scratch)))
    workload = Report(summary).workloads[0]
    figures = format_columns(workload.figures.headers, workload.figures.rows)
    advice = f"Capture: {path}. To compare two captures: matrix diff A B"
    return summary, "\n\n".join([printable(workload.title), figures, *summary.warnings, advice])
