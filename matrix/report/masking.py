"""Masks a run's private variables and arguments in everything that may leave the machine."""

import contextlib
import functools
import itertools
import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel

from matrix import secret_matching, secrets
from matrix.compare.summary import Difference, Summary
from matrix.errors import MatrixError
from matrix.investigate.findings.explanation import UntestedDifference
from matrix.results.run_folder import SPEC_FILE, RunFolder
from matrix.results.run_setup import read_stored_spec_document
from matrix.spec.container_settings import unscoped_key
from matrix.spec.curl import CURL_LINE_KEYS
from matrix.spec.disclosure import COMMAND_LINE_KEYS, VARIABLE_PREFIXES, DisclosurePolicy
from matrix.spec.dockerfile_masking import masked_dockerfile
from matrix.spec.document import to_plain_data
from matrix.spec.file_names import safe_file_name
from matrix.spec.flat_settings import display_value

Model = TypeVar("Model", bound=BaseModel)
_GROUPS = ("models", "environments")
_NAME_FIELDS = {"name", "environment", "baseline", "candidate"}
# `witnesses` holds the settings as read from inside the worker.
_SETTINGS_FIELDS = {"settings", "facts", "witnesses"}
# These fields never quote a variable or an argument. Other fields are masked as free text.
_PUBLIC_FIELDS = {
    *("launcher", "metric", "workload", "workloads", "folder", "spec", "version", "created"),
    *("layers", "operators", "nodes", "op", "provider", "runtime", "precision", "unwitnessed"),
    *("loaded", "hashes", "outputs", "graph", "model", "models", "inputs", "script", "package"),
    *("request", "bodies"),
}
_MIN_WORD_LENGTH = 3
# All arguments are numbered in one group, so that `matrix replay`, which runs a shared run again,
# can ask for each hidden argument by its number.
_ARGUMENT_GROUP = ""


def _group(key: str) -> str:
    key = unscoped_key(key)
    return next(
        (key.removeprefix(prefix) for prefix in VARIABLE_PREFIXES if key.startswith(prefix)),
        _ARGUMENT_GROUP,
    )


@functools.cache
def _maskable_fields(kind: type[BaseModel]) -> list[str]:
    fields = kind.model_fields.items()
    return [
        n
        for n, field in fields
        if n not in _PUBLIC_FIELDS and "Literal" not in str(field.annotation)
    ]


