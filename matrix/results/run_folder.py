"""Reads and writes a run folder.

Results are written as soon as they arrive. Reading a run folder never executes its content.
"""

import contextlib
import hashlib
import os
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from pydantic import ValidationError

from matrix import secrets
from matrix.engines.formats import GraphNode
from matrix.errors import MatrixError, suggest_or_list_choices
from matrix.machine.writable import PARTIAL_SUFFIX
from matrix.results import damage
from matrix.results.manifest import EnvironmentFingerprint, EnvironmentRecord, RunManifest
from matrix.results.migrations import migrate_sample_count
from matrix.results.parsing import parse_json_file
from matrix.results.samples import LaunchIndex, SampleRecord, StoredResponse
from matrix.spec.file_names import safe_file_name
from matrix.workload.tensor_file import unpack_first

MANIFEST_FILE = "run.json"
SAMPLES_FILE = "samples.jsonl"
SPEC_FILE = "spec.yaml"


def _line(sample: SampleRecord) -> bytes:
    return sample.model_dump_json(exclude_defaults=True).encode() + b"\n"


class RunFolder:
    """One run on disk: the manifest, the samples, the fingerprints and the logs."""

    def __init__(self, folder: Path, manifest: RunManifest) -> None:
        self.folder = folder
        self.manifest = manifest
        self.launches = LaunchIndex()
        self.samples_path = folder / SAMPLES_FILE
        self.sample_count = 0
        self.has_truncated_sample = False
        self.unreadable_lines: list[int] = []
        # Describes a loss in samples.jsonl, if the manifest is too old to have a sample count.
        self.uncounted_loss: str | None = None
        self.fingerprints: dict[tuple[str, str, int | None], EnvironmentFingerprint] = {}
        self._logs: dict[tuple[str, str], dict[str, str]] = {}
        self._graphs: dict[str, list[GraphNode]] = {}

    @classmethod
    def open(cls, folder: Path) -> "RunFolder":
        """Reads a run folder. Raises MatrixError if the folder has lost any results."""
        run = cls.read_unchecked(folder)
        if damaged_files := damage.find_damaged_files(run):
            raise damage.damage_error(run, damaged_files)
        return run

    @classmethod
    def read_unchecked(cls, folder: Path) -> "RunFolder":
        """Reads whatever is left of a run folder, without checking for damage."""
        if not (folder / MANIFEST_FILE).is_file():
            raise MatrixError(
                f"{folder} is not a run folder: it has no {MANIFEST_FILE}. `matrix run` "
                "creates a run folder."
            )
        run = cls(folder, parse_json_file(RunManifest, folder / MANIFEST_FILE))
        for sample in run.samples():
            run._add(sample)
        run.uncounted_loss = migrate_sample_count(
            folder, run.manifest, run.launches, run.sample_count, run.has_truncated_sample
        )
        for path in folder.glob("environments/*/fingerprint-*.json"):
            with contextlib.suppress(ValidationError):
                fingerprint = EnvironmentFingerprint.model_validate_json(path.read_bytes())
                run.fingerprints[
                    fingerprint.workload, fingerprint.environment, fingerprint.shard
                ] = fingerprint
        return run

    def samples(self) -> Iterator[SampleRecord]:
        """Yields the samples on disk, and notes any truncated or unreadable line."""
        if not self.samples_path.is_file():
            return
        with self.samples_path.open("rb") as file:
            for number, line in enumerate(file, start=1):
                # A last line without a newline was cut off by a kill or a full disk.
                self.has_truncated_sample = not line.endswith(b"\n")
                try:
                    if line.strip() and not self.has_truncated_sample:
                        yield SampleRecord.model_validate_json(line)
                except ValidationError:
                    self.unreadable_lines.append(number)

    def _add(self, sample: SampleRecord) -> None:
        self.launches.add(sample)
        self.sample_count += 1

    def replace_samples(self, samples: Iterable[SampleRecord]) -> None:
        self.launches, self.sample_count, self.uncounted_loss = LaunchIndex(), 0, None
        with self._open_atomically(SAMPLES_FILE) as file:
            for sample in samples:
                file.write(_line(sample))
                self._add(sample)

    def drop_truncated_sample(self) -> None:
        if self.has_truncated_sample:
            os.truncate(self.samples_path, self.samples_path.read_bytes().rfind(b"\n") + 1)

    @contextlib.contextmanager
    def _open_atomically(self, name: str) -> Iterator[IO[bytes]]:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL_SUFFIX}")
        try:
            with partial.open("wb") as file:
                yield file
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    def write(self, name: str, content: str | bytes) -> Path:
        """Writes a file of the folder atomically, so that a reader never sees a partial file."""
        with self._open_atomically(name) as file:
            file.write(content.encode() if isinstance(content, str) else content)
        return self.folder / name

    def save_manifest(self) -> None:
        self.manifest.samples = self.sample_count
        # Redact now. A later command may run in a shell without the credentials, and could not
        # recognize them.
        for record in self.manifest.environments:
            for workload, failure in record.failures.items():
                record.failures[workload] = secrets.redact_output(failure)
            record.notes[:] = map(secrets.redact, record.notes)
        self.write(MANIFEST_FILE, self.manifest.model_dump_json(indent=1))

    def environment(self, name: str) -> EnvironmentRecord:
        for record in self.manifest.environments:
            if record.name == name:
                return record
        hint = suggest_or_list_choices(name, [record.name for record in self.manifest.environments])
        raise MatrixError(f"{self.folder} has no environment '{name}'. {hint}")

    def environment_file_name(self, environment: str, name: str) -> str:
        return f"environments/{self.environment(environment).folder}/{name}"

    def write_environment_file(self, environment: str, name: str, text: str) -> None:
        if text.strip():
            redact = secrets.redact_output if name.endswith(".log") else secrets.redact
            self.write(self.environment_file_name(environment, name), redact(text))

    def add_log(self, environment: str, name: str, workload: str, text: str) -> None:
        """Replaces this workload's part of a log, and keeps the parts of the other workloads."""
        if len(self.manifest.workloads) > 1 and text.strip():
            parts = self._logs.setdefault((environment, name), {})
            parts[workload] = text
            text = "\n".join(f"=== {title}\n{part}" for title, part in parts.items())
        self.write_environment_file(environment, name, text)

    def append_sample(self, sample: SampleRecord) -> None:
        with self.samples_path.open("ab") as file:
            file.write(_line(sample))
        self._add(sample)

    def store_by_hash(self, kind: str, suffix: str, data: bytes | Iterable[bytes]) -> str:
        """Stores `data` in the folder `kind` under its hash, and returns the file name."""
        digest, arriving = hashlib.sha256(), f"{kind}/.arriving{PARTIAL_SUFFIX}"
        with self._open_atomically(arriving) as file:
            for piece in [data] if isinstance(data, bytes) else data:
                digest.update(piece)
                file.write(piece)
        name = digest.hexdigest()[:24] + suffix
        (self.folder / arriving).replace(self.folder / kind / name)
        return name

    def fingerprint_file_name(self, workload: str, environment: str, shard: int | None) -> str:
        stem = safe_file_name(workload) + (f"-shard{shard}" if shard else "")
        return self.environment_file_name(environment, f"fingerprint-{stem}.json")

    def save_fingerprint(self, fingerprint: EnvironmentFingerprint) -> None:
        key = fingerprint.workload, fingerprint.environment, fingerprint.shard
        self.fingerprints[key] = fingerprint
        self.write(self.fingerprint_file_name(*key), fingerprint.model_dump_json(indent=1))

    def fingerprint(
        self, workload: str, environment: str, shard: int | None = None
    ) -> EnvironmentFingerprint:
        """Returns an environment's fingerprint, which is empty if no worker reported one."""
        matches = (self.fingerprints.get((workload, environment, key)) for key in (shard, None))
        return next(
            filter(None, matches),
            EnvironmentFingerprint(workload=workload, environment=environment),
        )

    def graph(self, fingerprint: EnvironmentFingerprint) -> list[GraphNode]:
        name = fingerprint.graph or ""
        if name not in self._graphs:
            path = self.folder / "graphs" / name
            self._graphs[name] = parse_json_file(list[GraphNode], path) if path.is_file() else []
        return self._graphs[name]

    def response_body(self, response: StoredResponse) -> bytes | None:
        """Returns the body of a server's response, or None if the folder does not have it."""
        path = self.folder / "outputs" / response.body
        return path.read_bytes() if path.is_file() else None

    def outputs(self, fingerprint: EnvironmentFingerprint) -> dict[str, Any] | None:
        """Returns the output tensors by name, or None if the folder does not have them."""
        path = self.folder / "outputs" / (fingerprint.outputs or "")
        if not path.is_file():
            return None
        try:
            return unpack_first(path)
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise MatrixError(
                f"{path} is damaged. Copy the file again, or remove the file and run with --resume."
            ) from error
