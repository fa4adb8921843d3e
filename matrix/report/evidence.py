"""The first screens of `bisect` and `extract`, and what an investigation left in a run folder."""

import shlex
from collections.abc import Iterator

from packaging.version import Version

from matrix.compare.summary import Comparison, Summary
from matrix.engines import PYTHON_ENGINES
from matrix.investigate.findings import (
    FILES,
    INPUTS,
    MODEL,
    SCRIPT,
    SIDES,
    Bisection,
    Extraction,
    Finding,
    Measured,
)
from matrix.metrics import METRICS
from matrix.report import broken, changed_outputs, differs, verdicts, where, words
from matrix.report.cause import divergence, ratio_words
from matrix.report.pieces import Answer, Line, Table, point
from matrix.requirements import requirement
from matrix.results.parsing import parse_file
from matrix.results.run import Run

_NAMED_NODES = 3
_TO_RUN = "Each side checks its versions, and says what to install:"
_NEWEST = {True: "still shows it", False: "no longer shows it", None: "gave no clear answer"}


def finding_of(run: Run) -> Finding | None:
    for kind, name in FILES.items():
        if (run.folder / name).is_file():
            return parse_file(kind, run.folder / name)
    return None


def _gap(found: Measured, metric: str) -> str:
    return f"{ratio_words(found)} the {METRICS[metric].title}"


def _bisection_sentences(found: Bisection) -> Iterator[str]:
    is_timed = found.change != "outputs"
    if not (found.first_bad and found.step):
        yield f"No release is named: {found.reason}."
        if is_timed and found.gap.verdict != "inconclusive":
            yield f"{found.bad} has {_gap(found.gap, found.metric)} of {found.good}."
        return
    change = f"{_gap(found.step, found.metric)} of" if is_timed else "different outputs from"
    first = f"{found.package} {found.first_bad}"
    yield f"{first} is the first release with the change: it has {change} {found.last_good}."
    if found.skipped_between:
        yield f"It may have come in {', '.join(found.skipped_between)}, which could not be run."
    if found.newest_gap:
        size = f": {ratio_words(found.newest_gap)}" if is_timed else ""
        yield f"The newest release, {found.newest}, {_NEWEST[found.newest_shows_it]}{size}."


def _releases(found: Bisection) -> Table:
    """In the order of their versions, with the two ends that the search began from."""
    size = f": {ratio_words(found.gap)} that of {found.good}" if found.change != "outputs" else ""
    rows = {
        found.good: ["good", "start of the range"],
        found.bad: ["bad" if found.change else "no change shown", f"end of the range{size}"],
        **{
            probe.version: [probe.result, broken.failure(probe.reason) if probe.reason else ""]
            for probe in found.probes
        },
    }
    if found.newest and found.newest_gap:
        result = {True: "bad", False: "good", None: "unclear"}[found.newest_shows_it]
        rows.setdefault(found.newest, [result, "the newest"])
    for version, remark in ((found.last_good, "last good"), (found.first_bad, "first bad")):
        if version in rows:
            rows[version][0] = remark
    listed = [[version, *rows[version]] for version in sorted(rows, key=Version)]
    return Table("Releases tried", ["release", "result", "remark"], listed)


def _pin(found: Bisection, ends: Comparison | None) -> list[Line]:
    if not (found.first_bad and found.last_good) or found.change == "faster":
        return []
    engine = PYTHON_ENGINES.get(found.package)
    changed = {item.key for item in (ends.differences if ends else [])}
    # A runtime that was compiled is in no distribution.
    names = (
        [name for name in engine.distributions if f"packages.{name}" in changed]
        if engine
        else [found.package]
    )
    code = f"pip install {shlex.quote(requirement(names[0], found.last_good))}" if names else ""
    stay = f"Move on to {found.newest}, or stay" if found.newest_shows_it is False else "Stay"
    text = f"{stay} on {found.package} {found.last_good}"
    return [Line(text + (":" if code else "."), code=code)]


