"""`matrix.run`, for notebooks and tests."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matrix.compare.summarize import summarize
from matrix.compare.summary import Summary
from matrix.errors import MatrixError
from matrix.machine.lookup import default_launcher
from matrix.measure.session import run_spec
from matrix.progress import Progress
from matrix.report.files import write_reports
from matrix.spec.document import as_document
from matrix.spec.load import load_spec, parse_spec


def run(
    spec: str | os.PathLike[str] | Mapping[str, Any],
    *,
    out: str | os.PathLike[str] | None = None,
    not_slower: bool = False,
) -> Summary:
    """Builds, measures and compares a spec's environments, as `matrix run` does, in silence.

    `spec` is a file, or a mapping whose paths are relative to the working folder. A bad spec raises
    MatrixError. An environment that fails does not: it has that `status` in the summary.
    """
    try:
        if isinstance(spec, Mapping):
            parsed = parse_spec(as_document(spec, "spec"), Path("matrix.yaml"), default_launcher)
        else:
            parsed = load_spec(Path(spec), default_launcher)
        folder = None if out is None else Path(out)
        results = run_spec(parsed, parsed.path.stem, folder, Progress(), not_slower=not_slower)
        write_reports(results, summary := summarize(results))
    except OSError as error:
        raise MatrixError(f"{error.filename or 'a file'}: {error.strerror or error}.") from error
    if summary.interrupted:
        raise KeyboardInterrupt
    return summary
