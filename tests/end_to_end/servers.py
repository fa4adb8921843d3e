"""Real servers on loopback, started for the tests."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def as_root_with(*programs):
    return hasattr(os, "getuid") and os.getuid() == 0 and all(map(shutil.which, programs))


@contextlib.contextmanager
def folder_outside_tmp():
    """Short, for sockets, and still visible where /tmp is hidden."""
    folder = Path(tempfile.mkdtemp(prefix="mx-", dir="/var/tmp"))
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def serving(command, log, ready, env=None):
    with open(log, "wb") as output:
        process = subprocess.Popen(
            list(map(str, command)),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env={**os.environ, **(env or {})},
            start_new_session=True,
        )
    try:
        wait_for(lambda: process.poll() is not None or ready())
        assert process.poll() is None, Path(log).read_text()
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)
        process.wait(60)


@contextlib.contextmanager
def far_away(folder, hidden):
    """A mount namespace that passes for another machine. Gives the prefix that runs in it."""
    (folder / "boot_id").write_text("another-machine\n")
    mounts = [f"mkdir -p {path}; mount -t tmpfs none {path}" for path in hidden]
    mounts.append(f"mount --bind {folder}/boot_id /proc/sys/kernel/random/boot_id")
    script = f"set -e; {'; '.join(mounts)}; touch {folder}/mounted; exec sleep infinity"
    with serving(
        ["unshare", "--mount", "sh", "-c", script],
        folder / "mount.log",
        (folder / "mounted").exists,
    ) as keeper:
        yield ["nsenter", f"--target={keeper.pid}", "--mount"]


def dockerd(folder, prefix=(), options=()):
    (folder / "daemon.json").write_text("{}")
    command = [
        *prefix,
        *("dockerd", f"--host=unix://{folder}/docker.sock", f"--data-root={folder}/data"),
        *(
            f"--exec-root={folder}/exec",
            f"--pidfile={folder}/docker.pid",
            f"--config-file={folder}/daemon.json",
        ),
        *(
            "--bridge=none",
            "--iptables=false",
            "--ip6tables=false",
            "--ip-forward=false",
            "--ip-masq=false",
        ),
        *options,
    ]
    log = folder / "dockerd.log"
    return serving(command, log, lambda: "API listen on" in log.read_text())


@contextlib.contextmanager
def sshd(folder, prefix):
    """Gives the variables under which `ssh far` reaches it."""
    port = free_port()
    for name in ("host", "user"):
        subprocess.run(
            ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True
        )
    Path("/run/sshd").mkdir(exist_ok=True)
    passed = " ".join(
        f"{name}={os.environ[name]}" for name in ("SSL_CERT_FILE", "PIP_CERT") if name in os.environ
    )
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
        "StrictModes no\nPidFile none\nUsePAM yes\nPasswordAuthentication no\nKbdInteractiveAuthentication no\n"
        f"SetEnv DOCKER_HOST=unix://{folder}/docker.sock MATRIX_CACHE={folder}/cache {passed}\n"
    )
    (folder / "known").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    (folder / "config").write_text(
        f"Host far\n Port {port}\nHost closed\n Port {free_port()}\n"
        f"Host *\n HostName 127.0.0.1\n IdentityFile {folder}/user\n UserKnownHostsFile {folder}/known\n"
    )
    (folder / "bin").mkdir()
    (folder / "bin/ssh").write_text(
        f'#!/bin/sh\nexec {shutil.which("ssh")} -F {folder}/config "$@"\n'
    )
    (folder / "bin/ssh").chmod(0o755)
    command = [*prefix, shutil.which("sshd"), "-D", "-e", "-f", folder / "sshd_config"]
    with serving(command, folder / "sshd.log", lambda: listens(port)) as server:
        yield {"PATH": f"{folder}/bin:{os.environ['PATH']}"}, server


@contextlib.contextmanager
def registry(folder):
    port = free_port()
    (folder / "registry.yml").write_text(
        f"version: 0.1\nstorage: {{filesystem: {{rootdirectory: {folder}/blobs}}}}\nhttp: {{addr: '127.0.0.1:{port}'}}\n"
    )
    with serving(
        ["docker-registry", "serve", folder / "registry.yml"],
        folder / "registry.log",
        lambda: listens(port),
    ):
        yield f"127.0.0.1:{port}"


def podman_variables(folder):
    """Its own storage, and a stand-in device that CDI knows as vendor.example/gpu=all."""
    (folder / "cdi").mkdir()
    (folder / "cdi/stand-in.yaml").write_text(
        "cdiVersion: 0.5.0\nkind: vendor.example/gpu\ndevices:\n- name: all\n  containerEdits:\n"
        "    deviceNodes: [{path: /dev/stand-in0, hostPath: /dev/null}]\n"
    )
    (folder / "storage.conf").write_text(
        f'[storage]\ndriver = "overlay"\ngraphroot = "{folder}/root"\nrunroot = "{folder}/run"\n'
    )
    (folder / "containers.conf").write_text(
        f'[containers]\ndefault_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]\n[engine]\ncdi_spec_dirs = ["{folder}/cdi"]\ntmp_dir = "{folder}/tmp"\n'
        'cgroup_manager = "cgroupfs"\nevents_logger = "file"\n'
    )
    # Podman's usual default, which conda-forge's build keeps where Podman does not look.
    (folder / ".config/containers").mkdir(parents=True)
    (folder / ".config/containers/policy.json").write_text(
        '{"default": [{"type": "insecureAcceptAnything"}]}'
    )
    return {
        "HOME": str(folder),
        "CONTAINERS_CONF": f"{folder}/containers.conf",
        "CONTAINERS_STORAGE_CONF": f"{folder}/storage.conf",
    }


@contextlib.contextmanager
def slurm(folder):
    """One node. Gives the variables under which sbatch reaches it."""
    host = socket.gethostname().partition(".")[0]
    folder.chmod(0o755)
    subprocess.run(["mungekey", "--create", f"--keyfile={folder}/munge.key"], check=True)
    (folder / "slurm.conf").write_text(f"""
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={free_port()}
SlurmdPort={free_port()}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={folder}/munge.sock
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/ctld.pid
SlurmdPidFile={folder}/d.pid
ProctrackType=proctrack/linuxproc
MpiDefault=none
ReturnToService=2
SchedulerParameters=batch_sched_delay=0,sched_interval=1
NodeName={host} NodeAddr=127.0.0.1 CPUs=1
PartitionName=cpu Nodes={host} Default=YES State=UP
""")
    env = {"SLURM_CONF": f"{folder}/slurm.conf"}

    def is_idle():
        return (
            b"idle\n"
            in subprocess.run(
                ["sinfo", "-h", "-o%T"], env={**os.environ, **env}, capture_output=True, check=False
            ).stdout
        )

    files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
    munge = ["munged", "--foreground", "--force", f"--socket={folder}/munge.sock", *files]
    with (
        serving(munge, folder / "munge.log", (folder / "munge.sock").exists),
        serving(["slurmctld", "-D"], folder / "ctld.log", (folder / "ctld.pid").exists, env),
        serving(["slurmd", "-D"], folder / "d.log", is_idle, env),
    ):
        yield env
