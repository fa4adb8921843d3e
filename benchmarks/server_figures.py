"""Compares the median latency and the throughput that matrix reports for a server with `hey`'s.

Each third-party server runs with no limit and one client, and with one CPU and four clients. Both
tools load the same server process, and take turns about every two seconds, so that both meet the
same drift. matrix sends its usual short blocks with pauses between them. `hey` sends a load without
a pause. The ratio of `hey`'s odd turns to its even turns shows how well `hey` agrees with itself.
"""

import contextlib
import os
import signal
import statistics
import time
from dataclasses import dataclass

import yaml

from benchmarks.applications import SERVERS, Application
from benchmarks.harness import options, scratch
from benchmarks.plain_load import HeyClient, HeyResult, docker, hey_beside
from matrix.machine.reaper import OWNER_LABEL
from matrix.measure.options import MeasureOptions
from matrix.measure.server_commands import with_server_commands
from matrix.measure.session import PreparedSpec, build_and_measure, prepare
from matrix.progress import Progress
from matrix.spec.load import parse_spec
from matrix.summarize.run_summary import summarize

# In a comparison, the server stays paused while the other sides have their blocks.
_PAUSE_SECONDS = 0.05


@dataclass(frozen=True)
class Load:
    cpus: str | None
    clients: int
    # The number of matrix's blocks between two turns of `hey`.
    blocks_per_turn: int


LOADS = {"free": Load(None, 1, 8), "limited": Load("1", 4, 2)}


def _server_container() -> str:
    """Returns the container of matrix that has its own network. No other run may be active."""
    containers = docker("ps", "-q", f"--filter=label={OWNER_LABEL}").split()
    network = "--format={{.HostConfig.NetworkMode}}"
    [server] = [c for c in containers if "container:" not in docker("inspect", network, c)]
    return server


class HeyBetweenRounds(Progress):
    """Gives `hey` a turn when matrix announces a round."""

    def __init__(
        self, application: Application, load: Load, seconds: float, stack: contextlib.ExitStack
    ) -> None:
        self._application, self._load, self._seconds = application, load, seconds
        self._stack = stack
        self._hey: HeyClient | None = None
        self.turns: list[HeyResult] = []

    def status(self, text: str) -> None:
        if not (number := text.partition(", round ")[2]):
            return
        if int(number) % self._load.blocks_per_turn:
            time.sleep(_PAUSE_SECONDS)
            return
        container = _server_container()
        self._hey = self._hey or self._stack.enter_context(hey_beside(self._application, container))
        for pid in docker("top", container, "-o", "pid").split()[1:]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGCONT)
        self.turns.append(self._hey.load(self._seconds, self._load.clients))


def _prepared(application: Application, load: Load) -> PreparedSpec:
    assert application.request
    service = application.compose_service() | ({"cpus": load.cpus} if load.cpus else {})
    (application.folder / "compose.yaml").write_text(yaml.safe_dump({"services": {"a": service}}))
    server = {"requests": [application.request.curl], "concurrency": str(load.clients)}
    document = {"compose": "compose.yaml", "server": server}
    spec = parse_spec(document, application.folder / "spec.yaml", lambda: "docker")
    return prepare(with_server_commands(spec, Progress()), Progress())


def _pooled(turns: list[HeyResult]) -> tuple[float, float]:
    """Returns the median latency and the throughput of several turns together."""
    latencies = [latency for turn in turns for latency in turn.latencies_ms]
    return statistics.median(latencies), statistics.fmean(turn.per_second for turn in turns)


def compare(application: Application, load: Load, turns: int, seconds: float) -> str:
    prepared = _prepared(application, load)
    run = prepared.open_run(application.folder / "run")
    effort = MeasureOptions(
        layers=False,
        inspects_models=False,
        control=False,
        max_launches=1,
        rounds=turns * load.blocks_per_turn,
    )
    with contextlib.ExitStack() as stack:
        hey = HeyBetweenRounds(application, load, seconds, stack)
        build_and_measure(prepared, run, hey, effort)
    figures = summarize(run).measurements[0].server
    assert figures
    columns = zip(
        ("median ms", "requests a second"),
        (figures.median_ms, figures.requests_per_second),
        *map(_pooled, (hey.turns, hey.turns[::2], hey.turns[1::2])),
        strict=True,
    )
    return "; ".join(
        f"{name} {ours:.3g}, {ours / theirs:.3f}× hey (hey against itself {odd / even:.3f}×)"
        for name, ours, theirs, odd, even in columns
    )


def main() -> None:
    asked = options(__doc__, servers=",".join(SERVERS), loads=",".join(LOADS), turns=8, seconds=1.5)
    for name in asked.servers.split(","):
        for load in asked.loads.split(","):
            with scratch() as folder:
                result = compare(SERVERS[name](folder), LOADS[load], asked.turns, asked.seconds)
                print(f"{name}, {load}: {result}", flush=True)


if __name__ == "__main__":
    main()
