"""Opens a Docker SDK client that connects to the same daemon as the `docker` command."""

import ssl
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import docker
import requests
import urllib3
from docker.constants import MINIMUM_DOCKER_API_VERSION

from matrix.docker_api.address import is_loopback
from matrix.docker_api.errors import DaemonError, PipeError, daemon_error, diagnose_connection_error
from matrix.docker_api.logins import RegistryLogins

# Both timeouts are in seconds. Docker Desktop takes up to 10 s to wake up.
_FIRST_REQUEST_TIMEOUT = 30
_REQUEST_TIMEOUT = 600
_MAX_CONNECTIONS = 32


class _TlsAdapter(requests.adapters.HTTPAdapter):
    """An HTTPS adapter that trusts only the daemon's certificate authority."""

    def __init__(self, context: ssl.SSLContext) -> None:
        self._context = context
        super().__init__(pool_maxsize=_MAX_CONNECTIONS)

    def build_connection_pool_key_attributes(self, *request: Any, **options: Any) -> Any:
        host, _ = super().build_connection_pool_key_attributes(*request, **options)
        return host, {"ssl_context": self._context, "cert_reqs": self._context.verify_mode}

    def cert_verify(self, *_: Any, **__: Any) -> None:
        """Does nothing, because the SSL context already holds the certificates."""


def _tls_context(variables: Mapping[str, str]) -> ssl.SSLContext | None:
    verifies, cert_path = variables.get("DOCKER_TLS_VERIFY"), variables.get("DOCKER_CERT_PATH")
    address = variables["DOCKER_HOST"]
    if not (verifies or cert_path) or address.startswith(("unix:", "npipe:")):
        return None
    folder = Path(cert_path or variables.get("DOCKER_CONFIG") or Path.home() / ".docker")
    # The default context of Python 3.13 rejects a certificate authority that was created by
    # following Docker's documentation.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    files = "ca.pem"
    try:
        if verifies:
            context.load_verify_locations(folder / files)
        else:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            warnings.simplefilter("once", urllib3.exceptions.InsecureRequestWarning)
        files = "cert.pem and key.pem"
        if (folder / "cert.pem").exists():
            context.load_cert_chain(folder / "cert.pem", folder / "key.pem", password="")
    except OSError as error:
        cause = f"{files} in {folder} cannot be loaded ({error.strerror})"
        raise daemon_error(
            address, cause, "Point DOCKER_CERT_PATH at the daemon's certificates."
        ) from error
    return context


def _make_client(address: str, tls: ssl.SSLContext | None, version: str, timeout: int) -> Any:
    try:
        client: Any = docker.DockerClient(
            address, version, timeout=timeout, tls=bool(tls), max_pool_size=_MAX_CONNECTIONS
        )
    except (docker.errors.InvalidConfigFile, ValueError, AttributeError) as error:
        raise DaemonError(
            f"Docker's config.json, or the address {address}, is damaged",
            "Repair the file, or correct the address.",
        ) from error
    api = client.api
    # Otherwise REQUESTS_CA_BUNDLE would replace the daemon's certificate authority, and requests to
    # a loopback address would go to the proxy.
    api.trust_env = False
    if api.base_url.startswith(("http:", "https:")) and not is_loopback(api.base_url):
        api.proxies = requests.utils.get_environ_proxies(api.base_url)
    if tls:
        api.mount("https://", _TlsAdapter(tls))
    api._auth_configs = RegistryLogins(api._auth_configs)
    return client


def open_client(variables: Mapping[str, str]) -> tuple[Any, dict[str, Any]]:
    """Returns a client and the daemon's `version` reply, or raises a DaemonError with the cause."""
    address, tls = variables["DOCKER_HOST"], _tls_context(variables)
    try:
        with _make_client(
            address, tls, MINIMUM_DOCKER_API_VERSION, _FIRST_REQUEST_TIMEOUT
        ).api as api:
            version = api.version(api_version=False)
    except requests.JSONDecodeError:
        version = {}
    except (docker.errors.DockerException, OSError, PipeError) as error:
        raise diagnose_connection_error(
            error, address, bool(tls), _FIRST_REQUEST_TIMEOUT
        ) from error
    if not isinstance(version, dict) or "ApiVersion" not in version:
        raise daemon_error(
            address, "the server at this address is not Docker", "Check the address."
        )
    if version.get("Os") == "windows":
        fix = "Switch to Linux containers in Docker Desktop's menu."
        raise daemon_error(address, "the daemon runs Windows containers", fix)
    return _make_client(address, tls, version["ApiVersion"], _REQUEST_TIMEOUT), version
