"""Writes the first screen of `why` and `explain`: the gap, where it is, its cause and the fix."""

import math
import shlex
from collections.abc import Iterator
from pathlib import Path

from matrix.compare.summary import Comparison, Difference, Summary
from matrix.investigate.candidate_causes import PROGRAM_FILES
from matrix.investigate.findings.base import MeasuredRatio
from matrix.investigate.findings.explanation import Explanation, TestedSettings
from matrix.metrics import METRICS
from matrix.report import (
    changed_outputs,
    difference_text,
    gap_breakdown,
    overview,
    phases,
    server_load,
    verdicts,
    words,
)
from matrix.report.findings.base import ReportContext
from matrix.report.findings.comparison import longer_run_advice
from matrix.report.findings.phrases import divergence, ratio_words
from matrix.report.findings.tuning import limit_fix_lines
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

_MAX_SETTINGS, _MAX_SUSPECTS, _MAX_VALUE_LENGTH = 10, 6, 30
# An upper bound on the gap that is above this share is not worth reporting.
_MAX_USEFUL_BOUND = 0.25


def _outputs_claim(explanation: Explanation) -> str:
    assert explanation.agreement
    a, b, detail = explanation.baseline, explanation.candidate, explanation.agreement.detail
    return {
        "differ": f"The outputs of {b} differ from those of {a}: {detail}.",
        "match": f"The outputs of {b} match those of {a}, so no cause is named.",
        "unchecked": f"Outputs were not compared{f': {detail}' if detail else ''}.",
    }[explanation.agreement.outputs]


def _claim(
    explanation: Explanation, summary: Summary, compared: Comparison | None
) -> tuple[str, str]:
    """Returns the first sentence, and the figures that follow the sentence."""
    metric, gap = METRICS[explanation.metric], explanation.gap
    if explanation.agreement:
        return _outputs_claim(explanation), ""
    if not gap.ratio:
        return f"{explanation.candidate} could not be compared with {explanation.baseline}.", ""
    figures = overview.baseline_and_candidate_figures(summary, compared) if compared else ""
    if not _has_gap(explanation):
        if not compared:
            return f"{explanation.candidate} against {explanation.baseline} is {gap.verdict}.", ""
        return verdicts.verdict_sentence(compared, summary.tolerance, False, figures), ""
    if compared and compared.per == "request" and metric.is_warm_time:
        size = words.format_gap_size(gap.ratio, explanation.metric)
        bounds = (gap.low, gap.high)
        if gap.ratio < 1 and gap.low and gap.high:
            bounds = (1 / gap.high, 1 / gap.low)
        claim = f"{explanation.candidate} answers {size} than {explanation.baseline}"
        return f"{claim}  {words.interval(*bounds)}".rstrip(), figures
    verb = "takes" if metric.is_warm_time else "has"
    size = words.format_ratio(gap.ratio)
    title = metric.title_for(compared.per) if compared else metric.title
    claim = f"{explanation.candidate} {verb} {size} the {title} of {explanation.baseline}"
    claim += phases.phase_suffix(compared) if compared else ""
    if compared and figures and metric.block_value and not compared.phases:
        figures += f" per {compared.per}"
    return "  ".join(filter(None, [claim, words.interval(gap.low, gap.high)])), figures


def _has_gap(explanation: Explanation) -> bool:
    if explanation.agreement:
        return explanation.agreement.outputs == "differ"
    return explanation.gap.verdict in ("slower", "faster")


def _setting_phrase(key: str) -> str:
    kind, _, name = key.partition(".")
    nouns = {"env": "variable", "packages": "package"}
    if key == PROGRAM_FILES:
        return "the program's differing files"
    return f"the {nouns[kind]} {name}" if name and kind in nouns else f"the setting {key}"


def _conclusion(explanation: Explanation) -> str:
    """Returns the cause as a headline for a page. The terminal shows the Cause section instead."""
    causes = [
        " together with ".join(map(_setting_phrase, cause.settings)) for cause in explanation.causes
    ]
    named = f"The cause{'s are' if len(causes) > 1 else ' is'} {', and '.join(causes)}."
    return named if causes else ""


