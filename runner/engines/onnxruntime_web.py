"""Runs a model with onnxruntime-web in a browser page, and parses the page's profile."""

from __future__ import annotations

import json

from . import browser, ort_profile
from .base import LayerTime


class OnnxRuntimeWebModel(browser.BrowserModel):
    def profiled_runs(self) -> list[list[LayerTime]]:
        events = [json.loads(line.rstrip(", \n")) for line in self._page.call("profile")]
        on_gpu = self._details["backend"] == "webgpu"
        return ort_profile.parse_runs(events, "WebGPU" if on_gpu else None)


prepare, open_engine = browser.prepare, OnnxRuntimeWebModel
