"""The report as text for a terminal: one screen, or everything."""

import shlex
from collections.abc import Iterator

from matrix.report import broken, differs, screen, where, words
from matrix.report.findings.comparison import details
from matrix.report.overview import DOZEN
from matrix.report.pieces import Answer, Point, Table, Topic, point
from matrix.report.text import columns, printable
from matrix.report.view import Report

# The labels that keep their room longest, and in this order. The others follow as they come.
_NEEDED = (
    *(Topic.FAILED, Topic.SKIPPED, Topic.OUTPUTS, Topic.UPGRADE, Topic.CAUSE, Topic.FIX),
    *(Topic.SECURITY, Topic.AXIS, Topic.WHERE, Topic.CAUTION, Topic.HOW, Topic.NEXT),
    *(Topic.ACCEPT, Topic.SCOPE),
)
# A command ends with a line of paths, and this with one that says how to see the rest.
_CLOSING_LINES = 3
_FEW = 3
_BEFORE_FIGURES = " " * 6


def _points(report: Report, answer: Answer) -> list[Point]:
    """Advice to the author joins the next steps."""
    steps, others = answer.split_next_steps()
    return [
        *broken.missing_results(report.shown),
        *others,
        *point("Note", report.notes),
        *point(Topic.NEXT, [*steps, *answer.advice]),
    ]


def _closer_look(report: Report) -> list[Table]:
    """The tables that this kind of run is made for."""
    if report.is_pasted:
        [found] = report.comparisons
        return [where.operator_table(found), where.layer_table(found)]
    extras = [table for workload in report.workloads[:1] for table in workload.extras]
    return [] if report.investigation else [table for table in extras if not table.is_lesser]


def _sentences(answer: Answer) -> list[str]:
    """Figures that have no room beside their sentence go below it together."""
    sentences = answer.sentences_with_figures(_BEFORE_FIGURES)
    if answer.figures and len(sentences[0]) > screen.WIDTH:
        sentences[:1] = answer.sentences[0], answer.figures
    return sentences


def _one_screen(report: Report, answer: Answer, is_brief: bool) -> str:
    def blocks(tables: list[Table]) -> list[screen.ScreenPart]:
        return [screen.of_table(table) for table in tables if table.rows]

    title = screen.of_sentences([] if is_brief else [report.title])
    warnings = list(map(screen.of_point, answer.warnings))
    sentences = screen.of_sentences(_sentences(answer))
    points = {own.label: screen.of_point(own) for own in _points(report, answer)}
    needed = [points[label] for label in _NEEDED if label in points]
    results = blocks([] if report.investigation else report.overviews)
    experiments = [table for table in answer.tables if not (is_brief or table.is_lesser)]
    closer = blocks([*experiments, *_closer_look(report)])
    is_single = len(report.workloads) == 1 and not report.investigation
    figures = blocks([report.workloads[0].figures] if is_single else [])
    paragraphs = [
        [title],
        warnings,
        [sentences],
        *([own] for own in results),
        list(points.values()),
    ]
    paragraphs += [[own] for own in (*closer, *figures)]
    fitted = screen.Screen(paragraphs, screen.LINES - _CLOSING_LINES)
    fitted.grant([sentences, *warnings, title], 1)
    fitted.grant([sentences])
    fitted.grant(results, DOZEN)
    fitted.grant(needed, 1)
    # A breakdown that is cut short no longer adds up.
    fitted.grant([part for label, part in points.items() if label == Topic.WHERE])
    fitted.grant([*warnings, *needed], _FEW)
    fitted.grant(list(points.values()), 1)
    fitted.grant(closer, DOZEN, least=_FEW)
    fitted.grant([*warnings, *points.values(), *results, *closer])
    fitted.grant(figures, least=screen.LINES)
    is_whole = fitted.is_whole and len(report.comparisons) < 2 and not report.names.legend.rows
    return f"{fitted.text}\n" + ("" if is_whole else f"\n{_for_the_rest(report)}")


def _for_the_rest(report: Report) -> str:
    command = shlex.join(["matrix", "report", report.stored_at, "--all"])
    is_stored = report.stored_at and len(command) < screen.WIDTH - 12
    return f"Everything: {command}" if is_stored else "Add --all for everything."


def _whole(points: list[Point]) -> str:
    return "\n".join(line for own in points for line in screen.point_lines(own))


def _tables(*tables: Table) -> Iterator[str]:
    return (columns(table.headers, table.rows) for table in tables if table.rows)


def _everything(report: Report, answer: Answer) -> Iterator[str]:
    yield printable(report.title)
    yield _whole(answer.warnings)
    yield "\n".join(map(printable, answer.sentences_with_figures(_BEFORE_FIGURES)))
    yield _whole(_points(report, answer))
    yield from _tables(*answer.tables, report.names.legend)
    for workload in report.workloads:
        yield from _tables(workload.overview, workload.figures, *workload.extras)
    for found in report.comparisons:
        heading = f"{found.candidate} on {found.workload}: {words.verdict_words(found)}"
        yield printable(heading)
        yield _whole([*details(found), *point("Layers", where.remarks(found))])
        yield from _tables(
            where.operator_table(found), where.layer_table(found), differs.table(found)
        )
    logs = [f"{item.name}: {item.log}" for item in report.shown.environments if item.log]
    yield _whole([*point("Inputs", report.inputs), *point("Logs", logs)])


def render_text(
    report: Report, spec: str | None = None, everything: bool = False, is_brief: bool = False
) -> str:
    """With `spec`, a gap comes with the command that finds its cause.

    A brief one, as `why` prints it, has no title and no table of experiments.
    """
    answer = report.answer(spec)
    if everything:
        return "\n\n".join(filter(None, _everything(report, answer)))
    return _one_screen(report, answer, is_brief)
