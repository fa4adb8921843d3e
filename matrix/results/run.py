"""A run folder. Everything is written as it arrives, and reading one executes nothing."""

import hashlib
import os
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from matrix import secrets
from matrix.engines.formats import Node
from matrix.errors import MatrixError, nearest
from matrix.results.manifest import Description, EnvironmentRecord, Manifest
from matrix.results.parsing import parse_file
from matrix.results.samples import Launches, Sample
from matrix.spec.names import file_name
from matrix.workload.tensor_file import unpack_first

MANIFEST = "run.json"
SAMPLES = "samples.jsonl"
SPEC = "spec.yaml"


class Run:
    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.folder = folder
        self.manifest = manifest
        self.launches = Launches()
        self._descriptions: dict[tuple[str, str, int | None], Description] = {}
        self._logs: dict[tuple[str, str], dict[str, str]] = {}
        self._graphs: dict[str, list[Node]] = {}

    @classmethod
    def open(cls, folder: Path) -> "Run":
        if not (folder / MANIFEST).is_file():
            raise MatrixError(
                f"{folder} is not a run folder: it has no {MANIFEST}. `matrix run` makes one."
            )
        run = cls(folder, parse_file(Manifest, folder / MANIFEST))
        for sample in run.samples():
            run.launches.add(sample)
        for path in folder.glob("environments/*/fingerprint-*.json"):
            found = parse_file(Description, path)
            run._descriptions[found.workload, found.environment, found.shard] = found
        return run

    def samples(self) -> Iterator[Sample]:
        path = self.folder / SAMPLES
        lines = path.read_bytes().split(b"\n") if path.is_file() else []
        # What follows the last newline was cut off by a kill or a full disk.
        for number, line in enumerate(lines[:-1], start=1):
            try:
                if line.strip():
                    yield Sample.model_validate_json(line)
            except ValidationError as error:
                raise MatrixError(f"{path}:{number}: damaged. Remove the line.") from error

    def drop_torn_sample(self) -> None:
        path = self.folder / SAMPLES
        if path.is_file():
            os.truncate(path, path.read_bytes().rfind(b"\n") + 1)

    def write(self, name: str, content: str | bytes) -> Path:
        """Writes a file of the folder, so that a reader sees all of it or none."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{path.name}.partial")
        partial.write_bytes(content.encode() if isinstance(content, str) else content)
        return partial.replace(path)

    def save_manifest(self) -> None:
        self.write(MANIFEST, self.manifest.model_dump_json(indent=1))

    def environment(self, name: str) -> EnvironmentRecord:
        for record in self.manifest.environments:
            if record.name == name:
                return record
        hint = nearest(name, [record.name for record in self.manifest.environments])
        raise MatrixError(f"{self.folder} has no environment '{name}'. {hint}")

    def file_of(self, environment: str, name: str) -> str:
        return f"environments/{self.environment(environment).folder}/{name}"

    def attach(self, environment: str, name: str, text: str) -> None:
        if text.strip():
            self.write(self.file_of(environment, name), secrets.redact(text))

    def add_log(self, environment: str, name: str, workload: str, text: str) -> None:
        """Replaces this workload's part of a log, and keeps those of the other workloads."""
        if len(self.manifest.workloads) > 1 and text.strip():
            parts = self._logs.setdefault((environment, name), {})
            parts[workload] = text
            text = "\n".join(f"=== {title}\n{part}" for title, part in parts.items())
        self.attach(environment, name, text)

    def append(self, sample: Sample) -> None:
        with (self.folder / SAMPLES).open("ab") as file:
            file.write(sample.model_dump_json(exclude_defaults=True).encode() + b"\n")
        self.launches.add(sample)

    def store(self, kind: str, suffix: str, data: bytes) -> str:
        name = hashlib.sha256(data).hexdigest()[:24] + suffix
        if not (self.folder / kind / name).is_file():
            self.write(f"{kind}/{name}", data)
        return name

    def describe(self, description: Description) -> None:
        name, shard = description.environment, description.shard
        self._descriptions[description.workload, name, shard] = description
        stem = file_name(description.workload) + (f"-shard{shard}" if shard else "")
        self.write(
            self.file_of(name, f"fingerprint-{stem}.json"), description.model_dump_json(indent=1)
        )

    def description(self, workload: str, environment: str, shard: int | None = None) -> Description:
        """An empty one where no worker got that far."""
        found = (self._descriptions.get((workload, environment, key)) for key in (shard, None))
        return next(filter(None, found), Description(workload=workload, environment=environment))

    def graph(self, description: Description) -> list[Node]:
        name = description.graph or ""
        if name not in self._graphs:
            path = self.folder / "graphs" / name
            self._graphs[name] = parse_file(list[Node], path) if path.is_file() else []
        return self._graphs[name]

    def outputs(self, description: Description) -> dict[str, Any] | None:
        path = self.folder / "outputs" / (description.outputs or "")
        if not path.is_file():
            return None
        try:
            return unpack_first(path)
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise MatrixError(f"{path} is damaged. Remove it to go on without outputs.") from error
