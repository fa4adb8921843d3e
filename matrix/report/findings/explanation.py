"""The first screen of `why` and `explain`: the gap, where it is, its cause and the fix."""

import math
import shlex
from collections.abc import Iterator
from pathlib import Path

from matrix.compare.summary import Comparison, Difference, Summary
from matrix.investigate.candidate_causes import PROGRAM_FILES
from matrix.investigate.findings.explanation import Explanation, TestedSettings
from matrix.metrics import METRICS
from matrix.report import (
    changed_outputs,
    difference_text,
    gap_breakdown,
    overview,
    phases,
    verdicts,
    words,
)
from matrix.report.findings.base import ReportContext
from matrix.report.findings.comparison import longer_run_advice
from matrix.report.findings.phrases import divergence, ratio_words
from matrix.report.fit import shorten_middle
from matrix.report.sections import (
    FirstScreen,
    ReportLine,
    ReportSection,
    ReportTable,
    SectionLabel,
    optional_section,
)
from matrix.report.short_names import MAX_NAME_LENGTH
from matrix.results import fingerprint_keys
from matrix.results.run_folder import SPEC_FILE
from matrix.spec.flat_settings import top_level_setting
from matrix.spec.settings import SETTINGS
from matrix.spec.traits import SettingTrait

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
    figures = overview.baseline_and_candidate_figures(summary, compared) if compared else ""
    if not _has_gap(found):
        if not compared:
            return f"{found.candidate} against {found.baseline} is {gap.verdict}.", ""
        return verdicts.verdict_sentence(compared, summary.tolerance, False, figures), ""
    verb = "takes" if metric.is_warm_time else "has"
    size = words.format_ratio(gap.ratio)
    claim = f"{found.candidate} {verb} {size} the {metric.title} of {found.baseline}"
    claim += phases.phase_suffix(compared) if compared else ""
    if compared and figures and metric.block_value and not compared.phases:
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
        left = words.format_ratio(
            found.unexplained or 1, found.unexplained_low, found.unexplained_high
        )
        yield f"That leaves {left} unexplained."
    if not found.causes:
        yield "None was confirmed."


def _fixes(found: Explanation) -> Iterator[ReportLine]:
    is_reversed = found.gap.verdict == "faster" and not found.agreement
    worse = words.direction(found.metric, "slower")
    whose = f"For {found.baseline}, which is the {worse}: " if is_reversed else ""
    for cause in found.causes:
        codes = [*cause.fix_code, *[None] * len(cause.fixes)]
        for position, (fix, code) in enumerate(zip(cause.fixes, codes, strict=False)):
            # Settings that act only together are healed by undoing any one of them.
            lead = whose or ("Or: " if position else "")
            text = "" if code == fix else words.without_backticks(fix)
            yield ReportLine((lead + text).strip(), code=code or "")


def _listed(tested: TestedSettings, differences: list[Difference]) -> str:
    changes = {item.key: item for item in differences}

    def name(leaf: str) -> str:
        if leaf == PROGRAM_FILES:
            return "the program's differing files"
        if SETTINGS.has_trait(leaf, SettingTrait.LOCATION):
            is_image = SETTINGS.has_trait(leaf, SettingTrait.NEEDS_CONTAINER) or leaf == "launcher"
            return "the image" if is_image else leaf
        if top_level_setting(leaf) == "packages" and (own := changes.get(leaf)):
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
            *difference_text.changed_words(
                Difference(key="", baseline=item.baseline, candidate=item.candidate)
            ),
            item.reason,
        ]
        for item in sorted(found.suspects, key=lambda own: ranks.get(own.settings[0], len(ranks)))
    ]


def _untested(found: Explanation, differences: list[Difference]) -> list[ReportSection]:
    """Only where no setting accounts for the gap."""
    named = [leaf for cause in found.causes for leaf in cause.settings]
    if named and not any(SETTINGS.has_trait(leaf, SettingTrait.LOCATION) for leaf in named):
        return []
    lines = [
        ReportLine(
            f"{name}: {shorten_middle(old, _LONGEST_VALUE)} → "
            f"{shorten_middle(new, _LONGEST_VALUE)} ({reason})"
        )
        for name, old, new, reason in _suspect_rows(found, differences)[:_SUSPECTS]
    ]
    return [ReportSection("Untested", lines, len(found.suspects) - len(lines))] if lines else []


def _chosen_by_the_program(differences: list[Difference]) -> list[str]:
    """A variable often acts through these. Where no cause is named, they are listed as untested."""
    return [
        f"the two sides ran a different {item.key.removeprefix('program.files.')}"
        if fingerprint_keys.is_program_file_key(item.key)
        else f"the program's {item.key.partition('.')[2]}: {item.baseline} → {item.candidate}"
        for item in differences
        if fingerprint_keys.is_program_key(item.key)
    ][:_SUSPECTS]


def _cleared(found: Explanation, compared: Comparison | None) -> list[ReportSection]:
    differences = compared.differences if compared else []
    return optional_section("Cleared", [_listed(own, differences) for own in found.cleared])


