"""Faults in what matrix stands on. Each run must be finished by --resume."""

import json
import os
import signal
import subprocess
import uuid

import pytest

from matrix.machine.file_set import file_set_of
from tests.end_to_end import servers
from tests.end_to_end.observing import count, runner_processes
from tests.end_to_end.servers import wait_for

SLEEPER = "command: {run: 'sleep 0.02; echo $MS', time: '(\\d+)'}\nmatrix: {env.MS: [10, 20]}\n"
RUN = ("run", "spec.yaml", "--out", "out")


def assert_resumes(matrix, **options):
    samples = matrix.folder / "out/samples.jsonl"
    finished = samples.read_text().rpartition("\n")[0] if samples.exists() else ""
    summary = matrix.json(*RUN, "--resume", **options)
    assert {item["status"] for item in summary["environments"]} == {"ok"}
    assert summary["comparisons"][0]["launches"] >= 4
    assert samples.read_text().startswith(finished)


def test_killed_before_anything_is_written_and_while_it_reports(matrix):
    matrix.write("spec.yaml", f"launcher: host\n{SLEEPER}")
    manifest = matrix.folder / "out/run.json"
    phases = {
        "starting": lambda: True,
        "reporting": lambda: manifest.exists() and json.loads(manifest.read_text())["seconds"],
    }
    for number, reached in enumerate(phases.values()):
        process = matrix.start(*RUN, *["--resume"] * number)
        wait_for(reached)
        process.kill()
        process.communicate()
    measured = count(manifest.parent, "\n")
    assert_resumes(matrix)
    assert count(manifest.parent, "\n") == measured
    assert "slower" in (manifest.parent / "report.md").read_text()


@pytest.mark.slow
def test_killed_while_sending_files_to_a_container_that_never_starts(
    matrix, docker, base, leftovers
):
    large = matrix.folder / "large"
    large.write_bytes(uuid.uuid4().bytes * 2**23)
    matrix.write(
        "spec.yaml", f"image: {base}\ninterpreter: python3\ncommand.files: large\n{SLEEPER}"
    )
    process = matrix.start(*RUN)
    wait_for(leftovers)
    process.kill()
    process.communicate()
    assert [container["State"] for container in leftovers()] == ["created"]
    wait_for(lambda: not leftovers(), 60)
    assert_resumes(matrix)
    for volume in docker.volumes.list(filters={"name": file_set_of(large).digest}):
        volume.remove()


def test_a_volume_that_was_removed_and_made_again_empty_is_filled(matrix, docker, base):
    script = matrix.write("own.sh", f"echo {uuid.uuid4()}")
    spec = f"{{image: '{base}', interpreter: python3, metric: first, command: {{run: sh own.sh, files: own.sh}}}}"
    matrix.run(spec)
    volume = docker.volumes.get(f"matrix-{file_set_of(script).digest}")
    volume.remove()
    docker.volumes.create(volume.name, labels=volume.attrs["Labels"])
    assert matrix.run(spec)["environments"][0]["status"] == "ok"


def test_killed_while_building(matrix, docker, bare_base):
    mark = uuid.uuid4().hex
    matrix.write("Dockerfile", f"FROM {bare_base}\nRUN sleep 2 # {mark}\n")
    matrix.write("spec.yaml", f"dockerfile: .\n{SLEEPER}")

    def building():
        return [c for c in docker.api.containers(all=True) if mark in c["Command"]]

    process = matrix.start(*RUN)
    wait_for(building)
    process.kill()
    process.communicate()
    wait_for(lambda: not building(), 60)
    assert_resumes(matrix)


def test_killed_while_a_worker_loads_and_while_it_times_layers(matrix):
    mark = matrix.folder.name
    phases = {
        "loading": lambda: runner_processes(mark),
        "layers": lambda: count(matrix.folder / "out", '"complete"') >= 3,
    }
    matrix.write(
        "spec.yaml",
        f"model: builtin:stem\nlauncher: host\nmetric: first\nbudget: 1s\nenv.MARK: {mark}\nmatrix: {{threads: [1, 2]}}",
    )
    for number, reached in enumerate(phases.values()):
        process = matrix.start(*RUN, *["--resume"] * number)
        wait_for(reached)
        process.kill()
        process.communicate()
        wait_for(lambda: not runner_processes(mark), 60)
    assert_resumes(matrix)


