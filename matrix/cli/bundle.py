"""Defines the command `matrix bundle`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from matrix.cli.console import print_json, print_result
from matrix.cli.options import AsJson
from matrix.cli.output import ForceOption, require_can_write

if TYPE_CHECKING:
    from matrix.spec.traits import FileKind


def bundle(
    path: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The zip file to write. [default: RUN.zip]")
    ] = None,
    with_model: Annotated[
        bool,
        typer.Option("--with-model", help="Add the model. A model from `extract` is always added."),
    ] = False,
    with_inputs: Annotated[
        bool, typer.Option("--with-inputs", help="Add input files, and the output tensors.")
    ] = False,
    with_sources: Annotated[
        bool, typer.Option("--with-sources", help="Add wheels, programs and source folders.")
    ] = False,
    force: ForceOption = False,
    as_json: AsJson = False,
) -> None:
    """Pack a run into a zip file to share. Personal names and credentials are left out."""
    from matrix.results.run_folder import RunFolder
    from matrix.share.bundle import bundle_text, make_bundle

    run = RunFolder.open(path)
    folder = path if path.name not in ("", "..") else path.resolve()
    out = out or folder.with_name(f"{folder.name}.zip")
    require_can_write(out, force)
    included: dict[FileKind, bool] = {
        "model": with_model,
        "inputs": with_inputs,
        "sources": with_sources,
    }
    bundled = make_bundle(run, out, {kind for kind, wanted in included.items() if wanted})
    if as_json:
        listed = {"files": list(bundled.sizes), "left_out": [*bundled.left_out, *bundled.withheld]}
        print_json({"format": 1, "bundle": str(out), **listed, "warnings": bundled.warnings})
    else:
        print_result(bundle_text(bundled, out))
