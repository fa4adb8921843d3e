from __future__ import annotations

import functools
import os
import tempfile
from typing import Any, Callable, Sequence

import onnxruntime as ort

from ...engines import ort_profile
from ...engines.base import Feed, LayerTime
from ...engines.ort_options import READ_BACK, RECORDED, SHRINKAGE
from ..models import Model, Models
from . import replace

_MODEL = "_matrix_model"


class _Profiled:
    def __init__(self, model: Model, source: Any, options: Any, *more: Any, **named: Any) -> None:
        options = options or ort.SessionOptions()
        options.enable_profiling, options.optimized_model_filepath = True, ""
        folder = os.environ.get("MATRIX_SCRATCH") or tempfile.gettempdir()
        options.profile_file_prefix = os.path.join(folder, f"profile-{os.getpid()}-{id(self)}")
        if not (source and os.path.isfile(source)):
            source = model.content[:] if model.content else source
        self._session = ort.InferenceSession(source, options, *more, **named)

    def bind(self, feed: Feed) -> Callable[[], Sequence[Any]]:
        return functools.partial(self._session.run, None, feed)

    def note_run(self) -> None:
        """The session keeps its own profile."""

    def profiled_runs(self) -> list[list[LayerTime]]:
        on_gpu = self._session.get_providers()[0].startswith(("CUDA", "Tensorrt"))
        return ort_profile.runs_of(ort_profile.events_of(self._session), None, on_gpu)


def _facts(session: Any) -> dict[str, str]:
    options, providers = session.get_session_options(), session.get_providers()
    own = session.get_provider_options().get(providers[0], {})
    return {
        "runtime": f"onnxruntime {ort.__version__}",
        "provider": ", ".join(providers),
        **{
            name: str(getattr(options, name)).rpartition(".")[2]
            for name in READ_BACK
            if hasattr(options, name)
        },
        **{name: own[name] for name in RECORDED if name in own},
    }


class _Tap:
    def __init__(self, models: Models) -> None:
        self._models = models
        # Configuration entries cannot be listed afterwards. By the id of their options.
        self._entries: dict[int, dict[str, str]] = {}
        self._facts: dict[str, dict[str, str]] = {}

    def new_options(self, original: Any, options: Any) -> None:
        original(options)
        self._entries.pop(id(options), None)

    def add_entry(self, original: Any, options: Any, name: str, value: str) -> None:
        original(options, name, value)
        self._entries.setdefault(id(options), {})[name] = value

    def open(
        self,
        original: Any,
        session: Any,
        path_or_bytes: Any,
        sess_options: Any = None,
        *more: Any,
        **named: Any,
    ) -> None:
        self._models.open(lambda: original(session, path_or_bytes, sess_options, *more, **named))
        model = self._models.model(path_or_bytes)
        setattr(session, _MODEL, model)
        facts = self._facts[model.name] = _facts(session)
        facts.update(self._entries.get(id(sess_options), {}))
        path = None if isinstance(path_or_bytes, bytes) else os.path.abspath(path_or_bytes)
        model.facts = facts.copy
        model.build_information = getattr(ort, "get_build_info", str)
        model.profiled = functools.partial(_Profiled, model, path, sess_options, *more, **named)

    def set_providers(self, original: Any, session: Any, *more: Any, **named: Any) -> None:
        self._models.open(lambda: original(session, *more, **named))
        if model := getattr(session, _MODEL, None):
            self._facts[model.name].update(_facts(session))
            opened = model.profiled.args[:3]
            model.profiled = functools.partial(_Profiled, *opened, *more, **named)

    def run(
        self,
        original: Any,
        session: Any,
        output_names: Any,
        input_feed: Any,
        run_options: Any = None,
    ) -> Any:
        def inputs() -> Feed:
            if run_options:
                self._note_shrinkage(model, run_options)
            return self._models.copied(input_feed)

        def outputs(result: Any) -> dict[str, Any]:
            return dict(zip(output_names or [port.name for port in session.get_outputs()], result))

        action = functools.partial(original, session, output_names, input_feed, run_options)
        model = getattr(session, _MODEL, None)
        return self._models.call(model, action, inputs, outputs) if model else action()

    def _note_shrinkage(self, model: Any, run_options: Any) -> None:
        try:
            self._facts[model.name][SHRINKAGE] = run_options.get_run_config_entry(SHRINKAGE)
        except RuntimeError:
            return

    def run_bound(self, original: Any, session: Any, *more: Any, **named: Any) -> Any:
        action = functools.partial(original, session, *more, **named)
        model = getattr(session, _MODEL, None)
        return self._models.call(model, action) if model else action()

    def run_later(self, *arguments: Any, **named: Any) -> Any:
        self._models.is_asynchronous = True
        return self.run_bound(*arguments, **named)


def tap(models: Models) -> None:
    own = _Tap(models)
    replace(ort.SessionOptions, "__init__", models, own.new_options)
    replace(ort.SessionOptions, "add_session_config_entry", models, own.add_entry)
    taps: dict[str, Callable[..., Any]] = {
        "__init__": own.open,
        "set_providers": own.set_providers,
        "run": own.run,
        "run_with_iobinding": own.run_bound,
        "run_with_ort_values": own.run_bound,
        "run_async": own.run_later,
    }
    for name, tapped in taps.items():
        replace(ort.InferenceSession, name, models, tapped)
