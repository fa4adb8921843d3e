import itertools
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from matrix.cli.console import LiveProgress, note, say, say_json
from matrix.cli.options import AsJson
from matrix.cli.output import Force, require_free, write_file
from matrix.errors import MatrixError

if TYPE_CHECKING:
    from matrix.spec.environment import Environment


def _text(help_text: str, metavar: str) -> Any:
    return typer.Option(metavar=metavar, help=help_text)


def _environment(given: dict[str, str | None], options: list[str]) -> "Environment":
    from matrix.spec.environment import make_environment
    from matrix.spec.leaves import flatten

    settings: dict[str, Any] = {key: value for key, value in given.items() if value}
    if any("=" not in option for option in options):
        raise MatrixError("--option takes NAME=VALUE, such as graph_optimization_level=off.")
    settings |= {"launcher": "host", **({"options": options} if options else {})}
    environment = make_environment("", dict(flatten(settings, Path.cwd())), Path.cwd())
    if environment.settings.in_browser:
        raise MatrixError("a browser engine cannot be captured. Use `matrix run` and `bundle`.")
    return environment


def _free_name(environment: "Environment") -> Path:
    from matrix.spec.load import workload_name

    names = (Path(f"{workload_name(environment)}-{n}.capture.json") for n in itertools.count(1))
    return next(name for name in names if not name.exists())


def _show(path: Path, as_json: bool) -> None:
    from matrix.compare.summarize import summarize
    from matrix.report.text import columns, printable
    from matrix.report.view import build_report
    from matrix.share.capture_file import capture_as_run

    with tempfile.TemporaryDirectory() as scratch:
        summary = summarize(capture_as_run(path, Path(scratch)))
    if as_json:
        say_json({**summary.model_dump(mode="json"), "folder": None, "capture": str(path)})
        return
    workload = build_report(summary).workloads[0]
    say(
        f"{printable(workload.title)}\n\n{columns(workload.figures.headers, workload.figures.rows)}"
    )
    say(f"\nCapture: {path}. Compare it with another: matrix diff A B")


def capture(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A file, builtin:NAME or hf:OWNER/REPO/FILE.")
    ],
    out: Annotated[Path | None, _text("[default: MODEL-N.capture.json]", "FILE")] = None,
    engine: Annotated[str, _text("The runtime.", "NAME")] = "onnxruntime",
    device: Annotated[str, _text("cpu, cuda and so on.", "NAME")] = "cpu",
    threads: Annotated[str | None, _text("[default: the runtime's]", "N")] = None,
    inputs: Annotated[str | None, _text("A shape, file or folder.", "SOURCE")] = None,
    option: Annotated[list[str] | None, _text("An option of the engine.", "NAME=VALUE")] = None,
    interpreter: Annotated[str | None, _text("[default: the one running matrix]", "PYTHON")] = None,
    launches: Annotated[int, typer.Option(min=4, max=100, help="Fresh processes.")] = 8,
    script: Annotated[
        Path | None, _text("Measure nothing: write a script that does, without matrix.", "FILE")
    ] = None,
    without_model: Annotated[
        bool, typer.Option("--without-model", help="Leave the model out of the script.")
    ] = False,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Measure this Python into one file, or export a script."""
    from matrix.share.capture import capture_here, capture_script
    from matrix.workload.work import WorkMaker

    if (script and (out or interpreter)) or (without_model and not script):
        raise MatrixError("--without-model needs --script; --out and --interpreter exclude it.")
    given = {"model": model, "engine": engine, "device": device, "threads": threads}
    environment = _environment(
        {**given, "inputs": inputs, "interpreter": interpreter}, option or []
    )
    path = script or out or _free_name(environment)
    require_free(path, force)
    path.parent.mkdir(parents=True, exist_ok=True)
    work = WorkMaker(seed=0).make(environment)
    if script:
        write_file(
            script, capture_script(environment, work, launches, with_model=not without_model)
        )
        held = "the inputs" if without_model else "the model and its inputs"
        command = (
            f"python {script.name}" + f" {work.lanes[0].model.files.path.name}" * without_model
        )
        if as_json:
            say_json({"format": 1, "script": str(script)})
        else:
            say(f"Wrote {script}, which holds {held}. On the other machine: {command}")
        return
    note(f"Measuring {' '.join(environment.settings.interpreter) or sys.executable}")
    with LiveProgress() as progress:
        write_file(path, capture_here(environment, work, launches, progress))
    _show(path, as_json)
