"""Reads a capture: one environment's results in one JSON file, written by runner/capture.py."""

import json
from pathlib import Path
from typing import Literal

from pydantic import Base64Bytes, Field

from matrix.engines.formats import GraphNode
from matrix.errors import MatrixError
from matrix.results.manifest import EnvironmentFingerprint, EnvironmentRecord, RunManifest
from matrix.results.parsing import parse_versioned_json
from matrix.results.run_folder import RunFolder
from matrix.results.samples import LayerProfile, SampleRecord, StoredModel, TimedBlock, WorkerStart
from matrix.share.bundle_file import check_output_archives
from matrix.spec.file_names import safe_file_name
from matrix.spec.flat_settings import redact_tree
from matrix.spec.launchers import HOST_LAUNCHER

MAX_BYTES = 2**27


class CapturedLaunch(StoredModel):
    turn: str  # The id of the launch round.
    start: WorkerStart
    blocks: list[TimedBlock] = Field(min_length=1)
    profile: LayerProfile | None = None


class CaptureFile(StoredModel):
    kind: Literal["capture"]
    format: Literal[1]
    version: str
    created: str
    seconds: float
    settings: dict[str, str]
    description: EnvironmentFingerprint
    graph: list[GraphNode]
    # Stored only if the inputs were generated, because the outputs then reveal nothing private.
    outputs: Base64Bytes | None = None
    launches: list[CapturedLaunch] = Field(min_length=1)


def read_capture(path: Path) -> CaptureFile:
    if path.stat().st_size > MAX_BYTES:
        raise MatrixError(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MiB.")
    return parse_versioned_json(CaptureFile, path.read_bytes(), str(path))


def capture_as_run(path: Path, folder: Path) -> RunFolder:
    """Converts a capture to a run folder with one environment, which is named after the file."""
    capture = read_capture(path)
    name, workload = path.stem.removesuffix(".capture"), capture.description.workload
    record = EnvironmentRecord(
        name=name, folder=safe_file_name(name), launcher=HOST_LAUNCHER, settings=capture.settings
    )
    manifest = RunManifest(
        **capture.model_dump(include={"version", "created", "seconds"}),
        spec="",
        identity="",
        baseline=name,
        workloads=[workload],
        environments=[record],
    )
    run = RunFolder(folder, manifest)
    for launch in capture.launches:
        common = SampleRecord(turn=launch.turn, workload=workload, environment=name)
        parts: list[dict[str, object]] = [{"start": launch.start}]
        parts += [{"block": block} for block in launch.blocks]
        parts.append({"complete": True, "profile": launch.profile})
        for part in parts:
            run.append_sample(common.model_copy(update=part))
    graph = json.dumps(capture.graph)
    update = {
        "environment": name,
        "facts": redact_tree(capture.description.facts),
        "graph": run.store_by_hash("graphs", ".json", graph.encode()),
    }
    if capture.outputs:
        update["outputs"] = run.store_by_hash("outputs", ".npz", capture.outputs)
        check_output_archives(path, folder)
    run.save_fingerprint(capture.description.model_copy(update=update))
    return run
