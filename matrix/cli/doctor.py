import dataclasses
from typing import Annotated

import typer

from matrix.cli.console import LiveProgress, say, say_json
from matrix.cli.options import AsJson
from matrix.errors import Exit


def doctor(
    gpu: Annotated[
        bool,
        typer.Option("--gpu", help="Run one inference on the GPU in a container, step by step."),
    ] = False,
    as_json: AsJson = False,
) -> int:
    """Check Docker, GPU passthrough and sources of noise."""
    from matrix.doctor.gpu_trial import GpuTrial
    from matrix.doctor.survey import DAEMON_CHECK, diagnose, examine
    from matrix.report.text import columns

    with LiveProgress() as progress:
        findings = GpuTrial(progress).findings() if gpu else diagnose(examine())
    if as_json:
        say_json({"format": 1, "findings": [dataclasses.asdict(finding) for finding in findings]})
    else:
        rows, amiss = [], "failed" if gpu else "warning"
        for finding in findings:
            title = "docker" if finding.check == DAEMON_CHECK else finding.check
            rows.append([amiss if finding.fix else "ok", title, finding.found])
            rows += [["", "", f"Fix: {finding.fix}"]] if finding.fix else []
        say(columns([], rows))
    return Exit.ENVIRONMENT_FAILED if gpu and findings[-1].fix else Exit.DONE
