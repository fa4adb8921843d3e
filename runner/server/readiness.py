"""Waits until a server answers its requests, and explains why a server does not."""

from __future__ import annotations

import base64
import http
import time

from ..channel import RunnerError
from ..protocol import RequestJob, ServerJob
from .generator import GeneratorClient, SingleResult
from .http_client import MAX_RESPONSE_BYTES, TIMED_OUT, TOO_LARGE, is_success
from .process import ServerProcess

_POLL_SECONDS, _RETRY_SECONDS = 0.02, 0.2
# A server that is idle for these fractions of the timeout is not loading, and has failed: after a
# wrong answer, while it listens on other ports, and while it says or shows that it is not ready.
_WRONG_ANSWER, _WRONG_PORT, _NOT_READY = 0.01, 0.04, 0.25
# A server is idle while it uses less CPU time than this allowance plus this fraction of the time.
_IDLE_ALLOWANCE_SECONDS, _IDLE_FRACTION = 0.05, 0.03
# A server may open its port first, and load afterwards. These bound the wait for that loading.
_LOADING_SECONDS, _LOADING_CHECKS = 3, 20
_MAX_QUOTED = 400
_NOT_READY_OUTCOMES = ("502", "503", "connection refused")
_ADVICE_BY_OUTCOME = {
    "401": "Check the request's credentials.",
    "403": "Check the request's credentials.",
    "404": "Check the request's path.",
    "405": "Check the request's method.",
    "304": "Remove the headers If-None-Match and If-Modified-Since.",
    "not HTTP": "The port must speak plain HTTP/1.1, without TLS.",
    TIMED_OUT: "If the server is only slow, raise `timeout`.",
    TOO_LARGE: f"A response may have at most {MAX_RESPONSE_BYTES // 2**20} MiB.",
}
_PHRASES = {str(status.value): status.phrase for status in http.HTTPStatus}


def request_label(request: RequestJob) -> str:
    """Returns a text such as `POST /ocr`. The query is left out, since it may hold a credential."""
    return f"{request['method']} {request['path'].partition('?')[0]}"


def describe_outcome(request: RequestJob, outcome: str) -> str:
    """Returns a sentence on a request that has failed, followed by any advice."""
    result = f"was answered with {outcome} {_PHRASES.get(outcome, '')}".rstrip()
    what = result if outcome.isdecimal() else f"failed ({outcome})"
    return f"{request_label(request)} {what}. {_ADVICE_BY_OUTCOME.get(outcome, '')}".rstrip()


def server_failure(process: ServerProcess, problem: str) -> RunnerError:
    """Returns an error with the problem, the server's ports and the end of the server's log."""
    ports = sorted(process.ports())
    listed = f"port{'s' * (len(ports) > 1)} {', '.join(map(str, ports))}" if ports else "no port"
    listening = "" if process.ending() else f" The server listens on {listed}."
    log = "".join(f"\n    {line}" for line in process.log_tail().splitlines())
    output = f"The server's log ends with:{log}\n" if log else "The server printed nothing."
    return RunnerError(f"{problem}{listening} {output}")


class Readiness:
    """Finds the port of each request, and repeats the request until it succeeds."""

    def __init__(
        self, server: ServerJob, process: ServerProcess, generator: GeneratorClient, hint: str
    ) -> None:
        """`hint` names the sandbox's restrictions, which may keep a server from starting."""
        self._process, self._generator, self._hint = process, generator, hint
        self._patience = server["patience"]
        self._requests = [*server["requests"], *filter(None, [server["ready"]])]
        self.restart_clock()

    def restart_clock(self) -> None:
        """Starts the time limits again. The server is paused between a worker's requests."""
        self._deadline = time.monotonic() + self._patience
        self._idle_since, self._cpu_ns = time.monotonic(), self._process.usage().cpu_ns

    def _has_given_up(self, idle_fraction: float) -> bool:
        """Returns whether the time is up, or the server has been idle for too long."""
        now, cpu_ns = time.monotonic(), self._process.usage().cpu_ns
        idle_seconds = now - self._idle_since
        if (cpu_ns - self._cpu_ns) / 1e9 > _IDLE_ALLOWANCE_SECONDS + _IDLE_FRACTION * idle_seconds:
            self._idle_since, self._cpu_ns, idle_seconds = now, cpu_ns, 0
        return now > self._deadline or idle_seconds > idle_fraction * self._patience

    def _require_running(self) -> None:
        if ending := self._process.ending():
            raise server_failure(
                self._process, f"the server {ending} before it was ready.{self._hint}"
            )

    def _port_problem(self, request: RequestJob, ports: dict[int, bool]) -> str:
        if not ports:
            return (
                "the server did not open a port. If the server is only slow to start, raise "
                f"`timeout`.{self._hint}"
            )
        label = request_label(request)
        if request["takes_any_port"]:
            return f"{label} needs a port. Write one in the URL, as in localhost:{min(ports)}."
        return (
            f"nothing listens on port {request['ports'][-1]}, which {label} names. Correct the "
            "port in the URL, or raise `timeout` if the server opens that port later."
        )

    def _wait_for_port(self, request: RequestJob) -> tuple[int, bool]:
        while True:
            self._require_running()
            ports = self._process.ports()
            if port := next((port for port in request["ports"] if port in ports), None):
                return port, ports[port]
            if request["takes_any_port"] and len(ports) == 1:
                # The server may be about to open more ports.
                self._process.wait_until_idle(_LOADING_SECONDS, _LOADING_CHECKS)
                if self._process.ports() == ports:
                    return next(iter(ports.items()))
            if self._has_given_up(_WRONG_PORT if ports else _NOT_READY):
                raise server_failure(self._process, self._port_problem(request, ports))
            time.sleep(_POLL_SECONDS)

    def wait_for_ports(self) -> None:
        """Waits until the server listens and has stopped loading. No request is sent."""
        for index, request in enumerate(self._requests):
            self._generator.prepare(index, request, *self._wait_for_port(request))
        self._process.wait_until_idle(_LOADING_SECONDS, _LOADING_CHECKS)

    def first_success(self, index: int) -> SingleResult:
        """Repeats a request until it succeeds. The index after the last request is `ready`."""
        self._idle_since = time.monotonic()
        while True:
            result = self._generator.send_one(index, max(1, self._deadline - time.monotonic()))
            outcome = result["outcome"]
            if is_success(outcome):
                return result
            time.sleep(_RETRY_SECONDS)
            problem = describe_outcome(self._requests[index], outcome)
            if ending := self._process.ending():
                raise server_failure(self._process, f"the server {ending}. {problem}")
            if outcome in _NOT_READY_OUTCOMES:
                problem += " If the server is only slow to start, raise `timeout`."
            elif outcome[0] == "3" and result["location"]:
                target = result["location"].partition("?")[0][:200]
                problem += f" Redirects are not followed, so send the request to {target}."
            elif response := result["response"]:
                problem += _quoted_body(response["body"])
            patience = _NOT_READY if outcome in _NOT_READY_OUTCOMES else _WRONG_ANSWER
            if outcome in (TIMED_OUT, TOO_LARGE) or self._has_given_up(patience):
                raise server_failure(self._process, problem)


def _quoted_body(encoded: str) -> str:
    """Returns a sentence with a short text response, which usually says what is wrong."""
    text = " ".join(base64.b64decode(encoded).decode(errors="replace").split())
    is_readable = text.isprintable() and "\ufffd" not in text and not text.startswith("<")
    return f" The response was: {text}" if is_readable and 0 < len(text) <= _MAX_QUOTED else ""