def _points(found: Explanation, compared: Comparison | None) -> list[ReportSection]:
    differences = compared.differences if compared else []
    untested, fixes = _untested(found, differences), list(_fixes(found))
    timed = None if found.agreement else compared
    how = (
        words.mechanism_lines(timed, advises=not fixes)
        if timed
        else [own.text for own in found.mechanisms]
    )
    first_node = divergence(found.first_divergence, found.no_divergence)
    return [
        *optional_section(
            SectionLabel.WHERE, gap_breakdown.breakdown_lines(timed) if timed else first_node
        ),
        *optional_section(SectionLabel.CAUSE, _causes(found)),
        *optional_section(SectionLabel.HOW, how),
        *optional_section(
            "Also", _chosen_by_the_program(differences) if found.causes and not untested else []
        ),
        *optional_section(SectionLabel.FIX, fixes),
        *optional_section(
            SectionLabel.OUTPUTS,
            changed_outputs.interpretation(found.agreement) if found.agreement else [],
        ),
        *optional_section(SectionLabel.SECURITY, [cause.warning for cause in found.causes]),
        *_cleared(found, compared),
        *optional_section("Open", [_listed(own, differences) for own in found.unresolved]),
        *untested,
    ]


def _tables(found: Explanation, compared: Comparison | None) -> list[ReportTable]:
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
    if len(found.baseline + found.candidate) > MAX_NAME_LENGTH:
        headers[2:] = "added to baseline", "taken from candidate"
    suspects = _suspect_rows(found, compared.differences if compared else [])
    sides = [found.baseline, found.candidate]
    return [
        ReportTable("Experiments", headers, rows),
        ReportTable("Untested suspects", ["suspect", *sides, "why"], suspects, is_secondary=True),
    ]


def _longer_experiments(found: Explanation, command: str) -> ReportLine:
    budget = found.advice and found.advice.budget
    longer = f"{command} --budget {budget:g}s" if budget else command
    return ReportLine("To test the open settings for longer:", code=longer)


def _advice(found: Explanation, compared: Comparison | None, command: str) -> Iterator[ReportLine]:
    if found.interrupted:
        resume = shlex.join(["--resume", "--out", found.folder])
        yield ReportLine(
            "It was interrupted. To go on, add this before the program's command:", code=resume
        )
    if found.agreement:
        return
    # Where the heap decides, the sentences include this advice already.
    is_said = compared and verdicts.depends_on_heap(compared)
    if found.to_settle and not _has_gap(found) and not is_said:
        yield ReportLine(found.to_settle)
    if found.unresolved and (found.leaves_a_gap or not found.causes):
        yield _longer_experiments(found, command)
    if compared and compared.outputs == "differ":
        yield ReportLine("Add --outputs to find out why the outputs differ.")


def _next_steps(
    found: Explanation, summary: Summary, timed: Comparison | None, command: str
) -> list[ReportLine]:
    if timed and not _has_gap(found):
        return longer_run_advice(summary, timed, command)
    if found.unresolved and (found.leaves_a_gap or not found.causes):
        return [_longer_experiments(found, command)]
    return []


def sections(found: Explanation, context: ReportContext) -> FirstScreen:
    summary = context.summary
    # The author repeats the command from the working folder, any other reader from the run folder.
    command, in_folder = (
        context.explain_command(spec, found.baseline, found.candidate)
        for spec in (Path(found.folder, SPEC_FILE).as_posix(), SPEC_FILE)
    )
    pairs = {(item.baseline, item.candidate): item for item in summary.comparisons}
    compared = pairs.get((found.baseline, found.candidate))
    timed = None if found.agreement else compared
    claim, figures = _claim(found, summary, compared)
    sentences = [claim]
    sentences += (
        [*verdicts.inconclusive_range(timed), *verdicts.essential_caveats(timed)] if timed else []
    )
    if not (found.agreement or _has_gap(found)):
        bound = timed.largest_gap if timed and found.gap.verdict != "same" else None
        if bound and bound <= _USEFUL_BOUND:
            sentences.append(f"A gap of more than {math.ceil(bound * 100)}% is ruled out.")
        confirmed = "" if found.gap.verdict == "same" else "confirmed "
        sentences.append(f"There is no {confirmed}gap, so no cause is named.")
    points = [
        *phases.phase_sections(timed),
        *(_points(found, compared) if _has_gap(found) else _cleared(found, compared)),
        *optional_section(SectionLabel.SCOPE, [verdicts.scope(timed)] if timed else []),
        *optional_section(SectionLabel.CAUTION, words.cautions(timed) if timed else []),
    ]
    # An investigation of speed mentions changed outputs nowhere else.
    changed, _ = changed_outputs.headline(words.most_urgent_first(summary.comparisons), False)
    return FirstScreen(
        sentences,
        points,
        _tables(found, compared),
        author_advice=list(_advice(found, compared, command)),
        next_steps=_next_steps(found, summary, timed, in_folder),
        figures=figures,
        conclusion=_conclusion(found),
        warnings=[] if found.agreement else optional_section(SectionLabel.OUTPUTS, [changed]),
    )
