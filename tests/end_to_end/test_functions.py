"""py-spy samples programs and servers in containers, without any privilege."""

import pytest

from tests.applications import OPEN, write_application

WAIT = "import os, time\ndef wait():\n    time.sleep(float(os.environ.get('WAIT', 0.003)))\n"
UNPRIVILEGED = """
assert os.getuid() == 1234
assert "CapEff:\\t0000000000000000" in open("/proc/self/status").read()
"""
SERVER = """
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        wait()
        self.send_response(200); self.send_header("Content-Length", "0"); self.end_headers()
    def log_message(self, *_): pass
ThreadingHTTPServer(("127.0.0.1", 8000), Handler).serve_forever()
"""
STAGE = WAIT + "def after(outputs, *_):\n    wait()\n    return outputs\n"
PAIR = "environments: {a: {}, b: {env: {WAIT: 0.04}}}\n"
WORKS = {
    "program": (
        OPEN + WAIT + UNPRIVILEGED + "while True: frame(); wait()\n",
        "program: python app.py",
    ),
    "child": (
        WAIT + UNPRIVILEGED + "for _ in range(40): wait()\ntime.sleep(0.4)\n",
        "program: sh run.sh",
    ),
    "server": (
        WAIT + UNPRIVILEGED + SERVER,
        "server: {run: python app.py, requests: ['curl localhost:8000/']}",
    ),
    "stage": (STAGE, "model: det.onnx\nstages: {postprocess: 'app.py:after'}"),
}


@pytest.mark.slow
@pytest.mark.parametrize("work", WORKS)
def test_a_slow_function_is_found_in_a_container(matrix, runtime_image, one_launch, work):
    script, setting = WORKS[work]
    write_application(matrix.folder, script)
    matrix.write("run.sh", "python3 app.py\n")
    spec = f"launcher: docker\nimage: {runtime_image}\nuser: '1234'\n{setting}\n{PAIR}"
    _, summary = one_launch(spec, frames=25, launches=4)
    [comparison] = summary.comparisons
    assert comparison.function_notes == []
    function = comparison.functions[0]
    assert (function.name, function.file, function.caller.file) == ("wait", "app.py", "app.py")
    assert function.share > 0.7


@pytest.mark.slow
def test_a_cpu_limit_on_one_side_is_not_blamed_on_a_function(matrix, runtime_image, one_launch):
    write_application(matrix.folder, OPEN + "while True: frame()\n")
    sides = "environments: {a: {}, b: {cpus: 0.2}}"
    spec = f"launcher: docker\nimage: {runtime_image}\nprogram: python app.py\n{sides}"
    [comparison] = one_launch(spec, frames=1500, launches=4)[1].comparisons
    assert comparison.functions == []
    assert "a CPU limit that only one side has" in comparison.function_notes[0]
