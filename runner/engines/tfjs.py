from __future__ import annotations

import collections
from typing import Iterator

from . import browser
from .base import LayerTime


class TensorFlowJSModel(browser.BrowserModel):
    def _layers(self, kernels: list[tuple[str, float]]) -> Iterator[LayerTime]:
        """The profile names no graph nodes, so a kernel is known by its place among its kind."""
        provider = "WebGL" if self._about["backend"] == "webgl" else "CPU"
        seen: collections.Counter[str] = collections.Counter()
        for kernel, ms in kernels:
            # An operation with a gradient of its own is listed again, around its kernels.
            if kernel.endswith("__op"):
                continue
            seen[kernel] += 1
            yield LayerTime(f"{kernel} #{seen[kernel]}", kernel, provider, ms)

    def profiled_runs(self) -> list[list[LayerTime]]:
        return [list(self._layers(kernels)) for kernels in self._page.call("profile")]


prepare, open_engine = browser.prepare, TensorFlowJSModel
