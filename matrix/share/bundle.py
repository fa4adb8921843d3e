"""Makes a bundle: a scrubbed copy of a run, with reports made again from that copy."""

import json
import re
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from matrix.engines import format_of
from matrix.errors import MatrixError
from matrix.investigate import findings
from matrix.machine.file_set import file_hash, files_under
from matrix.report.evidence import finding_of
from matrix.report.files import write_reports
from matrix.report.text import columns, labelled
from matrix.results.begin import RUNS
from matrix.results.damage import AGREEMENTS
from matrix.results.manifest import Manifest
from matrix.results.run import MANIFEST, SPEC, Run
from matrix.share.bundle_file import FILES, pack
from matrix.share.copying import copy_results
from matrix.share.named_files import read_resolved, with_paths
from matrix.share.privacy import Scrubber
from matrix.share.recorded_outputs import agreements_with_baseline, summarize_stored
from matrix.spec.names import file_name
from matrix.spec.traits import FileKind
from matrix.spec.values import locate
from matrix.workload.program_folder import own_files

_ATTACHMENTS = ("Dockerfile", "requirements.lock")
_LARGEST_SCRIPT = 2**20
_OF_A_DEPLOYMENT = re.compile(
    rf"(^|[/.])(env(\.[^/]*)?|envrc)(?<!\.py)$|compose[^/]*\.ya?ml$|(^|/)secrets?/|^{RUNS}/"
)


@dataclass
class Bundled:
    sizes: dict[str, int] = field(default_factory=dict)
    left_out: dict[str, FileKind] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def _as_script(path: Path) -> str | None:
    """Its text, if it is small and is text: only that can be scrubbed."""
    try:
        is_small = path.is_file() and path.stat().st_size <= _LARGEST_SCRIPT
        return path.read_bytes().decode() if is_small else None
    except UnicodeDecodeError:
        return None


def _shareable(folder: Path, kind: FileKind) -> list[str]:
    """A project's folder holds its deployment too, with credentials that no pattern can find."""
    if kind != "sources":
        return files_under(folder)
    return [name for name in own_files(folder) if not _OF_A_DEPLOYMENT.search(name)]


def _extracted(run: Run, kinds: set[FileKind]) -> dict[str, Path]:
    """What `extract` made to be sent. Inputs that come from the user's own go only when asked."""
    found = finding_of(run)
    if not isinstance(found, findings.Extraction):
        return {}
    names = [findings.SCRIPT, findings.MODEL]
    if "inputs" in kinds or found.random_weights or found.generated_inputs:
        names.append(findings.INPUTS)
    return {name: (run.folder / name).resolve() for name in names if (run.folder / name).is_file()}


class _Files:
    """Gives each file that the spec names a place in the bundle, and copies those asked for."""

    def __init__(self, run: Run, copy: Run, scrubber: Scrubber, kinds: set[FileKind]) -> None:
        self._spec_folder = (run.folder / run.manifest.spec).parent
        self._hashes = {
            digest
            for workload in run.manifest.workloads
            for record in run.manifest.environments
            if (seen := run.description(workload, record.name))
            for digest in (*seen.hashes.values(), *seen.originals)
        }
        self._copy = copy
        self._scrubber = scrubber
        self._kinds = kinds
        self._extracted = _extracted(run, kinds)
        self._places: dict[Path, str] = {}
        self.bundled = Bundled()

    def place(self, kind: FileKind, named: str) -> str:
        path = locate(named, self._spec_folder).resolve()
        if path not in self._places:
            own_name = self._scrubber.text(locate(named, self._spec_folder).name)
            place = f"{FILES}/{len(self._places) + 1}/{own_name.strip('.') or 'folder'}"
            self._places[path] = place
            if kind == "script" and path.exists() and _as_script(path) is None:
                kind = "sources"
            if (
                kind in self._kinds
                or path in self._extracted.values()
                or (kind == "script" and path.exists())
            ):
                self._add(kind, path, place)
            else:
                self.bundled.left_out[place] = kind
        return self._places[path]

    def add_extract(self, found: findings.Finding | None) -> None:
        """The script looks for its model and inputs beside itself."""
        for name, path in self._extracted.items():
            self._add_file(name, path, may_change=name == findings.SCRIPT)
        is_real = isinstance(found, findings.Extraction) and not found.random_weights
        if is_real and "model" not in self._kinds and findings.MODEL in self._extracted:
            self.bundled.warnings.append(
                f"{findings.MODEL} holds the real weights of its nodes. For a private model, "
                "extract again with --random-weights."
            )

    def _add(self, kind: FileKind, path: Path, place: str) -> None:
        if not path.exists():
            raise MatrixError(f"{path} is gone. Put it back, or bundle without --with-{kind}.")
        files = {place: path}
        if path.is_dir():
            files = {f"{place}/{name}": path / name for name in _shareable(path, kind)}
        elif kind == "model":
            weights = format_of(str(path)).read(path, lambda _: None).companions
            files |= {f"{place.rpartition('/')[0]}/{name}": path.parent / name for name in weights}
            if self._hashes and file_hash(path) not in self._hashes:
                self.bundled.warnings.append(f"{place} is not byte for byte what was measured.")
        for name, source in files.items():
            self._add_file(name, source, kind in ("script", "sources"))

    def _add_file(self, name: str, source: Path, may_change: bool) -> None:
        if may_change and (text := _as_script(source)) is not None:
            clean = self._scrubber.text(text)
            shutil.copymode(source, self._copy.write(name, clean))
            if clean != text:
                self.bundled.warnings.append(f"{name} was scrubbed. Check that it still runs.")
            return
        (self._copy.folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, self._copy.folder / name)
        if self._scrubber.finds_names_in(source):
            self.bundled.warnings.append(
                f"{name} holds a user name, host name or home path, and went in unchanged."
            )


