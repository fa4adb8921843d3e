"""Any command line is a program, whatever processes it starts and whichever runtime it uses."""

import shutil
import sys
from pathlib import Path

import pytest
from matrix.runner.program.printed_output import OutputFollower, repeated_outputs
from matrix.runner.program.run_parts import run_parts_ms
from matrix.runner.program.tree.records import ProcessEvent
from matrix.runner.program.tree.replayed_frames import ReplayedFrames
from matrix.runner.program.tree.survey import repeated_function
from matrix.runner.protocol import FrameLead

from matrix.measure.frame_leads import common_lead
from tests.applications import LOOP, OPEN

slow = pytest.mark.slow
MS = 1_000_000
WORK = OPEN + "def work(_=0):\n    for _ in range(30): frame()\nif __name__ == '__main__':\n"
POOL = WORK + "    import multiprocessing as m\n    m.get_context('%s').Pool(2).map(work, [0, 1])"
EXECUTOR = WORK + (
    "    from concurrent.futures import ProcessPoolExecutor as Pool\n"
    "    list(Pool(2).map(work, [0, 1]))"
)
SUBPROCESS = WORK + (
    "    import subprocess\n"
    "    work() if sys.argv[1:] else subprocess.run([sys.executable, '-I', 'app.py', 'x'])"
)
STEPS = """\
import asyncio, os, time
def step(): time.sleep(float(os.environ.get("NAP", 0.005)))
class Model:
    @staticmethod
    def predict(): step()
async def handle(): await asyncio.sleep(0.005)
async def serve():
    for _ in range(20): await handle()
def main(_=0):
    for _ in range(20): Model.predict()
if __name__ == "__main__":
    """
SPAWNS = "import multiprocessing as m; m.get_context('spawn').Pool(1).map(main, [0])"
TWO = "environments: {a: {}, b: {env: {%s}}}"


def first_run(run, summary):
    assert not summary.environments[0].error
    (measurement, *_) = summary.measurements
    return run.launches.completed(measurement.workload, measurement.environment)[0].start.free


@pytest.mark.parametrize(
    "script",
    [
        pytest.param(POOL % "fork", id="fork"),
        pytest.param(POOL % "spawn", id="spawn", marks=slow),
        pytest.param(POOL % "forkserver", id="forkserver", marks=slow),
        pytest.param(EXECUTOR, id="executor", marks=slow),
        pytest.param(SUBPROCESS, id="isolated subprocess", marks=slow),
    ],
)
def test_inference_in_children_gets_frames_models_layers_and_outputs(program, script):
    run, summary = program(script, TWO % "GAIN: '2', BOXES: '4'", frames=25)
    assert first_run(run, summary).lead == "children//det.onnx"
    calls = [{model.name: model.calls for model in one.models} for one in summary.measurements]
    assert calls[0] == pytest.approx({"det.onnx": 1, "rec.onnx": 2}, abs=0.2)
    assert calls[1] == pytest.approx({"det.onnx": 1, "rec.onnx": 4}, abs=0.4)
    (comparison,) = summary.comparisons
    assert {layer.name.partition(":")[0] for layer in comparison.layers} >= calls[0].keys()
    # The two sides have no input in common.
    assert comparison.outputs == "unchecked"
    fingerprint = run.fingerprint(comparison.workload, "a")
    assert fingerprint.facts["program.det.onnx.intra_op_num_threads"] == "1"
    assert "onnxruntime" in fingerprint.loaded and len(run.outputs(fingerprint)) == 2


@pytest.mark.parametrize(
    "line",
    [
        "sh start.sh",
        pytest.param("uv run --frozen app.py", marks=slow),
        pytest.param("sh uv.sh", marks=slow),
        pytest.param("BOXES=2 python app.py", marks=slow),
        pytest.param("python -c 'import app'", marks=slow),
    ],
)
def test_any_command_that_starts_python_is_followed(program, matrix, line):
    matrix.write("start.sh", "export PYTHONPATH=src\npython app.py")
    matrix.write("uv.sh", "uv run app.py")
    matrix.write("pyproject.toml", "[project]\nname='x'\nversion='1'\ndependencies=['absent']")
    run, summary = program(LOOP, TWO % "NAP: '0'", line, layers=False)
    free = first_run(run, summary)
    assert (free.lead, free.frames, free.batch) == ("children//det.onnx", 40, 1)
    assert [(one.file, one.count, one.later) for one in free.openings] == [("app.py", 1, 0)] * 2
    assert summary.comparisons[0].outputs == "match"
    assert not any("Python in" in note for one in summary.environments for note in one.notes)


@pytest.mark.parametrize(
    ("frame", "body"),
    [
        ("__main__:Model.predict", "main()"),
        ("app.py:handle", "asyncio.run(serve())"),
        pytest.param("app:step", SPAWNS, marks=slow),
        pytest.param("app:step", "import app; app.main()", marks=slow),
    ],
)
def test_a_named_function_marks_the_frames(program, frame, body):
    run, summary = program(STEPS + body, line=f"{{run: python app.py, frame: '{frame}'}}")
    free = first_run(run, summary)
    assert (free.lead, free.frames, free.ended) == (f"function//{frame}", 20, True)


