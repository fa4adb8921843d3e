"""The values of the container settings that are more than a number or a word."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, ValidationInfo

from matrix.spec.values import locate, one_of, shaped, spec_folder

TMPFS, VOLUME, WRAPPER = "tmpfs", "volume:", "wrapper"
_ULIMITS = (
    *("core", "cpu", "data", "fsize", "locks", "memlock", "msgqueue", "nice", "nofile", "nproc"),
    *("rss", "rtprio", "rttime", "sigpending", "stack"),
)
# Even read-only, these reach the daemon's socket, a device or the kernel.
_PRIVILEGED = re.compile(r"/(var/?)?|/(var/run|run|proc|sys|dev)(/.*)?|.*\.sock")


def is_privileged(source: str) -> bool:
    return bool(_PRIVILEGED.fullmatch(source)) and not source.startswith(
        ("/dev/shm/", "/run/media/")
    )


def _source(value: str, info: ValidationInfo) -> str:
    if value.lower() == TMPFS or re.fullmatch(rf"{VOLUME}\w[\w.-]*", value):
        return TMPFS if value.lower() == TMPFS else value
    path = locate(value, spec_folder(info)).resolve()
    if is_privileged(path.as_posix()):
        raise ValueError(f"{path} would give the container control of its host. Remove it.")
    return str(path)


def _entrypoint(value: Any) -> Any:
    word = value.lower() if isinstance(value, str) else None
    if word in ("true", "on", "yes", "1", "y", "t", "false", "off", "no", "0", "n", "f"):
        return word in ("true", "on", "yes", "1", "y", "t")
    if word and word != WRAPPER:
        raise ValueError(f"'{value}' is not true, false, {WRAPPER} or a list of words.")
    return word or value


InContainer = Annotated[str, shaped(r"/[^\x00-\x1f]*", "a full path such as /app")]
MountSource = Annotated[str, AfterValidator(_source)]
User = Annotated[str, shaped(r"\w[\w.-]*(:\w[\w.-]*)?", "a user such as 1000 or app:app")]
UlimitName = Annotated[str, one_of(*_ULIMITS)]
Ulimit = Annotated[str, shaped(r"-?\d{1,18}(:-?\d{1,18})?", "a limit such as 1024 or 1024:4096")]
Entrypoint = Annotated[bool | str | tuple[str, ...], BeforeValidator(_entrypoint)]
