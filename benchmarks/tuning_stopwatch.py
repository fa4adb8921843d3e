"""Times Compose services under plain Docker, for benchmarks/tuning.py. Nothing here uses matrix.

All services stay alive and take turns of about a second, so that the machine's drift cancels.
"""

import contextlib
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.applications import Application
from benchmarks.plain_load import docker, plain_server
from benchmarks.tuning_cases import Service

# Entering the context starts the work. Each call then returns the milliseconds of one unit of work.
Stopwatch = contextlib.AbstractContextManager[Callable[[], float]]
# The untimed part of a turn uses up the CPU quota that was saved while the work was idle.
_UNTIMED_SECONDS, _TIMED_SECONDS = 0.15, 0.9
# A server's turn lasts at least this many requests, of which the first is not timed.
_MIN_LATENCIES = 2.5
_PARALLEL_STARTS = 3
_TURNS = f"""
import sys, time
print("ready", flush=True)
for _ in sys.stdin:
    for seconds in ({_UNTIMED_SECONDS}, {_TIMED_SECONDS}):
        began, count = time.perf_counter(), 0
        while time.perf_counter() - began < seconds:
            frame()
            count += 1
    print((time.perf_counter() - began) / count * 1e3, flush=True)
"""


def _docker_flags(folder: Path, service: Service) -> list[str]:
    """Returns the flags for the service's variables and limits, and for a patch's new volumes."""
    flags = [f"--env={name}={value}" for name, value in service["environment"].items()]
    flags += [f"--volume={folder}{mount[1:]}" for mount in service["volumes"] if mount[:2] == "./"]
    limits = {"cpus": "--cpus", "cpuset": "--cpuset-cpus"}
    return flags + [f"{flag}={service[key]}" for key, flag in limits.items() if key in service]


def _run_arguments(folder: Path, service: Service) -> list[str]:
    mounts = [f"--volume={mount.replace('.:', f'{folder}:')}" for mount in service["volumes"][:2]]
    flags = [*mounts, *_docker_flags(folder, service)]
    return ["run", "-i", "--rm", "--network=none", "--workdir=/app", *flags, service["image"]]


def run_in_container(folder: Path, service: Service, *command: str) -> str:
    """Runs a command in the service's container, and returns its output."""
    return docker(*_run_arguments(folder, service), *command)


@contextlib.contextmanager
def frame_stopwatch(folder: Path, service: Service, code: str) -> Iterator[Callable[[], float]]:
    """Times the function `frame` that the code defines, by the program's own clock."""
    command = ["docker", *_run_arguments(folder, service), "python", "-c", code + _TURNS, "3"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, bufsize=1) as process:
        commands, answers = process.stdin, process.stdout
        assert commands and answers
        if "ready\n" not in answers:
            sys.exit("The program failed.")

        def turn() -> float:
            commands.write("\n")
            return float(answers.readline())

        yield turn


@contextlib.contextmanager
def request_stopwatch(
    application: Application, service: Service, concurrency: int
) -> Iterator[Callable[[], float]]:
    """Times a server with `hey`: the mean latency of one client, or else the time per response."""
    flags = _docker_flags(application.folder, service)
    with plain_server(application, flags, service["command"]) as server:
        latency = server.load(_TIMED_SECONDS, concurrency).median_ms / 1e3
        seconds = max(_UNTIMED_SECONDS + _TIMED_SECONDS, _MIN_LATENCIES * latency)

        def turn() -> float:
            result = server.load(seconds, concurrency, _UNTIMED_SECONDS)
            is_alone = concurrency == 1
            return statistics.fmean(result.latencies_ms) if is_alone else 1e3 / result.per_second

        yield turn


def take_turns(stopwatches: dict[str, Stopwatch], rounds: int) -> dict[str, list[float]]:
    times: dict[str, list[float]] = {name: [] for name in stopwatches}
    with contextlib.ExitStack() as stack:
        with ThreadPoolExecutor(_PARALLEL_STARTS) as pool:
            started = list(pool.map(stack.enter_context, stopwatches.values()))
        turns = list(zip(times, started, strict=True))
        for number in range(rounds):
            for name, turn in turns[:: -1 if number % 2 else 1]:
                times[name].append(turn())
    return times


def speedups(slower: list[float], faster: list[float]) -> list[float]:
    """Returns the ratio of each round."""
    return [old / new for old, new in zip(slower, faster, strict=True)]
