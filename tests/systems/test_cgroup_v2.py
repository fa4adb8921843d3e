"""Docker with cgroup v2 and systemd, in a guest. `.ci/systems/cgroup-v2` makes it and runs this."""

import contextlib
import os
import socket
import subprocess
import time
from pathlib import Path

import docker
import pytest

from matrix.errors import ExitCode
from matrix.results.run_folder import RunFolder

GUEST = os.environ.get("MATRIX_TEST_GUEST")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not GUEST, reason="needs .ci/systems/cgroup-v2")]
SPEC = "model: builtin:focus\nimage: runtime\nengine: onnxruntime\nthreads: 1\nbudget: 1s\n"
BOOT_SECONDS = 900


def _answering(address, machine):
    deadline = time.monotonic() + BOOT_SECONDS
    while machine.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(docker.errors.DockerException):
            client = docker.DockerClient(address, timeout=5)
            client.api.timeout = BOOT_SECONDS
            return client
        time.sleep(1)
    pytest.fail(f"the guest's Docker did not answer. See {GUEST}/console.log")


@pytest.fixture(scope="module")
def guest():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [
        *("qemu-system-x86_64", "-accel", "tcg", "-cpu", "max", "-smp", "2", "-m", "2G"),
        *("-display", "none", "-serial", "file:console.log", "-kernel", "kernel"),
        *("-initrd", "initrd", "-append", "root=/dev/vda rw console=ttyS0"),
        *("-drive", "file=disk,format=raw,if=virtio,snapshot=on"),
        *("-nic", f"user,model=virtio-net-pci,restrict=on,hostfwd=tcp:127.0.0.1:{port}-:2375"),
    ]
    with subprocess.Popen(command, cwd=GUEST, stdin=subprocess.DEVNULL) as machine:
        try:
            address = f"tcp://127.0.0.1:{port}"
            client = _answering(address, machine)
            with Path(GUEST, "image.tar").open("rb") as image:
                client.api.import_image_from_data(image, "runtime", changes=["ENV PATH=/usr/bin"])
            info = client.info()
            assert (info["CgroupVersion"], info["CgroupDriver"]) == ("2", "systemd")
            yield client, {"DOCKER_HOST": address, "MATRIX_BASE": "runtime"}
        finally:
            machine.kill()


def test_limits_and_throttling_are_read(matrix, guest):
    limits = "environments: {free: {}, held: {cpus: 0.5, memory: 512m, cpuset: '1'}}"
    summary = matrix.run(SPEC + limits, "--out", "run", env=guest[1])
    run = RunFolder.open(matrix.folder / "run")
    facts = {name: run.fingerprint("focus", name).facts for name in ("free", "held")}
    keys = ("cgroup.cpus", "cgroup.memory", "affinity", "vm", "emulator")
    assert [facts["held"][key] for key in keys] == ["0.5", "512m", "1", "yes", "qemu-system"]
    assert [facts["free"][key] for key in keys[:3]] == ["unlimited", "unlimited", "0,1"]
    free, held = summary["measurements"]
    assert not free["throttled_share"]
    assert 0.1 < held["throttled_share"] < 0.9
    assert held["counters"]["throttled_periods"] > 0.2
    [compared] = summary["comparisons"]
    assert (compared["verdict"], compared["outputs"]) == ("inconclusive", "match")
    assert "under emulation (qemu-system)" in summary["warnings"][0]


def test_running_out_of_memory_is_named(matrix, guest):
    matrix.write("greedy.py", "kept = b'x' * 2**29\n")
    spec = SPEC + "memory: 200m\nsetup: greedy.py"
    summary = matrix.run(spec, code=ExitCode.ENVIRONMENT_FAILED, env=guest[1])
    assert "running out of memory" in summary["environments"][0]["error"]


def test_a_limit_on_an_outer_cgroup_is_found(guest):
    """As a systemd slice or a Slurm job sets one, with a looser limit inside it."""
    inside = """
        cd /sys/fs/cgroup && mkdir -p outer/inner && echo '+cpu +memory' >outer/cgroup.subtree_control
        echo '75000 100000' >outer/cpu.max && echo '300000 200000' >outer/inner/cpu.max
        echo 300M >outer/memory.max && echo $$ >outer/inner/cgroup.procs
        mkdir /runner && cd / && printf %s "$SYSTEM" >runner/system.py && echo 'RunnerError = 0' >runner/channel.py
        python3 -c 'from runner.system import *; print(*cpu_quota(), memory_limit() / 2**20)'
    """
    source = (Path(__file__).parents[2] / "runner/system.py").read_text("utf-8")
    said = guest[0].containers.run(
        "runtime",
        ["sh", "-ec", inside],
        environment={"SYSTEM": source},
        privileged=True,
        cgroupns="host",
        network_mode="none",
    )
    assert said.split() == [b"0.75", b"0.1", b"/sys/fs/cgroup/outer", b"300.0"]


def test_doctor_finds_that_limits_can_be_set(matrix, guest):
    said = matrix("doctor", code=(0, 1), env=guest[1]).stdout
    assert "can set cpus, cpuset and memory" in said
