import json
import os
from pathlib import Path
from typing import Annotated

import typer

from matrix.cli.console import say, say_json
from matrix.cli.options import AsJson
from matrix.cli.output import Force, require_free

_IR_OF_OLD_RELEASE = 10
_SPEC = """\
model: {model}
engine: onnxruntime     # or opencv
{inputs}
# Every combination of these lists is one environment. The first is the baseline.
matrix:
{axes}  # python: [3.10, 3.12]

# Or name them:
# environments:
#   mine: {{launcher: host, interpreter: python}}
#   container: {{cpus: 2}}
"""


def init(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A file, builtin:NAME or hf:OWNER/REPO/FILE.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The spec to write.")] = Path(
        "matrix.yaml"
    ),
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Write a starting spec for a model."""
    from matrix.spec.environment import make_environment
    from matrix.workload.model import read_proto
    from matrix.workload.work import WorkMaker

    require_free(out, force)
    environment = make_environment("", {"model": model, "launcher": "host"}, Path.cwd())
    lane = WorkMaker(seed=0).make(environment).lanes[0]
    path = lane.model.files.path
    if Path(model).exists():
        model = Path(os.path.relpath(model, out.parent)).as_posix()
    shown = json.dumps(lane.inputs.descriptions[0])[1:-1]
    inputs = f"# inputs: photo.jpg     # or a .npy, or shapes. Without it, random: {shown}\n"
    active, offered = "onnxruntime: [1.20.1, latest]", "threads: [1, 2]"
    if path.suffix.lower() == ".onnx" and read_proto(path).ir_version > _IR_OF_OLD_RELEASE:
        active, offered = offered, "onnxruntime: [1.23.2, latest]"
    axes = f"  {active}\n  # {offered}\n"
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(
        _SPEC.format(model=json.dumps(model, ensure_ascii=False), inputs=inputs, axes=axes), "utf-8"
    )
    if as_json:
        say_json({"format": 1, "spec": str(out)})
    else:
        say(f"Wrote {out}. Next: matrix run {out}")
