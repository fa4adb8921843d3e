"""Refuses settings that the chosen engine cannot apply.

If such a setting were ignored, the environments would run alike and get a false verdict of `same`.
"""

import difflib
import fnmatch
from pathlib import Path

from matrix.engines import ENGINES, engines_that_read, model_format_of
from matrix.engines.base import SettingProblem
from matrix.engines.onnx_format import ONNX
from matrix.errors import suggest_or_list_choices
from matrix.spec.settings import Settings

ARTIFACTS_PLACEHOLDER = "{artifacts}"


def implied_engine(given: set[str]) -> str | None:
    """Returns the only engine whose version is set, or None.

    An engine that may be installed just to read images counts only if no other engine is set.
    """
    named = given.intersection(ENGINES)
    named = {name for name in named if not ENGINES[name].reads_images} or named
    return named.pop() if len(named) == 1 else None


def _device_fault(settings: Settings) -> SettingProblem:
    device, known = settings.device.lower(), settings.runtime.devices
    kind = device if settings.in_browser else device.partition(":")[0]
    if known and kind not in known:
        return (
            "device",
            f"{settings.engine} has no device '{kind}'. {suggest_or_list_choices(kind, known)}",
        )
    return None


def _option_fault(settings: Settings) -> SettingProblem:
    known = settings.runtime.options
    for name, value in settings.options.items():
        leaf = f"options.{name}"
        if name not in known:
            is_misspelt = difflib.get_close_matches(name, known, cutoff=0.9)
            if is_misspelt or not settings.runtime.accepts_unlisted_option(settings, name):
                return (
                    leaf,
                    f"{settings.engine} has no such option. {suggest_or_list_choices(name, known)}",
                )
        elif name.endswith("_num_threads") and not value.isdecimal():
            return leaf, f"'{value}' is not a count, such as 4."
        elif known[name] and value.lower() not in known[name]:
            return leaf, f"'{value}' is not known. {suggest_or_list_choices(value, known[name])}"
    return None


def _extension_fault(settings: Settings) -> SettingProblem:
    runtime = settings.runtime
    if settings.custom_ops and not runtime.takes_custom_ops:
        return (
            "custom_ops",
            f"{settings.engine} loads no custom operators. Remove custom_ops from this "
            "environment.",
        )
    for name in settings.run_options:
        if not runtime.run_options:
            return (
                "run_options",
                f"{settings.engine} has no run options. Remove run_options from this environment.",
            )
        if not any(fnmatch.fnmatchcase(name, known) for known in runtime.run_options):
            hint = suggest_or_list_choices(name, runtime.run_options)
            return f"run_options.{name}", f"{settings.engine} has no such run option. {hint}"
    return None


def _format_fault(settings: Settings) -> SettingProblem:
    readable = settings.runtime.formats
    for kind in map(model_format_of, settings.models):
        if kind not in readable:
            return "model", (
                f"{settings.engine} cannot read {kind.title}. Use engine: "
                f"{engines_that_read(kind)[0]}, or export the model and give this environment "
                f"'model: {readable[0].example}'."
            )
    return None


def _precision_fault(settings: Settings) -> SettingProblem:
    precision = settings.precision
    if not precision or precision.type == "fp32":
        return None
    is_converted = precision.type == "int8" or not settings.runtime.has_native_fp16
    if is_converted and any(model_format_of(model) is not ONNX for model in settings.models):
        verb = "quantised" if precision.type == "int8" else "converted"
        return "precision", f"only an ONNX model can be {verb}. Give a {verb} `model`."
    if precision.is_static and len(set(settings.models)) > 1:
        return "precision", "calibration inputs are for one model. Give quantised models instead."
    return None


def _compile_fault(settings: Settings) -> SettingProblem:
    own = settings.compile.options if settings.compile else {}
    users = [name for name, value in settings.options.items() if ARTIFACTS_PLACEHOLDER in value]
    leaf = "compile" if settings.compile else "artifacts"
    if not (settings.compile or settings.artifacts):
        needs = f"{ARTIFACTS_PLACEHOLDER} needs `compile`, or a folder under `artifacts`."
        return (f"options.{users[0]}", needs) if users else None
    if not settings.runtime.takes_artifacts:
        return leaf, f"{settings.engine} has no compiled artifacts. Remove {leaf}."
    if settings.compile and settings.artifacts:
        return (
            "artifacts",
            "compile would create the artifacts again. Keep either compile or artifacts.",
        )
    if settings.artifacts and not any(Path(settings.artifacts).glob("*")):
        return (
            "artifacts",
            f"{settings.artifacts} is not a folder with files in it. Unpack the artifacts there.",
        )
    if settings.compile and len(set(settings.models)) > 1:
        return (
            "compile",
            "only one model can be compiled. Remove the other models from streams and replicas.",
        )
    if not users:
        option = next(
            (name for name, value in own.items() if ARTIFACTS_PLACEHOLDER in value), "cache_dir"
        )
        return (
            leaf,
            f'no option reads the artifacts. Add an option, as in "{option}: '
            f"'{ARTIFACTS_PLACEHOLDER}'\".",
        )
    return None


def find_unsupported_setting(settings: Settings) -> SettingProblem:
    """Returns the first key that the engine cannot apply, and the reason.

    A command or a program is not checked, because the user's code chooses its own engine.
    """
    if settings.command or settings.program:
        return None
    checks = (
        *(_device_fault, _format_fault, settings.runtime.find_problem),
        *(_option_fault, _extension_fault, _precision_fault, _compile_fault),
    )
    return next(filter(None, (check(settings) for check in checks)), None)
