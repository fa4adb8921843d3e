"""The first screen of `why` and `explain`: the gap, where it is, its cause and the fix."""

import math
import shlex
from collections.abc import Iterator
from pathlib import Path

from matrix.compare.summary import Comparison, Difference, Summary
from matrix.investigate.candidates import PROGRAM_FILES
from matrix.investigate.findings.explanation import Explanation, Tested
from matrix.metrics import METRICS
from matrix.report import changed_outputs, differs, overview, phases, verdicts, where, words
from matrix.report.findings.base import ReportContext
from matrix.report.findings.comparison import longer_run
from matrix.report.findings.phrases import divergence, ratio_words
from matrix.report.fit import without_middle
from matrix.report.names import LONGEST
from matrix.report.pieces import Answer, Line, Point, Table, Topic, point
from matrix.results import fact_keys
from matrix.results.run import SPEC
from matrix.spec.leaves import setting_of
from matrix.spec.settings import SETTINGS
from matrix.spec.traits import Trait

_NAMED, _SUSPECTS, _LONGEST_VALUE = 10, 6, 30
# Ruling out only a larger gap than this tells the reader nothing.
_USEFUL_BOUND = 0.25


def _outputs_claim(found: Explanation) -> str:
    assert found.agreement
    a, b, detail = found.baseline, found.candidate, found.agreement.detail
    return {
        "differ": f"The outputs of {b} differ from those of {a}: {detail}.",
        "match": f"The outputs of {b} match those of {a}, so no cause is named.",
        "unchecked": f"Outputs were not compared{f': {detail}' if detail else ''}.",
    }[found.agreement.outputs]


def _claim(found: Explanation, summary: Summary, compared: Comparison | None) -> tuple[str, str]:
    """Returns the first sentence, and the figures that follow the sentence."""
    metric, gap = METRICS[found.metric], found.gap
    if found.agreement:
        return _outputs_claim(found), ""
    if not gap.ratio:
        return f"{found.candidate} could not be compared with {found.baseline}.", ""
    figures = overview.both_figures(summary, compared) if compared else ""
    if not _has_gap(found):
        if not compared:
            return f"{found.candidate} against {found.baseline} is {gap.verdict}.", ""
        return verdicts.claim(compared, summary.tolerance, False, figures), ""
    verb = "takes" if metric.is_warm_time else "has"
    size = words.span(gap.ratio)
    claim = f"{found.candidate} {verb} {size} the {metric.title} of {found.baseline}"
    claim += phases.qualifier(compared) if compared else ""
    if compared and figures and metric.of_block and not compared.phases:
        figures += " a frame" if compared.parts else " an inference"
    return "  ".join(filter(None, [claim, words.interval(gap.low, gap.high)])), figures


def _has_gap(found: Explanation) -> bool:
    if found.agreement:
        return found.agreement.outputs == "differ"
    return found.gap.verdict in ("slower", "faster")


def _setting(leaf: str) -> str:
    kind, _, name = leaf.partition(".")
    nouns = {"env": "variable", "packages": "package"}
    if leaf == PROGRAM_FILES:
        return "the program's differing files"
    return f"the {nouns[kind]} {name}" if name and kind in nouns else f"the setting {leaf}"


def _conclusion(found: Explanation) -> str:
    """The cause in a sentence, for a page's headline. In a terminal the Cause line has it."""
    causes = [" together with ".join(map(_setting, cause.settings)) for cause in found.causes]
    named = f"The cause{'s are' if len(causes) > 1 else ' is'} {', and '.join(causes)}."
    return named if causes else ""


def _causes(found: Explanation) -> Iterator[str]:
    for cause in found.causes:
        text = ", together with ".join(cause.origins or cause.settings)
        if cause.removed and cause.removed.ratio:
            pronoun, title = (
                "them" if len(cause.settings) > 1 else "it",
                METRICS[found.metric].title,
            )
            effect = f"{ratio_words(cause.removed)} its {title} with {pronoun}"
            text += f". Without {pronoun}, {found.candidate} has {effect}"
        yield text
    if found.leaves_a_gap:
        left = words.span(found.unexplained or 1, found.unexplained_low, found.unexplained_high)
        yield f"That leaves {left} unexplained."
    if not found.causes:
        yield "None was confirmed."


