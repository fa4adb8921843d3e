"""Measures how often and how quickly `matrix bisect --git` finds one slow commit among 64.

Each trial writes a new history of a real application. One commit, at a seeded random place, adds
busy work to a function. One commit's requirements cannot be read, and two commits crash.
The target is 19 of 20 trials, each in under 3 minutes.
"""

import json
import random
import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks import harness
from benchmarks.applications import PROGRAMS, Application

COMMITS, TARGET_SECONDS = 64, 180
# The program must not end before matrix stops it.
FRAMES = "100000"
_FUNCTION = "def clean_up(result):\n{body}    return result\n"
_BUSY_WORK = "    total = 0\n    for number in range({count}):\n        total += number * number\n"


def git(folder: Path, *arguments: str) -> str:
    author = ("-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com")
    return subprocess.check_output(["git", *author, *arguments], cwd=folder, text=True).strip()


def busy_work(application: Application, slowdown: float) -> str:
    """Returns the lines of a loop that adds this share of a frame's time, as a stopwatch finds."""

    def last_number(*command: str) -> float:
        output = subprocess.check_output(command, cwd=application.folder, env=application.variables)
        return float(output.split()[-1])

    frame_ms = last_number(*application.command, "20")
    sample = _FUNCTION.format(body=_BUSY_WORK.format(count=10**6))
    timing = "import timeit\nprint(min(timeit.repeat(lambda: clean_up(0), number=1)) * 1e3)"
    million_ms = last_number("python", "-c", sample + timing)
    return _BUSY_WORK.format(count=round(10**6 * slowdown * frame_ms / million_ms))


def write_history(folder: Path, slow_body: str, seed: int) -> str:
    """Commits a history in which `good` is the first commit, and returns the slow commit's id."""
    rng = random.Random(seed)
    slow = rng.randrange(1, COMMITS + 1)
    # If the slow commit or its parent were broken, the right answer would be a range.
    unbuildable, *crashing = rng.sample(sorted({*range(1, COMMITS)} - {slow - 1, slow}), 3)
    script = (folder / "app.py").read_text().replace("= frame()", "= clean_up(frame())")
    (folder / "app.py").write_text(f"from results import clean_up\n{script}")
    # The models and the input images stay untracked, as they do in most projects.
    (folder / ".gitignore").write_text("*\n")
    git(folder, "init", "-q")
    ids = []
    for number in range(COMMITS + 1):
        text = _FUNCTION.format(body=slow_body if number >= slow else "")
        text += "".join(f"\n\ndef feature_{n}():\n    return {n}\n" for n in range(number))
        (folder / "results.py").write_text(text + "import misspelled\n" * (number in crashing))
        (folder / "requirements.txt").write_text("<<<<<<< HEAD\n" * (number == unbuildable))
        git(folder, "add", "-f", "app.py", "results.py", "requirements.txt")
        git(folder, "commit", "-q", "-m", f"Add feature {number}")
        ids.append(git(folder, "rev-parse", "HEAD"))
    git(folder, "tag", "good", ids[0])
    return ids[slow]


def trial(name: str, slowdown: float, seed: int) -> tuple[bool, bool, float]:
    """Returns whether the right commit was named, whether a wrong one was, and the seconds."""
    with harness.scratch() as folder:
        application = PROGRAMS[name](folder)
        slow = write_history(folder, busy_work(application, slowdown), seed)
        python = f"interpreter={application.installation}/bin/python"
        command = [sys.executable, "-m", "matrix", "bisect", "--git", "good..HEAD", "--set", python]
        began = time.perf_counter()
        output = subprocess.check_output(
            [*command, "--json", "--", *application.command, FRAMES],
            cwd=folder,
            stdin=subprocess.DEVNULL,
        )
        seconds, found = time.perf_counter() - began, json.loads(output)
    is_right = found["first_bad"] == slow
    answer = "right" if is_right else "WRONG" if found["first_bad"] else found["reason"]
    print(
        f"seed {seed}: {answer} in {seconds:.0f} s. Gap {found['gap']['ratio']:.2f}, "
        f"{len(found['probes'])} trials, diff of {(found['diff'] or {}).get('function')}",
        flush=True,
    )
    return is_right, bool(found["first_bad"]) and not is_right, seconds


def main() -> None:
    options = harness.options(__doc__, trials=20, application="rapidocr", slowdown=0.5, seed=0)
    seeds = range(options.seed, options.seed + options.trials)
    results = [trial(options.application, options.slowdown, seed) for seed in seeds]
    right, wrong, seconds = map(list, zip(*results, strict=True))
    in_time = [is_right and taken < TARGET_SECONDS for is_right, _, taken in results]
    print(f"Found: {harness.rate(right)}. In under {TARGET_SECONDS} s: {harness.rate(in_time)}")
    print(f"A wrong commit: {harness.rate(wrong)}")
    print(f"Seconds: median {statistics.median(seconds):.0f}, longest {max(seconds):.0f}")


if __name__ == "__main__":
    main()
