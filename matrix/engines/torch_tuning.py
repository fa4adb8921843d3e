"""Tells `matrix tune` how to set PyTorch's thread count, and how to reuse its loaded models."""

from matrix.engines.tuning import (
    REUSE,
    THREADS,
    ModelValues,
    RuntimeTuning,
    once_per_thread_lines,
)


class TorchTuning(RuntimeTuning):
    title = "PyTorch"
    pool = "torch"
    runs_on_openmp = True
    thread_arguments = {"set_num_threads": 0}

    def owns(self, model: ModelValues) -> bool:
        return "num_interop_threads" in model or model.get("runtime", "").startswith("torch ")

    def read_back(self, model: ModelValues, name: str) -> str | None:
        return model.get("num_threads", model.get("threads.runtime")) if name == THREADS else None

    def thread_variables(self, facts: dict[str, str]) -> tuple[str, ...]:
        # MKL's variable takes precedence where it is set.
        has_mkl_variable = "env.MKL_NUM_THREADS" in facts
        return ("OMP_NUM_THREADS", *["MKL_NUM_THREADS"] * has_mkl_variable)

    def startup_lines(self, options: dict[str, str]) -> list[str]:
        lines = ["import torch"]
        if REUSE in options:
            lines += once_per_thread_lines("torch", ("load", "jit.load"), False)
        if THREADS in options:
            lines += [
                f"torch.set_num_threads({options[THREADS]})",
                "torch.set_num_threads = lambda count: None  # Later calls must not change it.",
            ]
        return lines
