"""What `explain`, `bisect` or `extract` left in a run folder, in words."""

from collections.abc import Iterator

from matrix.investigate.findings import (
    FILES,
    INPUTS,
    MODEL,
    SCRIPT,
    Bisection,
    Explanation,
    Extraction,
    Finding,
    Measured,
    Tested,
)
from matrix.metrics import METRICS
from matrix.report.tables import Evidence, Table
from matrix.report.text import columns, printable
from matrix.report.words import span
from matrix.results.parsing import parse_file
from matrix.results.run import Run

_LISTED_SUSPECTS = 20


def _ratio(found: Measured | None) -> str:
    return span(found.ratio, found.low, found.high) if found and found.ratio else "-"


def _gap(found: Measured, metric: str) -> str:
    return f"{_ratio(found)} the {METRICS[metric].title}"


def divergence(found: Explanation | Bisection) -> list[str]:
    if found.first_divergence:
        return [f"The first node whose values part is {found.first_divergence}."]
    return [f"No node is named: {found.no_divergence}."] if found.no_divergence else []


def changed_outputs(found: Explanation) -> str:
    assert found.agreement
    a, b, detail = found.baseline, found.candidate, found.agreement.detail
    return {
        "differ": f"{b} gives other outputs than {a}: {detail}.",
        "match": f"The outputs of {b} match those of {a}, so no cause is named.",
        "unchecked": f"Outputs were not compared{f': {detail}' if detail else ''}.",
    }[found.agreement.outputs]


def _named(found: Explanation) -> str:
    causes = [" together with ".join(cause.settings) for cause in found.causes]
    named = f"The cause{'s are' if len(causes) > 1 else ' is'} {', and '.join(causes)}."
    return named if causes else "No cause was confirmed."


def _fixes(found: Explanation, worse: str) -> Iterator[str]:
    for cause in found.causes:
        is_either = len(cause.fixes) > 1 and worse == found.candidate
        either = " (one of these is enough)" if is_either else ""
        yield from (f"Fix for {worse}{either}: {fix}" for fix in cause.fixes)
        yield from [f"Security: {cause.warning}"] if cause.warning else []


def _explanation_sentences(found: Explanation) -> Iterator[str]:
    a, b = found.baseline, found.candidate
    if found.agreement:
        differ = found.agreement.outputs == "differ"
        yield changed_outputs(found) + (f" {_named(found)}" if differ else "")
        yield from (*divergence(found), *_fixes(found, b))
        return
    size = f"{b} has {_gap(found.gap, found.metric)} of {a}"
    if found.gap.verdict in ("same", "inconclusive"):
        confirmed = "confirmed " if found.gap.verdict != "same" else ""
        yield f"There is no {confirmed}gap, so no cause is named: {size}."
        yield from filter(None, [found.to_settle])
        return
    yield f"{size}. {_named(found)}"
    yield from (f"How: {mechanism.text}." for mechanism in found.mechanisms)
    if found.causes and found.unexplained and found.unexplained_low and found.unexplained_high:
        left = span(found.unexplained, found.unexplained_low, found.unexplained_high)
        yield f"Unexplained: {left}{'' if found.leaves_a_gap else ', which is within the noise'}."
    yield from _fixes(found, b if found.gap.verdict == "slower" else a)


def _explanation(found: Explanation) -> Evidence:
    def row(standing: str, tested: Tested) -> list[str]:
        return [
            standing,
            f"outputs {tested.outputs}" if tested.outputs else _ratio(tested),
            _ratio(tested.removed),
            ", ".join(tested.settings) + (f" ({tested.reason})" if tested.reason else ""),
        ]

    groups = {"cause": found.causes, "unresolved": found.unresolved, "cleared": found.cleared}
    rows = [row(standing, tested) for standing, group in groups.items() for tested in group]
    headers = ["", f"added to {found.baseline}", f"removed from {found.candidate}", "settings"]
    suspects = [
        [", ".join(s.settings), (s.baseline or "-")[:40], (s.candidate or "-")[:40], s.reason]
        for s in found.suspects[:_LISTED_SUSPECTS]
    ]
    if more := found.suspects[_LISTED_SUSPECTS:]:
        suspects.append([f"and {len(more)} more in explain.json", "", "", ""])
    tables = [
        Table("Experiments", headers, rows),
        Table(
            "Untested suspects",
            ["untested suspect", found.baseline, found.candidate, "why"],
            suspects,
        ),
    ]
    return Evidence("Cause", list(_explanation_sentences(found)), [t for t in tables if t.rows])


