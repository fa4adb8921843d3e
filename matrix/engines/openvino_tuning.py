"""Lists the OpenVINO properties that `matrix tune` tries, and writes the code that sets them."""

from matrix.engines.tuning import (
    REUSE,
    THREADS,
    ModelValues,
    OptionValue,
    RuntimeTuning,
    once_per_thread_lines,
)

_HINT, _STREAMS, _PINNING = "performance_hint", "num_streams", "enable_cpu_pinning"


class OpenVINOTuning(RuntimeTuning):
    title = "OpenVINO"

    def owns(self, model: ModelValues) -> bool:
        return _HINT in model

    def read_back(self, model: ModelValues, name: str) -> str | None:
        value = model.get("threads.runtime" if name == THREADS else name, "").lower()
        return {"true": "on", "false": "off"}.get(value, value) or None

    def options_to_try(self, model: ModelValues, cores: int) -> list[OptionValue]:
        hint, streams = self.read_back(model, _HINT), self.read_back(model, _STREAMS)
        options = [
            OptionValue(
                "option",
                _HINT,
                value,
                f"Give OpenVINO the hint {value.upper()} instead of {model[_HINT]}.",
                is_indicated=value == "latency",
            )
            for value in ("latency", "throughput")
        ]
        # Under the latency hint, OpenVINO already chooses one stream unless told otherwise.
        if streams and (hint == "latency" or cores > 2):
            options += [
                OptionValue("option", _STREAMS, str(n), f"Set NUM_STREAMS to {n}, not {streams}.")
                for n in sorted({1, min(2, cores), cores})
            ]
        if self.read_back(model, _PINNING) == "on":
            text = "Stop OpenVINO from pinning its threads to cores."
            options.append(OptionValue("option", _PINNING, "off", text))
        return options

    def startup_lines(self, options: dict[str, str]) -> list[str]:
        properties = {
            "INFERENCE_NUM_THREADS" if name == THREADS else name.upper(): (
                {"on": "YES", "off": "NO"}.get(value, value.upper())
            )
            for name, value in options.items()
            if name != REUSE
        }
        lines = ["import openvino"]
        if properties:
            lines += [
                "",
                "_compile_model = openvino.Core.compile_model",
                "",
                "def _compile_tuned(self, model, device_name=None, config=None, **kwargs):",
                f"    config = dict(config or {{}}, **{properties!r})",
                "    return _compile_model(self, model, device_name, config, **kwargs)",
                "",
                "openvino.Core.compile_model = _compile_tuned",
            ]
        if REUSE in options:
            loaders = ("read_model", "compile_model")
            lines += ["", *once_per_thread_lines("openvino.Core", loaders, True)]
        return lines
