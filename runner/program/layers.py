"""Times the layers of a program's models, by replaying one frame's calls under the profilers."""

from __future__ import annotations

import traceback

from ..engines.base import InputTensors
from ..probes.layers import LayerPass
from ..protocol import LayerTimesReply, ProfileReply
from .description import within
from .models import ProgramModel


def last_frame_inputs(model: ProgramModel) -> list[InputTensors]:
    """Returns the inputs of the model's calls in the last frame that was recorded."""
    complete = [
        c for c in model.calls if c.inputs and all(a is not None for a in c.inputs.values())
    ]
    return [call.inputs for call in complete if call.frame == complete[-1].frame]


class ProgramLayers:
    """A layer pass over all models of a program, with times scaled to one frame."""

    def __init__(
        self, calls_per_frame: list[tuple[ProgramModel, float]], frame_ms: dict[str, float]
    ) -> None:
        """`frame_ms` holds a frame's time in each model.

        The key "" holds the time between models.
        """
        self._passes: list[tuple[ProgramModel, float, LayerPass]] = []
        self._unprofiled_ms = dict(frame_ms)
        for model, calls in calls_per_frame:
            if model.profiled and (feeds := last_frame_inputs(model)):
                try:
                    self._passes.append((model, calls, LayerPass(model.profiled(), feeds)))
                except Exception:
                    # The model's total time is still reported, without layers.
                    traceback.print_exc()
                    continue
                del self._unprofiled_ms[model.name]

    def __bool__(self) -> bool:
        return bool(self._passes)

    def block(self, seconds: float, warm_up: bool) -> None:
        for _, _, layer_pass in self._passes:
            layer_pass.block(seconds / len(self._passes), warm_up)

    def layers(self) -> ProfileReply:
        layers: list[LayerTimesReply] = []
        walls = []
        for model, calls, layer_pass in self._passes:
            profile = layer_pass.layers()
            walls.append([ms * calls for ms in profile["wall_ms"]])
            layers += [
                {
                    **layer,
                    "name": within(model, layer["name"]),
                    "covers": [within(model, name) for name in layer["covers"]],
                    "ms": [round(ms * calls, 5) for ms in layer["ms"]],
                }
                for layer in profile["layers"]
            ]
        unprofiled_ms = sum(self._unprofiled_ms.values())
        return {"layers": layers, "wall_ms": [sum(block) + unprofiled_ms for block in zip(*walls)]}
