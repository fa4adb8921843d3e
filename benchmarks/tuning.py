"""Checks `matrix tune` on third-party applications, on tuned deployments and against Olive.

cases  Tunes each case, applies the patch with git, and times the result without matrix. An
       exhaustive search times every combination twice. Its two best, the patched project and the
       original then take turns in new launches. Each case takes about 4 minutes.
tuned  Tunes a model that already has one thread for its one CPU. Each trial takes about 30 s.
olive  Gives Olive's session tuning and matrix the same bare models. Each pair takes about 90 s.

    python -m benchmarks.tuning --parts cases --cases piper-limit,llama_server-limit
"""

import json
import shlex
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import yaml

from benchmarks.applications import Application
from benchmarks.harness import Ran, options, rate, scratch
from benchmarks.installations import installed
from benchmarks.tuning_cases import (
    CASES,
    Service,
    TuningCase,
    grid,
    read_service,
    with_startup_code,
    with_variables,
)
from benchmarks.tuning_stopwatch import (
    Stopwatch,
    frame_stopwatch,
    request_stopwatch,
    run_in_container,
    speedups,
    take_turns,
)
from matrix.workload.model import load_model

_TIME_LIMIT, _CLOSE_ENOUGH = 120, 0.95
# A plain timing confirms a gain if the patched project is faster in this share of the rounds.
_CONFIRMING_SHARE = 0.8
_OPEN_MODEL = """\
import numpy as np, onnxruntime as ort

options = ort.SessionOptions()
for name, value in chosen.items():
    if "." in name:
        options.add_session_config_entry(name, value)
    else:
        setattr(options, name, type(getattr(options, name))(value))
session = ort.InferenceSession("model.onnx", options)
feed = {port.name: np.random.rand(*port.shape).astype("f") for port in session.get_inputs()}

def frame():
    session.run(None, feed)
"""
_ENUM_VALUES = {"sequential": 0, "parallel": 1, "extended": 2, "all": 99}


def tune(folder: Path, *arguments: str) -> Ran:
    began = time.perf_counter()
    command = [sys.executable, "-m", "matrix", "tune", "compose.yaml", "--json", *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, stdin=subprocess.DEVNULL)
    if done.returncode:
        sys.exit(f"matrix tune failed: {done.stdout!r} {done.stderr[-2000:]!r}")
    return Ran(json.loads(done.stdout), time.perf_counter() - began)


def changes_of(result: Any) -> str:
    return "; ".join(str(change["settings"]) for change in result["changes"]) or result["outcome"]


def apply_result(result: Any, application: Application) -> Service:
    """Does what the report tells a user to do, and returns the service that results."""
    if result["apply_with"]:
        subprocess.run(shlex.split(result["apply_with"]), cwd=application.folder, check=True)
    service = read_service(application)
    for step in result["by_hand"]:
        if "sitecustomize.py" not in step["text"]:
            sys.exit(f"The benchmark cannot follow this step: {step}")
        service = with_startup_code(application, service, "by-hand", step["code"])
    return service


def run_case(name: str, case: TuningCase, folder: Path, rounds: int) -> dict[str, bool]:
    """Returns which of the targets the case has met. With 0 rounds, only tunes and patches."""
    for copy in ("original", "patched"):
        (folder / copy).mkdir()
    original, patched = case.write(folder / "original"), case.write(folder / "patched")
    work = ["--", *patched.command, "1000000"]
    if patched.request:
        work = ["--request", patched.request.curl, "--concurrency", str(case.concurrency)]
    ran = tune(patched.folder, *work)
    result, before = ran.result, read_service(original)
    after = apply_result(result, patched)
    print(f"{name}: {ran.seconds:.0f} s, {changes_of(result)}", flush=True)
    met = {"within 2 minutes": ran.seconds <= _TIME_LIMIT}
    if result["changes"]:
        print(f"  matrix: {result['speedup']:.2f}x [{result['low']:.2f}, {result['high']:.2f}]")
        met["the patch holds every change"] = not result["by_hand"]
    if not rounds:
        return met

    def stopwatch(application: Application, service: Service) -> Stopwatch:
        if application.request:
            return request_stopwatch(application, service, case.concurrency)
        script = (application.folder / "app.py").read_text()
        return frame_stopwatch(application.folder, service, script)

    variants = dict(grid(case, original, before))
    first = take_turns({label: stopwatch(original, s) for label, s in variants.items()}, 2)
    finalists = sorted(variants, key=lambda label: sum(first[label]))[:2]
    sides = {"original": stopwatch(original, before), "tuned": stopwatch(patched, after)}
    times = take_turns(sides | {f: stopwatch(original, variants[f]) for f in finalists}, rounds)
    shares = {f: statistics.median(speedups(times[f], times["tuned"])) for f in finalists}
    best = min(finalists, key=shares.__getitem__)
    gains = speedups(times["original"], times["tuned"])
    wins = sum(gain > 1 for gain in gains)
    print(f"  plain timing: {statistics.median(gains):.2f}x, faster in {wins} of {rounds} rounds")
    print(f"  best of {len(variants)}: {best}. matrix reached {shares[best]:.0%}", flush=True)
    met["95% of the best"] = shares[best] >= _CLOSE_ENOUGH
    if result["changes"]:
        met["confirmed by a plain timing"] = wins >= _CONFIRMING_SHARE * rounds
    return met


def run_cases(names: list[str], rounds: int) -> None:
    outcomes: dict[str, list[bool]] = {}
    for name in names:
        with scratch() as folder:
            for target, is_met in run_case(name, CASES[name], folder, rounds).items():
                outcomes.setdefault(target, []).append(is_met)
    for target, hits in outcomes.items():
        print(f"{target}: {rate(hits)}")


