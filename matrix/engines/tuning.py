"""Defines what `matrix tune` needs to know about a runtime."""

from dataclasses import dataclass
from typing import Literal

ChangeKind = Literal["threads", "spinning", "workers", "allocator", "reload", "device", "option"]
# What a worker read back from one model, such as its providers and its options.
ModelValues = dict[str, str]
# Three names that are not options of any runtime: the thread count, the device, and the change that
# opens each model only once.
THREADS, DEVICE, REUSE = "threads", "device", "reuse"


@dataclass(frozen=True)
class OptionValue:
    """A value to try for one of a runtime's options."""

    kind: ChangeKind
    # The name under `options` in a spec, or THREADS, DEVICE or REUSE.
    name: str
    value: str
    # The instruction for the user, in full sentences.
    text: str
    # The first launch suggests that this value is faster, so the value is tried early.
    is_indicated: bool = False


class RuntimeTuning:
    """The options of a runtime that affect its speed, and the ways to set and read them."""

    title: str
    # The name of the runtime's thread pool, if the whole process shares that pool.
    pool: str | None = None
    # Whether that pool is OpenMP's pool under another name.
    runs_on_openmp = False
    # The calls that take the thread count, with the parameter's name or position. The table also
    # has the libraries that pass such an argument on to the runtime.
    thread_arguments: dict[str, str | int] = {}
    # The calls that open a model which several threads may run at once.
    thread_safe_loaders: tuple[str, ...] = ()

    def owns(self, model: ModelValues) -> bool:
        """Returns whether this runtime runs the model."""
        raise NotImplementedError

    def read_back(self, model: ModelValues, name: str) -> str | None:
        """Returns an option's value as `OptionValue` spells it. 0 threads means the default."""
        raise NotImplementedError

    def options_to_try(self, model: ModelValues, cores: int) -> list[OptionValue]:
        """Returns the values that may be faster, apart from thread counts.

        `cores` is the number of cores that the environment can keep busy. No value lowers the
        precision.
        """
        return []

    def gpu_options(self, facts: dict[str, str]) -> dict[str, str]:
        """Returns the options that move a model from the CPU to a GPU, at the same precision.

        The result is empty if the installed runtime cannot use a GPU.
        """
        return {}

    def thread_variables(self, facts: dict[str, str]) -> tuple[str, ...]:
        """Returns the variables from which the installed release takes its thread count."""
        return ()

    def session_option(self, name: str, value: str) -> tuple[str, str] | None:
        """Returns an option's name and Python value in a session's options, if it belongs there."""
        return None

    def startup_lines(self, options: dict[str, str]) -> list[str]:
        """Returns Python code that forces these options on every model that is opened later."""
        raise NotImplementedError


def once_per_thread_lines(owner: str, functions: tuple[str, ...], is_method: bool) -> list[str]:
    """Returns code that makes the functions of `owner` that open a model reuse their results.

    Each thread gets its own result, because two threads cannot safely run such a model at once.
    """
    arguments = "args[1:]" if is_method else "args"
    return [
        "import threading",
        "",
        "def _once_per_thread(load):",
        "    loaded = {}",
        "",
        "    def reuse(*args, **kwargs):",
        f"        sources = {arguments} + tuple(kwargs.items())",
        "        names = [repr(s) if isinstance(s, (dict, tuple)) else s for s in sources]",
        "        key = (threading.get_ident(), *names)",
        "        if key not in loaded:",
        "            loaded[key] = load(*args, **kwargs)",
        "        return loaded[key]",
        "",
        "    return reuse",
        "",
        *(f"{owner}.{name} = _once_per_thread({owner}.{name})" for name in functions),
    ]