def _causes(explanation: Explanation) -> Iterator[str]:
    for cause in explanation.causes:
        text = ", together with ".join(cause.origins or cause.settings)
        if cause.removed and cause.removed.ratio:
            metric = METRICS[explanation.metric]
            noun = "these settings" if len(cause.settings) > 1 else "this setting"
            verb = "takes" if metric.is_warm_time else "has"
            effect = f"{verb} {ratio_words(cause.removed)} of its original {metric.title}"
            text += f". Without {noun}, {explanation.candidate} {effect}"
        yield text
    if explanation.leaves_a_gap:
        left = words.format_ratio(
            explanation.unexplained or 1, explanation.unexplained_low, explanation.unexplained_high
        )
        yield f"A gap of {left} remains unexplained."
    if not explanation.causes:
        yield "No cause was confirmed."


def _fixes(explanation: Explanation) -> Iterator[ReportLine]:
    is_reversed = explanation.gap.verdict == "faster" and not explanation.agreement
    worse = words.direction(explanation.metric, "slower")
    whose = f"For {explanation.baseline}, which is {worse}: " if is_reversed else ""
    measured = list(limit_fix_lines(explanation.limit_fixes, explanation.metric, whose))
    yield from measured
    for cause in explanation.causes:
        codes = [*cause.fix_code, *[None] * len(cause.fixes)]
        for position, (fix, code) in enumerate(zip(cause.fixes, codes, strict=False)):
            # If settings cause a gap only together, undoing any one of the settings removes the
            # gap.
            is_alternative = position or (measured and "cpus" in cause.settings)
            lead = whose or ("Or: " if is_alternative else "")
            text = "" if code == fix else words.without_backticks(fix)
            yield ReportLine((lead + text).strip(), code=code or "")


def _tested_settings_line(tested: TestedSettings, differences: list[Difference]) -> str:
    changes = {difference.key: difference for difference in differences}

    def name(key: str) -> str:
        if key == PROGRAM_FILES:
            return "the program's differing files"
        if SETTINGS.has_trait(key, SettingTrait.LOCATION):
            is_image = SETTINGS.has_trait(key, SettingTrait.NEEDS_CONTAINER) or key == "launcher"
            return "the image" if is_image else key
        if top_level_setting(key) == "packages" and (change := changes.get(key)):
            return f"{key.partition('.')[2]} {change.baseline} → {change.candidate}"
        return key.removeprefix("env.")

    settings = tested.settings
    more = f" and {len(settings) - _MAX_SETTINGS} more" if len(settings) > _MAX_SETTINGS else ""
    reason = f": {tested.reason}" if tested.reason else ""
    subject = "Together" if tested.settings[1:] else "Its effect"
    together = f". {subject}: {ratio_words(tested)}" if tested.low else ""
    return (
        ", ".join(tested.origins or map(name, settings[:_MAX_SETTINGS])) + more + reason + together
    )


def _suspect_rows(explanation: Explanation, differences: list[Difference]) -> list[list[str]]:
    """Returns a row for each untested difference, with the likely differences first."""
    ranks = {difference.key: rank for rank, difference in enumerate(differences)}
    return [
        [
            ", ".join(suspect.settings),
            *difference_text.changed_words(
                Difference(key="", baseline=suspect.baseline, candidate=suspect.candidate)
            ),
            suspect.reason,
        ]
        for suspect in sorted(
            explanation.suspects, key=lambda suspect: ranks.get(suspect.settings[0], len(ranks))
        )
    ]


