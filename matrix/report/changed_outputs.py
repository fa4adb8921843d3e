"""Describes changed outputs: how far they differ, what the change means, and how to accept it."""

from matrix.compare.summary import Agreement, Comparison, Summary
from matrix.report import words
from matrix.report.sections import ReportLine, ReportSection, SectionLabel, optional_section


def _error_size(agreement: Agreement | None) -> float:
    if not agreement or agreement.relative_error is None:
        return float("inf")
    return agreement.relative_error


def worst_first(comparisons: list[Comparison]) -> list[Comparison]:
    """Returns the comparisons whose outputs differ, with the largest error first."""
    changed = [comparison for comparison in comparisons if comparison.outputs == "differ"]
    return sorted(changed, key=lambda comparison: -_error_size(comparison.agreement))


def difference_detail(comparison: Comparison) -> str:
    """Says which output differs, and by how much."""
    agreement = comparison.agreement
    return (
        agreement.detail
        if agreement and agreement.detail
        else "the size of the change was not stored"
    )


def headline(comparisons: list[Comparison], name_workload: bool) -> tuple[str, list[str]]:
    """Returns a sentence about the worst change in outputs, and a line for each smaller change.

    The sentence is empty if no output changed.
    """
    changed = worst_first(comparisons)
    if not changed:
        return "", []
    names_by_detail: dict[str, list[str]] = {}
    for comparison in changed:
        prefix = f"on {comparison.workload}, " if name_workload else ""
        names_by_detail.setdefault(prefix + difference_detail(comparison), []).append(
            comparison.candidate
        )
    (worst, names), *others = names_by_detail.items()
    baselines = words.abbreviated_list(comparison.baseline for comparison in changed)
    candidates = words.abbreviated_list(comparison.candidate for comparison in changed)
    detail = f". In {words.abbreviated_list(names)}, {worst}" if others else f": {worst}"
    return (
        f"The outputs of {candidates} differ from those of {baselines}{detail}.",
        [f"{words.abbreviated_list(names)}: {detail}" for detail, names in others],
    )


def _format_cosine(value: float) -> str:
    """Formats a cosine similarity with enough digits that it is never rounded to 1."""
    return "over 0.999999" if value > 0.999999 else f"{value:.{4 if value < 0.9999 else 6}f}"


def interpretation(agreement: Agreement) -> list[str]:
    """Returns sentences that give the right measure of error for this kind of output."""
    lines = words.ignored_fields(agreement)
    if agreement.bodies:
        old, new = agreement.bodies
        lines.insert(0, f"The bodies are outputs/{old} and outputs/{new} in the run folder.")
    if agreement.least_cosine is not None:
        lines.append(
            "For embeddings, judge by the cosine similarity of each vector to the baseline's. "
            f"The lowest is {_format_cosine(agreement.least_cosine)}, where 1 is the same "
            "direction."
        )
    if agreement.predictions:
        lines.append(
            "For class scores, judge by the top class. The top class changes in "
            f"{agreement.changed_predictions} of "
            f"{words.counted(agreement.predictions, 'prediction')}."
        )
    if agreement.boxes:
        lines.append(
            f"For detections, judge by the boxes. {agreement.matched_boxes} of "
            f"{agreement.boxes} are "
            "found on both sides, with the same class and position."
        )
    if agreement.relative_error is not None and agreement.kind != "labels":
        lines.append(
            f"Overall, the error is {words.precise_percent(agreement.relative_error)} of the "
            "output's "
            "magnitude (L2 norm)."
        )
    return lines


def _acceptance(agreement: Agreement) -> list[ReportLine]:
    if not agreement.accept:
        return []
    ending = (
        "to stop comparing outputs" if "compare_outputs" in agreement.accept else "to accept it"
    )
    lines = [
        ReportLine(
            f"If this change is harmless, add this to the spec {ending}:", code=agreement.accept
        )
    ]
    if agreement.error and agreement.error > 2 * (agreement.relative_error or agreement.error):
        lines.append(
            ReportLine(
                "This tolerance limits each value's error, relative to that value plus the "
                "output's mean magnitude. Any other change of that size will also be accepted."
            )
        )
    return lines


def output_sections(
    summary: Summary, worst: Comparison, smaller_changes: list[str]
) -> list[ReportSection]:
    """Returns the sections Outputs and Accept."""
    agreement = worst.agreement or Agreement(outputs="differ")
    settings = next(
        environment.settings
        for environment in summary.environments
        if environment.name == worst.candidate
    )
    is_generated = not any(key.partition(".")[0] in ("inputs", "program") for key in settings)
    real_inputs = "The inputs were generated. Set inputs: to your own data before you decide."
    lines = [
        *interpretation(agreement),
        *smaller_changes,
        *[real_inputs] * (is_generated and bool(agreement.kind)),
    ]
    return [
        *optional_section(SectionLabel.OUTPUTS, lines),
        *optional_section(SectionLabel.ACCEPT, _acceptance(agreement)),
    ]
