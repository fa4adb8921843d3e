"""What `matrix why` prints: the gap, where it is, its cause and the fix."""

import math
import shlex
from pathlib import Path

from matrix.compare.summary import Comparison, Summary
from matrix.investigate.findings import Explanation, Measured, Tested
from matrix.metrics import METRICS
from matrix.report import words
from matrix.report.evidence import changed_outputs, divergence
from matrix.report.terminal import where_lines
from matrix.report.text import labelled, printable, shortened
from matrix.report.view import explain_command
from matrix.results import fact_keys
from matrix.results.run import SPEC
from matrix.spec.leaves import setting_of
from matrix.spec.settings import SETTINGS
from matrix.spec.traits import Trait

_NAMED, _SUSPECTS, _LONGEST_VALUE = 10, 6, 30


def _headline(found: Explanation, summary: Summary, compared: Comparison) -> str:
    if found.agreement:
        return changed_outputs(found)
    metric, gap = METRICS[found.metric], found.gap
    old, new = (item.value for item in summary.measurements)
    each = "a frame" if compared.parts else "an inference"
    figures = f"{words.number(old)} → {words.quantity(new, metric.unit)}"
    figures += f" {each}" if metric.of_block else ""
    size = words.span(gap.ratio or 1, gap.low, gap.high).split(" ", 1)
    verb = "takes" if metric.is_warm_time else "has"
    claim = f"{found.candidate} {verb} {size[0]} the {metric.title} of {found.baseline}"
    return "  ".join([claim, *size[1:]]) + f"      {figures}"


def _without(gap: Measured, removed: Measured | None) -> str:
    """The gap that is left. The two ratios were measured apart, so their errors add as squares."""
    if not (removed and removed.ratio and removed.high and gap.ratio and gap.high):
        return ""
    ratio = gap.ratio * removed.ratio
    reach = math.exp(
        math.hypot(*(math.log(m.high / m.ratio) for m in (gap, removed) if m.high and m.ratio))
    )
    return words.span(ratio, ratio / reach, ratio * reach)


def _cause(cause: Tested, found: Explanation) -> str:
    text = ", together with ".join(cause.origins or cause.settings)
    if found.gap.verdict == "slower" and (left := _without(found.gap, cause.removed)):
        return f"{text}. Without {'them' if len(cause.settings) > 1 else 'it'}: {left}"
    return text


def _listed(settings: list[str], compared: Comparison) -> str:
    changes = {item.key: item for item in compared.differences}

    def name(leaf: str) -> str:
        if SETTINGS.has(leaf, Trait.PLACE):
            return (
                "the image"
                if SETTINGS.has(leaf, Trait.NEEDS_CONTAINER) or leaf == "launcher"
                else leaf
            )
        if setting_of(leaf) == "packages" and (own := changes.get(leaf)):
            return f"{leaf.partition('.')[2]} {own.baseline} → {own.candidate}"
        return leaf.removeprefix("env.")

    more = f" and {len(settings) - _NAMED} more" if len(settings) > _NAMED else ""
    return ", ".join(map(name, settings[:_NAMED])) + more


def _together(tested: Tested) -> str:
    size = words.span(tested.ratio, tested.low, tested.high) if tested.ratio else None
    return f". Together: {size}" if size else ""


def _suspects(found: Explanation, compared: Comparison) -> list[str]:
    """Only where no setting accounts for the gap."""
    named = [leaf for cause in found.causes for leaf in cause.settings]
    if named and not any(SETTINGS.has(leaf, Trait.PLACE) for leaf in named):
        return []
    likely = {item.key for item in compared.differences if item.likely}
    suspects = sorted(found.suspects, key=lambda suspect: suspect.settings[0] not in likely)
    lines = [
        f"{suspect.settings[0]}: "
        + " → ".join(
            shortened(v or "-", _LONGEST_VALUE) for v in (suspect.baseline, suspect.candidate)
        )
        + f" ({suspect.reason})"
        for suspect in suspects[:_SUSPECTS]
    ]
    more = len(suspects) - len(lines)
    return lines + ([f"and {more} more in the report"] if more else [])


def _chosen_by_the_program(compared: Comparison) -> list[str]:
    """A variable often acts through these. Where no cause is named, they are listed as untested."""
    return [
        f"the program's {item.key.partition('.')[2]}: {item.baseline} → {item.candidate}"
        for item in compared.differences
        if fact_keys.is_of_the_program(item.key)
    ][:_SUSPECTS]


def _findings(found: Explanation, compared: Comparison) -> list[str]:
    causes = [_cause(cause, found) for cause in found.causes]
    if found.leaves_a_gap:
        left = words.span(found.unexplained or 1, found.unexplained_low, found.unexplained_high)
        causes.append(f"That leaves {left} unexplained.")
    open_ones = [
        f"{_listed(own.settings, compared)}: {own.reason}{_together(own)}"
        for own in found.unresolved
    ]
    if open_ones and (found.leaves_a_gap or not found.causes) and not found.agreement:
        command = explain_command(found, Path(found.folder, SPEC).as_posix())
        open_ones.append(f"To test them for longer: {command}")
    suspects = _suspects(found, compared)
    chosen = _chosen_by_the_program(compared) if found.causes and not suspects else []
    fixes = [fix for cause in found.causes for fix in cause.fixes]
    if found.gap.verdict == "faster" and not found.agreement:
        fixes = [f"For {found.baseline}, which is the slower: {fix}" for fix in fixes]
    return [
        *labelled("Where", divergence(found) if found.agreement else where_lines(compared)),
        *labelled("Cause", causes or ["None was confirmed."]),
        *labelled("How", [] if found.agreement else words.how(compared, advises=not fixes)),
        *labelled("Also", chosen),
        *labelled("Fix", fixes),
        *labelled("Security", [cause.warning for cause in found.causes if cause.warning]),
        *labelled(
            "Cleared",
            [f"{_listed(own.settings, compared)}{_together(own)}" for own in found.cleared],
        ),
        *labelled("Open", open_ones),
        *labelled("Untested", suspects),
    ]


def answer_text(found: Explanation, summary: Summary) -> str:
    [compared] = summary.comparisons
    if found.agreement:
        body = _findings(found, compared) if found.agreement.outputs == "differ" else []
    elif found.gap.verdict in ("slower", "faster"):
        body = _findings(found, compared)
    else:
        confirmed = "" if found.gap.verdict == "same" else "confirmed "
        body = [
            f"There is no {confirmed}gap, so no cause is named.",
            printable(words.finding(compared, summary.tolerance)),
        ]
    cautions = [] if found.agreement else words.cautions(compared)
    if compared.outputs == "differ" and not found.agreement:
        cautions.append("Add --outputs to find out why they differ.")
    if found.interrupted:
        resume = shlex.join(["--resume", "--out", found.folder])
        cautions.append(f"It was interrupted. To go on, add {resume} before any `--`.")
    notes = [f"{item.name}: {note}" for item in summary.environments for note in item.notes]
    remarks = [*labelled("Caution", cautions), *labelled("Note", notes)]
    parts = (printable(_headline(found, summary, compared)), "\n".join(body), "\n".join(remarks))
    return "\n\n".join(filter(None, parts))
