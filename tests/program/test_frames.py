"""An unchanged program runs freely, whatever its shape."""

import pytest

from matrix.measure.free_runs import FreeRunScheduler
from tests.applications import LOOP, OPEN

PAIR = "environments: {a: {}, b: {env: {%s}}}"


def calls(measurement):
    return {model.name: model.calls for model in measurement.models}


def log_of(run):
    return (run.folder / run.environment_file_name("default", "run.log")).read_text()


def test_a_frame_is_split_into_its_models_and_the_time_between(program):
    _, summary = program(LOOP, PAIR % "NAP: 0.02")
    a, b = summary.measurements
    assert calls(a) == calls(b) == {"det.onnx": 1, "rec.onnx": 2}
    assert b.between_models_ms > 20 > 4 * a.between_models_ms
    assert b.between_models_ms + sum(m.ms for m in b.models) == pytest.approx(b.mean_ms)
    assert a.samples == b.samples == 39
    [found] = summary.comparisons
    assert found.outputs == "match"
    nodes = {node for layer in found.layers for node in layer.nodes}
    assert nodes == {
        f"{m}.onnx: conv{n}" for m, count in (("det", 3), ("rec", 6)) for n in range(count)
    }


def test_a_queue_gets_no_time_to_refill(program):
    script = OPEN + (
        "import queue, threading\nframes = queue.Queue(8)\n"
        "def read():\n    while True: time.sleep(float(os.environ.get('READ', 0))); frames.put(0)\n"
        "threading.Thread(target=read, daemon=True).start()\nwhile True: frames.get(); frame()"
    )
    _, summary = program(script, PAIR % "READ: 0.02", layers=False)
    assert summary.measurements[1].mean_ms > 18


def test_the_last_frame_lasts_until_the_exit_handlers_have_run(program):
    script = OPEN + "import atexit; atexit.register(time.sleep, 0.5)\nfor _ in range(5): frame()"
    assert program(script, layers=False)[1].measurements[0].max_ms > 500


def test_the_start_up_is_timed_apart_from_the_frames(program):
    script = "import os, time; time.sleep(float(os.environ.get('WAIT', 0)))\n" + OPEN
    _, summary = program(script + "for _ in range(20): frame()", PAIR % "WAIT: 2", layers=False)
    [found] = summary.comparisons
    startup, steady, whole = found.phases
    assert found.phase == "whole" and steady.candidate_ms < 50
    assert 2000 < startup.candidate_ms < whole.candidate_ms and startup.baseline_ms < 2000


