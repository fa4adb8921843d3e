"""An unchanged program takes turns, whatever its shape."""

import pytest

from matrix.measure.blocks import in_step
from matrix.results.samples import Start
from tests.applications import LOOP, OPEN

PAIR = "environments: {a: {}, b: {env: {%s}}}"


def calls(measurement):
    return {model.name: model.calls for model in measurement.models}


def frames(run, name):
    [launch] = run.launches.of("app", name)
    return [(block.lanes[0].settled, len(block.lanes[0].times_ns)) for block in launch.blocks]


def test_a_frame_is_split_into_its_models_and_the_time_between(program):
    run, summary = program(LOOP, PAIR % "NAP: 0.02")
    a, b = summary.measurements
    assert calls(a) == calls(b) == {"det.onnx": 1, "rec.onnx": 2}
    assert b.between_models_ms > 20 > 4 * a.between_models_ms
    assert b.between_models_ms + sum(m.ms for m in b.models) == pytest.approx(b.mean_ms)
    assert frames(run, "a") == frames(run, "b") and len(frames(run, "a")) >= 4
    [found] = summary.comparisons
    assert found.outputs == "match"
    nodes = {node for layer in found.layers for node in layer.nodes}
    assert nodes == {
        f"{m}.onnx: conv{n}" for m, count in (("det", 3), ("rec", 6)) for n in range(count)
    }


def test_the_time_that_it_is_held_is_in_no_frame(program):
    _, summary = program(LOOP, PAIR % "NAP: 0.1", layers=False)
    assert summary.measurements[0].max_ms < 80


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
        + "import signal; signal.signal(signal.SIGUSR1, print)\nopen('wrote', 'w').write(str((__name__, sys.argv[1:], sys.flags.optimize)))\nwhile True: frame()",
    )
    _, summary = program("", line="python -O -m own 'a b' --x", layers=False)
    assert summary.environments[0].status == "ok"
    assert (matrix.folder / "wrote").read_text() == "('__main__', ['a b', '--x'], 1)"


@pytest.mark.parametrize(
    ("ending", "most", "rec_calls"),
    [
        ("det.run(None, {'x': image})", 1, None),
        ("frame()", 1, 2),
        ("frame(); os._exit(0)", 1, 2),
        ("for _ in range(3): frame()", 1, 6),
        ("for _ in range(6): frame()\nsys.exit()", 3, 2),
    ],
)
def test_a_program_that_ends_early_gives_what_it_has(program, ending, most, rec_calls):
    _, summary = program(OPEN + ending, PAIR % "TZ: UTC")
    [found] = summary.comparisons
    a, b = summary.measurements
    assert 1 <= a.samples == b.samples <= most
    assert calls(summary.measurements[0]).get("rec.onnx") == rec_calls
    assert found.outputs == "match" and found.layers


def test_frames_that_cannot_be_paired_fail_with_the_reason(program):
    script = OPEN + "for _ in range(int(os.environ.get('COUNT', 5))): frame()"
    _, summary = program(script, PAIR % "COUNT: 1", layers=False)
    assert "no frame can be paired" in summary.environments[1].error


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
    run, summary = program(script, PAIR % "NAP: 0.03")
    a, b = summary.measurements
    assert all(count >= 12 for _, count in frames(run, "a"))
    # Three threads that each sleep for 30 ms begin a frame every 10.
    assert 9 < b.mean_ms < 25 and a.mean_ms < b.mean_ms / 2
    assert calls(b)["rec.onnx"] == pytest.approx(2, abs=0.2)
    assert summary.comparisons[0].outputs != "differ"


def test_the_worker_leaves_the_programs_heap_as_it_would_be(program, matrix):
    probe = """
import ctypes
libc = ctypes.CDLL(None)
class Info(ctypes.Structure): _fields_ = [("a", ctypes.c_int * 3), ("mapped", ctypes.c_int), ("b", ctypes.c_int * 6)]
libc.mallinfo.restype = Info
for _ in range(4): frame()
before = libc.mallinfo().mapped
kept = [np.empty(2**24, "B") for _ in range(4)]
open("mapped", "w").write(str(libc.mallinfo().mapped - before))
"""
    program(OPEN + probe, layers=False)
    assert (matrix.folder / "mapped").read_text() == "4"


def test_a_burst_of_threads_at_the_start_does_not_size_the_blocks():
    size = {"seconds": 0.1, "least": 2, "settle": 0.01}
    burst = Start(first_pass_ms=[0.05], cycle_ms=0.05, peak=1, in_step=True, overlaps=True)
    assert in_step([(size, burst)]) == (2, 20)
    assert in_step([(size, burst.model_copy(update={"overlaps": False}))])[1] > 200
