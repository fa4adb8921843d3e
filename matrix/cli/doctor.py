"""Defines the command `matrix doctor`."""

import dataclasses
from typing import Annotated

import typer

from matrix.cli.console import LiveProgress, print_json, print_result
from matrix.cli.options import AsJson
from matrix.errors import ExitCode


def doctor(
    gpu: Annotated[
        bool,
        typer.Option("--gpu", help="Run one inference on the GPU in a container, step by step."),
    ] = False,
    as_json: AsJson = False,
) -> int:
    """Check Docker, GPU passthrough and sources of noise."""
    from matrix.doctor.gpu_trial import GpuTrial
    from matrix.doctor.survey import DAEMON_CHECK, diagnose, survey_machine
    from matrix.report.text import format_columns

    with LiveProgress() as progress:
        findings = GpuTrial(progress).run_checks() if gpu else diagnose(survey_machine())
    if as_json:
        print_json({"format": 1, "findings": [dataclasses.asdict(finding) for finding in findings]})
    else:
        rows, problem_label = [], "failed" if gpu else "warning"
        for finding in findings:
            title = "docker" if finding.check == DAEMON_CHECK else finding.check
            rows.append([problem_label if finding.fix else "ok", title, finding.found])
            rows += [["", "", f"Fix: {finding.fix}"]] if finding.fix else []
        print_result(format_columns([], rows))
    return ExitCode.ENVIRONMENT_FAILED if gpu and findings[-1].fix else ExitCode.DONE
