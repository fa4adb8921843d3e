"""Defines the command `matrix doctor`."""

import dataclasses
from typing import Annotated

import typer

from matrix.cli.console import LiveProgress, print_json, print_result
from matrix.cli.options import AsJson
from matrix.errors import ExitCode, MatrixError


def doctor(
    python: Annotated[
        str | None,
        typer.Argument(
            help="A Python or a virtualenv whose runtimes are checked for CUDA, if the machine has "
            "a GPU. Default: the active virtualenv, or the project's.",
            metavar="[PYTHON]",
            show_default=False,
        ),
    ] = None,
    gpu: Annotated[
        bool,
        typer.Option("--gpu", help="Run one inference on the GPU in a container, step by step."),
    ] = False,
    as_json: AsJson = False,
) -> int:
    """Check Docker, GPU passthrough and sources of noise."""
    from matrix.doctor.gpu_trial import GpuTrial
    from matrix.doctor.python_gpu import python_gpu_checks, python_to_check
    from matrix.doctor.survey import DAEMON_CHECK, diagnose, survey_machine
    from matrix.report.text import format_columns

    if gpu and python:
        raise MatrixError("--gpu checks a container, not a Python. Leave out one of the two.")
    python = python_to_check(python)
    with LiveProgress() as progress:
        if gpu:
            findings = GpuTrial(progress).run_checks()
        else:
            survey = survey_machine()
            findings = diagnose(survey)
            findings += python_gpu_checks(python) if python and survey.gpus else ()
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
