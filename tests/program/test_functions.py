"""py-spy samples real programs, and the functions that hold a large gap are named."""

import textwrap
import time

import pytest
from matrix.runner.probes.stacks.sources import SourceIndex

from matrix.machine.file_set import file_set_of
from matrix.progress import Progress
from tests.applications import OPEN

PAIR = "environments: {a: {}, b: {env: {SLOW: 1}}}"
PRELUDE = OPEN + textwrap.dedent(
    """
    import concurrent.futures, multiprocessing, queue, threading
    SLOW = int(os.environ.get("SLOW", 0))
    def heartbeat():
        while True: time.sleep(1)
    def consumer():
        queue.Queue().get()
    def task(_=None):
        time.sleep(0.002 + 0.02 * SLOW)
    class Fast:
        def __call__(self):
            time.sleep(0.002)
    class Slow:
        def __call__(self):
            threading.Event().wait(0.02 * SLOW)
    for idle in (heartbeat, consumer):
        threading.Thread(target=idle, daemon=True).start()
    """
)


def line_of(script, text):
    return next(n for n, line in enumerate(script.splitlines(), 1) if text in line)


@pytest.fixture
def compare(program):
    def compare(script, **options):
        run, summary = program(script, PAIR, **{"frames": 25, "launches": 4, **options})
        return run, summary.comparisons[0]

    return compare


def test_a_wait_belongs_to_its_caller_and_idle_threads_get_no_time(compare):
    script = PRELUDE + "while True:\n    frame(); Fast()()\n    Slow()()\n"
    _, comparison = compare(script)
    function = comparison.functions[0]
    assert (function.name, function.file) == ("Slow.__call__", "app.py")
    assert function.line == line_of(script, "Event().wait") == function.first_line + 1
    assert function.caller.line == line_of(script, "Slow()()")
    assert function.share > 0.7


@pytest.mark.slow
@pytest.mark.parametrize(
    "pool", ["concurrent.futures.ThreadPoolExecutor(4)", "multiprocessing.Pool(3)"]
)
def test_the_time_of_a_pool_belongs_to_its_task(compare, pool):
    script = f"{PRELUDE}pool = {pool}\nwhile True:\n    frame(); list(pool.map(task, [0]))\n"
    function = compare(script, launches=6)[1].functions[0]
    assert function.name == "task"
    assert function.share > 0.7


@pytest.mark.slow
def test_a_gap_in_the_start_up_is_found_in_an_import(compare, matrix):
    matrix.write("heavy.py", "import os, time\ntime.sleep(2 * int(os.environ.get('SLOW', 0)))\n")
    _, comparison = compare(
        f"import heavy\n{OPEN}while True: frame(); time.sleep(0.01)", launches=6
    )
    function = comparison.functions[0]
    assert comparison.sampled.phase == comparison.phase != "steady"
    assert (function.name, function.file, function.line) == ("<module>", "heavy.py", 2)
    assert (function.caller.file, function.caller.line) == ("app.py", 1)


@pytest.mark.slow
def test_a_script_without_frames_is_sampled_as_a_whole_run(compare):
    script = (
        "import os, time\ndef convert():\n    time.sleep(0.3 + int(os.environ.get('SLOW', 0)))\n"
        "convert()\n"
    )
    _, comparison = compare(script, frames=None)
    assert comparison.sampled.phase == "whole"
    assert comparison.functions[0].name == "convert"
    assert comparison.functions[0].candidate > 1000


@pytest.mark.slow
def test_the_start_of_a_short_run_is_sampled(compare):
    script = (
        "import os, time\ndef convert():\n"
        "    time.sleep(0.1 + 0.9 * int(os.environ.get('SLOW', 0)))\nconvert()\n"
    )
    function = compare(script, frames=None)[1].functions[0]
    assert function.name == "convert"
    assert function.baseline > 60


