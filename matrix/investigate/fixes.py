"""A cause, as the change that a user would make to the slower side."""

import shlex

from matrix.engines import PYTHON_ENGINES
from matrix.requirements import requirement
from matrix.spec.settings import SETTINGS, Settings


def _pin(package: str, version: str | None) -> str:
    if version is None:
        return f"Remove the pin of {package}, or the package."
    return f"pip install {shlex.quote(requirement(package, version))}"


def _process_fix(name: str, value: str | None) -> str | None:
    setting, _, key = name.partition(".")
    if setting == "env":
        return f"unset {key}" if value is None else f"export {key}={shlex.quote(value)}"
    if name == "affinity" and value:
        return f"taskset --cpu-list {shlex.quote(value.strip('[]'))} COMMAND"
    if name == "threads" and value:
        return f"Set the runtime's threads to {value} (intra_op_num_threads, cv2.setNumThreads)."
    if name == "ssbd" and (value or "off").lower() in ("off", "false", "no", "0"):
        return (
            "Do not switch SSBD on: remove the prctl(PR_SET_SPECULATION_CTRL) call from the "
            "entrypoint or wrapper, or, where seccomp sets it, use Linux 5.16 or later."
        )
    return None


def fix_for(name: str, value: str | None, settings: Settings) -> str:
    """How to give a setting this value, which it has in `settings`, outside matrix."""
    setting, _, key = name.partition(".")
    if flag := SETTINGS.of(name).docker_flag:
        return (
            f"docker run without {flag}"
            if value in (None, "unlimited")
            else f"docker run {flag} {shlex.quote(value or '')}"
        )
    if name == "seccomp" and value not in (None, "filter", "default"):
        profile = "unconfined" if value == "off" else value
        return f"docker run --security-opt {shlex.quote(f'seccomp={profile}')}"
    if setting in ("packages", "overlay"):
        return _pin(key, value)
    if (engine := PYTHON_ENGINES.get(name)) and engine.is_compiled(settings):
        return f"Compile {name} {value or 'at its newest release'}."
    if engine:
        return _pin(engine.distribution(settings), value)
    if key.startswith("flags."):
        flag = key.removeprefix("flags.")
        return (
            f"cmake without -D {flag}"
            if value is None
            else f"cmake -D {shlex.quote(f'{flag}={value}')}"
        )
    return _process_fix(name, value) or (
        f"Leave {name} unset." if value is None else f"Set {name} to {value}."
    )


def warning_for(names: list[str]) -> str | None:
    return " ".join(filter(None, (SETTINGS.of(name).caution for name in names))) or None
