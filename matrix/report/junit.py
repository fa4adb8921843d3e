"""Renders a report as JUnit XML, with a test case for each comparison and failed environment."""

from xml.etree import ElementTree

from matrix.report import failures, verdicts, words
from matrix.report.text import printable
from matrix.report.view import Report

_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def _add_test_case(
    suite: ElementTree.Element, group: str, name: str, outcome: str, text: str
) -> None:
    case = ElementTree.SubElement(
        suite, "testcase", classname=printable(group), name=printable(name)
    )
    detail = ElementTree.SubElement(case, outcome)
    detail.text = printable(text)
    if outcome != "system-out":
        detail.set("message", detail.text)


def render_junit(report: Report) -> str:
    summary = report.summary
    suites = ElementTree.Element("testsuites", name="matrix")
    suite = ElementTree.SubElement(suites, "testsuite", name="matrix")
    for comparison in summary.comparisons:
        outcome = (
            "system-out"
            if comparison.verdict in ("same", "faster") or comparison.not_slower
            else "skipped"
        )
        if comparison.verdict == "slower" or comparison.outputs == "differ":
            outcome = "failure"
        lines = [
            verdicts.standalone_verdict(comparison, summary.tolerance),
            f"Ratio: {words.verdict_words(comparison)}.",
        ]
        text = " ".join(
            [
                *lines,
                *filter(None, [comparison.to_settle]),
                *words.cautions(comparison),
                *summary.warnings,
            ]
        )
        _add_test_case(
            suite,
            comparison.workload,
            f"{comparison.candidate} against {comparison.baseline}",
            outcome,
            text,
        )
    for environment in summary.environments:
        if environment.status != "ok":
            outcome = "error" if environment.status == "failed" else "skipped"
            error = failures.error_with_advice(environment) or ""
            _add_test_case(suite, "environments", environment.name, outcome, error)
    if summary.interrupted or not summary.comparisons:
        _add_test_case(
            suite, "run", "finished and compared", "skipped", report.verdict_sentences[0]
        )
    for element in (suites, suite):
        element.set("tests", str(len(suite)))
        element.set("time", f"{summary.seconds:.3f}")
        for attribute, tag in _COUNTS.items():
            element.set(attribute, str(len(suite.findall(f"*/{tag}"))))
    ElementTree.indent(suites)
    body = ElementTree.tostring(suites, encoding="unicode")
    return f'<?xml version="1.0" encoding="utf-8"?>\n{body}\n'
