"""Defines the deployments that benchmarks/tuning.py tunes."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from benchmarks.applications import PROGRAMS, SERVERS, Application

Service = dict[str, Any]
# The exhaustive search sets onnxruntime's options with this module, which owes nothing to matrix.
_GRID_MODULE = """\
import os
import onnxruntime as ort

init, cache = ort.InferenceSession.__init__, {}

def patched(self, model, sess_options=None, *args, **kwargs):
    if os.environ.get("GRID_REUSE") and model in cache:
        return self.__dict__.update(cache[model].__dict__)
    options = sess_options or ort.SessionOptions()
    options.intra_op_num_threads = int(os.environ["GRID_THREADS"])
    options.add_session_config_entry("session.intra_op.allow_spinning", os.environ["GRID_SPIN"])
    init(self, model, options, *args, **kwargs)
    cache[model] = self

ort.InferenceSession.__init__ = patched
"""
_SMALL_POOLS = {"OPENBLAS_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1"}
_LARGE_HEAP = dict.fromkeys(("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"), str(2**28))


@dataclass(frozen=True)
class TuningCase:
    """An application in a deployment that is not tuned."""

    application: str
    runtime: str
    limits: Service = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    concurrency: int = 1
    # The script creates the library's reader again for each frame.
    reloads: bool = False

    def write(self, folder: Path) -> Application:
        """Writes the project, with its compose file."""
        application = {**PROGRAMS, **SERVERS}[self.application](folder)
        service: Service = application.compose_service() | self.limits
        service["environment"] |= self.variables
        (folder / "compose.yaml").write_text(yaml.safe_dump({"services": {"app": service}}))
        if self.reloads:
            lines = (folder / "app.py").read_text().splitlines(keepends=True)
            [creation] = [line for line in lines if line.startswith("reader = ")]
            lines.remove(creation)
            lines.insert(lines.index("def frame():\n") + 1, f"    {creation}")
            (folder / "app.py").write_text("".join(lines))
        return application


ONE_CPU, ONE_CORE = {"cpus": 1}, {"cpuset": "0"}
CASES = {
    "rapidocr-cpuset": TuningCase("rapidocr", "onnxruntime", ONE_CORE),
    "rapidocr-reload": TuningCase("rapidocr", "onnxruntime", reloads=True),
    "piper-limit": TuningCase("piper", "onnxruntime", ONE_CPU),
    "piper-8-threads": TuningCase("piper", "onnxruntime", {}, {"ORT_INTRA_OP_NUM_THREADS": "8"}),
    "sentence-transformers-limit": TuningCase("sentence-transformers", "torch", ONE_CPU),
    "transformers-1-thread": TuningCase("transformers", "torch", {}, {"OMP_NUM_THREADS": "1"}),
    "rapidocr_api-limit": TuningCase("rapidocr_api", "onnxruntime", ONE_CPU),
    "piper_http-limit": TuningCase("piper_http", "onnxruntime", ONE_CPU, concurrency=2),
    "bentoml-limit": TuningCase("bentoml", "onnxruntime", {"cpus": 0.5}),
    "llama_server-limit": TuningCase("llama_server", "llama.cpp", ONE_CPU),
}


def read_service(application: Application) -> Service:
    service: Service = yaml.safe_load((application.folder / "compose.yaml").read_text())
    return dict(service["services"]["app"])


def with_variables(service: Service, variables: dict[str, str]) -> Service:
    return service | {"environment": service["environment"] | variables}


def with_startup_code(application: Application, service: Service, name: str, code: str) -> Service:
    (application.folder / name).mkdir(exist_ok=True)
    (application.folder / name / "sitecustomize.py").write_text(code)
    return with_variables(service, {"PYTHONPATH": f"/app/{name}"})


def grid(
    case: TuningCase, application: Application, service: Service
) -> Iterator[tuple[str, Service]]:
    """Yields every combination of thread count, spinning, other pools and malloc's thresholds."""
    threading = (("1", "1"), ("2", "1"), ("2", "0"))
    pools = ({}, _SMALL_POOLS) if case.runtime == "onnxruntime" else ({},)
    for (threads, spins), small, heap in itertools.product(threading, pools, ({}, _LARGE_HEAP)):
        variables = {**small, **heap, **({} if spins == "1" else {"OMP_WAIT_POLICY": "PASSIVE"})}
        if case.runtime == "onnxruntime":
            variables |= {"GRID_THREADS": threads, "GRID_SPIN": spins}
            variables |= {"GRID_REUSE": "1"} if case.reloads else {}
            variant = with_startup_code(application, service, "grid", _GRID_MODULE)
        elif case.runtime == "torch":
            variant, variables["OMP_NUM_THREADS"] = service, threads
        else:
            variant = service | {"command": [*service["command"], "-t", threads]}
        name = (
            f"threads={threads} spinning={spins}"
            + " pools=1" * bool(small)
            + " malloc" * bool(heap)
        )
        yield name, with_variables(variant, variables)
