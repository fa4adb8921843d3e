"""Runs `matrix why` on third-party servers, each with one planted cause of a slowdown.

The fast side is a compose file. The slow side is a compose file or a Kubernetes manifest that has
the planted cause and several harmless differences. `hey` also times each pair under plain Docker.
--folder keeps the projects and their results. `--until cause` stops each search at its first
confirmed cause, before the other differences are ruled out and a fix is measured.
"""

import json
import math
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from benchmarks.applications import SERVERS, Application
from benchmarks.harness import options, scratch
from benchmarks.installations import HOME
from benchmarks.plain_load import plain_server
from matrix.catalogue import default_base_image

_HARMLESS_VARIABLES = {"TZ": "UTC", "APP_ENV": "production", "API_TOKEN": "9fK2mQ7xLp0aZ4"}
_HEY_SECONDS = 3


@dataclass(frozen=True)
class PlantedCause:
    """A server, and the one difference of the slow side that matters."""

    server: str
    # The setting that matrix must name.
    setting: str
    cpus: str | None = None
    cpuset: str | None = None
    variables: dict[str, str] = field(default_factory=dict)
    arguments: tuple[str, ...] = ()
    concurrency: int = 1
    in_kubernetes: bool = False

    @property
    def docker_flags(self) -> list[str]:
        flags = [f"--cpus={self.cpus}"] if self.cpus else []
        flags += [f"--cpuset-cpus={self.cpuset}"] if self.cpuset else []
        return flags + [f"--env={name}={value}" for name, value in self.variables.items()]


def _variable(server: str, name: str, value: str, **more: Any) -> PlantedCause:
    return PlantedCause(server, f"env.{name}", variables={name: value}, **more)


CASES = {
    "rapidocr-limit": PlantedCause("rapidocr_api", "cpus", cpus="1"),
    "rapidocr-allocator": _variable("rapidocr_api", "MALLOC_PERTURB_", "1"),
    "piper-limit": PlantedCause("piper_http", "cpus", cpus="0.5", in_kubernetes=True),
    "piper-threads": _variable("piper_http", "ORT_INTRA_OP_NUM_THREADS", "8"),
    "bentoml-cpuset": PlantedCause("bentoml", "cpuset", cpuset="0", concurrency=4),
    "bentoml-debug": _variable("bentoml", "PYTHONTRACEMALLOC", "1"),
    "mlserver-debug": _variable("mlserver", "PYTHONMALLOC", "debug", in_kubernetes=True),
    "mlserver-limit": PlantedCause("mlserver", "cpus", cpus="0.5", concurrency=4),
    "llama-limit": PlantedCause("llama_server", "cpus", cpus="1"),
    "llama-command": PlantedCause("llama_server", "server", arguments=("-t", "1")),
}


def _compose(application: Application, case: PlantedCause) -> dict[str, Any]:
    service: dict[str, Any] = application.compose_service()
    service["environment"] |= _HARMLESS_VARIABLES | case.variables
    service["command"] += case.arguments
    service |= {"mem_limit": "4g", "shm_size": "256m", "ports": ["8000:8000"]}
    limits = {"cpus": case.cpus, "cpuset": case.cpuset}
    return {"services": {"app": service | {key: value for key, value in limits.items() if value}}}


def _manifest(application: Application, case: PlantedCause) -> dict[str, Any]:
    path = {"PATH": f"{application.installation}/bin:/usr/bin:/bin"}
    variables = path | _HARMLESS_VARIABLES | case.variables
    container = {
        "name": "app",
        "image": default_base_image(),
        "command": [*application.command, *case.arguments],
        "workingDir": "/app",
        "env": [{"name": name, "value": value} for name, value in variables.items()],
        "resources": {"limits": {"memory": "4Gi", **({"cpu": case.cpus} if case.cpus else {})}},
    }
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "app"},
        "spec": {"template": {"spec": {"containers": [container]}}},
    }


def _hey_ratio(application: Application, case: PlantedCause) -> float:
    command = (*application.command, *case.arguments)
    with (
        plain_server(application) as fast,
        plain_server(application, case.docker_flags, command) as slow,
    ):
        old, new = (side.load(_HEY_SECONDS, case.concurrency) for side in (fast, slow))
    return old.per_second / new.per_second


def _run_why(
    command: list[str], folder: Path, stops_at_cause: bool
) -> tuple[dict[str, Any], float]:
    """Returns the result, and the seconds after which `why` printed its first confirmed cause."""
    began, named_after, result = time.perf_counter(), math.nan, folder / "result.json"
    with (
        result.open("w") as output,
        subprocess.Popen(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.PIPE,
            text=True,
        ) as process,
    ):
        for line in process.stderr or ():
            if line.startswith("Confirmed as a cause") and math.isnan(named_after):
                named_after = time.perf_counter() - began
                if stops_at_cause:
                    process.terminate()
    return json.loads(result.read_text()), named_after


def run_case(folder: Path, name: str, stops_at_cause: bool) -> None:
    case = CASES[name]
    folder.mkdir(parents=True)
    application = SERVERS[case.server](folder)
    assert application.request
    slow = (_manifest if case.in_kubernetes else _compose)(application, case)
    fast = {"services": {"app": application.compose_service()}}
    for file, content in (("fast.yaml", fast), ("slow.yaml", slow)):
        (folder / file).write_text(yaml.safe_dump(content))
    by_hey, began = _hey_ratio(application, case), time.perf_counter()
    command = [sys.executable, "-m", "matrix", "why", "fast.yaml", "slow.yaml", "--json"]
    command += ["--request", application.request.curl, "--concurrency", str(case.concurrency)]
    if case.in_kubernetes:
        # matrix takes no folder of the host from a manifest.
        command += ["--set", f"mounts.{HOME}={HOME}", "--set", "mounts./app=."]
    found, named_after = _run_why(command, folder, stops_at_cause)
    seconds = time.perf_counter() - began
    if "gap" not in found:
        print(f"{name}: FAILED in {seconds:.0f} s: {found}", flush=True)
        return
    causes, gap = [key for cause in found["causes"] for key in cause["settings"]], found["gap"]
    counts = {
        k: sum(len(group["settings"]) for group in found[k]) for k in ("cleared", "unresolved")
    }
    print(
        f"{name}: {'right' if causes == [case.setting] else 'MISSED'}, {causes} "
        f"after {named_after:.0f} s, ended after {seconds:.0f} s; "
        f"{gap['verdict']} {gap['ratio']:.2f}× "
        f"[{gap['low'] or 0:.2f}, {gap['high'] or 0:.2f}], by hey {by_hey:.2f}×; "
        f"outputs {found['comparisons'][0]['outputs']}; {counts}; "
        f"{[fix for cause in found['causes'] for fix in cause['fixes']]}",
        flush=True,
    )


def main() -> None:
    asked = options(__doc__, cases=",".join(CASES), folder="", until="end")
    with scratch() as temporary:
        for name in asked.cases.split(","):
            run_case(
                Path(asked.folder or temporary).absolute() / name, name, asked.until == "cause"
            )


if __name__ == "__main__":
    main()
