"""Real processes and a real daemon, broken on purpose."""

import json
import signal

import pytest

from tests.end_to_end.observing import count, runner_processes
from tests.end_to_end.servers import wait_for

LONG = "model: builtin:stem\ntolerance: 0.01%\nbudget: 10m\nmatrix: {env.A: [1, 2]}\n"


@pytest.fixture(params=["docker", pytest.param("host", marks=pytest.mark.slow)])
def place(request):
    if request.param == "host":
        return "launcher: host\n"
    return f"image: {request.getfixturevalue('runtime_image')}\n"


def test_each_broken_worker_is_reported_and_the_rest_finish(matrix, place):
    matrix.write("crash.py", "import ctypes; print('last words'); ctypes.string_at(0)")
    matrix.write("hang.py", "import time\ndef each_inference(): time.sleep(1000)")
    matrix.write(
        "flood.py", "import os\nfor _ in range(50): os.write(1, b'@@matrix {}\\n' * 100_000)"
    )
    summary = matrix.run(
        f"""{place}
model: builtin:focus
metric: first
timeout: 8s
budget: 1s
environments:
  sound: {{}}
  crash: {{setup: crash.py}}
  hang: {{setup: hang.py}}
  flood: {{setup: flood.py}}
""",
        "--out",
        "out",
        code=3,
    )
    _, crash, hang, flood = summary["environments"]
    assert "killed by SIGSEGV" in crash["error"]
    assert "last words" in (matrix.folder / "out" / crash["log"]).read_text()
    assert "the worker hung" in hang["error"]
    assert flood["status"] == "ok"
    assert [found["candidate"] for found in summary["comparisons"]] == ["flood"]


def test_build_memory_and_entrypoint_failures_name_their_cause(
    matrix, runtime_image, build_by_hand, leftovers
):
    deaf = build_by_hand("deaf:test", f'FROM {runtime_image}\nENTRYPOINT ["echo"]')
    matrix.write("greedy.py", "kept = b'x' * 2**30")
    summary = matrix.run(
        f"""
model: builtin:focus
metric: first
environments:
  unbuilt: {{onnxruntime: 1.19.77}}
  greedy: {{image: "{runtime_image}", memory: 200m, setup: greedy.py}}
  deaf: {{image: "{deaf}", entrypoint: wrapper}}
  skipping: {{image: "{deaf}", entrypoint: false}}
""",
        "--check",
        code=3,
    )
    unbuilt, greedy, deaf, skipping = summary["environments"]
    assert "the build failed" in unbuilt["error"] and "1.19.77" in unbuilt["error"]
    assert "out of memory" in greedy["error"]
    assert "entrypoint: false" in deaf["error"]
    assert skipping["status"] == "ok" and summary["comparisons"] == []
    assert leftovers() == []


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_ended_run_leaves_nothing_running_and_resumes(matrix, place, ending):
    out, mark = matrix.folder / "out", matrix.folder.name
    spec = f"{place}{LONG}env: {{MARK: '{mark}'}}\nmetric: first\n"
    matrix.write("spec.yaml", spec)
    process = matrix.start("run", "spec.yaml", "--out", "out", "--json")
    wait_for(lambda: count(out, '"complete"') >= 3 and count(out, '"start"') >= 6)
    assert runner_processes(mark)
    process.send_signal(ending)
    stdout, _ = process.communicate()
    wait_for(lambda: not runner_processes(mark))
    if ending == signal.SIGINT:
        assert process.returncode == 130
        assert json.loads(stdout)["comparisons"][0]["verdict"] == "inconclusive"
    assert "has not finished" in matrix("report", "out").stdout
    kept = (out / "samples.jsonl").read_text()
    changed = matrix.run(spec + "seed: 1", "--out", "out", "--resume", code=2)
    assert "another spec, model or inputs" in changed["error"]
    summary = matrix.run(spec.replace("10m", "1s"), "--out", "out", "--resume")
    assert summary["comparisons"][0]["launches"] == 4 and not summary["interrupted"]
    assert (out / "samples.jsonl").read_text().startswith(kept)


def test_a_killed_container_fails_only_its_environment(matrix, runtime_image, docker, leftovers):
    matrix.write(
        "spec.yaml",
        f"model: builtin:stem\nmetric: first\nenvironments: {{host: {{launcher: host}}, boxed: {{image: '{runtime_image}'}}}}",
    )
    process = matrix.start("run", "spec.yaml", "--out", "out", "--json")
    wait_for(lambda: count(matrix.folder / "out", '"complete"'))
    docker.api.kill(leftovers()[0]["Id"])
    summary = json.loads(process.communicate()[0])
    assert process.returncode == 3
    assert [item["status"] for item in summary["environments"]] == ["ok", "failed"]
    assert "the container was killed" in summary["environments"][1]["error"]
    assert summary["measurements"][0]["launches"] in (1, 2)