class ValueMasker:
    """Replaces private values with numbered labels.

    Different values get different labels, and a label's number reveals nothing about the value.
    """

    def __init__(self, is_project_file: Callable[[str], bool] = lambda _: False) -> None:
        self._disclosure = DisclosurePolicy(
            lambda name, value: self._label(name, name, value),
            lambda name, value: self._label(_ARGUMENT_GROUP, name, value),
            is_project_file,
        )
        # For each variable, the label of each of its values.
        self._groups: dict[str, dict[str, str]] = {}
        # The labels, by the variable name or flag before the value, and by the value.
        self._named: dict[tuple[str, str], str] = {}
        self._settings: dict[tuple[str, str], str] = {}
        self._names: dict[str, str] = {}
        self.labels: dict[str, str] = {}

    def _label(self, group: str, name: str, value: str) -> str:
        group_labels = self._groups.setdefault(group, {})
        if value not in group_labels:
            usual = [self.labels[value]] if value in self.labels else []
            labels = itertools.chain(usual, map(secrets.hidden_label, itertools.count(1)))
            group_labels[value] = next(
                label for label in labels if label not in group_labels.values()
            )
        self.labels.setdefault(value, group_labels[value])
        self._named[name, value] = group_labels[value]
        return group_labels[value]

    def register_settings(
        self, written: list[tuple[str, Any]], settings: list[tuple[str, str]]
    ) -> None:
        """Assigns labels to the private values in flat settings.

        `written` has the values as the spec gives them, and `settings` as results show them.
        """
        for key, value in (*written, *settings):
            for match in secrets.HIDDEN_LABEL_PATTERN.finditer(str(value)):
                self._groups.setdefault(_group(key), {})[match[0]] = match[0]
        for key, value in written:
            if (masked := self._disclosure.mask_setting(key, value)) != value:
                text = display_value(key, masked) if isinstance(masked, list) else masked
                self._settings[key, display_value(key, value)] = text
            elif isinstance(value, list):
                self._settings[key, display_value(key, value)] = display_value(key, value)
        for key, value in settings:
            self.mask_setting(key, value)

    def register_names(self, names: Iterable[str]) -> None:
        """Assigns each environment name a unique masked name."""
        for name in names:
            if name not in self._names:
                masked = self._without_settings(name)
                numbered = (f"{masked} ({number})" for number in itertools.count(2))
                free = itertools.chain([masked], numbered)
                self._names[name] = next(
                    option for option in free if option not in self._names.values()
                )

    def mask_setting(self, key: str, value: str) -> str:
        if (key, value) not in self._settings:
            if unscoped_key(key) in COMMAND_LINE_KEYS and value[:1] + value[-1:] == "[]":
                words = [word.strip(" '") for word in value[1:-1].split(",")]
                masked = self._disclosure.mask_arguments(words)
                text = value if masked == words else f"[{','.join(masked)}]"
            else:
                text = self._disclosure.mask_setting(key, value)
            self._settings[key, value] = text
        return self._settings[key, value]

    def mask_settings(self, settings: Mapping[str, str]) -> dict[str, str]:
        return {key: self.mask_setting(key, value) for key, value in settings.items()}

    def mask_name(self, name: str) -> str:
        return self._names.get(name, name)

    def _without_settings(self, text: str) -> str:
        changed = [(*pair, masked) for pair, masked in self._settings.items() if pair[1] != masked]
        for key, value, masked in sorted(changed, key=lambda entry: -len(entry[1])):
            if value in text:
                short_key = key.removeprefix("env.")
                written = rf"(?<!\w){re.escape(short_key)}={re.escape(value)}(?![^\W_])"
                text = f"{short_key}={masked}".join(re.split(written, text))
        return text

    def mask_code(self, text: str) -> str:
        """Masks a value only after its name, because the word may have other uses in code."""
        for (name, value), label in sorted(
            self._named.items(), key=lambda entry: -len(entry[0][1])
        ):
            if name and value in text:
                before = rf"""((?<![\w-]){re.escape(name)}(?:["']?[=:,] ?| to | )["']?)"""
                text = re.sub(rf"{before}{re.escape(value)}(?![^\W_])", rf"\g<1>{label}", text)
        return text

    def mask_text(self, text: str) -> str:
        """Masks every private value in free text."""
        words = {
            value: label
            for value, label in self.labels.items()
            # A name that the user gave to an environment is always shown.
            if len(value) >= _MIN_WORD_LENGTH and self._names.get(value) != value
        }
        text = self.mask_code(self._without_settings(text))
        return secret_matching.replace_occurrences(text, words, may_be_cut=True)

    def mask_dockerfile(self, text: str) -> str:
        return masked_dockerfile(text, self._disclosure)

    def mask_spec(self, document: dict[str, Any], with_inputs: bool = False) -> dict[str, Any]:
        """Returns a masked copy of a resolved spec.

        A server's requests are its inputs, so `with_inputs` keeps them. They hold no credentials.
        """
        kept = CURL_LINE_KEYS if with_inputs else ()
        masked = dict(document)
        for group in document.keys() & _GROUPS:
            masked[group] = {
                self.mask_name(name): {
                    k: v if k in kept else self._disclosure.mask_setting(k, v)
                    for k, v in settings.items()
                }
                for name, settings in document[group].items()
            }
        if "baseline" in document:
            masked["baseline"] = self.mask_name(document["baseline"])
        return masked

    def _mask_log_path(self, path: str) -> str:
        """Hides an environment's folder in a path, because the folder is named after it."""
        for name, masked in self._names.items():
            path = path if name == masked else path.replace(safe_file_name(name), "*")
        return path

    def _mask_field(self, field: str, value: Any) -> Any:
        if isinstance(value, BaseModel):
            return self.mask_record(value)
        if field in _SETTINGS_FIELDS:
            return self.mask_settings(value) if isinstance(value, dict) else value
        if isinstance(value, dict):
            return {name: self._mask_field("", element) for name, element in value.items()}
        if isinstance(value, list):
            return [self._mask_field(field, element) for element in value]
        if not isinstance(value, str):
            return value
        if field in _NAME_FIELDS:
            return self.mask_name(value)
        return self._mask_log_path(value) if field == "log" else self.mask_text(value)

    def mask_record(self, record: Model) -> Model:
        """Returns a masked copy of a summary, a finding, a manifest or any part of these."""
        if isinstance(record, Difference | UntestedDifference):
            key = record.key if isinstance(record, Difference) else "".join(record.settings[:1])
            values = {side: getattr(record, side) for side in ("baseline", "candidate")}
            update = {
                side: value and self.mask_setting(key, value) for side, value in values.items()
            }
        else:
            update = {
                n: self._mask_field(n, getattr(record, n)) for n in _maskable_fields(type(record))
            }
        return record.model_copy(update=update)


