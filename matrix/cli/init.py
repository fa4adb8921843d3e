"""Defines the command `matrix init`."""

from pathlib import Path
from typing import Annotated

import typer

from matrix.cli.console import print_json, print_result
from matrix.cli.options import AsJson
from matrix.cli.output import ForceOption, require_can_write, write_file
from matrix.errors import MatrixError


def init(
    source: Annotated[
        str,
        typer.Argument(
            metavar="FROM",
            help="A model (a file, builtin:NAME or hf:OWNER/REPO/FILE), a script, a Dockerfile, "
            "a compose file, a Kubernetes manifest, a quoted `docker run` line, "
            "a requirements or lock file, "
            "or a project's folder.",
        ),
    ],
    program: Annotated[
        list[str] | None,
        typer.Argument(metavar="[-- ARGS]", help="A script's arguments, or the program to run."),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(
            "--model", metavar="MODEL", help="The model to run, if FROM is not a model or a script."
        ),
    ] = None,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The spec to write.")] = Path(
        "matrix.yaml"
    ),
    force: ForceOption = False,
    as_json: AsJson = False,
) -> None:
    """Write a spec to start from."""
    from matrix.spec.deployments.run_command import has_docker_run
    from matrix.spec.file_names import require_utf8
    from matrix.workload.model_spec import render_model_spec
    from matrix.workload.project_spec import (
        NOTE_PREFIX,
        is_project_file,
        reject_unknown_text_file,
        render_project_spec,
    )

    require_utf8(source, model, *program or ())
    require_can_write(out, force)
    if not (is_project := is_project_file(source)):
        reject_unknown_text_file(source)
    is_script = source.lower().endswith(".py") and not has_docker_run(source)
    if is_project and not (model and (program or is_script)):
        text = render_project_spec(source, model, program or [], out.parent)
    elif model or program:
        raise MatrixError("a spec runs one thing: a model or a program. Name only one.")
    else:
        text = render_model_spec(source, out.parent)
    require_utf8(*text.split())
    write_file(out, text)
    if as_json:
        print_json({"format": 1, "spec": str(out)})
    else:
        remarks = (
            line[len(NOTE_PREFIX) :] for line in text.splitlines() if line.startswith(NOTE_PREFIX)
        )
        print_result("\n".join([*remarks, f"Wrote {out}. Next: matrix run {out}"]))
