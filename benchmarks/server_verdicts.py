"""Counts how often matrix and `hey` catch a 5% slowdown of a server, and how often each is wrong.

The server is Piper's, with --threads threads (0 is onnxruntime's default). The slow side keeps a
core busy for 5% of the usual latency in each request.

A trial of matrix runs from the start of its containers to the verdict, without the profiling that
explains a gap afterwards. The trial is in time if it ends within --seconds. A trial of `hey`
loads one running server and then the other, for half of that time each. It calls them different if
a Mann-Whitney test rejects at 1% and the medians differ by over 3%, which is matrix's tolerance.

Real trials are slow, so more trials are drawn from the launches of the real ones, and judged by
matrix's own code. These trials share their launches, and so are not independent.
"""

import random
import statistics
import time
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import yaml
from scipy import stats

from benchmarks.applications import Application, piper_http
from benchmarks.harness import options, rate, scratch
from benchmarks.plain_load import plain_server
from matrix.compare.series import ResultSeries, thresholds_for
from matrix.compare.verdict import INTERIM_ANALYSES, Thresholds, judge_launches
from matrix.measure.options import MeasureOptions
from matrix.measure.server_commands import with_server_commands
from matrix.measure.session import build_and_measure, prepare
from matrix.metrics import METRICS
from matrix.progress import Progress
from matrix.results.samples import RecordedLaunch
from matrix.spec.load import parse_spec
from matrix.summarize.run_summary import summarize

_WRAPPER = """\
import os, runpy, time
import flask

handle, extra_seconds = flask.Flask.wsgi_app, float(os.environ["EXTRA_MS"]) / 1e3

def handle_slowly(*arguments):
    end = time.perf_counter() + extra_seconds
    while time.perf_counter() < end:
        pass
    return handle(*arguments)

flask.Flask.wsgi_app = handle_slowly
runpy.run_module("piper.http_server", run_name="__main__")
"""
SLOWDOWNS = {"identical": 0.0, "slower": 0.05}
_TOLERANCE, _RESAMPLED_TRIALS = 0.03, 1000
# One launch each of the baseline, the candidate and the control.
LaunchRound = tuple[RecordedLaunch, ...]


@dataclass(frozen=True)
class ServerTrial:
    verdict: str
    ratio: float
    seconds: float
    rounds: list[LaunchRound]
    thresholds: Thresholds


def matrix_trial(
    application: Application, extra_ms: float, name: str, seconds: float
) -> ServerTrial:
    assert application.request
    spec = {
        "compose": "compose.yaml",
        "server": {"requests": [application.request.curl]},
        "environments": {
            "a": {"env": {"EXTRA_MS": "0"}},
            "b": {"env": {"EXTRA_MS": f"{extra_ms}"}},
        },
    }
    began = time.perf_counter()
    parsed = parse_spec(spec, application.folder / "spec.yaml", lambda: "docker")
    prepared = prepare(with_server_commands(parsed, Progress()), Progress())
    run = prepared.open_run(application.folder / "runs" / name)
    effort = MeasureOptions(seconds, seed=random.getrandbits(32), layers=False)
    build_and_measure(prepared, run, Progress(), effort)
    elapsed = time.perf_counter() - began
    [found] = summarize(run).comparisons
    old, new = (ResultSeries(run, run.manifest.workloads[0], side) for side in "ab")
    rounds: list[LaunchRound] = list(
        zip(old.launches, new.launches, old.control_launches, strict=False)
    )
    return ServerTrial(found.verdict, found.ratio or 1, elapsed, rounds, thresholds_for(run))


def hey_verdict(application: Application, extra_ms: float, seconds: float) -> str:
    with (
        plain_server(application, ["--env=EXTRA_MS=0"]) as baseline,
        plain_server(application, [f"--env=EXTRA_MS={extra_ms}"]) as candidate,
    ):
        old, new = (server.load(seconds / 2) for server in (baseline, candidate))
    ratio = new.median_ms / old.median_ms
    is_significant = stats.mannwhitneyu(old.latencies_ms, new.latencies_ms).pvalue < 0.01
    if not is_significant or max(ratio, 1 / ratio) <= 1 + _TOLERANCE:
        return "same"
    return "slower" if ratio > 1 else "faster"


def resampled_verdict(trials: list[ServerTrial], most_launches: int, rng: random.Random) -> str:
    """Draws launch rounds at random, and stops at the first interim analysis with a verdict."""
    pool = [launches for trial in trials for launches in trial.rounds]
    drawn = [
        [replace(launch, turn=str(number)) for launch in launches]
        for number, launches in enumerate(rng.sample(pool, min(most_launches, len(pool))))
    ]
    verdict = "inconclusive"
    for count in (count for count in INTERIM_ANALYSES if count <= len(drawn)):
        old, new, control = map(list, zip(*drawn[:count], strict=True))
        verdict = judge_launches(
            METRICS["latency"], trials[0].thresholds, old, new, control
        ).verdict
        if verdict != "inconclusive":
            break
    return verdict


def _report(title: str, case: str, verdicts: list[str]) -> None:
    different = ("slower", "faster") if case == "identical" else ("slower",)
    hits = rate([verdict in different for verdict in verdicts])
    print(f"  {title}: {' or '.join(different)} in {hits}, {dict(Counter(verdicts))}", flush=True)


def measure(
    application: Application, case: str, usual_ms: float, counts: tuple[int, int], seconds: float
) -> None:
    extra_ms, rng = usual_ms * SLOWDOWNS[case], random.Random(0)
    trials = [matrix_trial(application, extra_ms, f"{case}-{n}", seconds) for n in range(counts[0])]
    ratio = statistics.median(trial.ratio for trial in trials)
    print(f"{case}: median ratio {ratio:.3f}, seconds {sorted(round(t.seconds) for t in trials)}")
    _report("matrix", case, [trial.verdict for trial in trials])
    _report("in time", case, [t.verdict if t.seconds <= seconds else "late" for t in trials])
    launch_seconds = sum(t.seconds for t in trials) / sum(len(t.rounds) for t in trials)
    most = INTERIM_ANALYSES[-1] if case == "identical" else int(seconds / launch_seconds)
    resampled = [resampled_verdict(trials, most, rng) for _ in range(_RESAMPLED_TRIALS)]
    _report(f"resampled, up to {most} launches", case, resampled)
    equal = min(seconds, statistics.median(trial.seconds for trial in trials))
    by_hey = [hey_verdict(application, extra_ms, equal) for _ in range(counts[1])]
    _report(f"hey, {equal:.0f} s", case, by_hey)


def main() -> None:
    asked = options(
        __doc__, cases=",".join(SLOWDOWNS), trials=100, hey=100, seconds=30.0, threads=1, folder=""
    )
    with scratch() as temporary:
        folder = Path(asked.folder or temporary).absolute()
        folder.mkdir(exist_ok=True)
        threads = f'import os; os.environ["ORT_INTRA_OP_NUM_THREADS"] = "{asked.threads}"\n'
        (folder / "serve.py").write_text(threads + _WRAPPER)
        piper = piper_http(folder)
        application = replace(piper, command=("python", "serve.py", *piper.command[3:]))
        service = application.compose_service()
        (folder / "compose.yaml").write_text(yaml.safe_dump({"services": {"app": service}}))
        with plain_server(application, ["--env=EXTRA_MS=0"]) as server:
            usual_ms = server.load(5).median_ms
        print(f"The usual latency is {usual_ms:.1f} ms.")
        for case in asked.cases.split(","):
            measure(application, case, usual_ms, (asked.trials, asked.hey), asked.seconds)


if __name__ == "__main__":
    main()