def test_output_that_was_never_flushed_reaches_the_log(program, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    run, _ = program("import ctypes; ctypes.CDLL(None).puts(b'from C')\n" + LOOP, layers=False)
    assert log_of(run).count("a frame") == 40 and "from C" in log_of(run)


def test_threads_on_one_side_are_no_difference_in_inputs(program):
    script = OPEN + (
        "import threading\ndef work():\n    while True: frame()\n"
        "for _ in range(int(os.environ.get('THREADS', 1))): threading.Thread(target=work).start()"
    )
    run, summary = program(script, PAIR % "THREADS: 3, NAP: 0.002", layers=False)
    assert [run.launches.completed("app", name)[0].start.overlaps for name in "ab"] == [False, True]
    assert not [own for own in summary.comparisons[0].differences if own.key.endswith("inputs")]


def test_children_count_in_cpu_time_page_faults_and_memory(program):
    child = "import time\nheld = b'x' * 300 * 2**20\nprint(flush=True)\nwhile True: b'x' * 2**26"
    script = (
        "import os, subprocess, sys\nif os.environ.get('CHILD'):\n"
        f"    subprocess.Popen(['setsid', '-f', sys.executable, '-c', {child!r}], stdout=-1).stdout.readline()\n"
    )
    pair = "env: {NAP: 0.02}\n" + PAIR % "CHILD: 1"
    alone, beside = program(script + LOOP, pair, layers=False)[1].measurements
    assert beside.cpu_ms > alone.cpu_ms + 4
    assert beside.counters.page_faults > alone.counters.page_faults + 10
    assert beside.peak_memory_mb > alone.peak_memory_mb + 250


def test_a_model_can_stand_beside_a_program(program):
    pair = "environments: {a: {}, b: {program: null, model: det.onnx}}"
    _, summary = program(LOOP, pair, layers=False)
    assert [item.status for item in summary.environments] == ["ok", "ok"]
    assert summary.comparisons[0].ratio


def test_what_the_program_chooses_and_computes_is_compared(program):
    _, summary = program(LOOP, PAIR % "PLAIN_GRAPH: 1, GAIN: 2", layers=False)
    [found] = summary.comparisons
    changes = {d.key: (d.baseline, d.candidate) for d in found.differences}
    assert changes["program.det.onnx.graph_optimization_level"] == (
        "ORT_ENABLE_ALL",
        "ORT_ENABLE_BASIC",
    )
    assert found.outputs == "differ" and ".onnx: y (call" in found.agreement.detail
    assert summary.measurements[0].first_pass[0].inputs.startswith("det.onnx: x 1x8x32x32 float32")


def test_it_runs_as_main_in_its_own_folder_with_its_arguments_and_flags(program, matrix):
    matrix.write(
        "own/__main__.py",
        OPEN
        + "import signal; signal.signal(signal.SIGUSR1, print)\nprint((__name__, sys.argv[1:], sys.flags.optimize))\nwhile True: frame()",
    )
    run, summary = program("", line="python -O -m own 'a b' --x", layers=False)
    assert summary.environments[0].status == "ok"
    assert "('__main__', ['a b', '--x'], 1)" in log_of(run)


@pytest.mark.parametrize(
    ("ending", "timed", "rec_calls"),
    [
        ("det.run(None, {'x': image})", 1, None),
        ("frame()", 1, 2),
        ("frame(); os._exit(0)", 1, 2),
        ("for _ in range(3): frame()", 2, 2),
        ("for _ in range(6): frame()\nsys.exit()", 5, 2),
    ],
)
def test_a_program_that_ends_early_gives_what_it_has(program, ending, timed, rec_calls):
    _, summary = program(OPEN + ending, PAIR % "TZ: UTC")
    [found] = summary.comparisons
    a, b = summary.measurements
    assert a.samples == b.samples == timed
    assert calls(summary.measurements[0]).get("rec.onnx") == rec_calls
    assert found.outputs == "match" and found.layers


def test_runs_with_other_numbers_of_frames_are_compared_whole(program):
    script = OPEN + "for _ in range(int(os.environ.get('COUNT', 5))): frame(); time.sleep(0.05)"
    [found] = program(script, PAIR % "COUNT: 35", layers=False)[1].comparisons
    assert found.phase == "whole" and [own.phase for own in found.phases] == ["startup", "whole"]


def test_a_model_that_runs_only_at_the_start_does_not_mark_the_frames(program):
    script = OPEN + "det.run(None, {'x': image})\nwhile True: rec.run(None, {'x': image})"
    _, summary = program(script, layers=False)
    assert calls(summary.measurements[0]) == {"rec.onnx": 1}


def test_a_model_that_is_opened_in_every_frame_from_bytes_is_one_model(program):
    script = (
        OPEN
        + "while True: ort.InferenceSession(open('det.onnx', 'rb').read(), options).run(None, {'x': image})"
    )
    _, summary = program(script)
    [item] = summary.measurements
    assert calls(item) == {"det.onnx": 1} and item.operators.before == {"Conv": 3}


def test_threads_are_timed_together_after_the_main_one_has_ended(program):
    script = (
        OPEN
        + "import threading\ndef work():\n    while True: frame()\nfor _ in range(3): threading.Thread(target=work).start()"
    )
    _, summary = program(script, PAIR % "NAP: 0.03", frames=100)
    a, b = summary.measurements
    # Three threads that each sleep for 30 ms begin a frame every 10.
    assert 9 < b.mean_ms < 25 and a.mean_ms < b.mean_ms / 2
    assert calls(b)["rec.onnx"] == pytest.approx(2, abs=0.2)
    assert summary.comparisons[0].outputs != "differ"


def test_the_worker_leaves_the_programs_heap_as_it_would_be(program):
    probe = """
import ctypes
libc = ctypes.CDLL(None)
class Info(ctypes.Structure): _fields_ = [("a", ctypes.c_int * 3), ("mapped", ctypes.c_int), ("b", ctypes.c_int * 6)]
libc.mallinfo.restype = Info
for _ in range(4): frame()
before = libc.mallinfo().mapped
kept = [np.empty(2**24, "B") for _ in range(4)]
print("mapped", libc.mallinfo().mapped - before)
"""
    run, _ = program(OPEN + probe, layers=False)
    assert "mapped 4" in log_of(run)


def test_the_time_that_it_is_paused_is_in_no_frame(program, monkeypatch):
    monkeypatch.setattr(FreeRunScheduler, "_can_pause_next_round", lambda _, count: count > 0)
    run, _ = program(LOOP, PAIR % "NAP: 0.1", layers=False, frames=6, launches=3)
    fast, slow = (run.launches.paused("app", name)[0] for name in "ab")
    assert fast.frames == slow.frames == 6 and fast.steady_ms < 100 < 500 < slow.steady_ms


def test_a_program_that_sleeps_is_seen_to_wait(program):
    run, _ = program(LOOP, PAIR % "NAP: 0.01", layers=False, frames=100)
    busy, sleeping = (run.launches.completed("app", name)[0] for name in "ab")
    assert busy.start.free.blocked_ms < 100 and sleeping.start.free.blocked_ms > 800
