"""The report as Markdown for a bug ticket: the finding first, and the details folded."""

from collections.abc import Iterator

from matrix.compare.summary import Comparison
from matrix.report import words
from matrix.report.markup import bullets, fenced, folded, inline, paragraph, table
from matrix.report.method import method
from matrix.report.run_details import RunDetails
from matrix.report.system import system_table
from matrix.report.tables import Table
from matrix.report.view import (
    Report,
    Workload,
    difference_table,
    explain_command,
    layer_table,
    operator_table,
)

# GitHub takes 65,536 characters. This counts bytes, and leaves room for the reporter's own words.
MOST_BYTES = 60_000
_LAYERS, _DIFFERENCES, _FINDINGS = 10, 30, 5
_LEFT_OUT = "Some details were left out to fit a ticket. report.html has them all."


def _titled(content: Table) -> str:
    title = f"**{inline(content.title)}**\n\n" if content.title.strip() else ""
    return title + table(content) if content.rows else ""


def _opening(report: Report) -> Iterator[str]:
    evidence = report.evidence
    findings = [*(evidence.sentences if evidence else ()), *report.findings]
    yield f"### {paragraph(findings[0])}"
    yield from (f"> **Warning:** {paragraph(warning)}" for warning in report.warnings)
    shown = _FINDINGS + len(findings) - len(report.findings)
    yield from map(paragraph, (*findings[1:shown], report.tally))
    yield bullets(report.problems)
    if evidence and evidence.tables:
        yield f"#### {inline(evidence.title)}"
        yield from map(_titled, evidence.tables)
    for workload in report.workloads:
        if workload.overview.rows:
            yield f"#### {inline(workload.title)}\n\n{table(workload.overview)}"


def _comparison(comparison: Comparison, name_workload: bool, has_spec: bool) -> str:
    remarks = [
        *(f"How: {line}" for line in words.how(comparison)),
        *words.cautions(comparison),
        *(f"Also: {words.side_gap(gap)}." for gap in comparison.other_gaps),
        *words.layer_remarks(comparison),
        *words.hints(comparison),
        *([words.outputs(comparison)] if comparison.outputs == "match" else []),
    ]
    blocks = [
        table(operator_table(comparison, _LAYERS)) if len(comparison.layers) > _LAYERS else "",
        table(layer_table(comparison, _LAYERS), len(comparison.layers)),
        table(difference_table(comparison, _DIFFERENCES), len(comparison.differences)),
        bullets(remarks),
    ]
    if comparison.hints and has_spec:
        command = explain_command(comparison, "spec.yaml")
        blocks += ["To test the suspicion:", fenced(command, "sh")]
    name = comparison.candidate + (f" on {comparison.workload}" if name_workload else "")
    return folded("Layers and differences of", blocks, name)


def _figures(workload: Workload) -> str:
    blocks = [table(workload.figures), *map(_titled, workload.extras)]
    return folded("Figures for", blocks, workload.name)


def _closing(report: Report, details: RunDetails) -> Iterator[str]:
    summary = report.summary
    named = [name for c in report.comparisons[:3] for name in (c.baseline, c.candidate)]
    chosen = [item for item in summary.environments if item.name in (named or [summary.baseline])]
    yield folded("System information", [table(system_table(chosen, details.facts))])
    if details.spec:
        steps = "Save this as `spec.yaml`, beside any files it names, and `matrix run spec.yaml`."
        yield folded("Steps to reproduce", [steps, fenced(details.spec, "yaml")])
    yield folded("How it was measured", [bullets([*method(summary, details), *report.notes])])


def render_markdown(report: Report, details: RunDetails) -> str:
    several = len(report.workloads) > 1
    compared = [_comparison(c, several, bool(details.spec)) for c in report.comparisons]
    opening = list(_opening(report))
    lesser = [*compared[1:], *map(_figures, report.workloads)]
    closing = list(_closing(report, details))
    room = MOST_BYTES - len(_LEFT_OUT)
    kept = set()
    blocks = list(enumerate([*opening, *compared[:1], *lesser, *closing]))
    essential = len(opening) + len(compared[:1])
    # What a maintainer will ask for goes in before the details of the lesser comparisons.
    for position, block in (*blocks[:essential], *blocks[-len(closing) :], *blocks[essential:]):
        size = len(block.encode()) + 2
        if position not in kept and size <= room:
            kept.add(position)
            room -= size
    parts = [block for position, block in blocks if position in kept and block]
    parts += [_LEFT_OUT] if len(kept) < len(blocks) else []
    return "\n\n".join(parts) + "\n"
