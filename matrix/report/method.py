"""Writes the report's section on how the figures were measured."""

from matrix.compare.summary import Summary
from matrix.compare.verdict import ALPHA, UNPAIRED_DRIFT
from matrix.metrics import METRICS
from matrix.report import server_load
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
    per = next((comparison.per for comparison in summary.comparisons), "inference")
    lines = [
        "Each launch is a fresh process, timed after a warm-up. Metric: "
        f"{METRICS[summary.metric].title_for(per)}."
    ]
    # Only a program has phases, such as its start-up, and a program is timed without pauses.
    if any(comparison.phases for comparison in summary.comparisons):
        lines = [
            "Each launch is a fresh process that ran without pauses, with the same files and "
            "no other launch running. The sides alternated their order. Each launch gives "
            "one figure."
        ]
        # `sharpened` means that the intervals come from launches that were paused to take turns.
        # Such launches count only if the program hardly sleeps or blocks, because a wait would
        # continue during a pause.
        if any(comparison.sharpened for comparison in summary.comparisons):
            lines.append(
                "The program never waited for input or a timer, so further launches were paused "
                "and took turns every few frames. The intervals come from these launches, and "
                "the launches without pauses agree."
            )
    elif True in pairings:
        lines.append(
            "Paired environments took turns in short, shuffled blocks, with the others paused, "
            "so that the machine's drift cancels. Each launch gives one figure."
        )
    lines += server_load.method_sentences(summary)
    if False in pairings:
        lines.append(
            "Environments that are not paired were measured separately. Their interval for a "
            "time is "
            f"widened by {UNPAIRED_DRIFT:.0%} for the machine's drift."
        )
    if pairings:
        worse, better = (direction(summary.metric, verdict) for verdict in ("slower", "faster"))
        lines.append(
            f"Brackets are confidence intervals across launches, at {1 - ALPHA:.0%} over all "
            "comparisons "
            f"together. A verdict of {worse} or {better} needs an interval that excludes 1 "
            "and a gap "
            f"beyond the tolerance of {summary.tolerance * 100:g}%. A verdict of same needs "
            "the whole interval within the tolerance, also with occasional stalls counted."
        )
    if any(comparison.not_slower for comparison in summary.comparisons):
        lines.append(
            "Not slower is a one-sided test, so it can hold even if an interval exceeds the "
            "tolerance."
        )
    if any(comparison.layers for comparison in summary.comparisons):
        lines.append(
            "Layers were timed in a separate pass with the runtime's profiler. Where a gap is "
            "divided among the layers, their times are scaled to the timed gap."
        )
    if any(comparison.candidate_value for comparison in summary.comparisons):
        lines.append(
            "A candidate's figure is the baseline's figure times the measured ratio, which "
            "removes the machine's drift."
        )
    if details.created:
        lines.append(f"Measured on {details.created[:10]} with matrix {details.version}.")
    if details.is_spec_damaged:
        lines.append(
            f"The run's {SPEC_FILE} is damaged, so it is left out. No figure depends on the spec."
        )
    return lines
