"""Run folders with made-up, seeded timings."""

import io
import json
import random
import uuid

import numpy as np
import yaml

from matrix.results.manifest import EnvironmentFingerprint, EnvironmentRecord, RunManifest
from matrix.results.run_folder import SPEC_FILE, RunFolder
from matrix.results.samples import (
    BlockCounters,
    LayerProfile,
    LayerTiming,
    SampleRecord,
    StreamTimes,
    TimedBlock,
    WorkerStart,
)
from matrix.spec.file_names import safe_file_name

LAYERS = {"conv1": "Conv", "norm1": "LRN", "conv2": "Conv"}
FACTS = {"runtime": "onnxruntime 1.20.1", "cpu.model": "Some CPU", "python.version": "3.11.2"}
BASE_MS = 10


def _describe(run, workload, name, about, layers):
    buffer = io.BytesIO()
    np.savez(buffer, names=json.dumps([["y"]]), **{"0_0": np.full(4, about.get("output", 1.0))})
    nodes = [(layer, op, [f"t{i}"], [f"t{i + 1}"]) for i, (layer, op) in enumerate(layers.items())]
    run.save_fingerprint(
        EnvironmentFingerprint(
            workload=workload,
            environment=name,
            facts={**FACTS, **about.get("facts", {})},
            hashes={"model": about.get("model", "a" * 64), "inputs": "b" * 64},
            models=[workload],
            inputs=about.get("shapes") or [about.get("inputs", "x 1x4 float32")],
            precision=about.get("precision"),
            outputs=run.store_by_hash("outputs", ".npz", buffer.getvalue()),
            graph=run.store_by_hash("graphs", ".json", json.dumps(nodes).encode()),
        )
    )


def _launch(about, layers, chance, profiled):
    ms = BASE_MS * about.get("ratio", 1)
    first = [12 + shape for shape in range(len(about.get("shapes", ())) or 1)]
    yield {"start": WorkerStart(import_ms=100, load_ms=20, first_pass_ms=first, cycle_ms=ms)}
    for _ in range(16):
        times = [int(ms * 1e6 * chance.lognormvariate(0, 0.01)) for _ in range(2)]
        lane = StreamTimes(times_ns=times, wall_ns=sum(times))
        block = TimedBlock(lanes=[lane], cpu_ns=int(sum(times) * about.get("cores", 1)))
        if "mib" in about:
            block.peak = int(about["mib"] * 2**20 * chance.uniform(1, 1.002))
        if "faults" in about:
            block.page_faults = len(times) * about["faults"]
            system_ns = 1000 * block.page_faults
            block.counters = BlockCounters(
                wall_ns=lane.wall_ns, user_ns=block.cpu_ns - system_ns, system_ns=system_ns
            )
        yield {"block": block}
    yield {"complete": True}
    if profiled:
        # The second layer carries the whole gap.
        each = about.get("layer_ms") or [
            max(0, BASE_MS / len(layers) + (ms - BASE_MS) * (i == 1)) for i in range(len(layers))
        ]
        timed = [
            LayerTiming(
                name=name, op=op, ms=[round(own * chance.uniform(1, 1.02), 5) for _ in range(3)]
            )
            for (name, op), own in zip(layers.items(), each, strict=True)
        ]
        yield {"profile": LayerProfile(layers=timed, wall_ms=[ms] * 3)}


def make_run(folder, environments, layers=LAYERS, workloads=("net",), launches=8, seed=0, **more):
    """Each may give ratio, settings, facts, output, model, inputs, shapes, precision, cores, mib,
    faults, layer_ms or error. `more` goes to the manifest."""
    leaves = {
        name: {"model": "builtin:stem", "launcher": "host", **about.get("settings", {})}
        for name, about in environments.items()
    }
    records = [
        EnvironmentRecord(
            name=name,
            folder=safe_file_name(name),
            launcher=leaves[name]["launcher"],
            settings={key: str(value) for key, value in leaves[name].items()},
            failures=dict.fromkeys(workloads, about["error"]) if "error" in about else {},
        )
        for name, about in environments.items()
    ]
    manifest = RunManifest(
        version="0.1.0",
        created="2026-01-01T00:00:00+00:00",
        spec=str(folder.parent / "spec.yaml"),
        identity="",
        baseline=records[0].name,
        workloads=list(workloads),
        environments=records,
        comparisons=max(1, (len(records) - 1) * len(workloads)),
        seconds=12,
        **more,
    )
    run, chance = RunFolder(folder, manifest), random.Random(f"{folder.name} {seed}")
    run.save_manifest()
    run.write(SPEC_FILE, yaml.safe_dump({"environments": leaves}, sort_keys=False))
    working = {name: about for name, about in environments.items() if "error" not in about}
    for workload in workloads:
        for number in range(launches):
            turn = uuid.uuid4().hex[:12]
            for name, about in working.items():
                for part in _launch(about, layers, chance, profiled=number < 4):
                    run.append_sample(
                        SampleRecord(turn=turn, workload=workload, environment=name, **part)
                    )
        for name, about in working.items():
            _describe(run, workload, name, about, layers)
    return run


def grid(rows, columns):
    return {
        f"onnxruntime=1.{12 + row},threads={column + 1}": {
            "ratio": (1 + 0.6 * (row >= rows / 2)) * (1 - 0.09 * column),
            "settings": {"onnxruntime": f"1.{12 + row}", "threads": str(column + 1)},
        }
        for row in range(rows)
        for column in range(columns)
    }


def many_layers(count):
    operators = ("Conv", "Relu", "Add", "MatMul", "Softmax")
    return {f"/block.{i // 5}/{operators[i % 5]}": operators[i % 5] for i in range(count)}
