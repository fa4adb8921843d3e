"""Where this user's daemon is, when the spec does not say."""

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
    """`url` may lack its scheme, as a proxy often does."""
    try:
        name = urllib.parse.urlsplit(url if "://" in url else f"//{url}").hostname or ""
        return name == "localhost" or ip_address(name).is_loopback
    except ValueError:
        return False


def _find_socket() -> str:
    """Docker's, or else that of rootless Docker or Podman, which nothing may point at."""
    runtime_folder = os.environ.get("XDG_RUNTIME_DIR")
    rootless = (
        [f"{runtime_folder}/docker.sock", f"{runtime_folder}/podman/podman.sock"]
        if runtime_folder
        else []
    )
    candidates = (_DEFAULT_SOCKET, *rootless, _ROOTFUL_PODMAN)
    return next((path for path in candidates if os.access(path, os.W_OK)), _DEFAULT_SOCKET)


def docker_host_address() -> str:
    """DOCKER_HOST, with the scheme and the port that `docker` would assume."""
    address = os.environ.get("DOCKER_HOST", "").strip()
    if address and "://" not in address:
        address = f"{'unix' if address.startswith('/') else 'tcp'}://{address}"
    return re.sub(r"^(tcp://(?:[\w.-]+|\[[^\]]+\]))/?$", rf"\1:{_DEFAULT_PORT}", address)


@functools.cache
def remote_daemon_address() -> str | None:
    """None unless DOCKER_HOST or the current context leads away from this machine."""
    if url := docker_host_address():
        return None if url.startswith(LOCAL_SCHEMES) else url
    name = current_context()
    context = find_context(name)
    return name if context and not context[0].startswith(LOCAL_SCHEMES) else None


def default_daemon_variables() -> dict[str, str]:
    """Those that point the `docker` command at it."""
    if address := docker_host_address():
        return {"DOCKER_HOST": address}
    name = current_context()
    if context := find_context(name):
        return {"DOCKER_HOST": context[0], "DOCKER_CONTEXT": "", **context[1]}
    if name not in ("", "default"):
        raise DaemonError(
            f"the Docker context '{name}' does not exist",
            "Choose another with `docker context use`, or correct DOCKER_CONTEXT.",
        )
    if sys.platform == "win32":
        return {"DOCKER_HOST": "npipe:////./pipe/docker_engine"}
    return {"DOCKER_HOST": f"unix://{_find_socket()}"}


def current_context() -> str:
    from docker.context.config import get_current_context_name

    return os.environ.get("DOCKER_CONTEXT") or str(get_current_context_name())


def find_context(name: str) -> tuple[str, dict[str, str]] | None:
    """Its address, and the variables that name its certificates."""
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