def _spec_settings(run: RunFolder) -> list[tuple[str, Any]]:
    with contextlib.suppress(MatrixError):
        if (run.folder / SPEC_FILE).is_file():
            document = to_plain_data(read_stored_spec_document(run))
            groups = [
                settings for group in _GROUPS for settings in document.get(group, {}).values()
            ]
            return [pair for settings in groups for pair in settings.items()]
    return []


def _project_files(run: RunFolder, folders: list[Path]) -> Callable[[str], bool]:
    if not os.path.isabs(run.manifest.spec):
        # The run comes from a zip file made by `matrix bundle`. A bundle has no project folder, and
        # its arguments were checked when the bundle was made.
        return lambda word: bool(re.fullmatch(r"[\w./-]+\.\w{2,5}", word))

    def is_project_file(word: str) -> bool:
        paths = ((folder, os.path.normpath(folder / word)) for folder in folders)
        return any(Path(path).is_relative_to(root) and os.path.exists(path) for root, path in paths)

    return is_project_file


def masker_for(run: RunFolder | None, summary: Summary | None = None) -> ValueMasker:
    """Returns the masker for a run or a summary.

    The masker uses only the run's files, so the result does not depend on the caller's shell.
    """
    written = _spec_settings(run) if run else []
    listed = run.manifest.environments if run else summary.environments if summary else []
    settings = [pair for environment in listed for pair in environment.settings.items()]
    for comparison in summary.comparisons if summary else ():
        for difference in comparison.differences:
            settings += [
                (difference.key, value)
                for value in (difference.baseline, difference.candidate)
                if value
            ]
    mask, dockerfiles = ValueMasker(), []
    if run:
        project = Path(run.manifest.spec).parent

        def paths(wanted: str) -> list[Path]:
            named = dict.fromkeys(value for key, value in written if unscoped_key(key) == wanted)
            return [Path(os.path.normpath(project / os.path.expanduser(path))) for path in named]

        mask = ValueMasker(
            _project_files(run, [project, *paths("program.folder"), *paths("server.folder")])
        )
        fingerprints = (run.fingerprints[key] for key in sorted(run.fingerprints, key=str))
        settings += [pair for fingerprint in fingerprints for pair in fingerprint.facts.items()]
        dockerfiles = [
            path / "Dockerfile" if path.is_dir() else path for path in paths("dockerfile")
        ]
    mask.register_settings(written, settings)
    for path in filter(Path.is_file, dockerfiles):
        with contextlib.suppress(OSError):
            mask.mask_dockerfile(path.read_text("utf-8", errors="replace"))
    mask.register_names(environment.name for environment in listed)
    return mask