def test_the_outermost_repeated_function_is_found(program):
    run, summary = program(STEPS + "main()", "env: {NAP: '0.025'}\n" + TWO % "NAP: '0.06'")
    assert first_run(run, summary).frames == 20
    assert summary.comparisons[0].frame == "app:Model.predict"
    assert summary.comparisons[0].ratio > 1.5


def test_a_one_shot_script_is_split_and_its_printed_results_are_compared(program, matrix):
    matrix.write("library.py", "import os, time\ntime.sleep(float(os.environ.get('NAP', 0)))")
    script = "import library, os\nprint(os.urandom(8).hex())\nprint(os.environ.get('NAP', 0.1))"
    _, summary = program(script, TWO % "NAP: '0.5'", frames=None)
    (comparison,) = summary.comparisons
    assert comparison.phase == "whole" and [gap.phase for gap in comparison.phases] == ["whole"]
    imports, rest = comparison.run_parts
    assert (imports.part, rest.part) == ("imports", "rest")
    assert imports.candidate_ms - imports.baseline_ms > 300
    assert comparison.outputs == "differ" and "a number in line 2" in comparison.agreement.detail


def test_a_silent_binary_is_timed_and_its_outputs_are_unchecked(program):
    run, summary = program("", TWO % "X: '1'", f"{shutil.which('sleep')} 0.05")
    assert first_run(run, summary).lead == "run//"
    assert summary.measurements[0].value >= 50
    assert summary.comparisons[0].outputs == "unchecked"


@slow
def test_a_console_script_comes_from_the_environment(program, monkeypatch):
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    assert (Path(sys.executable).parent / "pytest").exists()
    run, summary = program("", f"interpreter: {sys.executable}", "pytest --version")
    assert first_run(run, summary).parts_ms["imports"] > 0


@pytest.mark.parametrize(
    ("line", "script", "said"),
    [
        ("{run: python app.py, frame: 'app:stp'}", STEPS + "main()", "Did you mean 'step'?"),
        ("{run: python app.py, frame: 'app:predict'}", STEPS + "main()", "'Model.predict'?"),
        ("{run: python app.py, frame: 'ap:step'}", STEPS + "main()", "Did you mean 'app'?"),
        ("{run: python app.py, frame: 'app:handle'}", STEPS + "main()", "never called handle"),
        ("absent-tool x", "", "this environment has no absent-tool"),
        ("./app.py.sh", "", "is not executable"),
        ("sh -c 'echo no input >&2; exit 3'", "", "exited with code 3: no input."),
        ("uv run --with numpy app.py", "", "`uv run --with` cannot be used"),
        pytest.param("python -m http.server -b 127.0.0.1 8123", "", "--request", marks=slow),
        pytest.param("sleep 99\ntimeout: 3s", "", "--frame MODULE:FUNCTION", marks=slow),
    ],
)
def test_the_message_names_the_fix(program, matrix, line, script, said):
    matrix.write("app.py.sh", "true")
    run, summary = program(script, line=line)
    assert said in summary.environments[0].error
    assert run.manifest.seconds < 30


def event(ms, kind, *values, process="a"):
    return ProcessEvent(ms * MS, kind, process, "1", [str(value) for value in values])


def test_children_that_run_at_once_share_the_time():
    window = {"frames": 99, "seconds": 9, "steady_seconds": 9}
    frames = ReplayedFrames(window, FrameLead("children"), 0)
    for one in (
        event(10, "enter", "det"),
        event(20, "enter", "rec", process="b"),
        event(40, "leave", "det"),
        event(50, "leave", "rec", process="b"),
    ):
        frames.replay(one)
    frames.end_at(60 * MS)
    assert frames.readings[-1].in_models_ns == {"det": 20 * MS, "rec": 20 * MS}


def test_the_parts_of_a_run_do_not_overlap():
    events = [event(30, "open", 20 * MS), event(50, "import", 10 * MS), event(70, "first", 60 * MS)]
    parts = {"imports": 30, "model_loading": 10, "first_inference": 10, "rest": 50}
    assert run_parts_ms(events, 100 * MS, 100) == parts


def test_a_doubtful_unit_of_work_is_not_chosen():
    def calls(name, count, ms):
        return [event(0, "sample", ms * MS, 1, "app:main", name)] * count

    assert repeated_function(calls("app:step", 90, 1), 100 * MS) == "app:step"
    assert repeated_function(calls("app:step", 40, 1), 100 * MS) is None
    assert repeated_function(calls("app:step", 3, 30), 100 * MS) is None
    assert repeated_function(calls("app:step", 90, 1) + calls("app:poll", 90, 1), 100 * MS) is None


def test_both_sides_get_the_same_kind_of_frame():
    assert common_lead(["a.onnx", "a.xml"]) is None
    assert common_lead(["a.onnx", "children//a.onnx"]) == "children//a.onnx"
    assert common_lead(["a.onnx", "run//"]) == "run//"
    assert common_lead(["function//app:f", "function//app:g"]) == "run//"


def test_printed_times_and_secrets_are_not_kept(tmp_path):
    (tmp_path / "out").write_text("took 12 ms\ntoken hunter2\n")
    with open(tmp_path / "out", "rb") as stream:
        lines = OutputFollower(stream).lines()
    outputs = repeated_outputs(lines, lines)
    assert list(outputs) == ["standard output, line 2", "standard output, the line count,"]
    assert b"hunter2" not in b"".join(outputs.values())
