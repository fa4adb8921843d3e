"""The report as JUnit XML: a test case for each comparison and each environment that failed."""

from xml.etree import ElementTree

from matrix.report import failures, verdicts, words
from matrix.report.text import printable
from matrix.report.view import Report

_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def _add(suite: ElementTree.Element, group: str, name: str, outcome: str, text: str) -> None:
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
    for item in summary.comparisons:
        outcome = (
            "system-out" if item.verdict in ("same", "faster") or item.not_slower else "skipped"
        )
        if item.verdict == "slower" or item.outputs == "differ":
            outcome = "failure"
        lines = [
            verdicts.standalone_verdict(item, summary.tolerance),
            f"Ratio: {words.verdict_words(item)}.",
        ]
        text = " ".join(
            [*lines, *filter(None, [item.to_settle]), *words.cautions(item), *summary.warnings]
        )
        _add(suite, item.workload, f"{item.candidate} against {item.baseline}", outcome, text)
    for environment in summary.environments:
        if environment.status != "ok":
            outcome = "error" if environment.status == "failed" else "skipped"
            error = failures.error_with_advice(environment) or ""
            _add(suite, "environments", environment.name, outcome, error)
    if summary.interrupted or not summary.comparisons:
        _add(suite, "run", "finished and compared", "skipped", report.verdict_sentences[0])
    for element in (suites, suite):
        element.set("tests", str(len(suite)))
        element.set("time", f"{summary.seconds:.3f}")
        for attribute, tag in _COUNTS.items():
            element.set(attribute, str(len(suite.findall(f"*/{tag}"))))
    ElementTree.indent(suites)
    body = ElementTree.tostring(suites, encoding="unicode")
    return f'<?xml version="1.0" encoding="utf-8"?>\n{body}\n'
