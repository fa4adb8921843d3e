"""Renders the spec that `matrix init` writes for a model."""

import json
import os
from pathlib import Path

from matrix.engines import ENGINES, engines_that_read, model_format_of
from matrix.spec.environment import make_environment
from matrix.spec.launchers import HOST_LAUNCHER
from matrix.workload.model import is_local, load_model
from matrix.workload.work_files import WorkFilesBuilder

_SPEC_TEMPLATE = """\
model: {model}
engine: {engine}{others}
{inputs}

# Every combination of these lists is one environment. The first one is the baseline.
matrix:
  {axis}
  # {other_axis}
  # python: [3.10, 3.12]

# Or list the environments by name:
# environments:
#   mine: {{launcher: host, interpreter: python}}
#   container: {{cpus: 2}}
"""


def render_model_spec(model: str, folder: Path) -> str:
    """Returns the text of a spec that will be saved in `folder`. Reading the model also
    checks it.
    """
    engine, *other_engines = engines_that_read(model_format_of(model))
    flat_settings = {"model": model, "engine": engine, "launcher": HOST_LAUNCHER}
    environment = make_environment("", flat_settings, Path.cwd())
    model_file = load_model(environment.settings.models[0])
    if model_file.inputs is None:
        inputs = "inputs: 1x3x224x224     # the model declares no inputs: give a shape or a .npz"
    else:
        description = WorkFilesBuilder(seed=0).make(environment).streams[0].inputs.descriptions[0]
        escaped = json.dumps(description)[1:-1]
        inputs = f"# inputs: photo.jpg     # or a .npy, or shapes. Without it, random: {escaped}"
    if is_local(model):
        model = Path(os.path.relpath(model, folder)).as_posix()
    axis, other_axis = ENGINES[engine].initial_matrix_axes(model_file.files.path)
    return _SPEC_TEMPLATE.format(
        model=json.dumps(model, ensure_ascii=False),
        engine=engine,
        others=f"     # or {', '.join(other_engines)}" if other_engines else "",
        inputs=inputs,
        axis=axis,
        other_axis=other_axis,
    )