def _untested(explanation: Explanation, differences: list[Difference]) -> list[ReportSection]:
    """Returns the Untested section, unless a specific setting accounts for the gap."""
    named = [key for cause in explanation.causes for key in cause.settings]
    if named and not any(SETTINGS.has_trait(key, SettingTrait.LOCATION) for key in named):
        return []
    lines = [
        ReportLine(
            f"{name}: {shorten_middle(old, _MAX_VALUE_LENGTH)} → "
            f"{shorten_middle(new, _MAX_VALUE_LENGTH)} ({reason})"
        )
        for name, old, new, reason in _suspect_rows(explanation, differences)[:_MAX_SUSPECTS]
    ]
    return (
        [ReportSection("Untested", lines, len(explanation.suspects) - len(lines), "difference")]
        if lines
        else []
    )


def _program_differences(differences: list[Difference]) -> list[str]:
    """Returns the differences in the program's options and files.

    An environment variable often has its effect by changing these options or files. If no cause is
    named, the differences appear under Untested.
    """
    return [
        f"the two sides ran a different {difference.key.removeprefix('program.files.')}"
        if fingerprint_keys.is_program_file_key(difference.key)
        else f"the program's {difference.key.partition('.')[2]}: "
        f"{difference.baseline} → {difference.candidate}"
        for difference in differences
        if fingerprint_keys.is_program_key(difference.key)
    ][:_MAX_SUSPECTS]


def _cleared(explanation: Explanation, compared: Comparison | None) -> list[ReportSection]:
    differences = compared.differences if compared else []
    return optional_section(
        "Cleared", [_tested_settings_line(tested, differences) for tested in explanation.cleared]
    )


def _cause_sections(explanation: Explanation, compared: Comparison | None) -> list[ReportSection]:
    differences = compared.differences if compared else []
    untested, fixes = _untested(explanation, differences), list(_fixes(explanation))
    timed = None if explanation.agreement else compared
    how = (
        words.mechanism_lines(timed, advises=not fixes)
        if timed
        else [mechanism.text for mechanism in explanation.mechanisms]
    )
    first_node = divergence(explanation.first_divergence, explanation.no_divergence)
    return [
        *optional_section(
            SectionLabel.WHERE, gap_breakdown.breakdown_lines(timed) if timed else first_node
        ),
        *optional_section(SectionLabel.CAUSE, _causes(explanation)),
        *optional_section(SectionLabel.HOW, how),
        *optional_section(
            "Program",
            _program_differences(differences) if explanation.causes and not untested else [],
        ),
        *optional_section(SectionLabel.FIX, fixes),
        *optional_section(
            SectionLabel.OUTPUTS,
            changed_outputs.interpretation(explanation.agreement) if explanation.agreement else [],
        ),
        *optional_section(SectionLabel.SECURITY, [cause.warning for cause in explanation.causes]),
        *_cleared(explanation, compared),
        *optional_section(
            "Unclear",
            [_tested_settings_line(tested, differences) for tested in explanation.unresolved],
        ),
        *untested,
    ]


def _experiment_ratio(gap: MeasuredRatio | None) -> str:
    return words.format_estimate(gap.ratio, gap.low, gap.high) if gap and gap.ratio else "-"


def _tables(explanation: Explanation, compared: Comparison | None) -> list[ReportTable]:
    groups = {
        "cause": explanation.causes,
        "unclear": explanation.unresolved,
        "cleared": explanation.cleared,
    }
    rows = [
        [
            ", ".join(tested.settings),
            result,
            f"outputs {tested.outputs}" if tested.outputs else _experiment_ratio(tested),
            _experiment_ratio(tested.removed),
        ]
        for result, group in groups.items()
        for tested in group
    ]
    headers = [
        "settings",
        "result",
        f"added to {explanation.baseline}",
        f"removed from {explanation.candidate}",
    ]
    if len(explanation.baseline + explanation.candidate) > MAX_NAME_LENGTH:
        headers[2:] = "added to baseline", "removed from candidate"
    suspects = _suspect_rows(explanation, compared.differences if compared else [])
    sides = [explanation.baseline, explanation.candidate]
    return [
        ReportTable("Experiments", headers, rows),
        ReportTable(
            "Untested differences",
            ["difference", *sides, "why untested"],
            suspects,
            is_secondary=True,
        ),
    ]