def bisection_answer(found: Bisection, summary: Summary) -> Answer:
    """The run itself compares the two given releases. Those between are among its steps."""
    ends = next(iter(summary.comparisons), None)
    timed = ends if found.change != "outputs" else None
    places = where.lines(timed) if timed else list(map(Line, divergence(found)))
    if timed and places and (found.good, found.bad) != (found.last_good, found.first_bad):
        places.append(Line(f"These times compare {found.good} with {found.bad}."))
    others = ", ".join(f"{d.key} {d.baseline} → {d.candidate}" for d in found.also_changed)
    also = f"That step also changed {others}. The explain command can tell them apart."
    differ = (
        [f"In {found.bad}, {changed_outputs.how_far(ends)}"]
        if ends and ends.outputs == "differ"
        else []
    )
    points = [
        *point("Outputs", differ),
        *point("Where", places),
        *point("How", words.how(timed, advises=False) if timed else []),
        *point("Caution", [others and also, *(verdicts.reservations(timed) if timed else [])]),
        *point("Fix", _pin(found, ends)),
    ]
    return Answer(list(_bisection_sentences(found)), points, [_releases(found)])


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
    lines = {side: (check and getattr(check, side)) or "" for side in SIDES}
    return [
        f"{side}: {line}"
        for side, text in lines.items()
        for line in text.splitlines()[found.change == "outputs" :]
        if not line.startswith("Now run")
    ]


def _after_extraction(found: Extraction) -> Line:
    if found.is_fit_for_a_ticket:
        return Line("For a ticket:", code=shlex.join(["matrix", "bundle", found.folder]))
    if found.random_weights and not found.gap_remains:
        return Line("It may need the real weights. Extract again without --random-weights.")
    return Line("Bundle the original run instead, with --with-model if the model may be shared.")


def extraction_answer(found: Extraction, summary: Summary) -> Answer:
    nodes = [f"{name} ({op})" for name, op in zip(found.nodes, found.operators, strict=True)]
    what = ", ".join(nodes) if len(nodes) <= _NAMED_NODES else f"{len(nodes)} nodes"
    kinds = [f"The nodes are {', '.join(dict.fromkeys(found.operators))}."] * (
        len(nodes) > _NAMED_NODES
    )
    result = f"{found.candidate} has {_gap(found.gap, found.metric)} of {found.baseline}"
    standing = "remains" if found.gap_remains else "was not confirmed"
    claim = f"The gap {standing} in {what} alone: {result}."
    compared = timed = summary.comparisons[:1]
    if found.change == "outputs":
        agrees = any(own.outputs == "match" for own in compared)
        standing = "agrees with" if agrees else "could not be checked against"
        standing = "still gives other outputs than" if found.gap_remains else standing
        claim, timed = f"In {what} alone, {found.candidate} {standing} {found.baseline}.", []
    first = found.first_divergence
    values = "random" if found.random_weights else "real"
    runs = "\n".join(f"python {SCRIPT} {side}" for side in SIDES)
    size = f" ({found.model_bytes / 1e3:,.1f} kB)" if found.model_bytes else ""
    is_offered = found.script and found.gap_remains
    is_offered = is_offered and (not found.script_check or found.script_check.reproduces)
    points = [
        *point(
            "Outputs", [changed_outputs.how_far(own) for own in compared if own.outputs == "differ"]
        ),
        *point(
            "Where", [first and f"In the whole model, the values first differ at {first}.", *kinds]
        ),
        *point("How", [line for own in timed for line in words.how(own, advises=False)]),
        *(own for item in compared for own in differs.point(item)),
        *point(
            "Files",
            [f"{MODEL}{size} and {INPUTS}, beside this report. Their values are {values}."],
        ),
        *point("Run", [Line(_TO_RUN, code=runs)] if is_offered else []),
        *point("Printed", _printed(found)),
    ]
    return Answer([claim, _reproduction(found)], points, advice=[_after_extraction(found)])
