"""Turns an environment's settings into the jobs that are sent to its workers."""

import glob
from typing import Any, cast

from matrix.launch.connection import LaunchTarget, WorkerPaths
from matrix.launch.tensorrt_cache import caches_tensorrt
from matrix.protocol import (
    BrowserJob,
    FrameWindow,
    ModelJob,
    ProcessEnv,
    SandboxJob,
    StageJob,
    StagesJob,
    StreamJob,
    WorkerJob,
    WorkerSettings,
)
from matrix.secrets import HIDDEN, redact
from matrix.spec.flat_settings import display_value
from matrix.spec.settings import SETTINGS
from matrix.spec.traits import SettingTrait
from matrix.spec.work_settings import BrowserConfig
from matrix.workload.commit_imports import commit_import_folders
from matrix.workload.work_files import StreamFiles

# A program's first frame is part of the start-up, so timing needs a second frame.
MIN_WINDOW_FRAMES = 2


def _step(target: LaunchTarget, paths: WorkerPaths, step: str | None) -> StageJob | None:
    if not step:
        return None
    path, _, function = step.rpartition(":")
    if not path:
        return {"name": step, "file": None, "function": None}
    script = target.work_files.scripts[path]
    return {"name": script.path.name, "file": paths.path_of(script), "function": function}


def _stages(target: LaunchTarget, paths: WorkerPaths) -> StagesJob | None:
    stages = target.settings.stages
    if not stages:
        return None
    name, shape, dtype = target.work_files.streams[0].inputs.first
    return {
        "input": {"name": name, "shape": shape, "dtype": dtype},
        "preprocess": _step(target, paths, stages.steps.get("preprocess")),
        "postprocess": _step(target, paths, stages.steps.get("postprocess")),
    }


def frame_window(
    frames: int = MIN_WINDOW_FRAMES,
    seconds: float = 0,
    lead: str | None = None,
    keeps_calls: bool = False,
    pauses_every: int | None = None,
    steady_seconds: float | None = None,
) -> FrameWindow:
    """Returns the limits of one launch of a program. `FrameWindow` defines the fields."""
    return {
        "frames": frames,
        "seconds": seconds,
        "steady_seconds": seconds if steady_seconds is None else steady_seconds,
        "patience": 0,
        "lead": lead,
        "keeps_calls": keeps_calls,
        "pauses_every": pauses_every,
    }


def _sandbox(target: LaunchTarget, paths: WorkerPaths) -> SandboxJob | None:
    settings = target.settings
    if not (config := settings.user_work):
        return None
    return {
        "allow_writes": config.allow_writes,
        "allow_network": config.allow_network,
        "in_container": paths.in_container,
    }


def _browser(target: LaunchTarget, paths: WorkerPaths) -> BrowserJob | None:
    settings, library = target.settings, target.work_files.npm
    if not library:
        return None
    browser = settings.browser or BrowserConfig()
    return {
        "library": paths.path_of(library),
        "program": browser.program,
        "arguments": browser.arguments,
        "in_container": paths.in_container,
    }


def _stream(stream: StreamFiles, paths: WorkerPaths) -> StreamJob:
    model: ModelJob = {
        "path": paths.path_of(stream.model.files),
        "digest": stream.model.files.digest,
        "companions": stream.model.companion_files,
        "function": stream.model.function,
    }
    return {
        "model": model,
        "inputs": paths.path_of(stream.inputs.files),
        "ranges": stream.inputs.ranges,
    }


def expected_file_hashes(streams: tuple[StreamFiles, ...]) -> dict[str, str]:
    """Returns the hash of each model and input file, by the file's name in reports."""
    return {
        f"{kind}{f' {position + 1}' if position else ''}": file_set.content_hash
        for position, stream in enumerate(dict.fromkeys(streams))
        for kind, file_set in (("model", stream.model.files), ("inputs", stream.inputs.files))
    }


def make_jobs(
    target: LaunchTarget,
    paths: WorkerPaths,
    kind: str,
    details: object,
    shared_core: int | None,
    layout: int,
) -> list[WorkerJob]:
    """Returns the job of each replica.

    `details` is the part that only this `kind` of work has. `shared_core` is the one CPU core that
    the workers of all environments use in this launch, or None for no pinning. `layout` is a random
    seed that chooses where the worker's allocations start within their memory pages.
    """
    settings, scripts = target.settings, target.work_files.scripts
    worker_settings = settings.model_dump(include=set(SETTINGS.having(SettingTrait.WORKER)))
    return [
        {
            **cast(WorkerSettings, worker_settings),
            "work": kind,
            "details": details,
            "streams": [_stream(stream, paths) for stream in streams],
            "mixed": len({(stream.model.files, stream.model.function) for stream in streams}) > 1,
            "verify": [
                paths.path_of(files)
                for stream in dict.fromkeys(streams)
                for files in (stream.model.files, stream.inputs.files)
            ],
            "variables": [*settings.env, *settings.unset, *target.build_result.variables],
            "shared_core": shared_core,
            "layout": layout,
            "gpu": settings.uses_gpu,
            "gpu_number": settings.gpu_number,
            "tensorrt_cache": caches_tensorrt(settings),
            "precision": settings.precision.type if settings.precision else None,
            "setup": paths.path_of(scripts[settings.setup]) if settings.setup else None,
            "stages": _stages(target, paths),
            "sandbox": _sandbox(target, paths),
            "custom_ops": [
                paths.path_of(scripts[name]) if name in scripts else name
                for name in settings.custom_ops
            ],
            "mounts": list(settings.mounts),
            "public_files": [
                path
                for path, text in settings.files.items()
                if HIDDEN not in display_value(f"files.{path}", text) + redact(text)
            ],
            "browser": _browser(target, paths),
            "compiling": False,
            "artifacts": paths.path_of(scripts[settings.artifacts]) if settings.artifacts else None,
        }
        for streams in target.work_files.replicas
    ]


def process_env(target: LaunchTarget, paths: WorkerPaths, variables: dict[str, str]) -> ProcessEnv:
    """Returns the variables, paths and flags for a worker. `variables` override the spec's."""
    settings, built, sent = target.settings, target.build_result, target.work_files.folder
    imports = commit_import_folders(
        target.environment, built.python, paths.path_of(sent) if sent else None
    )
    return {
        "env": {**dict.fromkeys(settings.unset), **settings.variables, **variables},
        "library_paths": built.library_paths,
        "python_paths": (*built.python_paths, *map(glob.escape, imports)),
        "python_flags": settings.python_flags,
    }


def model_facts(target: LaunchTarget) -> dict[str, Any]:
    """Returns the fields of a fingerprint that describe the model, apart from its hash."""
    precision, streams = target.settings.precision, target.work_files.replicas[0]
    return {
        "model_bytes": streams[0].model.size if streams else None,
        "originals": [
            (stream.model.original or stream.model.files).content_hash for stream in streams
        ],
        "precision": precision and precision.label,
        "precision_tolerance": precision and precision.tolerance,
    }
