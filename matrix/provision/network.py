"""Reads this machine's proxy, package index and CA settings, and passes them on to builds."""

import base64
import configparser
import functools
import os
import re
import shlex
import ssl
import sys
import urllib.parse
from pathlib import Path

import platformdirs

from matrix import secrets
from matrix.docker_api.address import is_loopback
from matrix.errors import MatrixError
from matrix.requirements import FIND_LINKS_PREFIX

_PROXIES = ("http_proxy", "https_proxy", "no_proxy", "all_proxy")
_HOST = re.compile(r"^((?:\S*://)?(?:[^/]*@)?)(\[::1]|[^:/]+)")
_ADDRESS_SEPARATOR = re.compile(r"( |,(?=https?://))")
_FORWARDED_VARIABLES = ("MATRIX_CONDA_CHANNEL", "UV_PYTHON_INSTALL_MIRROR", "UV_HTTP_TIMEOUT")


@functools.cache
def _pip_configuration() -> dict[str, str]:
    name = "pip.ini" if sys.platform == "win32" else "pip.conf"
    folders = (
        Path("/etc"),
        platformdirs.site_config_path("pip", appauthor=False),
        Path.home() / ".pip",
        Path.home() / ".config/pip",
        platformdirs.user_config_path("pip", appauthor=False, roaming=True),
    )
    parser = configparser.RawConfigParser(strict=False)
    paths = [str(folder / name) for folder in folders]
    for path in (*paths, os.environ.get("PIP_CONFIG_FILE", "")):
        try:
            parser.read(path, encoding="utf-8-sig")
        except (configparser.Error, UnicodeDecodeError) as error:
            # The parser's message is not shown, because it quotes a line that may hold a password.
            raise MatrixError(
                f"{path}: not a pip configuration in UTF-8 that starts with [global]. Repair the "
                "file."
            ) from error
    sections = [parser[section] for section in ("global", "install") if section in parser]
    return {key.replace("_", "-"): value for section in sections for key, value in section.items()}


def _installer_setting(pip_key: str, *variables: str) -> list[str]:
    """Returns the words of a setting from the first variable that is set, or else from pip.conf."""
    names = (*variables, "PIP_" + pip_key.upper().replace("-", "_"))
    values = [*map(os.environ.get, names), _pip_configuration().get(pip_key)]
    return next(filter(None, values), "").split()


def _http_urls(urls: list[str]) -> list[str]:
    """Returns only the HTTP URLs, without any "name=" prefix.

    A build cannot read a local folder.
    """
    without_names = [url.split("=", 1)[-1] if not url.startswith("http") else url for url in urls]
    return [url for url in without_names if url.startswith(("http://", "https://"))]


def index_urls() -> tuple[list[str], list[str]]:
    """Returns the index that replaces the default (at most one), and the extra indexes."""
    main = _installer_setting("index-url", "UV_DEFAULT_INDEX", "UV_INDEX_URL")
    extra = _installer_setting("extra-index-url", "UV_INDEX", "UV_EXTRA_INDEX_URL")
    return _http_urls(main)[:1], _http_urls(extra)


def installer_variables(spec_indexes: tuple[str, ...] = ()) -> dict[str, str]:
    """Returns the environment variables that configure the indexes of uv and pip."""
    main, extra = index_urls()
    links = [
        url.removeprefix(FIND_LINKS_PREFIX)
        for url in spec_indexes
        if url.startswith(FIND_LINKS_PREFIX)
    ]
    spec_indexes = tuple(url for url in spec_indexes if not url.startswith(FIND_LINKS_PREFIX))
    variables = {name: os.environ[name] for name in _FORWARDED_VARIABLES if name in os.environ}
    if main:
        variables["UV_DEFAULT_INDEX"] = variables["PIP_INDEX_URL"] = main[0]
    if extra:
        variables["PIP_EXTRA_INDEX_URL"] = " ".join(extra)
    if spec_indexes or extra:
        variables["UV_INDEX"] = " ".join([*spec_indexes, *extra])
        # The first index with a matching version wins, so the spec's indexes are listed first.
        variables["UV_INDEX_STRATEGY"] = "unsafe-first-match"
    if links:
        variables["UV_FIND_LINKS"] = ",".join(links)
    if trusted := _installer_setting("trusted-host", "UV_INSECURE_HOST"):
        variables["UV_INSECURE_HOST"] = variables["PIP_TRUSTED_HOST"] = " ".join(trusted)
    for url in (*main, *extra, *spec_indexes, *links):
        secrets.register_secret(urllib.parse.urlsplit(url).password or "")
    return variables


