"""Writes the first screen of the report of `matrix extract`."""

import shlex

from matrix.investigate.findings.extraction import (
    INPUTS_FILE,
    MODEL_FILE,
    NEXT_SIDE_LINE,
    SCRIPT_FILE,
    SCRIPT_ROLES,
    Extraction,
)
from matrix.report import changed_outputs, difference_text, words
from matrix.report.findings.base import ReportContext
from matrix.report.findings.phrases import gap_words
from matrix.report.sections import FirstScreen, ReportLine, SectionLabel, optional_section

_MAX_NODES = 3
_RUN_INTRODUCTION = "The script checks the installed versions, and says what to install:"


def _reproduction(extraction: Extraction) -> str:
    """Returns a sentence that says whether the extracted files reproduce the finding."""
    check = extraction.script_check
    if not extraction.gap_remains:
        return "The small model does not reproduce the finding, so it is not fit for a ticket."
    if not extraction.script:
        return "No script runs this engine, so the reproducer is `matrix replay` of its bundle."
    if not check:
        return "repro.py has not been run."
    if check.reproduces:
        return "repro.py was run on both sides, and reproduces the finding."
    return (
        f"repro.py does not reproduce the finding, so it is not fit for a ticket: {check.reason}."
    )


def _printed(extraction: Extraction) -> list[str]:
    check = extraction.script_check
    lines = {side: (check and getattr(check, side)) or "" for side in SCRIPT_ROLES}
    return [
        f"{side}: {line}"
        for side, text in lines.items()
        for line in text.splitlines()[extraction.change == "outputs" :]
        if not line.startswith(NEXT_SIDE_LINE)
    ]


def _after_extraction(extraction: Extraction) -> ReportLine:
    if extraction.is_reproducible:
        return ReportLine("For a ticket:", code=shlex.join(["matrix", "bundle", extraction.folder]))
    if extraction.random_weights and not extraction.gap_remains:
        return ReportLine(
            "The finding may need the real weights. Extract again without --random-weights."
        )
    return ReportLine(
        "Bundle the original run instead, with --with-model if the model may be shared."
    )


def sections(extraction: Extraction, context: ReportContext) -> FirstScreen:
    nodes = [
        f"{name} ({op})" for name, op in zip(extraction.nodes, extraction.operators, strict=True)
    ]
    location = ", ".join(nodes) if len(nodes) <= _MAX_NODES else f"{len(nodes)} nodes"
    kinds = [f"The operators are {', '.join(dict.fromkeys(extraction.operators))}."] * (
        len(nodes) > _MAX_NODES
    )
    result = (
        f"{extraction.candidate} has {gap_words(extraction.gap, extraction.metric)} of "
        f"{extraction.baseline}"
    )
    outcome = "remains" if extraction.gap_remains else "was not confirmed"
    claim = f"The gap {outcome} in {location} alone: {result}."
    compared = timed = context.summary.comparisons[:1]
    if extraction.change == "outputs":
        agrees = any(comparison.outputs == "match" for comparison in compared)
        outcome = "gives the same outputs as" if agrees else "could not be checked against"
        outcome = "still gives different outputs from" if extraction.gap_remains else outcome
        claim, timed = (
            f"With only {location}, {extraction.candidate} {outcome} {extraction.baseline}.",
            [],
        )
    first = extraction.first_divergence
    values = "random" if extraction.random_weights else "real"
    runs = "\n".join(f"python {SCRIPT_FILE} {side}" for side in SCRIPT_ROLES)
    size = f" ({words.file_size(extraction.model_bytes)})" if extraction.model_bytes else ""
    is_offered = extraction.script and extraction.gap_remains
    is_offered = is_offered and (not extraction.script_check or extraction.script_check.reproduces)
    report_sections = [
        *optional_section(
            SectionLabel.OUTPUTS,
            [
                changed_outputs.difference_detail(comparison)
                for comparison in compared
                if comparison.outputs == "differ"
            ],
        ),
        *optional_section(
            SectionLabel.WHERE,
            [first and f"In the whole model, the values first differ at {first}.", *kinds],
        ),
        *optional_section(
            SectionLabel.HOW,
            [
                line
                for comparison in timed
                for line in words.mechanism_lines(comparison, advises=False)
            ],
        ),
        *(
            section
            for comparison in compared
            for section in difference_text.difference_sections(comparison)
        ),
        *optional_section(
            "Files",
            [
                f"{MODEL_FILE}{size} and {INPUTS_FILE}, beside this report. The weights and "
                "inputs are "
                f"{values}."
            ],
        ),
        *optional_section("Run", [ReportLine(_RUN_INTRODUCTION, code=runs)] if is_offered else []),
        *optional_section("Printed", _printed(extraction)),
    ]
    return FirstScreen(
        [claim, _reproduction(extraction)],
        report_sections,
        author_advice=[_after_extraction(extraction)],
    )
