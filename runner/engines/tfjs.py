"""Runs a model with TensorFlow.js in a browser page, and parses the page's profile."""

from __future__ import annotations

import collections
from typing import Iterator

from . import browser
from .base import LayerTime


class TensorFlowJSModel(browser.BrowserModel):
    def _layers(self, kernels: list[tuple[str, float]]) -> Iterator[LayerTime]:
        """Yields the layers of one run.

        The profile has no node names, so kernels are numbered by type.
        """
        provider = "WebGL" if self._details["backend"] == "webgl" else "CPU"
        counts: collections.Counter[str] = collections.Counter()
        for kernel, ms in kernels:
            # An operation with a custom gradient has an extra entry, which includes its kernels.
            if kernel.endswith("__op"):
                continue
            counts[kernel] += 1
            yield LayerTime(f"{kernel} #{counts[kernel]}", kernel, provider, ms)

    def profiled_runs(self) -> list[list[LayerTime]]:
        return [list(self._layers(kernels)) for kernels in self._page.call("profile")]


prepare, open_engine = browser.prepare, TensorFlowJSModel
