"""Finds the address of the user's Docker daemon when the spec does not name a machine."""

import functools
import hashlib
import json
import os
import re
import sys
import urllib.parse
from ipaddress import ip_address
from pathlib import Path

from matrix.docker_api.errors import DaemonError
from matrix.errors import MatrixError

LOCAL_SCHEMES = ("unix://", "npipe://")
_DEFAULT_SOCKET = "/var/run/docker.sock"
_DEFAULT_PORT = 2375
_ROOTFUL_PODMAN = "/run/podman/podman.sock"


def is_loopback(url: str) -> bool:
    """Returns whether `url` points at this machine.

    The URL may lack a scheme, as proxy URLs often do.
    """
    try:
        name = urllib.parse.urlsplit(url if "://" in url else f"//{url}").hostname or ""
        return name == "localhost" or ip_address(name).is_loopback
    except ValueError:
        return False


def _find_socket() -> str:
    """Returns the first writable socket of Docker, rootless Docker or Podman.

    The rootless and Podman sockets are tried because they can exist without DOCKER_HOST being set.
    """
    runtime_folder = os.environ.get("XDG_RUNTIME_DIR")
    rootless = (
        [f"{runtime_folder}/docker.sock", f"{runtime_folder}/podman/podman.sock"]
        if runtime_folder
        else []
    )
    candidates = (_DEFAULT_SOCKET, *rootless, _ROOTFUL_PODMAN)
    return next((path for path in candidates if os.access(path, os.W_OK)), _DEFAULT_SOCKET)


def docker_host_address() -> str:
    """Returns DOCKER_HOST, completed with the scheme and the port that `docker` would assume."""
    address = os.environ.get("DOCKER_HOST", "").strip()
    if address and "://" not in address:
        address = f"{'unix' if address.startswith('/') else 'tcp'}://{address}"
    return re.sub(r"^(tcp://(?:[\w.-]+|\[[^\]]+\]))/?$", rf"\1:{_DEFAULT_PORT}", address)


@functools.cache
def remote_daemon_address() -> str | None:
    """Returns DOCKER_HOST or the current context's name if the daemon is remote, or else None."""
    if url := docker_host_address():
        return None if url.startswith(LOCAL_SCHEMES) else url
    name = current_context()
    context = find_context(name)
    return name if context and not context[0].startswith(LOCAL_SCHEMES) else None


def default_daemon_variables() -> dict[str, str]:
    """Returns the environment variables that point the `docker` command at the default daemon."""
    if address := docker_host_address():
        return {"DOCKER_HOST": address}
    name = current_context()
    if context := find_context(name):
        return {"DOCKER_HOST": context[0], "DOCKER_CONTEXT": "", **context[1]}
    if name not in ("", "default"):
        raise DaemonError(
            f"the Docker context '{name}' does not exist",
            "Choose another context with `docker context use`, or correct DOCKER_CONTEXT.",
        )
    if sys.platform == "win32":
        return {"DOCKER_HOST": "npipe:////./pipe/docker_engine"}
    return {"DOCKER_HOST": f"unix://{_find_socket()}"}


def current_context() -> str:
    from docker.context.config import get_current_context_name

    return os.environ.get("DOCKER_CONTEXT") or str(get_current_context_name())


def find_context(name: str) -> tuple[str, dict[str, str]] | None:
    """Returns a Docker context's address and TLS variables, or None if there is no such context."""
    folder = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker", "contexts")
    key = hashlib.sha256(name.encode()).hexdigest()
    metadata_file, certificates = (
        folder / "meta" / key / "meta.json",
        folder / "tls" / key / "docker",
    )
    if not metadata_file.is_file():
        return None
    try:
        endpoint = json.loads(metadata_file.read_bytes())["Endpoints"]["docker"]
        address = str(endpoint["Host"])
    except (ValueError, LookupError, TypeError) as error:
        raise MatrixError(
            f"{metadata_file} is damaged. Create the context '{name}' again."
        ) from error
    verifies = "" if endpoint.get("SkipTLSVerify") else "1"
    tls_variables = {
        "DOCKER_CERT_PATH": str(certificates),
        "DOCKER_TLS": "1",
        "DOCKER_TLS_VERIFY": verifies,
    }
    return address, tls_variables if certificates.is_dir() else dict.fromkeys(tls_variables, "")
