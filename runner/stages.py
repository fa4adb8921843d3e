"""Preprocessing, inference and postprocessing, timed apart inside one timed step."""

from __future__ import annotations

from typing import Any, Callable, ContextManager

from .channel import RunnerError
from .engines.base import InputTensors, LoadedModel
from .protocol import StageJob, StagesJob
from .timing import clock
from .user_code import load_file, report_errors_as


def _users_function(step: StageJob) -> Callable[..., Any]:
    module = load_file("stages", step["file"] or "")
    function: Callable[..., Any] | None = getattr(module, step["function"] or "", None)
    if not callable(function):
        raise RunnerError(f"stages: {step['name']} does not define {step['function']}().")
    return function


class StagePipeline:
    def __init__(self, job: StagesJob, engine: LoadedModel) -> None:
        self._engine = engine
        self._input = job["input"]
        steps = job["preprocess"], job["postprocess"]
        self._names = [":".join(filter(None, (s["name"], s["function"]))) for s in steps if s]
        self._before = self._step(job["preprocess"], "PREPROCESSORS")
        self._after = self._step(job["postprocess"], "POSTPROCESSORS")
        self.reset()

    def explaining(self) -> ContextManager[None]:
        """For the first pass, where a function that does not fit shows."""
        wanted = f"{self._input['dtype']} {list(self._input['shape'])}"
        return report_errors_as(
            f"stages: {', '.join(self._names)}",
            f"preprocess(image) must return {wanted}, and postprocess takes (outputs, context).",
        )

    def _step(self, step: StageJob | None, table: str) -> Callable[..., Any] | None:
        if not step:
            return None
        if step["file"]:
            return _users_function(step)
        from . import yolo

        return getattr(yolo, table)[step["name"]](self._input)  # type: ignore[no-any-return]

    def reset(self) -> None:
        present = {"preprocess": self._before, "inference": True, "postprocess": self._after}
        self.totals = {stage: 0 for stage, step in present.items() if step}

    def preprocess(self, feed: InputTensors) -> tuple[InputTensors, Any]:
        """The model's inputs, and whatever the step wants postprocessing to know."""
        if not self._before:
            return feed, None
        result = self._before(feed.get("encoded", feed))
        tensors, context = result if isinstance(result, tuple) else (result, None)
        return tensors if isinstance(tensors, dict) else {self._input["name"]: tensors}, context

    def run(self, feed: InputTensors) -> InputTensors:
        start = clock()
        tensors, context = self.preprocess(feed)
        prepared = clock()
        outputs = dict(zip(self._engine.output_names, self._engine.bind(tensors)()))
        inferred = clock()
        result = self._after(outputs, context) if self._after else None
        end = clock()
        self.totals["inference"] += inferred - prepared
        if self._before:
            self.totals["preprocess"] += prepared - start
        if self._after:
            self.totals["postprocess"] += end - inferred
        return outputs if result is None else {**outputs, "postprocess": result}
