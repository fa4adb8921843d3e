"""A real server's responses, figures and parts reach the reports, and its credentials do not."""

import hashlib
import json
import re
import sys
import zipfile

import pytest

from matrix.report.files import write_reports
from tests.applications import convolutions

TOKEN, PRIVATE = "Zq81xW0pLm42TtY7", "my-private-words"
PASSWORD = "opensesame"
SERVER = """
import gzip, json, os, sys, threading, time, uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

launch, turn = str(uuid.uuid4()), threading.Lock()
work = lambda: time.sleep(float(os.environ.get("DELAY", 0.002)))
# MODEL

class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        login = self.headers["Authorization"]
        with turn:
            work()
        reply = {"launch": launch, "login": login, "echo": body.decode(), "label": os.environ.get("LABEL", "1")}
        data = gzip.compress(f"data: {json.dumps(reply)}\\n\\n".encode())
        self.send_response(200 if login.endswith("TtY7") else 401)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Content-Encoding", "gzip")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        self.wfile.write(b"%x\\r\\n%b\\r\\n0\\r\\n\\r\\n" % (len(data), data))

ThreadingHTTPServer(("127.0.0.1", 8000), Handler).serve_forever()
"""
MODEL = """
import numpy as np, onnxruntime as ort
options = ort.SessionOptions()
options.intra_op_num_threads = 1
def load():
    return ort.InferenceSession("det.onnx", options)
session, image = load(), np.ones((1, 8, 32, 32), "f")
def work():
    for _ in range(int(os.environ.get("LOADS", 0))):
        load()
    session.run(None, {"x": image})
"""


def spec(slow, extra=""):
    login = f"-H 'Authorization: Bearer {TOKEN}'"
    return f"""
launcher: host
interpreter: {sys.executable}
server:
  run: python app.py
  requests:
    - "curl localhost:8000/file {login} -d @body.txt"
    - "curl localhost:8000/inline {login} -d {PRIVATE}"
  {extra}
environments:
  old: {{}}
  new: {{env: {slow}}}
"""


def write_server(matrix, model=""):
    matrix.write("app.py", SERVER.replace("# MODEL", model))
    matrix.write("body.txt", PRIVATE)


def contents(bundle):
    with zipfile.ZipFile(bundle) as archive:
        return "".join(archive.read(name).decode(errors="replace") for name in archive.namelist())


def test_changed_responses_are_reported_and_private_data_stays_private(matrix, one_launch):
    write_server(matrix)
    matrix.write("body.txt", json.dumps({"text": PRIVATE, "password": PASSWORD}))
    run, summary = one_launch(spec("{LABEL: 2}"), layers=False, launches=2)
    [comparison] = summary.comparisons
    assert summary.exit_code(check=True) == 1
    assert (
        comparison.agreement.detail
        == "in the response to POST /file, events[].data.label has another text"
    )
    assert comparison.agreement.ignored == ["events[].data.launch"]
    figures = summary.measurements[0].server
    assert (figures.errors, figures.statuses) == (0, {"200": figures.requests})
    assert [request.request for request in figures.by_request] == ["POST /file", "POST /inline"]
    assert all(2 < request.first_byte_ms <= request.median_ms for request in figures.by_request)

    write_reports(run, summary)
    files = [path for path in run.folder.rglob("*") if path.is_file()]
    assert [path.name for path in files if TOKEN.encode() in path.read_bytes()] == []
    assert (
        '"login": "<hidden>"'
        in (run.folder / "outputs" / comparison.agreement.bodies[0]).read_text()
    )
    report = (run.folder / "report.md").read_text()
    assert "requests a second" in report and "time to first byte" in report
    assert not re.search(r"(?i)inferences|per inference|frame|fps", report)
    assert PRIVATE not in report + (run.folder / "report.html").read_text()

    matrix("bundle", "run", "--with-sources", "--out", "plain.zip")
    plain = contents(matrix.folder / "plain.zip")
    assert PRIVATE not in plain and TOKEN not in plain
    assert "has another text" in " ".join(matrix("report", "plain.zip").stdout.split())

    bundled = matrix("bundle", "run", "--with-sources", "--with-inputs", "--out", "full.zip")
    full = contents(matrix.folder / "full.zip")
    assert PASSWORD not in full and f'{{"text": "{PRIVATE}", "password": "<hidden>"}}' in full
    assert "in place of its credentials" in " ".join(bundled.stdout.split())
    sent = (matrix.folder / "body.txt").read_bytes()
    assert hashlib.sha256(sent).hexdigest() not in full


@pytest.mark.slow
def test_a_bundle_of_a_server_is_replayed_with_the_exported_credential(matrix):
    write_server(matrix)
    matrix.run(spec("{DELAY: 0.02}"), "--out", "run", "--budget", "40s")
    matrix("bundle", "run", "--with-sources", "--with-inputs", "--out", "full.zip")
    assert TOKEN not in contents(matrix.folder / "full.zip")
    (matrix.folder / "body.txt").unlink()
    assert "Export MATRIX_ARGUMENT_2" in matrix("replay", "full.zip", "--yes", code=2).stderr
    result = matrix.json(
        "replay", "full.zip", "--yes", env={"MATRIX_ARGUMENT_2": f"Bearer {TOKEN}"}
    )
    assert result["holds"] is True and result["comparisons"][0]["outputs"] == "match"


@pytest.mark.slow
def test_the_latency_is_split_into_queue_loading_and_inference(matrix):
    write_server(matrix, MODEL)
    convolutions(matrix.folder / "det.onnx", 20, (1, 8, 32, 32))
    summary = matrix.run(spec("{LOADS: 4}", "concurrency: 4"), "--out", "run")
    [comparison] = summary["comparisons"]
    parts = {part["kind"]: part for part in comparison["parts"]}
    assert list(parts)[:2] == ["queue", "loading"], json.dumps(comparison["layer_notes"])
    for side in ("baseline", "candidate"):
        total = sum(part[f"{side}_ms"] for part in parts.values())
        assert total == pytest.approx(comparison[f"{side}_value"])
    # Four clients share one lock, so each request waits for three others.
    assert 0.6 < parts["queue"]["candidate_ms"] / comparison["candidate_value"] < 0.9
    assert parts["loading"]["baseline_ms"] == 0
    assert (parts["loading"]["loaded_at"]["file"], parts["inference"]["model"]) == (
        "app.py",
        "det.onnx",
    )
    assert any(layer["name"].startswith("det.onnx: conv") for layer in comparison["layers"])
    text = matrix("report", "run").stdout
    assert "answers" in text and "waiting in a queue" in text and "loading det.onnx" in text


@pytest.mark.slow
def test_the_cause_of_changed_responses_is_found(matrix):
    write_server(matrix)
    matrix.write("spec.yaml", spec("{LABEL: 2, OTHER: 1}"))
    result = matrix.json("explain", "spec.yaml", "old", "new", "--outputs")
    assert [cause["settings"] for cause in result["causes"]] == [["env.LABEL"]]
