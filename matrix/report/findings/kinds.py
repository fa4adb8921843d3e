"""Maps each kind of finding to the function that writes its first screen.

The first screen is the verdict and the sections with which every report starts.
"""

from typing import Any

from matrix.compare.summary import DiffSummary, Summary
from matrix.investigate.findings.base import InvestigationResult
from matrix.investigate.findings.bisection import Bisection
from matrix.investigate.findings.explanation import Explanation
from matrix.investigate.findings.extraction import Extraction
from matrix.investigate.findings.tuning import Tuning
from matrix.report.findings import bisection, comparison, diff, explanation, extraction, tuning
from matrix.report.findings.base import Finding, SectionWriter
from matrix.results.parsing import parse_json_file
from matrix.results.run_folder import RunFolder

FINDINGS: dict[type[Finding], SectionWriter[Any]] = {
    Summary: comparison.sections,
    DiffSummary: diff.sections,
    Explanation: explanation.sections,
    Bisection: bisection.sections,
    Extraction: extraction.sections,
    Tuning: tuning.sections,
}


def stored_investigation(run: RunFolder) -> InvestigationResult | None:
    """Returns the result that an investigation stored in a run folder, if there is one."""
    for kind in FINDINGS:
        # A stored summary is never read, because the summary is computed again from the samples.
        if issubclass(kind, InvestigationResult) and (run.folder / kind.file_name).is_file():
            return parse_json_file(kind, run.folder / kind.file_name)
    return None
