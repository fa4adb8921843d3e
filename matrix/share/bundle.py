"""Creates a bundle: a zip file with a copy of a run from which private data has been removed.

The reports in a bundle are generated again from that copy.
"""

import json
import mmap
import re
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from matrix.engines import model_format_of
from matrix.errors import MatrixError
from matrix.investigate.findings.base import Attachment
from matrix.machine.file_set import file_hash, files_under, text_hash
from matrix.report.files import write_reports
from matrix.report.findings.kinds import stored_investigation
from matrix.report.masking import ValueMasker, masker_for
from matrix.report.text import format_columns, labelled_lines
from matrix.results.damage import OUTPUT_AGREEMENTS_FILE
from matrix.results.manifest import RunManifest
from matrix.results.run_folder import MANIFEST_FILE, SPEC_FILE, RunFolder
from matrix.results.run_setup import RUNS_FOLDER
from matrix.share.bundle_file import FILES_FOLDER, pack_bundle
from matrix.share.copy_results import copy_results
from matrix.share.privacy import Scrubber
from matrix.share.recorded_outputs import agreements_with_baseline, summarize_stored
from matrix.share.source_kinds import SourceFileClassifier
from matrix.share.spec_paths import map_paths, read_resolved_spec
from matrix.spec.document import as_yaml
from matrix.spec.file_names import safe_file_name
from matrix.spec.traits import FileKind
from matrix.spec.values import resolve_path
from matrix.workload.program_folder import project_files
from matrix.workload.project import is_dockerfile

_ATTACHMENTS = ("Dockerfile", "requirements.lock")
_LARGEST_SCRIPT = 2**20
_CODE = (".py", ".pyx", ".c", ".cc", ".cpp", ".cu", ".h", ".hpp", ".js", ".ts", ".rs", ".go")
# A shorter value appears in any large file by chance.
_TELLING = 6
_LISTED = 5
_REMOVED = [
    "logs; from results and text files: user and host names, home paths, recognised credentials",
    "from results: values of variables and arguments, unless they affect speed or are harmless",
]
_KEPT = [
    "layer names, the graph's shape, package lists, file names, the last line of each error",
    "the code in scripts, sources and RUN lines; binary files and those over 1 MiB, unchanged",
]
# Matches .env files, compose files, folders of secrets and earlier runs.
_OF_A_DEPLOYMENT = re.compile(
    rf"(^|[/.])(env(\.[^/]*)?|envrc)(?<!\.py)$|compose[^/]*\.ya?ml$|(^|/)secrets?/|^{RUNS_FOLDER}/"
)