def _fixes(found: Explanation) -> Iterator[Line]:
    is_reversed = found.gap.verdict == "faster" and not found.agreement
    worse = words.direction(found.metric, "slower")
    whose = f"For {found.baseline}, which is the {worse}: " if is_reversed else ""
    for cause in found.causes:
        codes = [*cause.fix_code, *[None] * len(cause.fixes)]
        for position, (fix, code) in enumerate(zip(cause.fixes, codes, strict=False)):
            # Settings that act only together are healed by undoing any one of them.
            lead = whose or ("Or: " if position else "")
            text = "" if code == fix else words.without_backticks(fix)
            yield Line((lead + text).strip(), code=code or "")


def _listed(tested: Tested, differences: list[Difference]) -> str:
    changes = {item.key: item for item in differences}

    def name(leaf: str) -> str:
        if leaf == PROGRAM_FILES:
            return "the program's differing files"
        if SETTINGS.has(leaf, Trait.PLACE):
            is_image = SETTINGS.has(leaf, Trait.NEEDS_CONTAINER) or leaf == "launcher"
            return "the image" if is_image else leaf
        if setting_of(leaf) == "packages" and (own := changes.get(leaf)):
            return f"{leaf.partition('.')[2]} {own.baseline} → {own.candidate}"
        return leaf.removeprefix("env.")

    settings = tested.settings
    more = f" and {len(settings) - _NAMED} more" if len(settings) > _NAMED else ""
    reason = f": {tested.reason}" if tested.reason else ""
    together = f". Together: {ratio_words(tested)}" if tested.low else ""
    return ", ".join(map(name, settings[:_NAMED])) + more + reason + together


def _suspect_rows(found: Explanation, differences: list[Difference]) -> list[list[str]]:
    """In the order of the differences, which has the likely ones first."""
    ranks = {item.key: rank for rank, item in enumerate(differences)}
    return [
        [
            ", ".join(item.settings),
            *differs.changed_words(
                Difference(key="", baseline=item.baseline, candidate=item.candidate)
            ),
            item.reason,
        ]
        for item in sorted(found.suspects, key=lambda own: ranks.get(own.settings[0], len(ranks)))
    ]


def _untested(found: Explanation, differences: list[Difference]) -> list[Point]:
    """Only where no setting accounts for the gap."""
    named = [leaf for cause in found.causes for leaf in cause.settings]
    if named and not any(SETTINGS.has(leaf, Trait.PLACE) for leaf in named):
        return []
    lines = [
        Line(
            f"{name}: {without_middle(old, _LONGEST_VALUE)} → "
            f"{without_middle(new, _LONGEST_VALUE)} ({reason})"
        )
        for name, old, new, reason in _suspect_rows(found, differences)[:_SUSPECTS]
    ]
    return [Point("Untested", lines, len(found.suspects) - len(lines))] if lines else []


def _chosen_by_the_program(differences: list[Difference]) -> list[str]:
    """A variable often acts through these. Where no cause is named, they are listed as untested."""
    return [
        f"the two sides ran a different {item.key.removeprefix('program.files.')}"
        if fact_keys.is_a_file_of_the_program(item.key)
        else f"the program's {item.key.partition('.')[2]}: {item.baseline} → {item.candidate}"
        for item in differences
        if fact_keys.is_of_the_program(item.key)
    ][:_SUSPECTS]


def _cleared(found: Explanation, compared: Comparison | None) -> list[Point]:
    differences = compared.differences if compared else []
    return point("Cleared", [_listed(own, differences) for own in found.cleared])


def _points(found: Explanation, compared: Comparison | None) -> list[Point]:
    differences = compared.differences if compared else []
    untested, fixes = _untested(found, differences), list(_fixes(found))
    timed = None if found.agreement else compared
    how = words.how(timed, advises=not fixes) if timed else [own.text for own in found.mechanisms]
    first_node = divergence(found.first_divergence, found.no_divergence)
    return [
        *point(Topic.WHERE, where.lines(timed) if timed else first_node),
        *point(Topic.CAUSE, _causes(found)),
        *point(Topic.HOW, how),
        *point(
            "Also", _chosen_by_the_program(differences) if found.causes and not untested else []
        ),
        *point(Topic.FIX, fixes),
        *point(Topic.OUTPUTS, changed_outputs.meaning(found.agreement) if found.agreement else []),
        *point(Topic.SECURITY, [cause.warning for cause in found.causes]),
        *_cleared(found, compared),
        *point("Open", [_listed(own, differences) for own in found.unresolved]),
        *untested,
    ]


