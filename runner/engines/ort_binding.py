"""Runs an onnxruntime session on tensors that are bound to the device's memory."""

from __future__ import annotations

from typing import Any, Callable, Sequence

import onnxruntime as ort

from ..channel import RunnerError
from . import ort_bfloat16
from .base import InputTensors


class _DeviceOutputs(Sequence[Any]):
    """Outputs that are copied to the host only when they are read."""

    def __init__(self, binding: Any) -> None:
        self._binding = binding

    def __len__(self) -> int:
        return len(self._binding.get_outputs())

    def __getitem__(self, position: Any) -> Any:
        values = self._binding.get_outputs()
        if any(value.data_type() == ort_bfloat16.TYPE for value in values):
            return ort_bfloat16.as_array(values[position])
        return self._binding.copy_outputs_to_cpu()[position]


class IoBindings:
    """Binds the inputs and outputs of a session to device memory.

    With `resident`, the tensors stay on the device between inferences. With `graph`, the tensors
    keep their addresses, as a CUDA graph requires.
    """

    def __init__(
        self, session: Any, device: tuple[str, int], resident: bool, graph: bool, options: Any
    ) -> None:
        self._options = options
        self._session, self._device = session, device
        self._resident, self._graph = resident, graph
        self._captured: tuple[Any, InputTensors] | None = None

    def _new_binding(self, feed: InputTensors) -> tuple[Any, InputTensors]:
        binding = self._session.io_binding()
        inputs = {}
        for name, tensor in feed.items():
            if isinstance(tensor, ort.OrtValue) or tensor.dtype.kind not in "fiub":
                raise RunnerError(
                    f"input '{name}' is of a type that cannot be bound to the device."
                )
            # On the CPU, onnxruntime would share the feed's own memory.
            inputs[name] = ort.OrtValue.ortvalue_from_numpy(tensor.copy(), *self._device)
            binding.bind_ortvalue_input(name, inputs[name])
        for output in self._session.get_outputs():
            binding.bind_output(output.name, *self._device)
        return binding, inputs

    def _graph_binding(self, feed: InputTensors) -> tuple[Any, InputTensors]:
        """Returns the single binding of the CUDA graph.

        A replayed graph reads the buffers that it was captured with, and ignores later bindings.
        """
        if self._captured and self._resident:
            raise RunnerError("a CUDA graph with io_binding replays one input. Use only one input.")
        self._captured = self._captured or self._new_binding(feed)
        if any(
            list(feed[name].shape) != buffer.shape() for name, buffer in self._captured[1].items()
        ):
            raise RunnerError("a CUDA graph replays one shape, and these inputs have several.")
        return self._captured

    def bind(self, feed: InputTensors) -> Callable[[], Sequence[Any]]:
        binding, inputs = self._graph_binding(feed) if self._graph else self._new_binding(feed)
        run, outputs = self._session.run_with_iobinding, _DeviceOutputs(binding)

        def on_device() -> Sequence[Any]:
            run(binding, self._options)
            binding.synchronize_outputs()
            return outputs

        def with_copies() -> Any:
            # A normal run makes these copies too. Without them, a CUDA graph would seem too fast.
            for name, buffer in inputs.items():
                buffer.update_inplace(feed[name])
            on_device()
            return binding.copy_outputs_to_cpu()

        return on_device if self._resident else with_copies