def _longer_experiments(explanation: Explanation, command: str) -> ReportLine:
    budget = explanation.advice and explanation.advice.budget
    longer = f"{command} --budget {budget:g}s" if budget else command
    return ReportLine("To test the unclear settings for longer:", code=longer)


def _advice(
    explanation: Explanation, compared: Comparison | None, command: str
) -> Iterator[ReportLine]:
    if explanation.interrupted:
        resume = shlex.join(["--resume", "--out", explanation.folder])
        yield ReportLine(
            "The search was interrupted. To continue, repeat the command with these options "
            "(before any --):",
            code=resume,
        )
    if explanation.agreement:
        return
    # `to_settle` is the advice on how to get a verdict. If the verdict differs with and without
    # heap trimming, the report's opening sentences already include that advice.
    is_already_given = compared and verdicts.depends_on_heap(compared)
    if explanation.to_settle and not _has_gap(explanation) and not is_already_given:
        yield ReportLine(explanation.to_settle)
    if explanation.unresolved and (explanation.leaves_a_gap or not explanation.causes):
        yield _longer_experiments(explanation, command)
    if compared and compared.outputs == "differ":
        yield ReportLine("Add --outputs to find out why the outputs differ.")


def _next_steps(
    explanation: Explanation, summary: Summary, timed: Comparison | None, command: str
) -> list[ReportLine]:
    if timed and not _has_gap(explanation):
        return longer_run_advice(summary, timed, command)
    if explanation.unresolved and (explanation.leaves_a_gap or not explanation.causes):
        return [_longer_experiments(explanation, command)]
    return []


def sections(explanation: Explanation, context: ReportContext) -> FirstScreen:
    summary = context.summary
    # The person who made the run repeats the command from the working folder. Any other reader
    # repeats the command from the run folder.
    command, in_folder = (
        context.explain_command(spec, explanation.baseline, explanation.candidate)
        for spec in (Path(explanation.folder, SPEC_FILE).as_posix(), SPEC_FILE)
    )
    pairs = {
        (comparison.baseline, comparison.candidate): comparison
        for comparison in summary.comparisons
    }
    compared = pairs.get((explanation.baseline, explanation.candidate))
    timed = None if explanation.agreement else compared
    claim, figures = _claim(explanation, summary, compared)
    sentences = [claim]
    sentences += (
        [*verdicts.inconclusive_range(timed), *verdicts.essential_caveats(timed)] if timed else []
    )
    if not (explanation.agreement or _has_gap(explanation)):
        bound = timed.largest_gap if timed and explanation.gap.verdict != "same" else None
        if bound and bound <= _MAX_USEFUL_BOUND:
            sentences.append(f"A gap of more than {math.ceil(bound * 100)}% is ruled out.")
        confirmed = "" if explanation.gap.verdict == "same" else "confirmed "
        sentences.append(f"There is no {confirmed}gap, so no cause is named.")
    report_sections = [
        *phases.phase_sections(timed),
        *(
            _cause_sections(explanation, compared)
            if _has_gap(explanation)
            else _cleared(explanation, compared)
        ),
        *(server_load.load_sections(summary, timed) if timed else []),
        *optional_section(SectionLabel.SCOPE, [verdicts.scope(timed)] if timed else []),
        *optional_section(SectionLabel.CAUTION, words.cautions(timed) if timed else []),
    ]
    # An investigation of speed mentions changed outputs nowhere else.
    changed, _ = changed_outputs.headline(words.most_urgent_first(summary.comparisons), False)
    return FirstScreen(
        sentences,
        report_sections,
        _tables(explanation, compared),
        author_advice=list(_advice(explanation, compared, command)),
        next_steps=_next_steps(explanation, summary, timed, in_folder),
        figures=figures,
        conclusion=_conclusion(explanation),
        warnings=[] if explanation.agreement else optional_section(SectionLabel.OUTPUTS, [changed]),
    )
