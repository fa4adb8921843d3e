"""Reads the requests of the `server` setting."""

import re
import shlex
from dataclasses import replace
from pathlib import Path

from matrix.errors import MatrixError
from matrix.spec.curl import HttpRequest, parse_curl_line
from matrix.spec.work_settings import ServerConfig


def _parse(line: str, folder: Path, name: str) -> HttpRequest:
    try:
        return parse_curl_line(line, folder)
    except MatrixError as error:
        raise MatrixError(f"{name}: {error}") from error


def read_requests(
    server: ServerConfig, folder: Path
) -> tuple[list[HttpRequest], HttpRequest | None]:
    """Returns the timed requests, and the request that shows that the server is ready."""
    requests = [
        _parse(line, folder, f"request {number}")
        for number, line in enumerate(server.requests, start=1)
    ]
    if not server.ready:
        return requests, None
    if not re.fullmatch(r"/\S*", server.ready):
        return requests, _parse(server.ready, folder, "ready")
    # A path goes to the same port as the first request.
    ready = _parse(shlex.join(["curl", f"localhost{server.ready}"]), folder, "ready")
    return requests, replace(ready, port=requests[0].port, is_local=requests[0].is_local)
