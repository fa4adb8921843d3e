"""From one deployment to a patch that was measured."""

import json
import re
import signal
import subprocess
import sys
import zipfile

import pytest

from tests.applications import convolutions, snapshot

RELOADING = """\
import numpy as np
import onnxruntime as ort

image = np.ones((1, 8, 4, 4), "f")
options = ort.SessionOptions()
options.intra_op_num_threads = 1


def detect():
    session = ort.InferenceSession("det.onnx", options)
    return session.run(None, {"x": image})[0]

"""
LOOP = "\nfor _ in range(60):\n    detect()\n"
SERVER = """
import http.server

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(str(detect().shape).encode())

http.server.HTTPServer(("127.0.0.1", 8000), Handler).serve_forever()
"""


def write_project(matrix, script, layers=60):
    convolutions(matrix.folder / "det.onnx", layers, (1, 8, 4, 4))
    matrix.write("app.py", script)


def result_of(matrix, command, *arguments):
    return json.loads(matrix(command, "--json", *arguments).stdout)


def apply_patch(matrix, found):
    subprocess.run(found["apply_with"].split(), cwd=matrix.folder, check=True)
    return (matrix.folder / "app.py").read_text()


def test_a_model_that_is_loaded_for_each_frame_is_loaded_once(matrix):
    write_project(matrix, RELOADING + LOOP)
    before = snapshot(matrix.folder)
    found = result_of(
        matrix, "tune", sys.executable, "--set", "tolerance=40%", "--", "python", "app.py"
    )
    assert snapshot(matrix.folder) == before
    assert [change["kind"] for change in found["changes"]] == ["reload"]
    assert 1 < found["low"] < found["speedup"] < found["high"]
    assert found["outputs"] == "match"
    assert "lru_cache" in apply_patch(matrix, found)
    subprocess.run([sys.executable, "app.py"], cwd=matrix.folder, check=True)
    text = matrix("report", found["folder"]).stdout
    assert "detect (app.py:10) loads det.onnx for every frame" in text
    assert "Apply with: git apply runs/tune-1/fix.patch" in text
    assert "lru_cache" in (matrix.folder / "runs/tune-1/report.html").read_text("utf-8")
    matrix("bundle", found["folder"])
    with zipfile.ZipFile(matrix.folder / "runs/tune-1.zip") as bundle:
        assert json.loads(bundle.read("tune.json"))["speedup"] == found["speedup"]
        assert b"lru_cache" in bundle.read("fix.patch")


def test_a_budget_that_is_too_short_is_not_called_nothing_to_gain(matrix):
    done = matrix("tune", sys.executable, "--model", "builtin:stem", "--budget", "0.1s")
    assert "The budget ran out" in done.stdout
    assert json.loads((matrix.folder / "runs/tune-1/tune.json").read_bytes())["changes"] == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--model", "builtin:stem", "--for", "latancy"], "Did you mean 'latency'"),
        (["--request", "curl localhost/", "--rate", "5", "--for", "throughput"], "a fixed rate"),
    ],
)
def test_a_wrong_objective_is_refused(matrix, arguments, message):
    assert message in matrix("tune", sys.executable, *arguments, code=2).stderr
    assert not (matrix.folder / "runs").exists()


@pytest.mark.slow
def test_an_interrupted_search_names_its_best_change(matrix):
    write_project(matrix, RELOADING + LOOP)
    process = matrix.start("tune", sys.executable, "--", "python", "app.py")
    assert any(line.startswith("Confirming") for line in process.stderr)
    process.send_signal(signal.SIGINT)
    assert "Promising, but not confirmed: Load the model once." in process.stderr.read()
    assert process.wait() == 130


@pytest.mark.slow
def test_a_server_is_tuned_in_its_own_code(matrix):
    write_project(matrix, RELOADING + SERVER, layers=200)
    work = ["--request", "curl localhost:8000/", "--", "python", "app.py"]
    found = result_of(matrix, "tune", sys.executable, "--set", "tolerance=40%", *work)
    assert [change["kind"] for change in found["changes"]] == ["reload"]
    assert "lru_cache" in apply_patch(matrix, found)
    # Only a server that starts alone has a start-up time, and only the first launch needs one.
    samples = (matrix.folder / found["folder"]).rglob("samples.jsonl")
    assert sum(len(re.findall(r'"load_ms":\d', path.read_text())) for path in samples) == 1


@pytest.mark.slow
def test_why_measures_the_thread_count_that_suits_a_limit(matrix, runtime_image):
    matrix.write("compose.yaml", f"services:\n  app:\n    image: {runtime_image}\n    cpus: 0.25\n")
    work = ["--model", "builtin:stem", "--set", "threads=8", "--set", "tolerance=30%"]
    found = result_of(matrix, "why", "cpus=2", "compose.yaml", *work)
    fixes, text = found["limit_fixes"], matrix("report", found["folder"]).stdout
    assert [change["settings"] for change in fixes["threads"]["changes"]] == [{"threads": "1"}]
    assert "Fix      Use 1 thread in onnxruntime instead of 8" in text
    assert fixes["limit"]["cpus"] > 0.25
    assert "in compose.yaml:4, the smallest limit" in text
