"""Chooses the TensorRT libraries that `device: tensorrt` loads."""

from matrix.catalogue import load_catalogue, major, nearest_first, newest_release_of, version
from matrix.engines.cuda_plan import CudaRequirements
from matrix.errors import ConflictFixes, SettingsConflict
from matrix.provision.versions.gpu_support import check_gpus, gpu_incompatibility
from matrix.requirements import format_requirement
from matrix.spec.settings import Settings


def _user_provides_tensorrt(settings: Settings) -> bool:
    listed = any(name.startswith("tensorrt") for name in settings.packages)
    return listed or bool(settings.cuda and settings.cuda.runtime)


def plan_tensorrt(
    settings: Settings,
    cuda: str,
    requirements: CudaRequirements | None,
    architectures: tuple[str, ...],
    other_cuda: ConflictFixes,
) -> str | None:
    """Returns the requirement for the TensorRT libraries, or None if none are to be installed."""
    implied = (
        settings.wants_tensorrt and not settings.command and not _user_provides_tensorrt(settings)
    )
    if not (settings.tensorrt or implied):
        return None
    table = load_catalogue()["tensorrt"]
    if implied and settings.runtime.is_compiled(settings):
        raise SettingsConflict(
            f"TensorRT's wheels have no headers to compile {settings.engine} against",
            {"device": ["cuda"]},
            "your own image",
        )
    supported = [
        release
        for release in table["defaults"]
        if not any(
            gpu_incompatibility("tensorrt", release, architecture) for architecture in architectures
        )
    ]
    release = settings.tensorrt or (supported or table["defaults"])[0]
    alternatives = {"tensorrt": nearest_first(table["suggest"], newest_release_of(release))}
    if not supported:
        alternatives = {"device": ["cuda"]} if settings.wants_tensorrt else {"tensorrt": ["null"]}
        check_gpus("tensorrt", table["defaults"][-1], architectures, alternatives)
    check_gpus("tensorrt", release, architectures, alternatives)
    remedies = {**alternatives, **(requirements.other_releases if requirements else {})}
    if requirements and requirements.tensorrt != major(release):
        raise SettingsConflict(
            f"{requirements.title} loads TensorRT {requirements.tensorrt}, not {release}", remedies
        )
    first, last = table["wheels"].get(major(cuda), ("0", "9999"))
    has_wheel = version(first) <= version(newest_release_of(release)) and version(
        release
    ) <= version(last)
    if not has_wheel:
        reason = f"there is no TensorRT {release} for CUDA {cuda}"
        raise SettingsConflict(reason, {**remedies, **other_cuda})
    return format_requirement(f"tensorrt-cu{major(cuda)}-libs", release)
