"""How the figures were measured, in words."""

from matrix.compare.summary import Summary
from matrix.compare.verdict import ALPHA, UNPAIRED_DRIFT
from matrix.metrics import METRICS
from matrix.report.run_details import RunDetails
from matrix.report.words import direction
from matrix.results.run_folder import SPEC_FILE


def method_sentences(summary: Summary, details: RunDetails) -> list[str]:
    if summary.is_pasted:
        return [
            "These figures were read from text, not measured by matrix. One sample cannot show "
            "how much a time varies, so there is no interval and no verdict."
        ]
    pairings = {comparison.paired for comparison in summary.comparisons}
    lines = [f"Each launch is a fresh, warmed process. Metric: {METRICS[summary.metric].title}."]
    if any(comparison.phases for comparison in summary.comparisons):
        lines = [
            "Each launch is a fresh process that ran freely, with the same files and nothing "
            "beside it. The sides alternated their order. Each launch gives one figure."
        ]
        if any(comparison.sharpened for comparison in summary.comparisons):
            lines.append(
                "The program never waited, so further launches took turns every few frames. The "
                "intervals come from those, and the free launches agree with them."
            )
    elif True in pairings:
        lines.append(
            "Paired environments took turns in short, shuffled blocks, with the others frozen, "
            "so that the machine's drift cancels. Each launch gives one figure."
        )
    if False in pairings:
        lines.append(
            "Environments that are not paired were measured apart. Their interval for a time is "
            f"widened by {UNPAIRED_DRIFT:.0%} for the machine's drift."
        )
    if pairings:
        worse, better = (direction(summary.metric, verdict) for verdict in ("slower", "faster"))
        lines.append(
            f"Brackets are intervals across launches, at {1 - ALPHA:.0%} over all comparisons "
            f"together. {worse.title()} or {better} needs an interval that leaves out 1 and a gap "
            f"beyond the tolerance of {summary.tolerance * 100:g}%; same needs the interval "
            "within it."
        )
    if any(comparison.not_slower for comparison in summary.comparisons):
        lines.append(
            "Not slower is a one-sided test, so it can hold where a bracket passes the tolerance."
        )
    if any(comparison.layers for comparison in summary.comparisons):
        lines.append(
            "Layers were timed in a separate pass with the runtime's profiler. Where they share "
            "out a gap, their times are scaled to the timed gap."
        )
    if any(comparison.candidate_value for comparison in summary.comparisons):
        lines.append(
            "A candidate's figure is the baseline's figure times the measured ratio, which takes "
            "the machine's drift out of it."
        )
    if details.created:
        lines.append(f"Measured on {details.created[:10]} with matrix {details.version}.")
    if details.is_spec_damaged:
        lines.append(
            f"The run's {SPEC_FILE} is damaged, so it is left out. No figure depends on it."
        )
    return lines
