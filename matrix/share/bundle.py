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
from matrix.spec.curl import CURL_LINE_KEYS
from matrix.spec.curl.private_values import hide_file_credentials
from matrix.spec.deployments.kubernetes import is_manifest
from matrix.spec.document import as_yaml
from matrix.spec.file_names import safe_file_name
from matrix.spec.project import is_dockerfile
from matrix.spec.setting_paths import map_setting_paths
from matrix.spec.traits import FileKind
from matrix.spec.values import resolve_path
from matrix.workload.program_folder import project_files

_ENVIRONMENT_FILES = ("Dockerfile", "requirements.lock")
_MAX_SCRIPT_BYTES = 2**20
_CODE_SUFFIXES = (
    ".py",
    ".pyx",
    ".c",
    ".cc",
    ".cpp",
    ".cu",
    ".h",
    ".hpp",
    ".js",
    ".ts",
    ".rs",
    ".go",
)
# A shorter value appears in any large file by chance.
_MIN_DISTINCTIVE_LENGTH = 6
_MAX_LISTED_NAMES = 5
_REMOVED_LINES = [
    "logs; from results and text files: user and host names, home paths, recognised credentials",
    "from results: values of variables and arguments, unless they affect speed or are harmless",
]
_KEPT_LINES = [
    "layer names, the graph's shape, package lists, file names, the last line of each error",
    "the code in scripts, sources and RUN lines; binary files and those over 1 MiB, unchanged",
]
# Matches .env files, compose files, folders of secrets and earlier runs.
_DEPLOYMENT_FILE = re.compile(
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


def _read_small_text(path: Path) -> str | None:
    """Returns the file's text, or None if the file is large or binary and so cannot be scrubbed."""
    try:
        is_small = path.is_file() and path.stat().st_size <= _MAX_SCRIPT_BYTES
        return path.read_bytes().decode() if is_small else None
    except UnicodeDecodeError:
        return None


def _shareable_files(folder: Path, kind: FileKind) -> list[str]:
    """Lists the files of a folder that may be shared.

    Deployment files are left out of a source folder, because they may contain credentials that no
    pattern can find.
    """
    if kind != "sources":
        return files_under(folder)
    return [
        name
        for name in project_files(folder)
        if not (_DEPLOYMENT_FILE.search(name) or is_manifest(folder / name))
    ]


def _attachments(run: RunFolder, kinds: set[FileKind]) -> dict[Attachment, Path]:
    """Returns the files that the run's investigation created for sharing, with their paths."""
    investigation = stored_investigation(run)
    attachments = investigation.attachments(with_inputs="inputs" in kinds) if investigation else []
    paths = {file: (run.folder / file.name).resolve() for file in attachments}
    return {file: path for file, path in paths.items() if path.is_file()}


class _BundleFiles:
    """Gives each file that the spec names a path in the bundle, and copies the requested files."""

    def __init__(
        self,
        run: RunFolder,
        copy: RunFolder,
        scrubber: Scrubber,
        masker: ValueMasker,
        kinds: set[FileKind],
    ) -> None:
        self._spec = run.folder / run.manifest.spec
        self._spec_folder = self._spec.parent
        self._masker = masker
        named_paths: list[tuple[FileKind, Path]] = []

        def record_path(kind: FileKind, path: str) -> str:
            named_paths.append((kind, resolve_path(path, self._spec_folder).resolve()))
            return path

        document = read_resolved_spec(run)
        for flat_settings in document["environments"].values():
            for key in flat_settings.keys() & CURL_LINE_KEYS:
                map_setting_paths(key, flat_settings[key], record_path)
        self._request_files = {path for _, path in named_paths}
        map_paths(document, record_path)
        self._dockerfiles = {
            resolve_path(flat_settings["dockerfile"], self._spec_folder).resolve()
            for flat_settings in document["environments"].values()
            if "dockerfile" in flat_settings
        }
        model_hashes = {
            digest
            for fingerprint in run.fingerprints.values()
            for digest in fingerprint.hashes_of("model")
        }
        self._source_kinds = SourceFileClassifier(named_paths, model_hashes)
        self._measured_hashes = {
            digest
            for workload in run.manifest.workloads
            for record in run.manifest.environments
            if (measured := run.fingerprint(workload, record.name))
            for digest in (*measured.hashes.values(), *measured.originals)
        }
        self._copy = copy
        self._scrubber = scrubber
        self._kinds = kinds
        self._attachments = _attachments(run, kinds)
        self._bundle_paths: dict[Path, str] = {}
        self.result = BundleResult()

    def include(self, kind: FileKind, spec_path: str) -> str:
        """Returns a file's path in the bundle, and copies the file if its kind was requested."""
        path = resolve_path(spec_path, self._spec_folder).resolve()
        if path not in self._bundle_paths:
            file_name = self._scrubber.scrub_text(resolve_path(spec_path, self._spec_folder).name)
            bundle_path = (
                f"{FILES_FOLDER}/{len(self._bundle_paths) + 1}/{file_name.strip('.') or 'folder'}"
            )
            self._bundle_paths[path] = bundle_path
            if kind == "script" and path.exists() and _read_small_text(path) is None:
                kind = "sources"
            if kind in ("script", "sources") and path.is_file():
                required_kinds = self._source_kinds.required_kinds({bundle_path: path})[bundle_path]
                # A Python model that also defines stages is named as a script too, so a .py file
                # keeps its kind.
                if required_kinds and path.suffix != ".py":
                    kind = max(required_kinds - self._kinds or required_kinds)
            if (
                kind in self._kinds
                or path in self._attachments.values()
                or (kind == "script" and path.exists())
            ):
                self._add(kind, path, bundle_path)
            else:
                self.result.left_out[bundle_path] = kind
        return self._bundle_paths[path]

    def add_attachments(self) -> None:
        """Copies the attachments under their own paths, because a script looks for its model
        nearby.
        """
        for file, path in self._attachments.items():
            self._add_file(file.name, path, may_change=file.is_script)
        if "model" not in self._kinds:
            self.result.warnings += filter(None, (f.weights_warning for f in self._attachments))

    def _add(self, kind: FileKind, path: Path, bundle_path: str) -> None:
        if not path.exists():
            raise MatrixError(
                f"{path} no longer exists. Restore the file, or bundle without --with-{kind}."
            )
        files = {bundle_path: path}
        if path.is_dir():
            files = {f"{bundle_path}/{name}": path / name for name in _shareable_files(path, kind)}
            if kind == "sources":
                files = self._sources_among(files)
        elif kind == "model":
            weights = model_format_of(str(path)).read(path, lambda _: None).companions
            files |= {
                f"{bundle_path.rpartition('/')[0]}/{name}": path.parent / name for name in weights
            }
            if self._measured_hashes and file_hash(path) not in self._measured_hashes:
                self.result.warnings.append(
                    f"{bundle_path} differs from the file that was measured."
                )
        for name, source in files.items():
            self._add_file(name, source, kind in ("script", "sources"))

    def _sources_among(self, files: dict[str, Path]) -> dict[str, Path]:
        """Returns the source files that may go into the bundle.

        The user's spec is left out, because the bundle has a masked copy.
        """
        files = {
            name: path for name, path in files.items() if path.resolve() != self._spec.resolve()
        }
        for name, required_kinds in self._source_kinds.required_kinds(files).items():
            if required_kinds - self._kinds:
                self.result.withheld[name] = required_kinds - self._kinds
                del files[name]
        return files

    def _masked(self, source: Path, text: str) -> str:
        if is_dockerfile(source) or source in self._dockerfiles:
            return self._masker.mask_code(self._masker.mask_dockerfile(text))
        return (
            self._masker.mask_code(text)
            if source.suffix.lower() in _CODE_SUFFIXES
            else self._masker.mask_text(text)
        )

    def _warn_of_hidden_values(self, name: str) -> None:
        path = self._copy.folder / name
        values = [
            secret.encode()
            for secret in self._masker.labels
            if len(secret) >= _MIN_DISTINCTIVE_LENGTH
        ]
        if not values or not path.stat().st_size:
            return
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            if any(data.find(value) >= 0 for value in values):
                self.result.warnings.append(
                    f"{name} holds a value that is hidden elsewhere. Read that file before "
                    "you send the bundle."
                )

    def _add_file(self, name: str, source: Path, may_change: bool) -> None:
        self._copy_file(name, source, may_change)
        self._warn_of_hidden_values(name)

    def _copy_without_credentials(self, name: str, source: Path) -> bool:
        """Copies a request's file if it holds credentials, and returns whether it was copied."""
        if source.resolve() not in self._request_files:
            return False
        content = source.read_bytes()
        if (clean := hide_file_credentials(content)) == content:
            return False
        text = self._scrubber.scrub_text(clean.decode(errors="surrogateescape"))
        (self._copy.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self._copy.folder / name).write_bytes(text.encode(errors="surrogateescape"))
        self.result.warnings.append(
            f"{name} has <hidden> in place of its credentials. A server that checks them will "
            "refuse the replayed request."
        )
        return True

    def _copy_file(self, name: str, source: Path, may_change: bool) -> None:
        if self._copy_without_credentials(name, source):
            return
        if may_change and (text := _read_small_text(source)) is not None:
            clean = self._scrubber.scrub_text(self._masked(source, text))
            shutil.copymode(source, self._copy.write(name, clean))
            if clean != text:
                self.result.warnings.append(
                    f"{name} was scrubbed. Check that the file still works."
                )
            return
        (self._copy.folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, self._copy.folder / name)
        if self._scrubber.file_has_private_names(source):
            self.result.warnings.append(
                f"{name} holds a user name, host name or home path, and was included unchanged."
            )


def _scrubber_for(run: RunFolder) -> Scrubber:
    texts = [
        path.read_text("utf-8", errors="replace")
        for pattern in (MANIFEST_FILE, SPEC_FILE, "environments/*/fingerprint-*.json")
        for path in run.folder.glob(pattern)
    ]
    return Scrubber(
        texts, (record.settings.get("machine", "") for record in run.manifest.environments)
    )


def _scrubbed_copy(
    run: RunFolder, folder: Path, scrubber: Scrubber, masker: ValueMasker, with_outputs: bool
) -> RunFolder:
    manifest = masker.mask_record(run.manifest)
    scrubbed = scrubber.scrub_names_uniquely(record.name for record in manifest.environments)
    names = {
        environment.name: scrubbed[masker.mask_name(environment.name)]
        for environment in run.manifest.environments
    }
    workloads = scrubber.scrub_names_uniquely(run.manifest.workloads)
    tree = scrubber.scrub_tree({**manifest.model_dump(), "spec": SPEC_FILE})
    if masker.labels:
        # A hash of the original settings, or an image's tag, would let someone confirm a guess at a
        # hidden value.
        settings = json.dumps([record["settings"] for record in tree["environments"]])
        tree["identity"] = text_hash(settings, *manifest.contents)
    for record, original in zip(tree["environments"], manifest.environments, strict=True):
        if masker.labels and "dockerfile" in original.settings:
            record["image"] = None
        record["folder"] = safe_file_name(record["name"])
        record["failures"] = {
            workloads[workload]: scrubber.scrub_text(failure)
            for workload, failure in original.failures.items()
        }
    copy = RunFolder(folder, RunManifest.model_validate(tree))
    copy.save_manifest()
    renamed = {
        (workload, name): (workloads[workload], names[name])
        for workload in workloads
        for name in names
    }
    copy_results(run, copy, renamed, scrubber.scrub_tree, with_outputs, masker.mask_record)
    for name in names:
        for file_name in _ENVIRONMENT_FILES:
            if (path := run.folder / run.environment_file_name(name, file_name)).is_file():
                text = path.read_text("utf-8", errors="replace")
                text = (
                    masker.mask_code(masker.mask_dockerfile(text))
                    if file_name == "Dockerfile"
                    else text
                )
                copy.write_environment_file(names[name], file_name, scrubber.scrub_text(text))
    return copy


def _scrubbed_spec(document: dict[str, Any], scrubber: Scrubber) -> str:
    clean = scrubber.scrub_tree(
        {key: value for key, value in document.items() if key != "registry"}
    )
    for group in {"models", "environments"} & clean.keys():
        clean[group] = {
            scrubber.scrub_text(name): flat_settings for name, flat_settings in clean[group].items()
        }
    return as_yaml(clean)


def _investigation_documents(run: RunFolder, masker: ValueMasker) -> dict[str, Any]:
    """Returns the masked result of `explain`, `bisect` or `extract`, keyed by its file name."""
    investigation = stored_investigation(run)
    return (
        {investigation.file_name: masker.mask_record(investigation).model_dump(mode="json")}
        if investigation
        else {}
    )


def make_bundle(run: RunFolder, path: Path, kinds: set[FileKind]) -> BundleResult:
    """Writes a run to a zip file, with those of the spec's files whose kind is in `kinds`."""
    scrubber, document, masker = _scrubber_for(run), read_resolved_spec(run), masker_for(run)
    with tempfile.TemporaryDirectory() as scratch:
        # Outputs can reveal the inputs, so outputs are included only with the inputs.
        copy = _scrubbed_copy(run, Path(scratch), scrubber, masker, with_outputs="inputs" in kinds)
        files = _BundleFiles(run, copy, scrubber, masker, kinds)
        masked = masker.mask_spec(document, with_inputs="inputs" in kinds)
        copy.write(SPEC_FILE, _scrubbed_spec(map_paths(masked, files.include), scrubber))
        files.add_attachments()
        documents = {
            OUTPUT_AGREEMENTS_FILE: agreements_with_baseline(run).model_dump(),
            **_investigation_documents(run, masker),
        }
        for name, tree in documents.items():
            copy.write(name, json.dumps(scrubber.scrub_tree(tree), indent=1))
        summary = summarize_stored(copy).model_copy(update={"folder": "."})
        # The copy is already masked. The project is not in the copy, so every file name is accepted
        # as a project file.
        write_reports(copy, summary, ValueMasker(is_project_file=lambda _: True))
        result = files.result
        withheld = list(map(scrubber.scrub_text, result.withheld))
        result.sizes = pack_bundle(copy.folder, list(result.left_out), withheld, path)
    return result


def _withheld_text(withheld: dict[str, set[FileKind]]) -> list[str]:
    by_flags: dict[str, list[str]] = {}
    for name, kinds in withheld.items():
        flags = " and ".join(f"--with-{kind}" for kind in sorted(kinds, reverse=True))
        by_flags.setdefault(flags, []).append(name.split("/", 3)[-1])
    return [
        ", ".join(names[:_MAX_LISTED_NAMES])
        + (f" and {len(names) - _MAX_LISTED_NAMES:,} more" if names[_MAX_LISTED_NAMES:] else "")
        + f": add {flags}"
        for flags, names in by_flags.items()
    ]


def bundle_text(result: BundleResult, out: Path) -> str:
    """Returns the terminal message that lists what the bundle contains and what was left out."""
    rows = [[name, f"{size / 1024:,.1f} KiB"] for name, size in result.sizes.items()]
    left_out = [
        f"{Path(name).name}: "
        + ("the file no longer exists" if kind == "script" else f"add --with-{kind}")
        for name, kind in result.left_out.items()
    ]
    lines = [
        *labelled_lines("Left out", [*left_out, *_withheld_text(result.withheld)]),
        *labelled_lines("Removed", _REMOVED_LINES),
        *labelled_lines("Kept", _KEPT_LINES),
        *labelled_lines("Warning", result.warnings),
    ]
    kib = out.stat().st_size / 2**10
    size = f"{kib:.0f} KiB" if kib < 2**10 else f"{kib / 2**10:.1f} MiB"
    return "\n\n".join([format_columns([], rows), "\n".join(lines), f"Bundle: {out} ({size})"])
