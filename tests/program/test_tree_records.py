"""Every Python process of a tree records its models, and is otherwise left as it was."""

import json
import os
import subprocess
import sys

import pytest
from matrix.runner.channel import RunnerError
from matrix.runner.program.tree import records
from matrix.runner.program.tree.event_log import CHUNK_BYTES, EventLog
from matrix.runner.program.tree.observer import TreeObserver, inspection_step
from matrix.runner.sandbox import Sandbox, SandboxRequest

from tests.applications import OPEN, write_application


@pytest.fixture
def observed(tmp_path):
    def observed(*arguments, setup=None, steps=(), **variables):
        sandbox = Sandbox(SandboxRequest("program", True, True, str(tmp_path), None, []))
        observer = TreeObserver(sandbox, setup, steps)
        variables = observer.variables({**os.environ, **variables})
        command = [sys.executable, *arguments]
        return observer, subprocess.check_output(command, cwd=tmp_path, env=variables, text=True)

    return observed


def test_a_process_keeps_its_path_and_its_own_sitecustomize(observed, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("own = 7")
    code = "import sys, sitecustomize as s; print([s.own, sys.path, 'typing' in sys.modules])"
    variables = {**os.environ, "PYTHONPATH": str(tmp_path)}
    bare = subprocess.check_output([sys.executable, "-c", code], env=variables, text=True)
    assert observed("-c", code, PYTHONPATH=str(tmp_path))[1] == bare


def test_a_forked_child_has_its_own_record_and_saves_its_layers(observed, tmp_path):
    forks = "import os\nif os.fork(): os.wait()\nelse: frame(); frame(); os._exit(0)"
    write_application(tmp_path, OPEN + forks)
    observer, _ = observed("app.py", steps=[inspection_step(times_layers=True)])
    events, saved = observer.read(), observer.saved()
    openings, calls = records.model_openings(events), records.model_calls(events)
    assert [(o.model, os.path.basename(o.file)) for o in openings] == [
        ("det.onnx", "app.py"),
        ("rec.onnx", "app.py"),
    ]
    assert [call.model for call in calls].count("det.onnx") == 2
    assert {call.process for call in calls}.isdisjoint(o.process for o in openings)
    assert saved.description()["facts"]["runtime"].startswith("onnxruntime")
    assert saved.outputs() and json.dumps(saved.description())
    layers = saved.profile({"det.onnx": 1}, {})["layers"]
    assert layers and all(layer["name"].startswith("det.onnx: ") for layer in layers)


def test_an_error_in_the_setup_file_reaches_the_worker(observed, tmp_path):
    (tmp_path / "setup.py").write_text("1 / 0")
    observer, _ = observed("-c", "pass", setup=str(tmp_path / "setup.py"))
    with pytest.raises(RunnerError, match=r"setup\.py, line 1: ZeroDivisionError"):
        observer.read()


def test_a_reader_follows_a_log_across_chunks(tmp_path):
    log, reader, read = EventLog(str(tmp_path)), records.EventReader(str(tmp_path)), []
    count = CHUNK_BYTES // 10
    for number in range(count):
        log.write("enter", number, "a\tb\n")
        read += reader.read() if number % 997 == 0 else []
    read += reader.read()
    assert [event.values for event in read] == [[str(n), "a b "] for n in range(count)]
