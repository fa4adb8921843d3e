"""Implements `Machine` for a Linux host that is reached with the user's `ssh` and its config."""

import atexit
import contextlib
import shlex
import shutil
import socket
import subprocess
import tempfile
import urllib.parse
from collections.abc import Iterator

from matrix.docker_api.errors import DaemonError
from matrix.machine import remote_lock
from matrix.machine.daemon import DockerDaemon
from matrix.machine.shell import ShellMachine, sh_command
from matrix.progress import Progress

_OPTIONS = (
    *("BatchMode=yes", "ConnectTimeout=15", "ServerAliveInterval=5", "ServerAliveCountMax=4"),
    # The user's config may forward a port that is already in use, or start tmux.
    *("ExitOnForwardFailure=no", "RemoteCommand=none"),
)
SSH_FAILED = 255


class SshMachine(ShellMachine):
    probe = """
host=${DOCKER_HOST:-$(docker context inspect -f '{{.Endpoints.docker.Host}}' 2>/dev/null)}
for s in "${host#unix://}" /var/run/docker.sock "$XDG_RUNTIME_DIR/podman/podman.sock" \\
  /run/podman/podman.sock; do [ -S "$s" ] && echo "@socket $s" && break; done; true
"""

    def __init__(self, address: str) -> None:
        """`address` is an `ssh` destination, or ssh://[USER@]HOST[:PORT][/DAEMON_SOCKET]."""
        super().__init__()
        url = urllib.parse.urlsplit(address)
        is_url = url.scheme == "ssh"
        self.name = self._destination = f"ssh://{url.netloc}" if is_url else address
        self._socket = url.path.rstrip("/") if is_url else ""
        self.daemon = DockerDaemon(self._open_tunnel)

    def _launch_command(self, script: str, *options: str) -> list[str]:
        settings = [word for option in _OPTIONS for word in ("-o", option)]
        # The login shell only has to start sh, so any login shell works.
        line = shlex.join(sh_command(script))
        return ["ssh", "-T", *settings, *options, "--", self._destination, line]

    def _explain_unreachable(
        self, outcome: OSError | subprocess.CompletedProcess[bytes]
    ) -> str | None:
        if isinstance(outcome, OSError):
            return f"ssh cannot start: {outcome.strerror}. Install OpenSSH."
        if outcome.returncode != SSH_FAILED:
            return None
        reason = outcome.stderr.decode(errors="replace").strip().rpartition("\n")[2].rstrip(".")
        return (
            f"{self.name} cannot be reached: {reason}. "
            f"`ssh {self.name} true` must work without a prompt."
        )

    def _start_in_background(self, script: str, *options: str) -> "subprocess.Popen[bytes]":
        """Starts a script in a new session, which Ctrl-C does not reach.

        The script must exit when its input closes, so that it cannot outlive matrix.
        """
        pipe = subprocess.PIPE
        command = self._launch_command(script, *options)
        return subprocess.Popen(
            command,
            bufsize=0,
            stdin=pipe,
            stdout=pipe,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def _open_tunnel(self) -> dict[str, str]:
        """Forwards the daemon's socket, and returns the variables that point `docker` at it."""
        if self.connection_error:
            raise DaemonError(*self.connection_error.rpartition(". ")[::2])
        remote_socket = self._socket or self._fact(
            "socket",
            "has no daemon. Start Docker or Podman's socket, or use launcher: venv.",
        )
        if hasattr(socket, "AF_UNIX"):
            folder = tempfile.mkdtemp(prefix="matrix-")
            atexit.register(shutil.rmtree, folder, ignore_errors=True)
            local_address, scheme = f"{folder}/daemon.sock", "unix"
        else:
            with socket.create_server(("127.0.0.1", 0)) as listener:
                local_address, scheme = f"127.0.0.1:{listener.getsockname()[1]}", "tcp"
        options = ("-S", "none", "-L", f"{local_address}:{remote_socket}")
        self._forwarder = self._start_in_background("echo @ready; cat", *options)
        if not any(b"@ready" in line for line in self._forwarder.stdout or ()):
            raise DaemonError(
                f"ssh could not forward the daemon's socket from {self.name}",
                "Set AllowStreamLocalForwarding to yes in the sshd configuration of that machine.",
            )
        return {
            "DOCKER_HOST": f"{scheme}://{local_address}",
            "DOCKER_CONTEXT": "",
            "DOCKER_TLS_VERIFY": "",
            "DOCKER_CERT_PATH": "",
        }

    @contextlib.contextmanager
    def timing_lock(self, progress: Progress) -> Iterator[None]:
        with (
            self._start_in_background(remote_lock.LOCK_SCRIPT) as holder,
            contextlib.ExitStack() as cleanup,
        ):
            assert holder.stdin and holder.stdout
            cleanup.callback(holder.terminate)
            cleanup.callback(
                remote_lock.acquire_remote_lock(
                    self.name, holder.stdout, holder.stdin.write, progress
                ).set
            )
            yield
