"""What `explain`, `bisect` or `extract` left in a run folder, in words."""

from matrix.report.tables import Evidence
from matrix.results.run import Run


def evidence_of(run: Run) -> Evidence | None:
    return None
