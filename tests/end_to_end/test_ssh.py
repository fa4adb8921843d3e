"""A real sshd and a second daemon, in a mount namespace that hides the client's files."""

import json
import os
import signal
import socket
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from matrix.machine.cache_and_lock import cache_folder
from tests.end_to_end import servers
from tests.end_to_end.observing import count, runner_processes

QUICKSTART = (Path(__file__).parents[2] / "examples/quickstart.yaml").read_text()
ECHO = "launcher: host\nbudget: 1s\ncommand: {run: 'sleep 0.02; echo $MS', time: '(\\d+)'}\n"


@pytest.fixture(scope="module")
def far(needs):
    needs(servers.as_root_with("sshd", "dockerd", "unshare"), "root, sshd and dockerd")
    with (
        servers.folder_outside_tmp() as folder,
        servers.far_away(folder, ["/tmp", cache_folder("files")]) as prefix,
        servers.dockerd(folder, prefix),
        servers.sshd(folder, prefix) as (env, server),
    ):
        yield SimpleNamespace(folder=folder, prefix=prefix, env=env, server=server)


def assert_lrn_regression(summary):
    [found] = summary["comparisons"]
    assert (found["verdict"], found["paired"], found["layers"][0]["name"]) == (
        "slower",
        True,
        "norm1",
    )


@pytest.mark.slow
def test_a_clea_daemon_over_ssh_pulls_what_was_pushed_and_builds_nothing(
    matrix, far, docker, needs
):
    needs(servers.as_root_with("docker-registry"), "docker-registry")
    with servers.registry(far.folder) as address:
        spec = f"{QUICKSTART}registry: {address}/team/matrix\n"
        matrix.write("spec.yaml", spec)
        assert matrix("build", "spec.yaml", "--push").stderr.count("Pushed") == 2
        summary = matrix.run(f"{spec}machine: far", "--out", "out", env=far.env)
    assert_lrn_regression(summary)
    assert {item["launcher"] for item in summary["environments"]} == {"docker"}
    logs = [path.read_text() for path in (matrix.folder / "out").rglob("build.log")]
    assert len(logs) == 2 and all(log.startswith("[pulled") and "Step" not in log for log in logs)


@pytest.mark.slow
def test_virtualenvs_are_built_there_and_files_are_sent_once(matrix, far):
    assert_lrn_regression(matrix.run(f"{QUICKSTART}machine: far\nlauncher: venv", env=far.env))
    [model] = (far.folder / "cache/files").glob("*/stem.onnx")
    sent = model.stat().st_mtime_ns
    matrix.run(
        "{model: 'builtin:stem', machine: far, launcher: venv, onnxruntime: 1.21.0, metric: first}",
        env=far.env,
    )
    assert model.stat().st_mtime_ns == sent


def test_another_machine_is_unpaired_and_an_unreachable_one_fails_alone(matrix, far):
    spec = f"{ECHO}env: {{MS: 10}}\nenvironments: {{here: {{}}, far: {{machine: far, env: {{MS: 20}}}}, closed: {{machine: closed}}}}"
    summary = matrix.run(spec, env=far.env, code=3)
    [found] = summary["comparisons"]
    assert (found["verdict"], found["paired"]) == ("slower", False)
    assert "cannot be reached" in summary["environments"][2]["error"]


def test_an_unreachable_machine_is_not_said_to_lack_a_daemon(matrix, far):
    summary = matrix.run("{image: any, command: 'true', machine: closed}", env=far.env, code=3)
    assert "closed cannot be reached" in summary["environments"][0]["error"]


def test_a_second_run_on_that_machine_waits_and_says_why(matrix, far):
    hold = "mkdir -p /tmp/repro-matrix; exec flock /tmp/repro-matrix/timing.lock sh -c 'echo held; cat'"
    with subprocess.Popen(
        [*far.prefix, "sh", "-c", hold], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as first:
        first.stdout.readline()
        matrix.write("spec.yaml", f"{ECHO}machine: far\nenv: {{MS: 1}}")
        second = matrix.start("run", "spec.yaml", "--out", "out", env=far.env)
        waiting = next(line for line in second.stderr if "Waiting" in line)
        assert "another matrix run has been building or timing on far" in waiting
        assert not (matrix.folder / "out/samples.jsonl").exists()
    second.communicate()
    assert second.returncode == 0


@pytest.mark.slow
def test_a_dropped_connection_leaves_nothing_there_and_resumes(matrix, far):
    mark = matrix.folder.name
    matrix.write(
        "spec.yaml",
        f"{ECHO}env: {{MS: 10}}\nenvironments: {{here: {{}}, far: {{machine: far, env: {{MS: 20, MARK: {mark}}}}}}}",
    )
    process = matrix.start("run", "spec.yaml", "--out", "out", "--json", env=far.env)
    servers.wait_for(
        lambda: count(matrix.folder / "out", '"complete"') >= 3 and runner_processes(mark)
    )
    for session in subprocess.check_output(["pgrep", "-P", str(far.server.pid)]).split():
        os.kill(int(session), signal.SIGKILL)
    summary = json.loads(process.communicate()[0])
    assert [item["status"] for item in summary["environments"]] == ["ok", "failed"]
    assert "connection to far was lost" in summary["environments"][1]["error"]
    servers.wait_for(lambda: not runner_processes(mark), 60)
    resumed = matrix.json("run", "spec.yaml", "--out", "out", "--resume", env=far.env)
    assert resumed["comparisons"][0]["verdict"] == "slower"


def test_the_users_own_forward_may_be_busy_and_their_config_may_start_a_command(matrix, far):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        config = far.folder / "config"
        own = f"LocalForward 127.0.0.1:{busy.getsockname()[1]} 127.0.0.1:1\n ExitOnForwardFailure yes\n RemoteCommand tmux"
        port = config.read_text().split()[3]
        config.write_text(f"{config.read_text()}Host mine\n Port {port}\n {own}\n")
        planned = matrix.json(
            "plan", matrix.write("spec.yaml", "{command: 'true', machine: mine}"), env=far.env
        )
    assert planned["environments"][0]["launcher"] == "docker"


def test_doctor_promises_no_virtualenvs_behind_an_unreachable_host(matrix, far):
    found = matrix.json("doctor", env={**far.env, "DOCKER_HOST": "ssh://closed"})["findings"][0]
    assert "cannot be reached" in found["found"] and "virtualenvs" not in found["fix"]