def _scrubber(run: Run) -> Scrubber:
    texts = [
        path.read_text("utf-8", errors="replace")
        for pattern in (MANIFEST, SPEC, "environments/*/fingerprint-*.json")
        for path in run.folder.glob(pattern)
    ]
    return Scrubber(texts, (item.settings.get("machine", "") for item in run.manifest.environments))


def _scrubbed_copy(run: Run, folder: Path, scrubber: Scrubber, outputs: bool) -> Run:
    names = scrubber.distinct(record.name for record in run.manifest.environments)
    workloads = scrubber.distinct(run.manifest.workloads)
    tree = scrubber.tree({**run.manifest.model_dump(), "spec": SPEC})
    for record, original in zip(tree["environments"], run.manifest.environments, strict=True):
        record["folder"] = file_name(record["name"])
        record["failures"] = {workloads[w]: scrubber.text(e) for w, e in original.failures.items()}
    copy = Run(folder, Manifest.model_validate(tree))
    copy.save_manifest()
    renamed = {(w, name): (workloads[w], names[name]) for w in workloads for name in names}
    copy_results(run, copy, renamed, scrubber.tree, outputs)
    for name in names:
        for attachment in _ATTACHMENTS:
            if (path := run.folder / run.file_of(name, attachment)).is_file():
                text = path.read_text("utf-8", errors="replace")
                copy.attach(names[name], attachment, scrubber.text(text))
    return copy


def _scrubbed_spec(document: dict[str, Any], scrubber: Scrubber) -> str:
    clean = scrubber.tree({key: value for key, value in document.items() if key != "registry"})
    for group in {"models", "environments"} & clean.keys():
        clean[group] = {scrubber.text(name): leaves for name, leaves in clean[group].items()}
    return yaml.safe_dump(clean, sort_keys=False, allow_unicode=True)


def _evidence(run: Run) -> dict[str, Any]:
    """What `explain`, `bisect` or `extract` left."""
    found = {}
    for name in findings.FILES.values():
        if (path := run.folder / name).is_file():
            try:
                found[name] = json.loads(path.read_bytes())
            except ValueError as error:
                raise MatrixError(f"{path} is damaged: {error}. Remove it.") from error
    return found


def make_bundle(run: Run, path: Path, kinds: set[FileKind]) -> Bundled:
    """Writes a run to a zip file, with the files of these kinds that its spec names."""
    scrubber, document = _scrubber(run), read_resolved(run)
    with tempfile.TemporaryDirectory() as scratch:
        # Outputs can give away the inputs.
        copy = _scrubbed_copy(run, Path(scratch), scrubber, outputs="inputs" in kinds)
        files = _Files(run, copy, scrubber, kinds)
        copy.write(SPEC, _scrubbed_spec(with_paths(document, files.place), scrubber))
        files.add_extract(finding_of(run))
        documents = {AGREEMENTS: agreements_with_baseline(run).model_dump(), **_evidence(run)}
        for name, tree in documents.items():
            copy.write(name, json.dumps(scrubber.tree(tree), indent=1))
        write_reports(copy, summarize_stored(copy).model_copy(update={"folder": "."}))
        files.bundled.sizes = pack(copy.folder, list(files.bundled.left_out), path)
    return files.bundled


def bundle_text(bundled: Bundled, out: Path) -> str:
    rows = [[name, f"{size / 1024:,.1f} KiB"] for name, size in bundled.sizes.items()]
    left_out = [
        f"{Path(name).name}: " + ("it is gone" if kind == "script" else f"add --with-{kind}")
        for name, kind in bundled.left_out.items()
    ]
    lines = [
        *labelled("Left out", left_out),
        *labelled("Removed", ["user names, host names, home paths and credentials"]),
        *labelled("Kept", ["layer names, the graph's shape, package lists, the spec's scripts"]),
        *labelled("Warning", bundled.warnings),
    ]
    size = f"{out.stat().st_size / 2**20:.1f} MiB"
    return "\n\n".join([columns([], rows), "\n".join(lines), f"Bundle: {out} ({size})"])
