"""Runs a server under plain Docker, and loads it with `hey`. Nothing here uses matrix.

The container has no network. `hey` runs in a second container, which has no CPU limit and shares
the server's loopback interface.
"""

import contextlib
import csv
import io
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from benchmarks.applications import Application
from benchmarks.installations import HOME
from matrix.catalogue import default_base_image

_START_SECONDS = 60
# A container that a killed benchmark leaves behind ends by itself after this time.
_LIFETIME_SECONDS = "3600"


@dataclass(frozen=True)
class HeyResult:
    """The successful requests of one run of `hey`."""

    latencies_ms: list[float]
    per_second: float

    @property
    def median_ms(self) -> float:
        return statistics.median(self.latencies_ms)


def docker(*arguments: str) -> str:
    return subprocess.run(
        ["docker", *arguments], capture_output=True, text=True, check=True
    ).stdout.strip()


@dataclass(frozen=True)
class HeyClient:
    """The container from which `hey` loads a running server."""

    application: Application
    client: str

    def _hey(self, *limits: str) -> list[dict[str, str]]:
        request = self.application.request
        assert request
        sending = ("-m", "POST", "-T", request.content_type, "-D", "/app/hey-body", "-o", "csv")
        url = request.url.replace("localhost", "127.0.0.1")
        output = docker("exec", self.client, "/hey", *sending, *limits, url)
        return [row for row in csv.DictReader(io.StringIO(output)) if row["status-code"] == "200"]

    def answers(self) -> bool:
        return bool(self._hey("-n", "1", "-c", "1"))

    def load(self, seconds: float, concurrency: int = 1, untimed_seconds: float = 0) -> HeyResult:
        """Sends requests for `seconds`, and ignores those that start within `untimed_seconds`."""
        rows = self._hey("-z", f"{seconds}s", "-c", str(concurrency))
        first = min(float(row["offset"]) for row in rows)
        rows = [row for row in rows if float(row["offset"]) >= first + untimed_seconds]
        latencies = [float(row["response-time"]) for row in rows]
        starts = [float(row["offset"]) for row in rows]
        elapsed = max(map(sum, zip(starts, latencies, strict=True))) - min(starts)
        return HeyResult([latency * 1e3 for latency in latencies], len(rows) / elapsed)


@contextlib.contextmanager
def _container(
    application: Application, options: Sequence[str], words: Sequence[str]
) -> Iterator[str]:
    project = ("-v", f"{application.folder}:/app", "-w", "/app")
    image = (default_base_image(), "timeout", _LIFETIME_SECONDS)
    container = docker("run", "-d", *project, *options, *image, *words)
    try:
        yield container
    finally:
        docker("rm", "-f", container)


@contextlib.contextmanager
def hey_beside(application: Application, container: str) -> Iterator[HeyClient]:
    """Starts a container for `hey` in the network of the server's container."""
    assert application.request
    # Another server's `hey` may be reading the file.
    if not (body := application.folder / "hey-body").exists():
        body.write_bytes(application.request.body)
    hey = shutil.which("hey") or sys.exit("Install hey, the HTTP load generator.")
    joined = (f"--network=container:{container}", "-v", f"{hey}:/hey:ro")
    with _container(application, joined, ("sleep", "infinity")) as client:
        yield HeyClient(application, client)


@contextlib.contextmanager
def plain_server(
    application: Application, flags: Sequence[str] = (), command: Sequence[str] = ()
) -> Iterator[HeyClient]:
    """Starts the server with extra `docker run` flags, and waits until it has answered."""
    path = f"PATH={application.installation}/bin:/usr/bin:/bin"
    usual = ("--network=none", "-v", f"{HOME}:{HOME}:ro", "-e", path)
    with (
        _container(application, [*usual, *flags], command or application.command) as container,
        hey_beside(application, container) as hey,
    ):
        deadline = time.monotonic() + _START_SECONDS
        while not hey.answers():
            is_running = docker("inspect", "-f", "{{.State.Running}}", container) == "true"
            if time.monotonic() > deadline or not is_running:
                subprocess.run(["docker", "logs", "--tail=20", container], check=False)
                sys.exit("The server did not answer.")
            time.sleep(0.3)
        yield hey