def _tables(found: Explanation, compared: Comparison | None) -> list[Table]:
    groups = {"cause": found.causes, "open": found.unresolved, "cleared": found.cleared}
    rows = [
        [
            ", ".join(tested.settings),
            standing,
            f"outputs {tested.outputs}" if tested.outputs else ratio_words(tested),
            ratio_words(tested.removed),
        ]
        for standing, group in groups.items()
        for tested in group
    ]
    headers = ["settings", "result", f"added to {found.baseline}", f"taken from {found.candidate}"]
    if len(found.baseline + found.candidate) > LONGEST:
        headers[2:] = "added to baseline", "taken from candidate"
    suspects = _suspect_rows(found, compared.differences if compared else [])
    sides = [found.baseline, found.candidate]
    return [
        Table("Experiments", headers, rows),
        Table("Untested suspects", ["suspect", *sides, "why"], suspects, is_lesser=True),
    ]


def _longer_experiments(found: Explanation, command: str) -> Line:
    budget = found.advice and found.advice.budget
    longer = f"{command} --budget {budget:g}s" if budget else command
    return Line("To test the open settings for longer:", code=longer)


def _advice(found: Explanation, compared: Comparison | None, command: str) -> Iterator[Line]:
    if found.interrupted:
        resume = shlex.join(["--resume", "--out", found.folder])
        yield Line(
            "It was interrupted. To go on, add this before the program's command:", code=resume
        )
    if found.agreement:
        return
    # Where the heap decides, the sentences include this advice already.
    is_said = compared and verdicts.depends_on_heap(compared)
    if found.to_settle and not _has_gap(found) and not is_said:
        yield Line(found.to_settle)
    if found.unresolved and (found.leaves_a_gap or not found.causes):
        yield _longer_experiments(found, command)
    if compared and compared.outputs == "differ":
        yield Line("Add --outputs to find out why the outputs differ.")


def _next_steps(
    found: Explanation, summary: Summary, timed: Comparison | None, command: str
) -> list[Line]:
    if timed and not _has_gap(found):
        return longer_run(summary, timed, command)
    if found.unresolved and (found.leaves_a_gap or not found.causes):
        return [_longer_experiments(found, command)]
    return []


def sections(found: Explanation, context: ReportContext) -> Answer:
    summary = context.summary
    # The author repeats the command from the working folder, any other reader from the run folder.
    command, in_folder = (
        context.explain_command(spec, found.baseline, found.candidate)
        for spec in (Path(found.folder, SPEC).as_posix(), SPEC)
    )
    pairs = {(item.baseline, item.candidate): item for item in summary.comparisons}
    compared = pairs.get((found.baseline, found.candidate))
    timed = None if found.agreement else compared
    claim, figures = _claim(found, summary, compared)
    sentences = [claim]
    sentences += [*verdicts.open_range(timed), *verdicts.doubts(timed)] if timed else []
    if not (found.agreement or _has_gap(found)):
        bound = timed.largest_gap if timed and found.gap.verdict != "same" else None
        if bound and bound <= _USEFUL_BOUND:
            sentences.append(f"A gap of more than {math.ceil(bound * 100)}% is ruled out.")
        confirmed = "" if found.gap.verdict == "same" else "confirmed "
        sentences.append(f"There is no {confirmed}gap, so no cause is named.")
    points = [
        *phases.points(timed),
        *(_points(found, compared) if _has_gap(found) else _cleared(found, compared)),
        *point(Topic.SCOPE, [verdicts.scope(timed)] if timed else []),
        *point(Topic.CAUTION, words.cautions(timed) if timed else []),
    ]
    # An investigation of speed mentions changed outputs nowhere else.
    changed, _ = changed_outputs.headline(words.ranked(summary.comparisons), False)
    return Answer(
        sentences,
        points,
        _tables(found, compared),
        advice=list(_advice(found, compared, command)),
        next_steps=_next_steps(found, summary, timed, in_folder),
        figures=figures,
        conclusion=_conclusion(found),
        warnings=[] if found.agreement else point(Topic.OUTPUTS, [changed]),
    )
