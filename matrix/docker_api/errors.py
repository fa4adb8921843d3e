"""Turns a failed connection to a Docker daemon into an error that gives the cause and the fix."""

import socket
import ssl
import sys
from collections.abc import Iterator

from matrix import secrets
from matrix.errors import EnvironmentFailure

_WITHOUT_DOCKER = "To run without Docker, set MATRIX_LAUNCHER=venv."
_CERTIFICATE_ADVICE = "Point DOCKER_CERT_PATH, or the context, at this daemon's"
_PIPE_NOT_FOUND, _PIPE_DENIED = 2, 5
_HOST_MISMATCH_CODES = (62, 64)


class DaemonError(EnvironmentFailure):
    """A Docker daemon that exists, or that the user named by address, cannot be used."""

    def __init__(self, cause: str, fix: str) -> None:
        self.cause, self.fix = secrets.redact(cause), fix
        super().__init__(f"{self.cause}. {fix}")


class NoDaemonError(DaemonError):
    """No Docker daemon exists.

    This is the only error after which matrix uses virtualenvs instead.
    """


if sys.platform == "win32":
    import pywintypes

    PipeError = pywintypes.error
else:

    class PipeError(Exception):
        """Takes the place of the error that a Windows named pipe raises instead of an OSError."""


def root_cause(error: BaseException) -> BaseException:
    """Returns the operating system's error that the SDK, requests and urllib3 have wrapped."""
    *_, deepest = _unwrap(error)
    return deepest


def _unwrap(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        is_wrapper = type(error).__module__.startswith(("docker", "requests", "urllib3"))
        wrapped = (part for part in error.args if isinstance(part, BaseException))
        error = (error.__cause__ or next(wrapped, error.__context__)) if is_wrapper else None


def daemon_error(address: str, cause: str, fix: str) -> DaemonError:
    return DaemonError(
        f"the Docker daemon at {address} cannot be used: {cause}", f"{fix} {_WITHOUT_DOCKER}"
    )


def _explain_tls_error(error: ssl.SSLError) -> tuple[str, str]:
    """Returns the cause and the fix, as the other `_explain` functions do."""
    if isinstance(error, ssl.SSLCertVerificationError):
        cause = f"its certificate was refused ({error.verify_message.rstrip('.')})"
        if error.verify_code in _HOST_MISMATCH_CODES:
            return cause, "Connect with a host name that is listed in the daemon's certificate."
        if "expired" in cause or "not yet valid" in cause:
            return cause, "Check this machine's clock, and renew the certificate."
        return cause, f"{_CERTIFICATE_ADVICE} ca.pem."
    reason = (error.reason or str(error)).lower().replace("_", " ")
    if "wrong version" in reason or "record layer" in reason:
        return (
            "the daemon does not use TLS on this port"
        ), "Use the daemon's TLS port, or unset DOCKER_TLS_VERIFY."
    return (
        f"the daemon refused the client certificate ({reason})",
        f"{_CERTIFICATE_ADVICE} cert.pem and key.pem.",
    )


def _explain_http_error(status: int, text: str) -> tuple[str, str]:
    if "HTTPS" in text:
        return (
            "the daemon needs TLS",
            f"Set DOCKER_TLS_VERIFY=1. {_CERTIFICATE_ADVICE} client certificates.",
        )
    message = " ".join(text.split())[:200].rstrip(".")
    return (
        f"the daemon answered {status}, {message}"
    ), "Check that `docker info` works, or restart Docker."


def _explain_network_error(error: BaseException, has_tls: bool, seconds: float) -> tuple[str, str]:
    if isinstance(error, TimeoutError):
        return (
            f"the daemon gave no answer in {seconds:g} s"
        ), "Wait until the daemon has started, or restart Docker."
    if isinstance(error, socket.gaierror):
        return "its host name is unknown", "Check the address."
    if isinstance(error, ConnectionRefusedError):
        return "nothing is listening", "Wait until the daemon has started, or check the address."
    if isinstance(error, ConnectionError) and has_tls:
        # With TLS 1.3 the daemon rejects a certificate after the handshake, and the alert may be
        # lost when the connection closes.
        cause = "the daemon closed the connection, as happens when a client certificate is rejected"
        return cause, f"{_CERTIFICATE_ADVICE} cert.pem and key.pem."
    message = (
        ("the daemon closed the connection")
        if isinstance(error, ConnectionError)
        else str(error).rstrip(".")
    )
    return message, "Check that `docker info` works for your user on the daemon's machine."


def diagnose_connection_error(
    error: BaseException, address: str, has_tls: bool, seconds: float
) -> DaemonError:
    """Returns the DaemonError that explains why the first request to a daemon failed.

    `seconds` is the timeout of that request.
    """
    import docker

    if isinstance(error, docker.errors.APIError):
        return daemon_error(
            address, *_explain_http_error(error.status_code or 0, str(error.explanation))
        )
    root = root_cause(error)
    pipe_code = root.args[0] if isinstance(root, PipeError) else None
    is_absent = isinstance(root, FileNotFoundError | NotADirectoryError | ConnectionRefusedError)
    if pipe_code == _PIPE_NOT_FOUND or (is_absent and address.startswith("unix")):
        return NoDaemonError(
            f"no Docker daemon answers at {address} (nothing is listening)",
            "Start Docker, set DOCKER_HOST or `machine`, or use launcher: venv.",
        )
    if pipe_code == _PIPE_DENIED or isinstance(root, PermissionError):
        group = "docker-users" if sys.platform == "win32" else "docker"
        return daemon_error(
            address, "permission denied", f"Join the {group} group and log in again."
        )
    if isinstance(root, ssl.SSLError):
        return daemon_error(address, *_explain_tls_error(root))
    return daemon_error(address, *_explain_network_error(root, has_tls, seconds))