@pytest.mark.slow
def test_a_silent_client_loses_its_container_within_a_minute(matrix, base, leftovers):
    matrix.write("spec.yaml", f"image: {base}\ninterpreter: python3\n{SLEEPER}")
    process = matrix.start(*RUN)
    wait_for(lambda: count(matrix.folder / "out", '"block"'))
    process.send_signal(signal.SIGSTOP)
    try:
        assert len(leftovers()) == 3
        wait_for(lambda: not leftovers(), 60)
    finally:
        process.kill()
        process.communicate()


@pytest.mark.slow
def test_the_daemon_stops(matrix, docker, base, needs):
    needs(servers.as_root_with("dockerd"), "root and dockerd")
    matrix.write("spec.yaml", f"image: {base}\ninterpreter: python3\n{SLEEPER}")
    with servers.folder_outside_tmp() as folder:
        env = {"DOCKER_HOST": f"unix://{folder}/docker.sock"}
        with servers.dockerd(folder):
            image = b"".join(docker.images.get(base).save(named=True))
            subprocess.run(["docker", "load"], input=image, env={**os.environ, **env}, check=True)
            process = matrix.start(*RUN, "--json", env=env)
            wait_for(lambda: count(matrix.folder / "out", '"complete"'))
        summary = json.loads(process.communicate()[0])
        assert process.returncode == 3 and summary["comparisons"] == []
        with servers.dockerd(folder):
            assert_resumes(matrix, env=env)


def test_the_disk_fills(matrix, needs):
    needs(servers.as_root_with("mount"), "root")
    out, mark = matrix.folder / "out", matrix.folder.name
    out.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=40k", "none", out], check=True)
    try:
        matrix.write("spec.yaml", f"launcher: host\nenv.MARK: {mark}\n{SLEEPER}")
        assert "No space left on device. Free some space" in matrix(*RUN, code=2).stderr
        assert count(out, '"block"') and not runner_processes(mark)
        subprocess.run(["mount", "-o", "remount,size=50m", out], check=True)
        assert_resumes(matrix)
    finally:
        subprocess.run(["umount", "--lazy", out], check=True)


def test_two_runs_share_an_empty_cache_and_never_time_at_once(matrix):
    matrix.write(
        "spec.yaml", "{model: 'builtin:focus', launcher: venv, onnxruntime: 1.21.0, metric: first}"
    )
    env = {"MATRIX_CACHE": str(matrix.folder / "cache")}
    both = [matrix.start("run", "spec.yaml", env=env) for _ in range(2)]
    said = "".join(process.communicate()[1] for process in both)
    assert [process.returncode for process in both] == [0, 0]
    assert said.count("Built ") == 1 and "Waiting: matrix " in said
    assert sorted(path.name for path in (matrix.folder / "runs").iterdir()) == [
        ".gitignore",
        "spec-1",
        "spec-2",
    ]


@pytest.mark.slow
def test_clean_removes_only_what_matrix_made(matrix, docker, base, needs):
    needs(servers.as_root_with("dockerd"), "root and dockerd")
    with servers.folder_outside_tmp() as folder, servers.dockerd(folder):
        env = {
            "DOCKER_HOST": f"unix://{folder}/docker.sock",
            "MATRIX_CACHE": str(matrix.folder / "cache"),
        }

        def there(*command, **options):
            return (
                subprocess.check_output(["docker", *command], env={**os.environ, **env}, **options)
                .decode()
                .split()
            )

        there("load", input=b"".join(docker.images.get(base).save(named=True)))
        there("volume", "create", "theirs")
        theirs = matrix.write("cache/theirs.txt", "")
        image = matrix.write("Dockerfile", f"FROM {base}\nENV A=1\n")
        matrix.run(
            f"{{dockerfile: {image}, interpreter: python3, command: 'true', metric: first}}",
            env=env,
        )
        [ours] = there("images", "matrix-env", "--format", "{{.Repository}}:{{.Tag}}")
        there("tag", ours, "theirs:derived")
        assert f"image {ours}" in matrix.json("clean", env=env)["removed"]
        assert sorted(there("images", "--format", "{{.Repository}}:{{.Tag}}")) == sorted(
            [base, "theirs:derived"]
        )
        assert there("volume", "ls", "--quiet") == ["theirs"]
        assert list((matrix.folder / "cache").iterdir()) == [theirs]