def index_cache_key(spec_indexes: tuple[str, ...]) -> str:
    """Returns the index URLs for use in a cache key.

    Another index may serve other files. Credentials are removed, because they do not change the
    files.
    """
    main, extra = index_urls()
    return secrets.strip_url_credentials(" ".join([*spec_indexes, *main, *extra]))


def ca_bundle() -> Path | None:
    """Returns the file of trusted certificate authorities that this machine uses, if any."""
    names = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT")
    paths = [*map(os.environ.get, names), _pip_configuration().get("cert")]
    paths.append(ssl.get_default_verify_paths().cafile)
    return next((Path(path) for path in paths if path and Path(path).is_file()), None)


def _replace_loopback(addresses: str, loopback: str | None) -> str:
    """Replaces each loopback host with `loopback`, a build's name for this machine."""
    return "".join(
        _HOST.sub(rf"\1{loopback}", address) if loopback and is_loopback(address) else address
        for address in _ADDRESS_SEPARATOR.split(addresses)
    )


def _proxies() -> dict[str, str]:
    values = {name: os.environ.get(name) or os.environ.get(name.upper()) for name in _PROXIES}
    return {name: value for name, value in values.items() if value}


def loopback_addresses(spec_indexes: tuple[str, ...]) -> list[str]:
    """Returns the proxies, indexes and mirrors that only this machine can reach."""
    proxies = (value for name, value in _proxies().items() if name != "no_proxy")
    installer_urls = (
        value for value in installer_variables(spec_indexes).values() if "://" in value
    )
    return list(
        dict.fromkeys(
            filter(is_loopback, _ADDRESS_SEPARATOR.split(" ".join([*proxies, *installer_urls])))
        )
    )


def proxy_arguments(loopback: str | None = None) -> dict[str, str]:
    """Returns the proxy variables as Docker build arguments, in lower case and in upper case."""
    proxies = _proxies()
    exempt = proxies.pop("no_proxy", "")
    proxies = {name: _replace_loopback(value, loopback) for name, value in proxies.items()}
    if exempt:
        exempts_loopback = loopback and any(is_loopback(host.strip()) for host in exempt.split(","))
        proxies["no_proxy"] = f"{exempt},{loopback}" if exempts_loopback else exempt
    return {key: value for name, value in proxies.items() for key in (name, name.upper())}


def build_arguments(spec_indexes: tuple[str, ...], loopback: str | None = None) -> dict[str, str]:
    """Returns the Docker build arguments that hold the proxy and installer settings.

    images/step.sh explains why the installer settings are encoded in the `ftp_proxy` argument.
    """
    variables = installer_variables(spec_indexes)
    variables = {name: _replace_loopback(value, loopback) for name, value in variables.items()}
    main, extra = index_urls()
    if loopback and any(url.startswith("http:") and is_loopback(url) for url in (*main, *extra)):
        # pip accepts plain HTTP only from a loopback address or a trusted host.
        variables["PIP_TRUSTED_HOST"] = f"{variables.get('PIP_TRUSTED_HOST', '')} {loopback}"
    script = "\n".join(f"export {name}={shlex.quote(value)}" for name, value in variables.items())
    return {
        **proxy_arguments(loopback),
        "ftp_proxy": f"matrix:{base64.b64encode(script.encode()).decode()}",
    }


def build_network_mode() -> str:
    """Returns the Docker network for builds.

    The default is the host's network, so that a build reaches whatever pip reaches on this machine,
    such as a VPN or a proxy on loopback.
    """
    return os.environ.get("MATRIX_BUILD_NETWORK") or "host"
