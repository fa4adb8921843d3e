"""Checks whether the runtimes of a Python environment can use the machine's GPU."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from matrix import secrets
from matrix.compare.unused_gpu import installation_obstacles
from matrix.doctor.check import DoctorCheck
from matrix.engines import PYTHON_ENGINES
from matrix.errors import MatrixError
from matrix.launch.launchers.gpu_passthrough import runner_script
from matrix.spec.project import find_project_python, find_python_in

_TIMEOUT_SECONDS = 120
_MISSING_LIBRARY = re.compile(r"(lib[\w.+-]+): cannot open shared object file")


def python_to_check(given: str | None) -> str | None:
    """Returns the named Python, or else that of the active or the project's virtualenv."""
    if given is None:
        active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
        found = (find_python_in(Path(active)) if active else None) or find_project_python(Path())
        return os.path.abspath(found) if found else None
    if not (python := find_python_in(Path(given)) or shutil.which(given)):
        raise MatrixError(f"{given} is not a Python. Name a Python or a virtualenv's folder.")
    return os.path.abspath(python)


def _trial_model() -> str:
    from onnx import TensorProto, helper

    inputs, outputs = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [1])] for name in "xy"
    ]
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "trial", inputs, outputs)
    model = helper.make_model(graph, ir_version=7, opset_imports=[helper.make_opsetid("", 13)])
    return str(model.SerializeToString().hex())


def _check_runtime(python: str, name: str, module: str) -> DoctorCheck | None:
    """Each runtime gets its own process, because one may load libraries that another needs."""
    command = [python, "-c", runner_script("cuda_support"), module, _trial_model()]
    try:
        # An empty working folder keeps the user's own modules from hiding the runtime.
        with tempfile.TemporaryDirectory() as folder:
            result = subprocess.run(
                command, cwd=folder, capture_output=True, timeout=_TIMEOUT_SECONDS, check=False
            )
    except (OSError, subprocess.TimeoutExpired) as error:
        reason = getattr(error, "strerror", None) or f"no answer in {_TIMEOUT_SECONDS} s"
        return DoctorCheck(name, f"{python} cannot be run: {reason}", "Name another Python.")
    log = secrets.redact_output(result.stderr.decode(errors="replace"))
    try:
        facts = json.loads(result.stdout.splitlines()[-1])
    except (ValueError, IndexError):
        last_line = log.strip().rpartition("\n")[2][:300] or "the process ended"
        return DoctorCheck(name, f"{name} fails in {python}: {last_line}", f"Install {name} again.")
    if not facts:
        return None
    facts |= {f"env.{key}": value for key, value in os.environ.items() if key.startswith("CUDA_")}
    missing = _MISSING_LIBRARY.search(log)
    cause = f", because {missing[1]} cannot be loaded" if missing else ""
    support = facts["cuda_support"] + cause * facts["cuda_support"].endswith("failed")
    if not (obstacles := list(installation_obstacles(support, facts))):
        return DoctorCheck(name, f"{name} has CUDA in {python}")
    reasons = ", and ".join(obstacle.reason for obstacle in obstacles)
    fix = " ".join(f"{obstacle.fix}." for obstacle in obstacles)
    return DoctorCheck(name, f"{python} cannot use the GPU: {reasons}", fix)


def python_gpu_checks(python: str) -> Iterator[DoctorCheck]:
    """Yields one check for each installed runtime that has builds with CUDA."""
    for name, engine in PYTHON_ENGINES.items():
        check = engine.gpu_advice and engine.module and _check_runtime(python, name, engine.module)
        if check:
            yield check
