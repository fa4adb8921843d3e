"""What went wrong in a run. It is said before any verdict."""

import re

from matrix.compare.summary import Comparison, Summary
from matrix.report import words
from matrix.report.pieces import Point, point

UNFINISHED = "The run has not finished. What was measured is kept."


def failure(error: str | None) -> str:
    """An installer's chain of causes, as sentences."""
    text = words.for_any_reader(error or "no reason was recorded.")
    text = re.sub(r"\bthe build failed: (\w?)", lambda m: f"it did not build. {m[1].upper()}", text)
    return re.sub(r"[.:]? (?:cause|Caused by): (\w?)", lambda m: f". {m[1].upper()}", text)


def _without_result(summary: Summary, status: str) -> list[str]:
    alike: dict[str, list[str]] = {}
    for item in summary.environments:
        if item.status == status:
            alike.setdefault(failure(item.error), []).append(item.name)
    return [f"{words.some(names)}: {cause}" for cause, names in alike.items()]


def problems(summary: Summary) -> list[Point]:
    return [
        *point("Failed", _without_result(summary, "failed")),
        *point("Stopped", [UNFINISHED] if summary.interrupted else []),
        *point("Skipped", _without_result(summary, "skipped")),
        *point("Warning", summary.warnings),
    ]


def how_far(found: Comparison) -> str:
    """Which output differs, and by how much."""
    agreed = found.agreement
    if not (agreed and agreed.detail):
        return "by how much was not kept"
    has_size = "%" in agreed.detail or not agreed.max_error
    return agreed.detail + ("" if has_size else f", off by up to {agreed.max_error:.3g}")


def changed_outputs(comparisons: list[Comparison], name_workload: bool) -> tuple[str, list[Point]]:
    """The sentence, which is empty if none changed, and the rest of those that did."""
    changed = [item for item in comparisons if item.outputs == "differ"]
    changed.sort(key=lambda item: -((item.agreement and item.agreement.max_error) or 0))
    if not changed:
        return "", []
    alike: dict[str, list[str]] = {}
    for item in changed:
        place = f"on {item.workload}, " if name_workload else ""
        alike.setdefault(place + how_far(item), []).append(item.candidate)
    (worst, names), *others = alike.items()
    baselines = words.some(item.baseline for item in changed)
    everyone = words.some(item.candidate for item in changed)
    verb = "gives" if len({item.candidate for item in changed}) == 1 else "give"
    detail = f". In {words.some(names)}, {worst}" if others else f": {worst}"
    return (
        f"{everyone} {verb} other outputs than {baselines}{detail}.",
        point("Outputs", [f"{words.some(names)}: {detail}" for detail, names in others]),
    )
