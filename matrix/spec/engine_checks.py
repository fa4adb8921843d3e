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


def implied_engine(setting_names: set[str]) -> str | None:
    """Returns the only engine whose version is set, or None.

    An engine that may be installed just to read images counts only if no other engine is set.
    """
    engines = setting_names.intersection(ENGINES)
    engines = {name for name in engines if not ENGINES[name].reads_images} or engines
    return engines.pop() if len(engines) == 1 else None


def _device_problem(settings: Settings) -> SettingProblem:
    device, devices = settings.device.lower(), settings.runtime.devices
    kind = device if settings.in_browser else device.partition(":")[0]
    if devices and kind not in devices:
        return (
            "device",
            f"{settings.engine} has no device '{kind}'. {suggest_or_list_choices(kind, devices)}",
        )
    return None


def _option_problem(settings: Settings) -> SettingProblem:
    known_options = settings.runtime.options
    for name, value in settings.options.items():
        key = f"options.{name}"
        if name not in known_options:
            is_misspelt = difflib.get_close_matches(name, known_options, cutoff=0.9)
            if is_misspelt or not settings.runtime.accepts_unlisted_option(settings, name):
                return (
                    key,
                    f"{settings.engine} has no such option. "
                    f"{suggest_or_list_choices(name, known_options)}",
                )
        elif name.endswith("_num_threads") and not value.isdecimal():
            return key, f"'{value}' is not a count, such as 4."
        elif known_options[name] and value.lower() not in known_options[name]:
            return (
                key,
                f"'{value}' is not known. {suggest_or_list_choices(value, known_options[name])}",
            )
    return None


def _extension_problem(settings: Settings) -> SettingProblem:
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
        if not any(fnmatch.fnmatchcase(name, pattern) for pattern in runtime.run_options):
            hint = suggest_or_list_choices(name, runtime.run_options)
            return f"run_options.{name}", f"{settings.engine} has no such run option. {hint}"
    return None


def _format_problem(settings: Settings) -> SettingProblem:
    readable_formats = settings.runtime.formats
    for model_format in map(model_format_of, settings.models):
        if model_format not in readable_formats:
            return "model", (
                f"{settings.engine} cannot read {model_format.title}. Use engine: "
                f"{engines_that_read(model_format)[0]}, or export the model and give this "
                "environment "
                f"'model: {readable_formats[0].example}'."
            )
    return None


def _precision_problem(settings: Settings) -> SettingProblem:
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


def _compile_problem(settings: Settings) -> SettingProblem:
    compile_options = settings.compile.options if settings.compile else {}
    options_with_artifacts = [
        name for name, value in settings.options.items() if ARTIFACTS_PLACEHOLDER in value
    ]
    key = "compile" if settings.compile else "artifacts"
    if not (settings.compile or settings.artifacts):
        message = f"{ARTIFACTS_PLACEHOLDER} needs `compile`, or a folder under `artifacts`."
        return (f"options.{options_with_artifacts[0]}", message) if options_with_artifacts else None
    if not settings.runtime.takes_artifacts:
        return key, f"{settings.engine} has no compiled artifacts. Remove {key}."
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
    if not options_with_artifacts:
        option = next(
            (name for name, value in compile_options.items() if ARTIFACTS_PLACEHOLDER in value),
            "cache_dir",
        )
        return (
            key,
            f'no option reads the artifacts. Add an option, as in "{option}: '
            f"'{ARTIFACTS_PLACEHOLDER}'\".",
        )
    return None


def find_unsupported_setting(settings: Settings) -> SettingProblem:
    """Returns the first key that the engine cannot apply, and the reason.

    A command or a program is not checked, because the user's code chooses its own engine.
    """
    if settings.user_work:
        return None
    checks = (
        *(_device_problem, _format_problem, settings.runtime.find_problem),
        *(_option_problem, _extension_problem, _precision_problem, _compile_problem),
    )
    return next(filter(None, (check(settings) for check in checks)), None)
