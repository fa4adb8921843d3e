"""The environments of a matrix mostly have the same layers, so the last answer often serves."""

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from matrix.results.manifest import Node
from matrix.results.samples import Layer

Answer = TypeVar("Answer")
Layered = tuple[Sequence[Node], Sequence[Layer]]


class LastAnswer(Generic[Answer]):
    """Wraps a function of graphs and their layers that does not look at the layers' times."""

    def __init__(self, function: Callable[[Sequence[Layered]], Answer]) -> None:
        self._function = function
        self._last: tuple[object, Answer] | None = None

    def __call__(self, sides: Sequence[Layered]) -> Answer:
        key = [(graph, [(i.name, i.op, i.covers) for i in layers]) for graph, layers in sides]
        if not self._last or self._last[0] != key:
            self._last = key, self._function(sides)
        return self._last[1]
