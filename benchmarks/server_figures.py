"""Compares the median latency and the throughput that matrix reports for a server with `hey`'s.

Each third-party server runs with no limit and one client, and with one CPU and four clients. The
machine's speed drifts, so each launch under matrix stands between two runs of `hey`, and is
compared with their mean. The ratio between those two runs shows how well `hey` agrees with itself.
"""

import contextlib
import itertools
import math
import shutil
import statistics
from pathlib import Path

import yaml

from benchmarks.applications import SERVERS, Application
from benchmarks.harness import options, scratch
from benchmarks.plain_load import plain_server
from matrix.compare import intervals
from matrix.launch.supervisor_pool import SupervisorPool
from matrix.measure.options import MeasureOptions
from matrix.measure.server_commands import with_server_commands
from matrix.measure.session import PreparedSpec, build_and_measure, prepare
from matrix.progress import Progress
from matrix.spec.load import parse_spec
from matrix.summarize.run_summary import summarize

# The CPU limit and the number of clients of each load.
LOADS: dict[str, tuple[str | None, int]] = {"free": (None, 1), "limited": ("1", 4)}
_ROUNDS = 4


def _prepared(application: Application, cpus: str | None, clients: int) -> PreparedSpec:
    assert application.request
    service = application.compose_service() | ({"cpus": cpus} if cpus else {})
    (application.folder / "compose.yaml").write_text(yaml.safe_dump({"services": {"a": service}}))
    server = {"requests": [application.request.curl], "concurrency": str(clients)}
    document = {"compose": "compose.yaml", "server": server}
    spec = parse_spec(document, application.folder / "spec.yaml", lambda: "docker")
    return prepare(with_server_commands(spec, Progress()), Progress())


def _one_launch(prepared: PreparedSpec, folder: Path, pool: SupervisorPool) -> tuple[float, float]:
    run = prepared.open_run(folder / "run")
    effort = MeasureOptions(layers=False, control=False, max_launches=1, rounds=_ROUNDS)
    build_and_measure(prepared, run, Progress(), effort, pool)
    figures = summarize(run).measurements[0].server
    shutil.rmtree(run.folder)
    assert figures
    return figures.median_ms, figures.requests_per_second


def compare(application: Application, load: str, launches: int, seconds: float) -> str:
    cpus, clients = LOADS[load]
    prepared = _prepared(application, cpus, clients)
    with (
        plain_server(application, [f"--cpus={cpus}"] if cpus else []) as server,
        contextlib.closing(SupervisorPool()) as pool,
    ):
        server.load(1, clients)
        theirs, ours = [server.load(seconds, clients)], []
        for _ in range(launches):
            ours.append(_one_launch(prepared, application.folder, pool))
            theirs.append(server.load(seconds, clients))
    parts = []
    for index, name in enumerate(("median_ms", "per_second")):
        by_hey = list(itertools.pairwise(math.log(getattr(result, name)) for result in theirs))
        logs = [
            math.log(figures[index]) - statistics.fmean(around)
            for figures, around in zip(ours, by_hey, strict=True)
        ]
        found = intervals.paired_interval(logs, 0.05)
        drift = statistics.fmean(abs(new - old) for old, new in by_hey)
        parts.append(
            f"{name} {statistics.median(figures[index] for figures in ours):.3g}, "
            f"{found.ratio:.3f}× hey [{found.low:.2f}, {found.high:.2f}] (hey varies {drift:.1%})"
        )
    return "; ".join(parts)


def main() -> None:
    asked = options(
        __doc__, servers=",".join(SERVERS), loads=",".join(LOADS), launches=6, seconds=2.0
    )
    for name in asked.servers.split(","):
        for load in asked.loads.split(","):
            with scratch() as folder:
                result = compare(SERVERS[name](folder), load, asked.launches, asked.seconds)
                print(f"{name}, {load}: {result}", flush=True)


if __name__ == "__main__":
    main()
