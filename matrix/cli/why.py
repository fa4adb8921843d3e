from typing import Annotated

import typer

from matrix.cli.console import say, say_json
from matrix.cli.investigate import Outputs, investigating
from matrix.cli.options import AsJson, Budget, OutFolder, announced_launcher, with_budget
from matrix.errors import Exit, MatrixError


def why(
    fast: Annotated[
        str,
        typer.Argument(
            metavar="FAST",
            help="A Python or a virtualenv, an image, a Dockerfile, a compose file, a container, "
            "a quoted `docker run` line, a file of packages, or KEY=VALUE.",
        ),
    ],
    slow: Annotated[str, typer.Argument(metavar="SLOW", help="Likewise.")],
    program: Annotated[
        list[str] | None,
        typer.Argument(metavar="[-- python app.py ARGS]", help="Your program, run as it is."),
    ] = None,
    model: Annotated[
        str | None, typer.Option("--model", metavar="MODEL", help="In place of a program.")
    ] = None,
    shared: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="A setting for both. Repeat it for each."),
    ] = None,
    outputs: Outputs = False,
    budget: Budget = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with the last one, or with --out.")
    ] = False,
    out: OutFolder = None,
    as_json: AsJson = False,
) -> int:
    """Find out why your program is slower in one environment than in another."""
    if bool(program) == bool(model):
        raise MatrixError(
            "name two environments, and then one thing to run: either `-- python app.py ARGS` or "
            "`--model FILE.onnx`."
        )
    from matrix.investigate.why import explain_why, why_spec
    from matrix.report.files import conclude_why
    from matrix.spec.assignments import settings_in

    work = {"program": program} if program else {"model": model}
    spec = why_spec(fast, slow, {**work, **settings_in(shared or [])}, announced_launcher)
    with investigating(as_json) as progress:
        found = explain_why(with_budget(spec, budget), out, progress, resume, outputs)
    summary, text = conclude_why(found)
    if as_json:
        say_json(
            found.model_dump(mode="json") | summary.model_dump(mode="json", include={"comparisons"})
        )
    else:
        say(text)
    return Exit.INTERRUPTED if found.interrupted else Exit.DONE
