"""The main commands from end to end, for whichever Python and dependencies run the tests."""

import json
import platform
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from matrix.workload.builtin import build_focus_model

pytestmark = pytest.mark.slow
TINY = "model: builtin:focus\nthreads: 1\nbudget: 1s\n"


def test_two_releases_go_to_a_report_a_bundle_and_a_diff(matrix):
    cache = {"MATRIX_CACHE": str(matrix.folder / "cache")}
    spec = TINY + "launcher: venv\nmatrix: {onnxruntime: [1.20.1, 1.21.0]}"
    summary = matrix.run(spec, "--out", "run", env=cache)
    assert [item["runtime"] for item in summary["measurements"]] == [
        "onnxruntime 1.20.1",
        "onnxruntime 1.21.0",
    ]
    [compared] = summary["comparisons"]
    assert compared["outputs"] == "match" and compared["layers"]
    assert "onnxruntime=1.21.0" in (matrix.folder / "run/report.html").read_text("utf-8")
    matrix("bundle", "run", "--out", "sent.zip")
    [again] = matrix.json("diff", "sent.zip:onnxruntime=1.20.1", "sent.zip:onnxruntime=1.21.0")[
        "comparisons"
    ]
    assert again["ratio"] == pytest.approx(compared["ratio"])


def test_two_engines_agree_in_this_python(matrix):
    summary = matrix.run(TINY + "launcher: host\nmatrix: {engine: [onnxruntime, opencv]}")
    assert [item["outputs"] for item in summary["comparisons"]] == ["match"]


@pytest.fixture
def hub():
    """Answers as a model hub does, with one model under every name."""
    model = build_focus_model().SerializeToString()

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200)
            for header in (
                ("X-Repo-Commit", "c" * 40),
                ("ETag", '"e"'),
                ("Content-Length", len(model)),
            ):
                self.send_header(*header)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(model)

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_model_from_a_hub_is_captured_in_this_python(matrix, hub):
    variables = {"HF_ENDPOINT": hub, "MATRIX_CACHE": str(matrix.folder / "cache")}
    matrix(
        "capture", "hf:an/example/focus.onnx", "--launches", 4, "--out", "here.json", env=variables
    )
    captured = json.loads((matrix.folder / "here.json").read_bytes())
    assert captured["description"]["facts"]["python.version"] == platform.python_version()


def test_a_virtualenv_takes_packages_beside_its_runtime(matrix):
    """This needs the `--excludes` of uv."""
    spec = TINY + "launcher: venv\nonnxruntime: 1.21.0\npackages: [six==1.16.0]\nmetric: load"
    matrix.run(spec, "--out", "run", env={"MATRIX_CACHE": str(matrix.folder / "cache")})
    [path] = matrix.folder.glob("run/environments/*/fingerprint-*.json")
    assert json.loads(path.read_bytes())["facts"]["packages.six"] == "1.16.0"


def test_an_image_is_built_and_measured(matrix, docker):
    summary = matrix.run(TINY + "launcher: docker\nonnxruntime: 1.21.0\nmetric: load")
    assert summary["measurements"][0]["runtime"] == "onnxruntime 1.21.0"
