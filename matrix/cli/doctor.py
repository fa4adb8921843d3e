import dataclasses

from matrix.cli.console import say, say_json
from matrix.cli.options import AsJson


def doctor(as_json: AsJson = False) -> None:
    """Check the engine, GPU passthrough and sources of noise."""
    from matrix.launch.diagnosis import diagnose, examine
    from matrix.report.text import columns

    findings = diagnose(examine())
    if as_json:
        say_json({"format": 1, "findings": [dataclasses.asdict(finding) for finding in findings]})
        return
    rows = []
    for finding in findings:
        rows.append(["warning" if finding.fix else "ok", finding.check, finding.found])
        rows += [["", "", f"Fix: {finding.fix}"]] * bool(finding.fix)
    say(columns([], rows))
