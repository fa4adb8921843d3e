"""Runs preprocessing, inference and postprocessing as one step, and times each stage."""

from __future__ import annotations

from typing import Any, Callable, ContextManager

from .channel import RunnerError
from .engines.base import InputTensors, LoadedModel
from .protocol import StageJob, StagesJob
from .timing import clock
from .user_code import load_file, report_errors_as


def _load_user_function(stage: StageJob) -> Callable[..., Any]:
    module = load_file("stages", stage["file"] or "")
    function: Callable[..., Any] | None = getattr(module, stage["function"] or "", None)
    if not callable(function):
        raise RunnerError(f"stages: {stage['name']} does not define {stage['function']}().")
    return function


class StagePipeline:
    """A model with its stages. `totals` holds each stage's nanoseconds since the last `reset`."""

    def __init__(self, job: StagesJob, engine: LoadedModel) -> None:
        self._engine = engine
        self._input = job["input"]
        stages = job["preprocess"], job["postprocess"]
        self._names = [":".join(filter(None, (s["name"], s["function"]))) for s in stages if s]
        self._preprocessor = self._stage_function(job["preprocess"], "PREPROCESSORS")
        self._postprocessor = self._stage_function(job["postprocess"], "POSTPROCESSORS")
        self.reset()

    def explain_errors(self) -> ContextManager[None]:
        """Returns a context that explains errors from a stage function that does not fit.

        Such errors appear in the first pass over the inputs, so only that pass needs the context.
        """
        expected_tensor = f"{self._input['dtype']} {list(self._input['shape'])}"
        return report_errors_as(
            f"stages: {', '.join(self._names)}",
            f"preprocess(image) must return {expected_tensor}, and postprocess takes "
            "(outputs, context).",
        )

    def _stage_function(self, stage: StageJob | None, table: str) -> Callable[..., Any] | None:
        if not stage:
            return None
        if stage["file"]:
            return _load_user_function(stage)
        from . import yolo

        return getattr(yolo, table)[stage["name"]](self._input)  # type: ignore[no-any-return]

    def reset(self) -> None:
        present = {
            "preprocess": self._preprocessor,
            "inference": True,
            "postprocess": self._postprocessor,
        }
        self.totals = {stage: 0 for stage, function in present.items() if function}

    def preprocess(self, feed: InputTensors) -> tuple[InputTensors, Any]:
        """Returns the model's inputs, and the context that is passed to postprocessing."""
        if not self._preprocessor:
            return feed, None
        result = self._preprocessor(feed.get("encoded", feed))
        tensors, context = result if isinstance(result, tuple) else (result, None)
        return tensors if isinstance(tensors, dict) else {self._input["name"]: tensors}, context

    def run(self, feed: InputTensors) -> InputTensors:
        start = clock()
        tensors, context = self.preprocess(feed)
        prepared = clock()
        outputs = dict(zip(self._engine.output_names, self._engine.bind(tensors)()))
        inferred = clock()
        result = self._postprocessor(outputs, context) if self._postprocessor else None
        end = clock()
        self.totals["inference"] += inferred - prepared
        if self._preprocessor:
            self.totals["preprocess"] += prepared - start
        if self._postprocessor:
            self.totals["postprocess"] += end - inferred
        return outputs if result is None else {**outputs, "postprocess": result}
