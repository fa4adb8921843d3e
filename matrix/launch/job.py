"""Turns an environment's settings into the jobs that its workers are given."""

from matrix.launch.connection import Connection, Target
from matrix.launch.link import Message
from matrix.launch.tensorrt_cache import caches_tensorrt
from matrix.spec.settings import Settings
from matrix.spec.work_settings import Browser
from matrix.workload import shapes
from matrix.workload.work import Lane


def uses_gpu(settings: Settings) -> bool:
    return settings.wants_cuda or (settings.gpus or "none").lower() != "none"


def _stages(target: Target, connection: Connection) -> Message | None:
    stages = target.environment.settings.stages
    if not stages:
        return None
    tensor = target.work.lanes[0].model.inputs[0]
    shape = shapes.resolve(tensor, dict(target.environment.settings.inputs[0].dimensions))
    job: Message = {"input": {"name": tensor.name, "shape": shape, "dtype": tensor.dtype}}
    for stage, step in stages.steps.items():
        path, _, function = step.rpartition(":")
        job[stage] = {"name": step}
        if path:
            file_set = target.work.scripts[path]
            job[stage] = {
                "name": file_set.path.name,
                "file": connection.path_of(file_set),
                "function": function,
            }
    return job


def _command(target: Target, connection: Connection) -> Message | None:
    settings = target.environment.settings
    if not settings.command:
        return None
    variables = {"MATRIX_DEVICE": settings.device, "MATRIX_THREADS": str(settings.threads or "")}
    for lane in target.work.lanes[:1]:
        variables["MATRIX_MODEL"] = connection.path_of(lane.model.files)
        variables["MATRIX_INPUTS"] = connection.path_of(lane.inputs.files)
    return {
        **settings.command.model_dump(),
        "files": [connection.path_of(target.work.scripts[path]) for path in settings.command.files],
        "variables": variables,
        "program_folder": connection.program_folder,
    }


def _for_browser(target: Target, connection: Connection) -> Message:
    settings, work = target.environment.settings, target.work
    if not work.npm:
        return {}
    models = [lane.model.files for lane in work.lanes]
    return {
        "npm": connection.path_of(work.npm),
        "browser": (settings.browser or Browser()).model_dump(),
        "in_container": settings.launcher == "docker",
        "companions": {connection.path_of(m): [name for name, _ in m.hashes[1:]] for m in models},
    }


def checked_files(lanes: tuple[Lane, ...]) -> dict[str, str]:
    """The hash of each model and input file, by its name in reports."""
    return {
        f"{kind}{f' {position + 1}' if position else ''}": file_set.content_hash
        for position, lane in enumerate(dict.fromkeys(lanes))
        for kind, file_set in (("model", lane.model.files), ("inputs", lane.inputs.files))
    }


def make_jobs(target: Target, connection: Connection, shared_core: int | None) -> list[Message]:
    settings = target.environment.settings
    shared = {
        **settings.model_dump(
            include={"ssbd", "affinity", "engine", "device", "threads", "options"}
        ),
        "shared_core": shared_core,
        "variables": list(settings.env),
        "gpu": uses_gpu(settings),
        "gpu_number": settings.gpu_number,
        "tensorrt_cache": caches_tensorrt(settings)
        and {
            connection.path_of(lane.model.files): lane.model.files.digest
            for lane in target.work.lanes
        },
        "setup": connection.path_of(target.work.scripts[settings.setup])
        if settings.setup
        else None,
        "stages": _stages(target, connection),
        "command": _command(target, connection),
        "precision": settings.precision and settings.precision.type,
        "compiling": False,
        "artifacts": settings.artifacts
        and connection.path_of(target.work.scripts[settings.artifacts]),
        **_for_browser(target, connection),
    }
    jobs = []
    for lanes in target.work.replicas:
        streams = [
            {
                "model": connection.path_of(lane.model.files),
                "inputs": connection.path_of(lane.inputs.files),
            }
            for lane in lanes
        ]
        verify = [
            connection.path_of(file_set)
            for lane in dict.fromkeys(lanes)
            for file_set in (lane.model.files, lane.inputs.files)
        ]
        mixed = len({stream["model"] for stream in streams}) > 1
        jobs.append({**shared, "streams": streams, "verify": verify, "mixed": mixed})
    return jobs


def compile_job(target: Target, connection: Connection) -> Message | None:
    step = target.environment.settings.compile
    if not step:
        return None
    job = make_jobs(target, connection, None)[0]
    stream = job["streams"][0]
    if target.work.compile_inputs:
        stream["inputs"] = connection.path_of(target.work.compile_inputs)
    own = {"device": step.device or job["device"], "options": {**job["options"], **step.options}}
    return {**job, **own, "streams": [stream], "compiling": True}


def model_facts(target: Target) -> Message:
    """What a description holds about the model, beyond its hash."""
    precision, lanes = target.environment.settings.precision, target.work.replicas[0]
    return {
        "model_bytes": lanes[0].model.size if lanes else None,
        "originals": [(lane.model.original or lane.model.files).content_hash for lane in lanes],
        "precision": precision and precision.label,
        "precision_tolerance": precision and precision.tolerance,
    }
