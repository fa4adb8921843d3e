"""Pulls a Docker image, reports the progress, and adds advice to a registry's errors."""

import re
import time
from collections.abc import Callable

from matrix import secrets
from matrix.catalogue import default_base_image
from matrix.errors import EnvironmentFailure
from matrix.machine.daemon import DockerDaemon, daemon_errors

_REPORT_SECONDS = 2
_ACCESS_DENIED = r"unauthorized|denied|authoriz|authenticat|no basic auth|forbidden"
_ADVICE = {
    r"toomanyrequests|rate limit": "Run `docker login`, or give the daemon a registry mirror.",
    r"no matching manifest|no match for platform|no image found in": (
        "The image is not published for the daemon's processor."
    ),
    r"no space left": "Free some space on the daemon's disk, as `matrix clean` does.",
    r"x509|HTTP response to HTTPS": "The daemon must trust the registry: see its certs.d folder.",
    r"dial tcp|proxyconnect|timeout|deadline exceeded": (
        "The daemon cannot reach the registry. Check the daemon's proxy settings, which are "
        "separate from your shell's."
    ),
    r"manifest unknown|not found": ("Check the name and the tag, or build the image."),
}


def registry_advice(daemon: DockerDaemon, message: str) -> str:
    """Returns the advice for a registry's error message, or "" if the message is not recognised."""
    from matrix.docker_api.logins import login_advice

    for pattern, advice in _ADVICE.items():
        if re.search(pattern, message, re.IGNORECASE):
            return advice
    if re.search(_ACCESS_DENIED, message, re.IGNORECASE):
        return f"Check the name. {login_advice(daemon.api)}"
    return ""


def _pull_with_progress(daemon: DockerDaemon, name: str, report: Callable[[str], None]) -> None:
    layers: dict[str, tuple[int, int]] = {}
    next_report = 0.0
    with daemon_errors(f"pull {name}"):
        for chunk in daemon.api.pull(name, stream=True, decode=True):
            # The HTTP request succeeds once the pull starts, so later errors appear only in the
            # stream.
            if error := chunk.get("error") or chunk.get("errorDetail", {}).get("message"):
                raise EnvironmentFailure(f"Docker could not pull {name}: {error}")
            detail = chunk.get("progressDetail") or {}
            if chunk.get("status") == "Downloading" and detail.get("total"):
                layers[chunk["id"]] = detail.get("current", 0), detail["total"]
                if time.monotonic() >= next_report:
                    next_report = time.monotonic() + _REPORT_SECONDS
                    done, total = (sum(sizes) / 1e6 for sizes in zip(*layers.values(), strict=True))
                    report(f"pulling {name}: {done:.0f} of {total:.0f} MB")


def pull_image(
    daemon: DockerDaemon, name: str, report: Callable[[str], None] = lambda _: None
) -> None:
    report(f"pulling {name}")
    try:
        _pull_with_progress(daemon, name, report)
    except EnvironmentFailure as failure:
        message = secrets.redact(str(failure)).rstrip(".")
        base_advice = (
            ("Set MATRIX_BASE to use another base image.") if name == default_base_image() else ""
        )
        sentences = (f"{message}.", registry_advice(daemon, message), base_advice)
        raise EnvironmentFailure(" ".join(filter(None, sentences))) from failure