def _bisection_sentences(found: Bisection) -> Iterator[str]:
    if not found.first_bad:
        yield f"No release is named: {found.reason}."
        if found.change != "outputs":
            yield f"{found.bad} has {_gap(found.gap, found.metric)} of {found.good}."
        return
    assert found.step
    change = (
        "other outputs than"
        if found.change == "outputs"
        else f"{_gap(found.step, found.metric)} of"
    )
    first = f"{found.package} {found.first_bad}"
    yield f"{first} is the first release with the change: it has {change} {found.last_good}."
    if found.change != "outputs":
        yield f"From {found.good} to {found.bad} it is {_ratio(found.gap)}."
    yield from divergence(found)
    if found.skipped_between:
        yield f"It may have come in {', '.join(found.skipped_between)}, which could not be run."
    if found.also_changed:
        others = ", ".join(f"{d.key} {d.baseline} → {d.candidate}" for d in found.also_changed)
        yield f"That step also changed {others}. `matrix explain` can tell them apart."
    if found.newest_gap:
        standing = {
            True: "still shows it",
            False: "no longer shows it",
            None: "gave no clear answer",
        }
        size = f": {_ratio(found.newest_gap)}" if found.change != "outputs" else ""
        yield f"The newest release, {found.newest}, {standing[found.newest_shows_it]}{size}."


def _bisection(found: Bisection) -> Evidence:
    rows = [[probe.version, probe.result, (probe.reason or "")[:120]] for probe in found.probes]
    tables = [Table("Releases tried", ["release", "result", ""], rows)] if rows else []
    return Evidence("Release", list(_bisection_sentences(found)), tables)


def _extraction(found: Extraction) -> Evidence:
    nodes = [f"{name} ({op})" for name, op in zip(found.nodes, found.operators, strict=True)]
    what = ", ".join(nodes) if len(nodes) <= 3 else f"{len(nodes)} nodes"
    result = f"{found.candidate} has {_gap(found.gap, found.metric)} of {found.baseline}"
    if found.change == "outputs":
        result = f"the outputs {'differ' if found.gap_remains else 'agree'}"
    standing = "remains" if found.gap_remains else "was not confirmed"
    sentences = [
        f"The gap {standing} in {what} alone: {result}.",
        *(
            [f"The first layer that diverges is {found.first_divergence}."]
            if found.first_divergence
            else []
        ),
        "Weights and inputs are random."
        if found.random_weights
        else "Weights and inputs are real.",
        f"Beside this report: {MODEL}, {INPUTS}{f' and {SCRIPT}' if found.script else ''}",
    ]
    return Evidence("Smallest model", sentences)


def describe(found: Finding) -> Evidence:
    if isinstance(found, Explanation):
        return _explanation(found)
    if isinstance(found, Bisection):
        return _bisection(found)
    assert isinstance(found, Extraction)
    return _extraction(found)


def evidence_of(run: Run) -> Evidence | None:
    for kind, name in FILES.items():
        if (run.folder / name).is_file():
            return describe(parse_file(kind, run.folder / name))
    return None


def evidence_text(evidence: Evidence) -> str:
    tables = [columns(table.headers, table.rows) for table in evidence.tables]
    return "\n\n".join([*tables, "\n".join(map(printable, evidence.sentences))])
