"""Defines the command `matrix capture`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from matrix.cli.console import LiveProgress, print_json, print_result
from matrix.cli.options import AsJson
from matrix.cli.output import ForceOption, require_can_write
from matrix.errors import MatrixError


def _option(help_text: str, metavar: str) -> Any:
    return typer.Option(metavar=metavar, help=help_text)


def capture(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A file, builtin:NAME or hf:OWNER/REPO/FILE.")
    ],
    out: Annotated[
        Path | None, _option("The file to write. [default: MODEL-N.capture.json]", "FILE")
    ] = None,
    engine: Annotated[
        str | None, _option("The runtime. [default: the first that reads the model]", "NAME")
    ] = None,
    device: Annotated[str, _option("The device, such as cpu or cuda.", "NAME")] = "cpu",
    threads: Annotated[
        str | None, _option("The thread count. [default: the runtime's]", "N")
    ] = None,
    inputs: Annotated[str | None, _option("The inputs: a shape, file or folder.", "SOURCE")] = None,
    option: Annotated[list[str] | None, _option("An option of the engine.", "NAME=VALUE")] = None,
    interpreter: Annotated[
        str | None,
        _option("The Python to measure. [default: the Python that runs matrix]", "PYTHON"),
    ] = None,
    launches: Annotated[
        int, typer.Option(min=4, max=100, help="The number of fresh processes to time.")
    ] = 8,
    script: Annotated[
        Path | None, _option("Only write a script that measures without matrix.", "FILE")
    ] = None,
    without_model: Annotated[
        bool, typer.Option("--without-model", help="Leave the model out of the script.")
    ] = False,
    force: ForceOption = False,
    as_json: AsJson = False,
) -> None:
    """Measure a model in this Python, or export a script."""
    from matrix.share import capture as captures

    if (script and (out or interpreter)) or (without_model and not script):
        raise MatrixError(
            "--without-model needs --script, and --script cannot be used with --out or "
            "--interpreter."
        )
    flags = {"model": model, "engine": engine, "device": device, "threads": threads}
    environment = captures.environment_from_flags(
        {**flags, "inputs": inputs, "interpreter": interpreter}, option or []
    )
    path = script or out or captures.unused_capture_path(environment)
    require_can_write(path, force)
    path.parent.mkdir(parents=True, exist_ok=True)
    if script:
        text = captures.export_script(environment, launches, script, with_model=not without_model)
        result: dict[str, Any] = {"format": 1, "script": str(script)}
    else:
        with LiveProgress() as progress:
            summary, text = captures.capture_locally(environment, launches, path, progress)
        result = {**summary.model_dump(mode="json"), "folder": None, "capture": str(path)}
    if as_json:
        print_json(result)
    else:
        print_result(text)
