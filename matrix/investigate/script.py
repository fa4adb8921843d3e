"""The stand-alone script that goes with an extracted model."""

import pprint
from typing import Any

from matrix import secrets
from matrix.compare.summary import Difference
from matrix.investigate.fixes import fix_for
from matrix.spec.environment import Environment
from matrix.templating import render

ENGINES = ("onnxruntime", "opencv", "openvino")
_SET_BY_SCRIPT = ("engine", "device", "threads", "ssbd", "options", "env")
_NOT_NEEDED = ("launcher", "model", "inputs", "interpreter", "machine", "precision")
_BINDING = ("io_binding", "enable_cuda_graph", "trt_cuda_graph_enable")


def _side(environment: Environment, ssbd: str | None, prepare: list[str]) -> dict[str, Any]:
    settings = environment.settings
    variables = {name: value for name, value in settings.env.items() if not secrets.is_secret(name)}
    side = {**settings.model_dump(include={*_SET_BY_SCRIPT}), "env": variables, "prepare": prepare}
    side["ssbd"] = ssbd == "on" if ssbd else settings.ssbd
    if settings.engine == "openvino" and settings.precision:
        side["options"] = {**side["options"], "inference_precision_hint": "f32"}
    return {key: value for key, value in side.items() if value not in (None, {}, [])}


def render_script(
    pair: tuple[Environment, Environment], differences: list[Difference], outputs: bool
) -> str | None:
    engines = sorted({side.settings.engine for side in pair})
    if not set(engines) <= set(ENGINES):
        return None
    by_hand = [
        d for d in differences
        if (d.source == "setting" or (d.likely and d.key.startswith("packages.")))
        and d.key.partition(".")[0] not in (*_SET_BY_SCRIPT, *_NOT_NEEDED)
    ]  # fmt: skip
    ssbd = next((d for d in differences if d.key == "ssbd"), None)
    sides = {}
    for role, environment in zip(("baseline", "candidate"), pair, strict=True):
        values = {getattr(d, role) for d in by_hand if d.key.startswith("packages.")}
        steps = [
            fix_for(d.key, getattr(d, role))
            for d in by_hand
            # A runtime's setting and the package that it chose are one step.
            if d.key.startswith("packages.") or getattr(d, role) not in values
            if getattr(d, role) is not None
        ]
        sides[role] = _side(environment, getattr(ssbd, role, None), steps)
    return render(
        "extract/repro.py.j2",
        sides=pprint.pformat(sides, width=92, sort_dicts=False),
        engines=engines,
        uses={key for side in sides.values() for key in side},
        outputs=outputs,
        binds=any(name in _BINDING for side in pair for name in side.settings.options),
    )
