"""Real servers, started and loaded by the real command."""

import json
import re
import shutil
import signal
import socket
import subprocess
import sys
import time

import pytest

from tests.applications import snapshot
from tests.end_to_end.observing import count, marked_processes
from tests.http_servers import C_SERVER, PYTHON_SERVER

REQUEST = "curl localhost:8000/predict -d hello"


def host_spec(request=REQUEST, run="python app.py", **server):
    settings = {"run": run, "requests": [request], **server}
    return f"launcher: host\ninterpreter: {sys.executable}\nserver: {json.dumps(settings)}\n"


@pytest.fixture
def app(matrix, needs):
    has_namespaces = shutil.which("unshare") and not subprocess.call(["unshare", "-rnm", "true"])
    needs(has_namespaces, "user namespaces")
    matrix.write("app.py", PYTHON_SERVER)


@pytest.fixture
def c_project(matrix, docker, compose, bare_base, needs):
    """A server without Python. The compose file replaces the image's command, and maps the port."""
    needs(shutil.which("cc"), "a C compiler")
    source = matrix.write("server.c", C_SERVER)
    subprocess.run(["cc", "-w", "-static", "-o", "serve", source], cwd=matrix.folder, check=True)
    matrix.write(
        "Dockerfile",
        f'FROM {bare_base}\nCOPY serve /usr/bin/\nENTRYPOINT ["/usr/bin/serve"]\nCMD ["3000"]\n',
    )
    matrix.write(
        "compose.yaml",
        "services:\n  api:\n    build: .\n    command: ['20000']\n    ports: ['8080:8000']\n",
    )


def test_a_server_gets_its_own_port_and_changes_no_file(matrix, app, one_launch):
    with socket.create_server(("127.0.0.1", 0)) as own_service:
        port = own_service.getsockname()[1]
        text = host_spec(f"curl localhost:{port}/predict -d hello", concurrency=2, ready="/health")
        text += f"env: {{PORT: {port}, LOADING: 0.5}}\nmatrix: {{env.DELAY: [0.004, 0.03]}}"
        matrix.write("spec.yaml", text)
        before = snapshot(matrix.folder)
        run, summary = one_launch(text, layers=False)
        own_service.setblocking(False)
        with pytest.raises(BlockingIOError):
            own_service.accept()
    assert summary.comparisons[0].ratio > 2 and summary.comparisons[0].outputs == "match"
    [launch] = run.launches.completed("server", "env.DELAY=0.03")
    assert len(launch.sustained) == 1 and launch.blocks[0].requests.clients == 2
    body = (run.folder / "outputs" / launch.responses[0].body).read_text()
    assert json.loads(body) == {"bytes": 5, "host": f"localhost:{port}"}
    shutil.rmtree(run.folder)
    assert snapshot(matrix.folder) == before


def failure(one_launch, text):
    return one_launch(f"{text}timeout: 12s", layers=False)[1].environments[0].error


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        (host_spec("curl localhost:9000/predict"), "port 9000.*listens on port 8000.*starting up"),
        (host_spec("curl localhost:8000/none"), "GET /none was answered with 404.*no such route"),
        (host_spec("curl https://example.com/old"), "307.*send the request to /predict"),
        (host_spec(run="python app.py x"), "exited with code 1 before.*ValueError"),
        (host_spec(run="no-such-program"), "cannot start: no-such-program"),
        (host_spec() + "env: {CRASH_AFTER: 9}\n", "exited with code 7 under load.*out of cheese"),
        (host_spec() + "env: {HANG_AFTER: 9}\n", "hung under load: POST /predict"),
        (host_spec(allow_network=True), "not started.*your real ports"),
    ],
    ids=["port", "404", "redirect", "exit", "missing", "crash", "hang", "network"],
)
def test_a_failure_names_its_cause(app, one_launch, spec, words):
    assert re.search(words, failure(one_launch, spec), re.DOTALL)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--request", "curl -F a=@none.png localhost:8000", "--", "serve"], "none.png"),
        (["--request", REQUEST], "no command starts the server"),
        (["--request", REQUEST, "--concurrency", 0], "--concurrency: the number of clients"),
        (["--request", REQUEST, "--rate", 5, "--concurrency", 2], "either concurrency or rate"),
        (["--rate", 5, "--", "python", "app.py"], "Add --request"),
    ],
    ids=["upload", "command", "no client", "both", "no request"],
)
def test_bad_arguments_start_nothing(matrix, arguments, words):
    assert words in matrix("why", "env.A=1", "env.A=2", *arguments, code=2).stderr
    assert not list(matrix.folder.glob("runs/*"))


@pytest.mark.slow
def test_errors_are_never_a_faster_answer(matrix, app):
    environments = "environments: {old: {env: {DELAY: 0.02}}, new: {env: {FAIL_EVERY: 3}}}"
    text = f"{host_spec()}budget: 10s\n{environments}"
    [comparison] = matrix.run(text)["comparisons"]
    assert comparison["verdict"] == "inconclusive" and "(500)" in comparison["to_settle"]


WATCHDOG = """
import os, runpy, sys, threading, time
if os.fork() == 0:
    runpy.run_path("app.py")
while True:
    began = time.monotonic()
    time.sleep(0.05)
    if time.monotonic() - began > 1.8:
        sys.exit("the worker timed out")
"""


@pytest.mark.slow
def test_a_watchdog_survives_the_other_sides_sustained_run(matrix, app, one_launch):
    matrix.write("watchdog.py", WATCHDOG)
    text = host_spec(run="python watchdog.py") + "matrix: {env.DELAY: [0.004, 0.005]}"
    _, summary = one_launch(text, layers=False)
    assert [environment.error for environment in summary.environments] == [None, None]


@pytest.mark.slow
def test_the_deployments_command_is_named_as_the_cause(matrix, c_project, leftovers):
    result = matrix.json("why", "Dockerfile", "compose.yaml", "--request", "curl localhost:8080")
    [cause] = result["causes"]
    assert cause["settings"] == ["server"] and "compose.yaml:4" in cause["fixes"][0]
    assert not leftovers()


@pytest.mark.slow
def test_the_experiments_on_a_large_gap_start_no_control(matrix, app):
    sides = "environments: {old: {env.DELAY: 0.01}, new: {env: {DELAY: 0.1, OTHER: 1}}}"
    matrix.write("spec.yaml", host_spec() + sides)
    result = matrix.json("explain", "spec.yaml", "old", "new", "--out", "run")
    assert [cause["settings"] for cause in result["causes"]] == [["env.DELAY"]]
    steps = list((matrix.folder / "run/steps").iterdir())
    assert count(matrix.folder / "run", '"control"') and steps
    assert not any(count(step, '"control"') for step in steps)


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "kill -9"])
def test_a_stopped_run_leaves_nothing_running(matrix, app, c_project, leftovers, stop):
    mark = str(matrix.folder)
    host = {"launcher": "host", "interpreter": sys.executable}
    environments = {"host": host, "deployed": {"compose": "compose.yaml"}}
    spec = {"server.requests": "curl localhost:8080", "env.MARK": mark}
    matrix.write("spec.yaml", json.dumps({**spec, "environments": environments}))
    process = matrix.start("run", "spec.yaml", "--out", "run")
    while not count(matrix.folder / "run", '"block"'):
        assert process.poll() is None, process.communicate()
        time.sleep(0.05)
    assert marked_processes(mark) and len(leftovers()) == 2
    process.send_signal(stop)
    assert "Traceback" not in process.communicate()[1]
    deadline = time.monotonic() + 20
    while marked_processes(mark) or leftovers():
        assert time.monotonic() < deadline
        time.sleep(0.2)
