"""A capture: one environment's results in one JSON file, as runner/capture.py writes it."""

import json
from pathlib import Path
from typing import Literal

from pydantic import Base64Bytes, Field

from matrix.engines.formats import Node
from matrix.errors import MatrixError
from matrix.results.manifest import Description, EnvironmentRecord, Manifest
from matrix.results.parsing import parse_versioned
from matrix.results.run import Run
from matrix.results.samples import Block, Profile, Record, Sample, Start
from matrix.share.bundle_file import check_tensors
from matrix.spec.launchers import AS_IT_IS
from matrix.spec.leaves import redact_tree
from matrix.spec.names import file_name

MOST_BYTES = 2**27


class CapturedLaunch(Record):
    turn: str
    start: Start
    blocks: list[Block] = Field(min_length=1)
    profile: Profile | None = None


class Capture(Record):
    kind: Literal["capture"]
    format: Literal[1]
    version: str
    created: str
    seconds: float
    settings: dict[str, str]
    description: Description
    graph: list[Node]
    # Only where the inputs were generated, and so tell nothing.
    outputs: Base64Bytes | None = None
    launches: list[CapturedLaunch] = Field(min_length=1)


def read_capture(path: Path) -> Capture:
    if path.stat().st_size > MOST_BYTES:
        raise MatrixError(f"{path} is larger than the limit of {MOST_BYTES // 2**20} MiB.")
    return parse_versioned(Capture, path.read_bytes(), str(path))


def capture_as_run(path: Path, folder: Path) -> Run:
    """A run of one environment, named after the file."""
    capture = read_capture(path)
    name, workload = path.stem.removesuffix(".capture"), capture.description.workload
    record = EnvironmentRecord(
        name=name, folder=file_name(name), launcher=AS_IT_IS, settings=capture.settings
    )
    manifest = Manifest(
        **capture.model_dump(include={"version", "created", "seconds"}),
        spec="",
        identity="",
        baseline=name,
        workloads=[workload],
        environments=[record],
    )
    run = Run(folder, manifest)
    for launch in capture.launches:
        common = Sample(turn=launch.turn, workload=workload, environment=name)
        parts: list[dict[str, object]] = [{"start": launch.start}]
        parts += [{"block": block} for block in launch.blocks]
        parts.append({"complete": True, "profile": launch.profile})
        for part in parts:
            run.append(common.model_copy(update=part))
    graph = json.dumps(capture.graph)
    update = {
        "environment": name,
        "facts": redact_tree(capture.description.facts),
        "graph": run.store("graphs", ".json", graph.encode()),
    }
    if capture.outputs:
        update["outputs"] = run.store("outputs", ".npz", capture.outputs)
        check_tensors(path, folder)
    run.describe(capture.description.model_copy(update=update))
    return run