def write_model_project(folder: Path, model: str, limits: Service) -> Service:
    """Writes a model, and a compose file for the installation that also has Olive."""
    shutil.copy(load_model(f"builtin:{model}").files.path, folder / "model.onnx")
    service = Application(folder, installed("olive"), ("python",)).compose_service() | limits
    (folder / "compose.yaml").write_text(yaml.safe_dump({"services": {"app": service}}))
    return service


def run_tuned(trials: int) -> None:
    recommended = []
    for seed in range(trials):
        with scratch() as folder:
            write_model_project(folder, "stem", {"cpus": 1})
            ran = tune(folder, "--model=model.onnx", "--set=threads=1", f"--set=seed={seed}")
        print(f"tuned {seed}: {ran.seconds:.0f} s, {changes_of(ran.result)}", flush=True)
        recommended.append(bool(ran.result["changes"]))
    print(f"recommendations for a tuned deployment: {rate(recommended)}")


def olive_config(folder: Path) -> dict[str, Any]:
    """Returns a search of the options that the pass can vary. By default it varies none of them."""
    inputs = load_model(str(folder / "model.onnx")).inputs or ()
    ports = {
        "input_names": [port.name for port in inputs],
        "input_shapes": [port.shape for port in inputs],
    }
    latency = {
        "name": "latency",
        "type": "latency",
        "data_config": "dummy",
        "sub_types": [{"name": "avg", "priority": 1}],
    }
    tuning = {
        "type": "OrtSessionParamsTuning",
        "data_config": "dummy",
        "providers_list": "CPUExecutionProvider",
        "intra_thread_num_list": [0, 1, 2],
        "execution_mode_list": [0, 1],
        "opt_level_list": [2, 99],
    }
    return {
        "input_model": {"type": "ONNXModel", "model_path": "model.onnx"},
        "data_configs": [
            {"name": "dummy", "type": "DummyDataContainer", "load_dataset_config": ports}
        ],
        "evaluator": {"type": "OnnxEvaluator", "metrics": [latency]},
        "passes": {"tune": tuning},
        "search_strategy": {"execution_order": "joint", "sampler": "sequential"},
        "output_dir": "olive",
    }


def by_olive(folder: Path, service: Service) -> tuple[dict[str, Any], float]:
    """Returns the session options that Olive chose, and the seconds that it took."""
    (folder / "olive.json").write_text(json.dumps(olive_config(folder)))
    began, quiet = time.perf_counter(), with_variables(service, {"OLIVE_DISABLE_TELEMETRY": "1"})
    run_in_container(folder, quiet, "olive", "run", "--config", "olive.json")
    seconds = time.perf_counter() - began
    chosen = json.loads((folder / "olive/model_config.json").read_text())["config"]
    session = (chosen["inference_settings"] or {}).get("session_options", {})
    return {name: value for name, value in session.items() if isinstance(value, int)}, seconds


def session_options(result: Any) -> tuple[dict[str, Any], dict[str, str]]:
    """Returns the session options and the variables that matrix recommends."""
    session: dict[str, Any] = {}
    variables = {}
    for key, value in (pair for c in result["changes"] for pair in c["settings"].items()):
        section, _, name = key.partition(".")
        if section == "env":
            variables[name] = value
        elif "." in name:
            session[name] = value
        else:
            session[name or "intra_op_num_threads"] = int(_ENUM_VALUES.get(value, value))
    return session, variables


def compare_with_olive(folder: Path, service: Service, rounds: int) -> tuple[bool, bool]:
    """Returns whether matrix's result is as fast as Olive's, and whether matrix took less time."""
    ran = tune(folder, "--model=model.onnx")
    ours, variables = session_options(ran.result)
    theirs, olive_seconds = by_olive(folder, service)

    def stopwatch(session: dict[str, Any], deployed: Service) -> Stopwatch:
        return frame_stopwatch(folder, deployed, f"chosen = {session!r}\n{_OPEN_MODEL}")

    sides = {"default": stopwatch({}, service), "olive": stopwatch(theirs, service)}
    sides["matrix"] = stopwatch(ours, with_variables(service, variables))
    times = take_turns(sides, rounds)
    ms = {name: statistics.median(values) for name, values in times.items()}
    share = statistics.median(speedups(times["olive"], times["matrix"]))
    print(f"  default {ms['default']:.2f} ms")
    print(f"  matrix  {ms['matrix']:.2f} ms after {ran.seconds:.0f} s: {changes_of(ran.result)}")
    print(f"  Olive   {ms['olive']:.2f} ms after {olive_seconds:.0f} s: {theirs}", flush=True)
    print(f"  matrix's result has {share:.0%} of the speed of Olive's, round by round")
    return share >= _CLOSE_ENOUGH, ran.seconds < olive_seconds


def run_olive(models: list[str], rounds: int) -> None:
    outcomes = []
    for model in models:
        for limits in ({}, {"cpus": 1}):
            print(f"{model}, {limits or 'no limit'}")
            with scratch() as folder:
                service = write_model_project(folder, model, limits)
                outcomes.append(compare_with_olive(folder, service, rounds))
    print(f"within 5% of Olive's result, or better: {rate([fast for fast, _ in outcomes])}")
    print(f"in less time than Olive: {rate([sooner for _, sooner in outcomes])}")


def main() -> None:
    chosen = options(
        __doc__,
        parts="cases,tuned,olive",
        cases=",".join(CASES),
        rounds=10,
        trials=5,
        models="stem,detector",
    )
    parts = chosen.parts.split(",")
    if "cases" in parts:
        run_cases(chosen.cases.split(","), chosen.rounds)
    if "tuned" in parts:
        run_tuned(chosen.trials)
    if "olive" in parts:
        run_olive(chosen.models.split(","), max(1, chosen.rounds))


if __name__ == "__main__":
    main()
