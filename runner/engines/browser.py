"""Runs a model in a browser page, for all browser engines.

The page's clock times the inferences.
"""

from __future__ import annotations

import base64
import re
from pathlib import Path
from typing import Any, Sequence

import numpy as np

from ..browser_page import BrowserPage
from ..channel import Json, RunnerError
from ..protocol import (
    BlockReply,
    BlockSize,
    DescriptionReply,
    ModelJob,
    StreamTimesReply,
    WorkerJob,
)
from .base import InputTensors, SelfTimedStep, fallback_fact, is_enabled

_SOFTWARE_RENDERER = re.compile(
    r"swiftshader|llvmpipe|lavapipe|software|basic render|fallback", re.I
)
_page: BrowserPage | None = None


def prepare(job: WorkerJob) -> None:
    """Starts the browser and loads the library.

    This time counts as import time, not as load time.
    """
    global _page
    device = job["device"].lower()
    _page = BrowserPage(job, gpu=device in ("webgl", "webgpu"))
    options = dict(job["options"])
    simd = is_enabled(options.pop("simd", "on"))
    _page.call("start", {"device": device, "threads": job["threads"], "simd": simd}, options)


def _decoded(tensor: Json) -> Any:
    data = base64.b64decode(tensor["data"])
    return np.frombuffer(data, tensor["dtype"]).reshape(tensor["shape"])


class _BrowserStep(SelfTimedStep):
    def __init__(self, page: BrowserPage, position: int) -> None:
        self._page = page
        self._position = position

    def __call__(self) -> Sequence[Any]:
        return [_decoded(tensor) for tensor in self._page.call("outputs", self._position)]

    def timed_ms(self) -> float:
        return float(self._page.call("timeOne", self._position))


class BrowserModel:
    """A model that is loaded in the browser page."""

    # The browser recompiles hot code in the background during about the first second.
    warm_up_ms = 1500

    def __init__(self, job: WorkerJob, model: ModelJob, profiling: bool) -> None:
        assert _page
        self._page, self._job = _page, job
        folder, name = Path(model["path"]).parent, Path(model["path"]).name
        companions = model["companions"]
        self._page.files.update({f"model/{file}": folder / file for file in (name, *companions)})
        self.output_names: list[str] = self._page.call("open", name, companions, profiling)
        self._details: Json = self._page.call("describe")
        self._binary = next((f for f in self._page.fetched if f.endswith(".wasm")), "")
        self._check_settings_applied()
        self._page.browser.find_processes()

    def _check_settings_applied(self) -> None:
        """Raises an error if `threads` or `simd` had no effect.

        Both libraries fall back silently.
        """
        requested, actual = self._job["threads"], self._details["threads"]
        if requested and actual and requested != actual:
            raise RunnerError(
                f"{self._details['runtime']} runs {actual} threads here, not {requested}."
            )
        simd = self._job["options"].get("simd")
        if simd and is_enabled(simd) != ("simd" in self._binary):
            raise RunnerError(
                f"{self._details['runtime']} cannot run with simd {simd} here. Remove options.simd."
            )

    def bind(self, feed: InputTensors) -> _BrowserStep:
        tensors = {}
        for index, (name, array) in enumerate(feed.items()):
            self._page.files[f"input/{index}"] = array.tobytes()
            layout = {"dtype": array.dtype.name, "shape": array.shape}
            tensors[name] = {**layout, "url": f"input/{index}"}
        return _BrowserStep(self._page, self._page.call("bind", tensors))

    def block(self, size: BlockSize) -> BlockReply:
        warm_up_count = self._page.call("settle", size["settle"] or 0)
        before = self._page.browser.cpu_ns()
        stream: StreamTimesReply = self._page.call("backToBack", size["seconds"], size["least"])
        after = self._page.browser.cpu_ns()
        cpu_ns = sum(after[pid] - before[pid] for pid in after.keys() & before.keys())
        return {"lanes": [{**stream, "settled": warm_up_count}], "cpu_ns": cpu_ns or None}

    def resident_bytes(self) -> tuple[int | None, int | None]:
        # Only the peak is reported. The current size includes uncollected garbage, which would look
        # like a leak.
        return None, self._page.browser.peak_bytes()

    def describe(self) -> DescriptionReply:
        details, fallback = self._details, ""
        provider, renderer = details["backend"], details.get("renderer") or ""
        if _SOFTWARE_RENDERER.search(renderer):
            fallback = fallback_fact(
                provider, f"the browser has only software rendering ({renderer})"
            )
            provider += " (software)"
        facts = {
            "runtime": details["runtime"],
            f"npm.{self._job['engine']}": details["runtime"].split()[-1],
            "provider": provider,
            "fallback": fallback,
            "provider.renderer": renderer,
            "provider.binary": Path(self._binary).name,
            "threads.runtime": str(details["threads"] or ""),
            "browser": details["browser"],
        }
        return {"facts": {key: value for key, value in facts.items() if value}}

    def note_run(self) -> None:
        """Does nothing, because the page collects the profile."""
