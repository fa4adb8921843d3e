"""Defines and validates the values of container settings such as `mounts` and `entrypoint`."""

import re
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, ValidationInfo

from matrix.spec.values import matching_pattern, one_of, resolve_path, spec_folder

TMPFS, VOLUME, EMPTY = "tmpfs", "volume:", "empty:"
DEPENDS_ON = "depends_on"
# The states of a service in `depends_on` that the work can wait for.
STARTED, HEALTHY, COMPLETED = "started", "healthy", "completed"
# The value of `entrypoint` that keeps the image's whole entrypoint in front of matrix's command.
# `true` keeps only the leading words that are certain to run the command that follows them.
WRAPPER = "wrapper"
VISIBLE_DEVICES = "NVIDIA_VISIBLE_DEVICES"
# The value of `gpus` that selects the GPUs in the image's NVIDIA_VISIBLE_DEVICES.
GPUS_FROM_IMAGE = "image"
_ULIMITS = (
    *("core", "cpu", "data", "fsize", "locks", "memlock", "msgqueue", "nice", "nofile", "nproc"),
    *("rss", "rtprio", "rttime", "sigpending", "stack"),
)
# Even a read-only mount of these paths exposes the Docker socket, a device or the kernel.
_PRIVILEGED = re.compile(r"/(var/?)?|/(var/run|run|proc|sys|dev)(/.*)?|.*\.sock")


def is_privileged(source: str) -> bool:
    """Returns whether mounting this host path would give a container control of the host."""
    return bool(_PRIVILEGED.fullmatch(source)) and not source.startswith(
        ("/dev/shm/", "/run/media/")
    )


def split_dependency_key(key: str) -> tuple[str | None, str]:
    """Splits `depends_on.NAME.KEY` into NAME and KEY. Any other key is returned with None."""
    if not key.startswith(f"{DEPENDS_ON}."):
        return None, key
    name, _, own_key = key.removeprefix(f"{DEPENDS_ON}.").partition(".")
    return name, own_key


def unscoped_key(key: str) -> str:
    """Returns a key without `depends_on.NAME.`, so that a service's setting is treated as usual."""
    return split_dependency_key(key)[1]


def healthcheck_words(test: Sequence[str]) -> list[str] | None:
    """Returns the command in Docker's form of a health check, or None if the form is empty."""
    kind, *words = test or [""]
    return {"NONE": [], "CMD": words, "CMD-SHELL": ["/bin/sh", "-c", *words]}.get(kind)


def visible_devices(value: str) -> list[str]:
    """Returns the GPUs that NVIDIA's container toolkit selects for NVIDIA_VISIBLE_DEVICES."""
    names = [name.strip() for name in value.split(",") if name.strip()]
    keyword = "void" if "void" in names else next((n for n in names if n in ("all", "none")), None)
    return names if not keyword else ["all"] if keyword == "all" else []


def gpus_of_image(entries: Iterable[str]) -> list[str]:
    """Returns the GPUs that NVIDIA's runtime gives to an image with these NAME=VALUE variables."""
    variables = dict(entry.partition("=")[::2] for entry in entries)
    # The toolkit treats such an image as built for nvidia-docker 1, which passed every GPU.
    is_legacy = variables.get("CUDA_VERSION") and not variables.get("NVIDIA_REQUIRE_CUDA")
    return visible_devices(variables.get(VISIBLE_DEVICES, "all" if is_legacy else ""))


def _parse_mount_source(value: str, info: ValidationInfo) -> str:
    volume = rf"{VOLUME}(\w[\w.-]*(/(?!\.\.?(/|$))[^/]+)*)?"
    if value.lower() in (TMPFS, EMPTY):
        return value.lower()
    if re.fullmatch(volume, value):
        return value
    path = resolve_path(value, spec_folder(info)).resolve()
    if is_privileged(path.as_posix()):
        raise ValueError(f"{path} would give the container control of its host. Remove this mount.")
    return str(path)


def _parse_entrypoint(value: Any) -> Any:
    word = value.lower() if isinstance(value, str) else None
    if word in ("true", "on", "yes", "1", "y", "t", "false", "off", "no", "0", "n", "f"):
        return word in ("true", "on", "yes", "1", "y", "t")
    if word and word != WRAPPER:
        raise ValueError(f"'{value}' is not true, false, {WRAPPER} or a list of words.")
    return word or value


ContainerPath = Annotated[str, matching_pattern(r"/[^\x00-\x1f]*", "a full path such as /app")]
MountSource = Annotated[str, AfterValidator(_parse_mount_source)]
User = Annotated[str, matching_pattern(r"\w[\w.-]*(:\w[\w.-]*)?", "a user such as 1000 or app:app")]
UlimitName = Annotated[str, one_of(*_ULIMITS)]
Ulimit = Annotated[
    str, matching_pattern(r"-?\d{1,18}(:-?\d{1,18})?", "a limit such as 1024 or 1024:4096")
]
Entrypoint = Annotated[bool | str | tuple[str, ...], BeforeValidator(_parse_entrypoint)]
