"""Defines the command `matrix why`."""

from pathlib import Path
from typing import Annotated

import typer

from matrix.cli.console import print_json, print_result
from matrix.cli.investigate import OutputsOption, investigation_progress
from matrix.cli.options import (
    AsJson,
    BudgetOption,
    OutFolder,
    default_launcher_with_note,
    with_budget,
)
from matrix.cli.standard_input import save_piped_input
from matrix.errors import MatrixError


def why(
    fast: Annotated[
        str,
        typer.Argument(
            metavar="FAST",
            help="The fast environment: a Python or a virtualenv, an image, a Dockerfile, "
            "a compose file, a container, "
            "a quoted `docker run` line, a requirements or lock file, or KEY=VALUE.",
        ),
    ],
    slow: Annotated[
        str,
        typer.Argument(metavar="SLOW", help="The slow environment, in any form that FAST accepts."),
    ],
    program: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[-- python app.py ARGS]", help="Your program, which is run unchanged."
        ),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option("--model", metavar="MODEL", help="A model to run instead of a program."),
    ] = None,
    shared: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="A setting for both environments. Can be repeated."
        ),
    ] = None,
    allow_writes: Annotated[
        bool,
        typer.Option("--allow-writes", help="Let the program change your files, in every launch."),
    ] = False,
    allow_network: Annotated[
        bool,
        typer.Option("--allow-network", help="Let the program use the network, in every launch."),
    ] = False,
    outputs: OutputsOption = False,
    budget: BudgetOption = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Continue the last search, or the search in --out.")
    ] = False,
    out: OutFolder = None,
    as_json: AsJson = False,
) -> int:
    """Find out why your program is slower in one environment."""
    if bool(program) == bool(model):
        raise MatrixError(
            "name two environments, and then one thing to run: either `-- python app.py ARGS` or "
            "`--model FILE.onnx`."
        )
    from matrix.investigate.why import explain_why, why_spec
    from matrix.report.files import report_run
    from matrix.results.run_folder import SPEC_FILE, RunFolder
    from matrix.spec.assignments import parse_settings

    settings = parse_settings(shared or [])
    work: dict[str, object] = {"program": program} if program else {"model": model}
    allowed = {"allow_writes": allow_writes, "allow_network": allow_network}
    if any(allowed.values()) and not (program or "command" in settings):
        raise MatrixError("--allow-writes and --allow-network apply to a program, not a model.")
    section = "program" if program else "command"
    work |= {f"{section}.{name}": True for name, is_allowed in allowed.items() if is_allowed}
    if program and "program.stdin" not in settings and (piped := save_piped_input()):
        work["program.stdin"] = piped
    spec = why_spec(fast, slow, {**work, **settings}, default_launcher_with_note)
    with investigation_progress(as_json) as progress:
        explanation = explain_why(with_budget(spec, budget), out, progress, resume, outputs)
    run = RunFolder.open(Path(explanation.folder))
    summary, text = report_run(run, explanation, is_brief=True)
    if as_json:
        print_json(
            explanation.model_dump(mode="json")
            | summary.model_dump(mode="json", include={"comparisons"})
        )
    else:
        print_result(f"{text}    Spec: {run.folder / SPEC_FILE}")
    return explanation.exit_code(check=False)
