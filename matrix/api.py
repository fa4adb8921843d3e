"""Defines `matrix.run`, which runs a spec from Python code such as a notebook or a test."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matrix.compare.summary import Summary
from matrix.errors import MatrixError
from matrix.file_caches import clear_file_caches
from matrix.machine.lookup import default_launcher
from matrix.measure.session import run_spec
from matrix.progress import Progress
from matrix.report.files import write_reports
from matrix.spec.document import as_document
from matrix.spec.load import load_spec, parse_spec
from matrix.summarize.run_summary import summarize


def _wrong_type_error(name: str, expected: str, value: object) -> MatrixError:
    actual = "None" if value is None else type(value).__name__
    return MatrixError(f"{name} must be {expected}, not {actual}.")


def _checked_path(name: str, expected: str, value: Any) -> Path:
    try:
        path = Path(value)
        is_valid = b"\0" not in os.fsencode(path)
    except TypeError as error:
        raise _wrong_type_error(name, expected, value) from error
    except UnicodeError:
        is_valid = False
    if not is_valid:
        raise MatrixError(
            f"{name} has a character that is not valid in a path. It must be {expected}."
        )
    return path


def run(
    spec: str | os.PathLike[str] | Mapping[str, Any],
    *,
    out: str | os.PathLike[str] | None = None,
    not_slower: bool = False,
) -> Summary:
    """Builds, measures and compares a spec's environments like `matrix run`, but prints nothing.

    `spec` is a file, or a mapping whose paths are relative to the working folder. A bad spec or
    argument raises MatrixError. An environment that fails raises nothing: the failure is recorded
    in the environment's `status` in the summary.
    """
    folder = (
        None if out is None else _checked_path("out", "a folder's path (str or Path) or None", out)
    )
    if not isinstance(not_slower, bool):
        raise _wrong_type_error("not_slower", "True or False", not_slower)
    clear_file_caches()
    try:
        if isinstance(spec, Mapping):
            parsed_spec = parse_spec(
                as_document(spec, "spec"), Path("matrix.yaml"), default_launcher
            )
        else:
            expected = "a file's path (str or Path) or a mapping of settings"
            parsed_spec = load_spec(_checked_path("spec", expected, spec), default_launcher)
        results = run_spec(
            parsed_spec, parsed_spec.path.stem, folder, Progress(), not_slower=not_slower
        )
        write_reports(results, summary := summarize(results))
    except OSError as error:
        raise MatrixError(f"{error.filename or 'a file'}: {error.strerror or error}.") from error
    if summary.interrupted:
        raise KeyboardInterrupt
    return summary