@dataclass
class BundleResult:
    """What went into a bundle and what was left out, for the message to the user."""

    sizes: dict[str, int] = field(default_factory=dict)
    left_out: dict[str, FileKind] = field(default_factory=dict)
    # The files that were held back from source folders, each with the kinds that must be requested
    # to include that file.
    withheld: dict[str, set[FileKind]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def _as_script(path: Path) -> str | None:
    """Returns the file's text, or None if the file is large or binary and so cannot be scrubbed."""
    try:
        is_small = path.is_file() and path.stat().st_size <= _LARGEST_SCRIPT
        return path.read_bytes().decode() if is_small else None
    except UnicodeDecodeError:
        return None


def _shareable(folder: Path, kind: FileKind) -> list[str]:
    """Lists the files of a folder that may be shared.

    Deployment files are left out of a source folder, because they may contain credentials that no
    pattern can find.
    """
    if kind != "sources":
        return files_under(folder)
    return [name for name in project_files(folder) if not _OF_A_DEPLOYMENT.search(name)]


def _attachments(run: RunFolder, kinds: set[FileKind]) -> dict[Attachment, Path]:
    """Returns the files that the run's investigation created for sharing, with their paths."""
    found = stored_investigation(run)
    listed = found.attachments(with_inputs="inputs" in kinds) if found else []
    paths = {file: (run.folder / file.name).resolve() for file in listed}
    return {file: path for file, path in paths.items() if path.is_file()}


class _BundleFiles:
    """Gives each file that the spec names a path in the bundle, and copies the requested files."""

    def __init__(
        self,
        run: RunFolder,
        copy: RunFolder,
        scrubber: Scrubber,
        mask: ValueMasker,
        kinds: set[FileKind],
    ) -> None:
        self._spec = run.folder / run.manifest.spec
        self._spec_folder = self._spec.parent
        self._mask = mask
        named: list[tuple[FileKind, Path]] = []

        def note(kind: FileKind, path: str) -> str:
            named.append((kind, resolve_path(path, self._spec_folder).resolve()))
            return path

        document = read_resolved_spec(run)
        map_paths(document, note)
        self._dockerfiles = {
            resolve_path(leaves["dockerfile"], self._spec_folder).resolve()
            for leaves in document["environments"].values()
            if "dockerfile" in leaves
        }
        loaded = {digest for own in run.fingerprints.values() for digest in own.hashes_of("model")}
        self._source_kinds = SourceFileClassifier(named, loaded)
        self._hashes = {
            digest
            for workload in run.manifest.workloads
            for record in run.manifest.environments
            if (seen := run.fingerprint(workload, record.name))
            for digest in (*seen.hashes.values(), *seen.originals)
        }
        self._copy = copy
        self._scrubber = scrubber
        self._kinds = kinds
        self._attachments = _attachments(run, kinds)
        self._places: dict[Path, str] = {}
        self.bundled = BundleResult()

    def place(self, kind: FileKind, named: str) -> str:
        """Returns a file's path in the bundle, and copies the file if its kind was requested."""
        path = resolve_path(named, self._spec_folder).resolve()
        if path not in self._places:
            own_name = self._scrubber.scrub_text(resolve_path(named, self._spec_folder).name)
            place = f"{FILES_FOLDER}/{len(self._places) + 1}/{own_name.strip('.') or 'folder'}"
            self._places[path] = place
            if kind == "script" and path.exists() and _as_script(path) is None:
                kind = "sources"
            if kind in ("script", "sources") and path.is_file():
                needed = self._source_kinds.kind_of({place: path})[place]
                # A Python model that also defines stages is named as a script too, so a .py file
                # keeps its kind.
                if needed and path.suffix != ".py":
                    kind = max(needed - self._kinds or needed)
            if (
                kind in self._kinds
                or path in self._attachments.values()
                or (kind == "script" and path.exists())
            ):
                self._add(kind, path, place)
            else:
                self.bundled.left_out[place] = kind
        return self._places[path]

    def add_attachments(self) -> None:
        """Copies the attachments under their own paths, because a script looks for its model
        nearby.
        """
        for file, path in self._attachments.items():
            self._add_file(file.name, path, may_change=file.is_script)
        if "model" not in self._kinds:
            self.bundled.warnings += filter(None, (f.weights_warning for f in self._attachments))

    def _add(self, kind: FileKind, path: Path, place: str) -> None:
        if not path.exists():
            raise MatrixError(
                f"{path} no longer exists. Restore the file, or bundle without --with-{kind}."
            )
        files = {place: path}
        if path.is_dir():
            files = {f"{place}/{name}": path / name for name in _shareable(path, kind)}
            if kind == "sources":
                files = self._sources_among(files)
        elif kind == "model":
            weights = model_format_of(str(path)).read(path, lambda _: None).companions
            files |= {f"{place.rpartition('/')[0]}/{name}": path.parent / name for name in weights}
            if self._hashes and file_hash(path) not in self._hashes:
                self.bundled.warnings.append(f"{place} differs from the file that was measured.")
        for name, source in files.items():
            self._add_file(name, source, kind in ("script", "sources"))

    def _sources_among(self, files: dict[str, Path]) -> dict[str, Path]:
        """Returns the source files that may go into the bundle.

        The user's spec is left out, because the bundle has a masked copy.
        """
        files = {name: own for name, own in files.items() if own.resolve() != self._spec.resolve()}
        for name, needed in self._source_kinds.kind_of(files).items():
            if needed - self._kinds:
                self.bundled.withheld[name] = needed - self._kinds
                del files[name]
        return files

    def _masked(self, source: Path, text: str) -> str:
        if is_dockerfile(source) or source in self._dockerfiles:
            return self._mask.mask_code(self._mask.mask_dockerfile(text))
        return (
            self._mask.mask_code(text)
            if source.suffix.lower() in _CODE
            else self._mask.mask_text(text)
        )

    def _check_values(self, name: str) -> None:
        path = self._copy.folder / name
        values = [own.encode() for own in self._mask.labels if len(own) >= _TELLING]
        if not values or not path.stat().st_size:
            return
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            if any(data.find(value) >= 0 for value in values):
                self.bundled.warnings.append(
                    f"{name} holds a value that is hidden elsewhere. Read that file before you send the bundle."
                )

    def _add_file(self, name: str, source: Path, may_change: bool) -> None:
        self._copy_file(name, source, may_change)
        self._check_values(name)

    def _copy_file(self, name: str, source: Path, may_change: bool) -> None:
        if may_change and (text := _as_script(source)) is not None:
            clean = self._scrubber.scrub_text(self._masked(source, text))
            shutil.copymode(source, self._copy.write(name, clean))
            if clean != text:
                self.bundled.warnings.append(
                    f"{name} was scrubbed. Check that the file still works."
                )
            return
        (self._copy.folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, self._copy.folder / name)
        if self._scrubber.file_has_private_names(source):
            self.bundled.warnings.append(
                f"{name} holds a user name, host name or home path, and was included unchanged."
            )


def _scrubber(run: RunFolder) -> Scrubber:
    texts = [
        path.read_text("utf-8", errors="replace")
        for pattern in (MANIFEST_FILE, SPEC_FILE, "environments/*/fingerprint-*.json")
        for path in run.folder.glob(pattern)
    ]
    return Scrubber(texts, (item.settings.get("machine", "") for item in run.manifest.environments))


def _scrubbed_copy(
    run: RunFolder, folder: Path, scrubber: Scrubber, mask: ValueMasker, outputs: bool
) -> RunFolder:
    manifest = mask.mask_record(run.manifest)
    scrubbed = scrubber.scrub_names_uniquely(record.name for record in manifest.environments)
    names = {own.name: scrubbed[mask.mask_name(own.name)] for own in run.manifest.environments}
    workloads = scrubber.scrub_names_uniquely(run.manifest.workloads)
    tree = scrubber.scrub_tree({**manifest.model_dump(), "spec": SPEC_FILE})
    if mask.labels:
        # A hash of the original settings, or an image's tag, would let someone confirm a guess at a
        # hidden value.
        settings = json.dumps([record["settings"] for record in tree["environments"]])
        tree["identity"] = text_hash(settings, *manifest.contents)
    for record, original in zip(tree["environments"], manifest.environments, strict=True):
        if mask.labels and "dockerfile" in original.settings:
            record["image"] = None
        record["folder"] = safe_file_name(record["name"])
        record["failures"] = {
            workloads[w]: scrubber.scrub_text(e) for w, e in original.failures.items()
        }
    copy = RunFolder(folder, RunManifest.model_validate(tree))
    copy.save_manifest()
    renamed = {(w, name): (workloads[w], names[name]) for w in workloads for name in names}
    copy_results(run, copy, renamed, scrubber.scrub_tree, outputs, mask.mask_record)
    for name in names:
        for attachment in _ATTACHMENTS:
            if (path := run.folder / run.environment_file_name(name, attachment)).is_file():
                text = path.read_text("utf-8", errors="replace")
                text = (
                    mask.mask_code(mask.mask_dockerfile(text))
                    if attachment == "Dockerfile"
                    else text
                )
                copy.write_environment_file(names[name], attachment, scrubber.scrub_text(text))
    return copy


def _scrubbed_spec(document: dict[str, Any], scrubber: Scrubber) -> str:
    clean = scrubber.scrub_tree(
        {key: value for key, value in document.items() if key != "registry"}
    )
    for group in {"models", "environments"} & clean.keys():
        clean[group] = {scrubber.scrub_text(name): leaves for name, leaves in clean[group].items()}
    return as_yaml(clean)


def _evidence(run: RunFolder, mask: ValueMasker) -> dict[str, Any]:
    """Returns the masked result of `explain`, `bisect` or `extract`, keyed by its file name."""
    found = stored_investigation(run)
    return {found.file_name: mask.mask_record(found).model_dump(mode="json")} if found else {}


def make_bundle(run: RunFolder, path: Path, kinds: set[FileKind]) -> BundleResult:
    """Writes a run to a zip file, with those of the spec's files whose kind is in `kinds`."""
    scrubber, document, mask = _scrubber(run), read_resolved_spec(run), masker_for(run)
    with tempfile.TemporaryDirectory() as scratch:
        # Outputs can reveal the inputs, so outputs are included only with the inputs.
        copy = _scrubbed_copy(run, Path(scratch), scrubber, mask, outputs="inputs" in kinds)
        files = _BundleFiles(run, copy, scrubber, mask, kinds)
        copy.write(
            SPEC_FILE, _scrubbed_spec(map_paths(mask.mask_spec(document), files.place), scrubber)
        )
        files.add_attachments()
        documents = {
            OUTPUT_AGREEMENTS_FILE: agreements_with_baseline(run).model_dump(),
            **_evidence(run, mask),
        }
        for name, tree in documents.items():
            copy.write(name, json.dumps(scrubber.scrub_tree(tree), indent=1))
        summary = summarize_stored(copy).model_copy(update={"folder": "."})
        # The copy is already masked. The project is not in the copy, so every file name is accepted
        # as a project file.
        write_reports(copy, summary, ValueMasker(is_project_file=lambda _: True))
        bundled = files.bundled
        withheld = list(map(scrubber.scrub_text, bundled.withheld))
        bundled.sizes = pack_bundle(copy.folder, list(bundled.left_out), withheld, path)
    return bundled


def _withheld_text(withheld: dict[str, set[FileKind]]) -> list[str]:
    by_flags: dict[str, list[str]] = {}
    for name, kinds in withheld.items():
        flags = " and ".join(f"--with-{kind}" for kind in sorted(kinds, reverse=True))
        by_flags.setdefault(flags, []).append(name.split("/", 3)[-1])
    return [
        ", ".join(names[:_LISTED])
        + (f" and {len(names) - _LISTED:,} more" if names[_LISTED:] else "")
        + f": add {flags}"
        for flags, names in by_flags.items()
    ]


def bundle_text(bundled: BundleResult, out: Path) -> str:
    """Returns the terminal message that lists what the bundle contains and what was left out."""
    rows = [[name, f"{size / 1024:,.1f} KiB"] for name, size in bundled.sizes.items()]
    left_out = [
        f"{Path(name).name}: "
        + ("the file no longer exists" if kind == "script" else f"add --with-{kind}")
        for name, kind in bundled.left_out.items()
    ]
    lines = [
        *labelled_lines("Left out", [*left_out, *_withheld_text(bundled.withheld)]),
        *labelled_lines("Removed", _REMOVED),
        *labelled_lines("Kept", _KEPT),
        *labelled_lines("Warning", bundled.warnings),
    ]
    size = f"{out.stat().st_size / 2**20:.1f} MiB"
    return "\n\n".join([format_columns([], rows), "\n".join(lines), f"Bundle: {out} ({size})"])
