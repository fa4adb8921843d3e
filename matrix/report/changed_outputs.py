"""Changed outputs in words: how far they differ, what that means, and how to accept it."""

from matrix.compare.summary import Agreement, Comparison, Summary
from matrix.report import words
from matrix.report.sections import ReportLine, ReportSection, SectionLabel, optional_section


def _size(agreed: Agreement | None) -> float:
    if not agreed or agreed.relative_error is None:
        return float("inf")
    return agreed.relative_error


def worst_first(comparisons: list[Comparison]) -> list[Comparison]:
    changed = [item for item in comparisons if item.outputs == "differ"]
    return sorted(changed, key=lambda item: -_size(item.agreement))


def difference_detail(found: Comparison) -> str:
    """Says which output differs, and by how much."""
    agreed = found.agreement
    return agreed.detail if agreed and agreed.detail else "the size of the change was not kept"


def headline(comparisons: list[Comparison], name_workload: bool) -> tuple[str, list[str]]:
    """Returns the sentence, empty if no output changed, and a line for each lesser change."""
    changed = worst_first(comparisons)
    if not changed:
        return "", []
    alike: dict[str, list[str]] = {}
    for item in changed:
        place = f"on {item.workload}, " if name_workload else ""
        alike.setdefault(place + difference_detail(item), []).append(item.candidate)
    (worst, names), *others = alike.items()
    baselines = words.abbreviated_list(item.baseline for item in changed)
    everyone = words.abbreviated_list(item.candidate for item in changed)
    detail = f". In {words.abbreviated_list(names)}, {worst}" if others else f": {worst}"
    return (
        f"The outputs of {everyone} differ from those of {baselines}{detail}.",
        [f"{words.abbreviated_list(names)}: {detail}" for detail, names in others],
    )


def _cosine(value: float) -> str:
    """Enough digits that a difference never reads as 1."""
    return "over 0.999999" if value > 0.999999 else f"{value:.{4 if value < 0.9999 else 6}f}"


def interpretation(agreed: Agreement) -> list[str]:
    """Gives the measure that suits the kind of output."""
    lines = []
    if agreed.least_cosine is not None:
        lines.append(
            "For embeddings, judge by the cosine similarity of each vector to the baseline's. "
            f"The lowest is {_cosine(agreed.least_cosine)}, where 1 is the same direction."
        )
    if agreed.predictions:
        lines.append(
            "For class scores, judge by the top class. It changes in "
            f"{agreed.changed_predictions} of {words.counted(agreed.predictions, 'prediction')}."
        )
    if agreed.boxes:
        lines.append(
            f"For detections, judge by the boxes. {agreed.matched_boxes} of {agreed.boxes} are "
            "found on both sides, in the same class and place."
        )
    if agreed.relative_error is not None and agreed.kind != "labels":
        lines.append(
            f"Overall, the error is {words.precise_percent(agreed.relative_error)} of the output's "
            "magnitude (L2 norm)."
        )
    return lines


def _acceptance(agreed: Agreement) -> list[ReportLine]:
    if not agreed.accept:
        return []
    ending = "to stop comparing outputs" if "compare_outputs" in agreed.accept else "to accept it"
    lines = [
        ReportLine(
            f"If this change is harmless, add this to the spec {ending}:", code=agreed.accept
        )
    ]
    if agreed.error and agreed.error > 2 * (agreed.relative_error or agreed.error):
        lines.append(
            ReportLine(
                "This tolerance is larger than the overall error because it limits the worst "
                "single value. It will also accept any other change of that size."
            )
        )
    return lines


def output_sections(summary: Summary, worst: Comparison, lesser: list[str]) -> list[ReportSection]:
    agreed = worst.agreement or Agreement(outputs="differ")
    settings = next(i.settings for i in summary.environments if i.name == worst.candidate)
    is_generated = not any(key.partition(".")[0] in ("inputs", "program") for key in settings)
    real_inputs = "The inputs were generated. Set inputs: to your own data before you decide."
    said = [*interpretation(agreed), *lesser, *[real_inputs] * (is_generated and bool(agreed.kind))]
    return [
        *optional_section(SectionLabel.OUTPUTS, said),
        *optional_section(SectionLabel.ACCEPT, _acceptance(agreed)),
    ]
