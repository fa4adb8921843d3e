"""Times the user's own HTTP server. Every timed step is one request."""

import base64
import hashlib
import os
import sys
from dataclasses import replace
from typing import Any

from matrix.errors import EnvironmentFailure
from matrix.launch.connection import LaunchTarget, WorkerPaths
from matrix.protocol import RequestJob, ServerJob, WorkerJob, WorkerRequest
from matrix.spec.curl import HttpRequest
from matrix.spec.curl.private_values import body_without_credentials
from matrix.spec.server_requests import read_requests
from matrix.spec.settings import Settings
from matrix.spec.work_settings import ServerConfig
from matrix.work.base import WORKER_TIMEOUT_FRACTION, Work, WorkerFingerprint
from matrix.workload.program_folder import server_files_needed

_NO_COMMAND_MESSAGE = (
    "no command starts the server. Name the command after `--`, as in `-- uvicorn app:app` (in a "
    "spec, `server.run`)."
)


def _request_job(request: HttpRequest, server: ServerConfig) -> RequestJob:
    mappings = (map(int, mapping.split(":")) for mapping in server.ports)
    inner_ports = [inner for published, inner in mappings if published == request.port]
    return {
        "method": request.method,
        "path": request.target,
        "ports": [*inner_ports, request.port] if request.port else [],
        "takes_any_port": not (request.port and request.is_local),
        "headers": request.headers,
        "body": base64.b64encode(request.body or b"").decode(),
    }


class ServerWork(Work):
    name = "server"
    runs_in_worker = False
    starts_in_parallel = True
    start_uses_budget = True
    # Whether a launch can reuse the container of the previous launch. None until that is known.
    _can_reuse_container: bool | None = None
    _is_in_used_container = False

    @classmethod
    def matches(cls, settings: Settings) -> bool:
        return settings.server is not None

    @classmethod
    def job_details(cls, target: LaunchTarget, paths: WorkerPaths) -> ServerJob:
        settings, built, uploaded = target.settings, target.build_result, target.work_files.folder
        server = settings.server
        assert server
        if not (command := server.run or built.command):
            raise EnvironmentFailure(_NO_COMMAND_MESSAGE)
        requests, ready = read_requests(server, target.environment.folder)
        is_local = target.environment.launcher.shares_local_system(settings)
        # In the user's own image, PATH decides which Python a command means.
        knows_python = settings.interpreter or not settings.uses_user_image
        return {
            "run": command,
            "python": built.python[-1] if knows_python else None,
            "folder": paths.path_of(uploaded) if uploaded else server.folder if is_local else None,
            "is_sent": bool(uploaded),
            "image_folder": "" if settings.uses_user_image or settings.workdir else None,
            "needs": server_files_needed(command, server.folder),
            "prefers_folder": server.use_folder,
            "requests": [_request_job(request, server) for request in requests],
            "ready": _request_job(ready, server) if ready else None,
            "clients": server.concurrency or 1,
            "rate": server.rate,
            "patience": 0,
            "watches_files": False,
            "reads_models_back": False,
            # With matrix's own Python, the generator costs the same in every environment.
            "generator_python": sys.executable if is_local else None,
            "generator_library_path": os.environ.get("LD_LIBRARY_PATH", "") if is_local else "",
        }

    def _jobs(self) -> list[WorkerJob]:
        jobs = super()._jobs()
        for job in jobs:
            details: ServerJob = job["details"]
            # The worker times out before matrix does, because the worker can report the cause.
            details["patience"] = self._timeout * WORKER_TIMEOUT_FRACTION
            details["watches_files"] = self._may_reuse_container
            details["reads_models_back"] = self.reads_models_back
        return jobs

    @property
    def _may_reuse_container(self) -> bool:
        """Whether only the files that the server writes can still rule out a used container."""
        server = self.settings.server
        # Services must be fresh, and with `allow_writes` the sandbox does not list the files.
        keeps_state = self._target.environment.dependencies or (server and server.allow_writes)
        is_open = self._can_reuse_container is None
        return is_open and self._connection.in_container and not keeps_state

    def discard_earlier_launch(self) -> None:
        """Keeps the container if the server writes no files, which saves seconds in each launch."""
        if self._has_run and self._may_reuse_container:
            has_changed = self._ask_first_replica({"op": "has_changed_files"}, "listing files")
            self._can_reuse_container = not has_changed
        self._is_in_used_container = self._has_run and bool(self._can_reuse_container)
        if not self._is_in_used_container:
            self.replace_used_container()

    def _request_load(self, request: WorkerRequest, activity: str, slow: bool) -> list[Any]:
        try:
            return super()._request_load(request, activity, slow)
        except EnvironmentFailure:
            if not self._is_in_used_container:
                raise
        # The previous launch has left something after all, such as a port that is still closing.
        self._can_reuse_container = self._is_in_used_container = False
        self.replace_used_container()
        self._restart(self._jobs()[0], {})
        self._has_run = True
        return super()._request_load(request, activity, slow)

    def preload(self) -> None:
        self._has_run = True
        self._request_load({"op": "preload"}, "starting the server", slow=True)

    def _load_may_be_slow(self) -> bool:
        # Each step of a server's start has its own time limit in the worker.
        return True

    def reload(self, variables: dict[str, str]) -> None:
        self.replace_used_container()
        super().reload(variables)

    def request_description(self) -> None:
        needs_restart = self.inspects_models and not self.reads_models_back
        self._send({"op": "inspect" if needs_restart else "describe"}, replica=0)

    def receive_description(self) -> WorkerFingerprint:
        assert self.settings.server
        requests, _ = read_requests(self.settings.server, self._target.environment.folder)
        # A hash could confirm a guessed credential, so the headers and the query are left out too.
        bodies = (body_without_credentials(request.body or b"") for request in requests)
        hashes = {
            f"inputs {number}": hashlib.sha256(body).hexdigest()
            for number, body in enumerate(bodies, start=1)
        }
        labels = tuple(request.label for request in requests)
        fingerprint = super().receive_description()
        # A server's inputs are its requests, and not the tensors of its models.
        if found := fingerprint.description.pop("found", None):
            for position, digest in enumerate(found["hashes"]):
                hashes[f"model {position + 1}" if position else "model"] = digest
        return replace(fingerprint, hashes=hashes, inputs=labels)
