"""The first screen of `matrix extract`."""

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

_NAMED_NODES = 3
_TO_RUN = "Each side checks its versions, and says what to install:"


def _reproduction(found: Extraction) -> str:
    """Whether the reader can rely on the files."""
    check = found.script_check
    if not found.gap_remains:
        return "The small model does not reproduce the finding, so it is not fit for a ticket."
    if not found.script:
        return "No script runs this engine, so the reproducer is `matrix replay` of its bundle."
    if not check:
        return "repro.py has not been run."
    if check.reproduces:
        return "repro.py was run on both sides, and reproduces it."
    return f"repro.py does not reproduce it, so it is not fit for a ticket: {check.reason}."


def _printed(found: Extraction) -> list[str]:
    check = found.script_check
    lines = {side: (check and getattr(check, side)) or "" for side in SCRIPT_ROLES}
    return [
        f"{side}: {line}"
        for side, text in lines.items()
        for line in text.splitlines()[found.change == "outputs" :]
        if not line.startswith(NEXT_SIDE_LINE)
    ]


def _after_extraction(found: Extraction) -> ReportLine:
    if found.is_reproducible:
        return ReportLine("For a ticket:", code=shlex.join(["matrix", "bundle", found.folder]))
    if found.random_weights and not found.gap_remains:
        return ReportLine("It may need the real weights. Extract again without --random-weights.")
    return ReportLine(
        "Bundle the original run instead, with --with-model if the model may be shared."
    )


def sections(found: Extraction, context: ReportContext) -> FirstScreen:
    nodes = [f"{name} ({op})" for name, op in zip(found.nodes, found.operators, strict=True)]
    what = ", ".join(nodes) if len(nodes) <= _NAMED_NODES else f"{len(nodes)} nodes"
    kinds = [f"The nodes are {', '.join(dict.fromkeys(found.operators))}."] * (
        len(nodes) > _NAMED_NODES
    )
    result = f"{found.candidate} has {gap_words(found.gap, found.metric)} of {found.baseline}"
    standing = "remains" if found.gap_remains else "was not confirmed"
    claim = f"The gap {standing} in {what} alone: {result}."
    compared = timed = context.summary.comparisons[:1]
    if found.change == "outputs":
        agrees = any(own.outputs == "match" for own in compared)
        standing = "agrees with" if agrees else "could not be checked against"
        standing = "still gives other outputs than" if found.gap_remains else standing
        claim, timed = f"In {what} alone, {found.candidate} {standing} {found.baseline}.", []
    first = found.first_divergence
    values = "random" if found.random_weights else "real"
    runs = "\n".join(f"python {SCRIPT_FILE} {side}" for side in SCRIPT_ROLES)
    size = f" ({found.model_bytes / 1e3:,.1f} kB)" if found.model_bytes else ""
    is_offered = found.script and found.gap_remains
    is_offered = is_offered and (not found.script_check or found.script_check.reproduces)
    points = [
        *optional_section(
            SectionLabel.OUTPUTS,
            [changed_outputs.difference_detail(own) for own in compared if own.outputs == "differ"],
        ),
        *optional_section(
            SectionLabel.WHERE,
            [first and f"In the whole model, the values first differ at {first}.", *kinds],
        ),
        *optional_section(
            SectionLabel.HOW,
            [line for own in timed for line in words.mechanism_lines(own, advises=False)],
        ),
        *(own for item in compared for own in difference_text.difference_sections(item)),
        *optional_section(
            "Files",
            [
                f"{MODEL_FILE}{size} and {INPUTS_FILE}, beside this report. Their values are "
                f"{values}."
            ],
        ),
        *optional_section("Run", [ReportLine(_TO_RUN, code=runs)] if is_offered else []),
        *optional_section("Printed", _printed(found)),
    ]
    return FirstScreen(
        [claim, _reproduction(found)], points, author_advice=[_after_extraction(found)]
    )
