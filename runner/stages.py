"""Preprocessing, inference and postprocessing, timed apart inside one timed step."""

from __future__ import annotations

from typing import Any, Callable, ContextManager

from .channel import Message, Refusal
from .engines.base import Engine
from .own_code import blamed_on, load_file
from .timing import clock


def _users_function(step: Message) -> Callable[..., Any]:
    function: Callable[..., Any] | None = getattr(
        load_file("stages", step["file"]), step["function"], None
    )
    if not callable(function):
        raise Refusal(f"stages: {step['name']} does not define {step['function']}().")
    return function


class Pipeline:
    def __init__(self, job: Message, engine: Engine) -> None:
        self._engine = engine
        self._input = job["stages"]["input"]
        steps = (job["stages"].get(stage) for stage in ("preprocess", "postprocess"))
        self._names = [":".join(filter(None, (s["name"], s.get("function")))) for s in steps if s]
        self._before = self._step(job["stages"].get("preprocess"), "PREPROCESSORS")
        self._after = self._step(job["stages"].get("postprocess"), "POSTPROCESSORS")
        self.reset()

    def explaining(self) -> ContextManager[None]:
        """For the first pass, where a function that does not fit shows."""
        wanted = f"{self._input['dtype']} {list(self._input['shape'])}"
        return blamed_on(
            f"stages: {', '.join(self._names)}",
            f"preprocess(image) must return {wanted}, and postprocess takes (outputs, context).",
        )

    def _step(self, step: Message | None, table: str) -> Callable[..., Any] | None:
        if not step:
            return None
        if "file" in step:
            return _users_function(step)
        from . import yolo

        return getattr(yolo, table)[step["name"]](self._input)  # type: ignore[no-any-return]

    def reset(self) -> None:
        present = {"preprocess": self._before, "inference": True, "postprocess": self._after}
        self.totals = {stage: 0 for stage, step in present.items() if step}

    def preprocess(self, feed: Message) -> tuple[Message, Any]:
        """The model's inputs, and whatever the step wants postprocessing to know."""
        if not self._before:
            return feed, None
        result = self._before(feed.get("encoded", feed))
        tensors, context = result if isinstance(result, tuple) else (result, None)
        return tensors if isinstance(tensors, dict) else {self._input["name"]: tensors}, context

    def run(self, feed: Message) -> Message:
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