def test_an_unusable_sampler_gives_a_note_and_the_verdict_stands(compare, matrix, monkeypatch):
    foreign = matrix.write("py-spy", "\x7fELF for another processor")
    foreign.chmod(0o755)
    monkeypatch.setattr("matrix.workload.work_files.stack_sampler", lambda: file_set_of(foreign))
    run, comparison = compare(PRELUDE + "while True: frame(); task()", frames=4)
    assert comparison.ratio > 2
    assert not comparison.functions
    assert not run.environment("a").failures
    assert "for another processor" in comparison.function_notes[0]


@pytest.mark.slow
def test_an_experiment_samples_nothing(compare):
    run, comparison = compare(PRELUDE + "while True: frame(); task()", layers=False)
    assert comparison.ratio > 2
    assert '"stacks"' not in (run.folder / "samples.jsonl").read_text()


@pytest.mark.slow
def test_sampling_stops_when_its_launches_prove_too_slow_for_the_budget(compare, monkeypatch):
    # On this clock, each round of sampled launches takes another 100 s.
    activities = []
    monkeypatch.setattr(Progress, "status", lambda _, text: activities.append(text))

    def clock():
        return time.monotonic() + 100 * sum("sampling Python" in text for text in activities)

    script = "import os, time\ntime.sleep(0.2 + 0.5 * int(os.environ.get('SLOW', 0)))\n"
    _, comparison = compare(script, frames=None, limit=150, clock=clock)
    assert sum("sampling Python" in text for text in activities) == 1
    assert "larger --budget" in comparison.function_notes[0]


@pytest.mark.slow
@pytest.mark.parametrize("is_sampled", [True, False])
def test_whole_runs_without_a_verdict_are_sampled_on_request(compare, is_sampled):
    # The same random times on both sides are too noisy for any verdict.
    script = "import random, time\ntime.sleep(random.uniform(0.3, 0.8))\n"
    run, comparison = compare(script, frames=None, probes_inconclusive=is_sampled)
    assert comparison.verdict == "inconclusive"
    assert ('"stacks"' in (run.folder / "samples.jsonl").read_text()) == is_sampled
    assert (comparison.sampled and comparison.sampled.phase) == ("whole" if is_sampled else None)


SOURCE = '''\
class A:
    text = """
def forward(self):
"""
    @decorated
    def forward(
        self,
    ):
        return [x
for x in self.items]  # (
if True:
    def forward():
        def inner():
            return jobs.get()
        return table.get("key")
'''


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("name", "line", "expected"),
    [
        ("forward", 9, ("A.forward", 6, 10, None)),
        ("forward", 5, ("A.forward", 6, 10, None)),
        ("A.forward.<locals>.<listcomp>", 10, ("A.forward", 6, 10, None)),
        ("inner", 14, ("forward.inner", 13, 14, "wait")),
        ("forward", 15, ("forward", 12, 15, None)),
        ("<module>", 11, ("<module>", None, None, None)),
        ("gone.<locals>.inside", 99, ("gone.inside", None, None, None)),
    ],
)
def test_a_frame_gets_its_qualified_name_from_the_source(tmp_path, newline, name, line, expected):
    (tmp_path / "app.py").write_text(SOURCE, "utf-8-sig", newline=newline)
    frame = SourceIndex(str(tmp_path), []).describe(name, "app.py", line)
    assert (frame["name"], frame["first_line"], frame["last_line"], frame["call"]) == expected


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/app/src/main.py", ("src/main.py", "own")),
        ("/app/.venv/lib/python3.9/site-packages/pkg/a.py", ("pkg/a.py", "library")),
        ("/usr/lib/python3/dist-packages/pkg/a.py", ("pkg/a.py", "library")),
        ("/home/ann/.pyenv/versions/3.13.1/lib/python3.13/json/a.py", ("json/a.py", "standard")),
        ("<frozen posixpath>", ("posixpath.py", "standard")),
        ("/home/ann/elsewhere/tool.py", ("tool.py", "library")),
    ],
)
def test_a_file_is_named_without_its_root(path, expected):
    frame = SourceIndex("/app", []).describe("f", path, 1)
    assert (frame["file"], frame["origin"]) == expected
