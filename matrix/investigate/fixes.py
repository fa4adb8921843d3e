"""Turns a confirmed cause into the change that a user would make to the slower side."""

import shlex

from matrix.engines import PYTHON_ENGINES
from matrix.errors import MatrixError
from matrix.requirements import format_requirement
from matrix.spec.environment import Environment
from matrix.spec.flat_settings import top_level_setting
from matrix.spec.settings import SETTINGS, Settings

_RUNTIME_API_SETTINGS = ("threads", "options", "run_options")
# SSBD (Speculative Store Bypass Disable) is a CPU mitigation of Spectre that can slow code down.
_SSBD_OFF_CODE = (
    "import ctypes\n"
    "# PR_SET_SPECULATION_CTRL: switches SSBD off, before any thread is started.\n"
    "assert ctypes.CDLL(None).prctl(53, 0, 2, 0, 0) == 0"
)


def _package(name: str, settings: Settings) -> str | None:
    if top_level_setting(name) in ("packages", "overlay"):
        return name.partition(".")[2]
    engine = PYTHON_ENGINES.get(name)
    return engine.distribution(settings) if engine and not engine.is_compiled(settings) else None


def _is_ssbd_off(name: str, value: str | None) -> bool:
    return name == "ssbd" and (value or "off").lower() in ("off", "false", "no", "0")


def _command(name: str, value: str | None, settings: Settings) -> str | None:
    setting, _, key = name.partition(".")
    if setting == "env":
        variable = shlex.quote(key)
        return f"unset {variable}" if value is None else f"export {variable}={shlex.quote(value)}"
    if value is None:
        return None
    if flag := SETTINGS.info(name).docker_flag:
        return None if value == "unlimited" else f"docker run {flag} {shlex.quote(value)}"
    if name == "seccomp" and value not in ("filter", "default"):
        profile = "unconfined" if value == "off" else value
        return f"docker run --security-opt {shlex.quote(f'seccomp={profile}')}"
    if package := _package(name, settings):
        return f"pip install {shlex.quote(format_requirement(package, value))}"
    if key.startswith("flags."):
        return "cmake -D " + shlex.quote(f"{key.removeprefix('flags.')}={value}")
    if name == "affinity" and value:
        return f"taskset --cpu-list {shlex.quote(value.strip('[]'))} COMMAND"
    return None


def _threads_fix(count: str, settings: Settings) -> str:
    fix = f"Set the runtime's threads to {count} (intra_op_num_threads, cv2.setNumThreads)."
    if not settings.runtime.thread_variable:
        return fix
    variable, first_release = settings.runtime.thread_variable
    return (
        f"{fix} If the code sets no thread count, {variable}={count} works in {settings.engine} "
        f"{first_release} and later."
    )


def _in_words(name: str, value: str | None, settings: Settings) -> str:
    key = name.partition(".")[2]
    if flag := SETTINGS.info(name).docker_flag:
        return f"docker run without {flag}"
    if package := _package(name, settings):
        return f"Remove the pin of {package}, or the package."
    if name in PYTHON_ENGINES:
        return f"Compile {name} {value or 'at its newest release'}."
    if key.startswith("flags."):
        return f"cmake without -D {key.removeprefix('flags.')}"
    if name == "threads" and value:
        return _threads_fix(value, settings)
    if _is_ssbd_off(name, value):
        return (
            "Do not switch SSBD on: remove the prctl(PR_SET_SPECULATION_CTRL) call from the "
            "entrypoint or wrapper, or, where seccomp sets it, use Linux 5.16 or later."
        )
    return f"Leave {name} unset." if value is None else f"Set {name} to {value}."


def fix_for(name: str, value: str | None, settings: Settings) -> str:
    """Returns how to give a setting this value outside matrix. `settings` is the better side."""
    return _command(name, value, settings) or _in_words(name, value, settings)


def _runtime_calls(name: str, value: str | None, good: Environment) -> str | None:
    """Returns the lines that this setting adds to repro.py, with the import if they need it."""
    if top_level_setting(name) not in _RUNTIME_API_SETTINGS:
        return None
    try:
        sides = [
            good.with_changes(good.name, {name: setting_value}).settings
            for setting_value in (value, None)
        ]
    except MatrixError:
        # A program or a command configures the runtime itself.
        return None
    lines, without = (side.runtime.repro_script_lines(side) or [] for side in sides)
    added_lines = [line.strip() for line in lines if line not in without]
    if any("runtime." in line for line in added_lines):
        added_lines.insert(0, lines[0])
    return "\n".join(added_lines) or None


def fix_code_for(name: str, value: str | None, good: Environment) -> str | None:
    """Returns the fix as a command or as Python code, or None if the fix has no such form."""
    if _is_ssbd_off(name, value):
        return _SSBD_OFF_CODE
    return _command(name, value, good.settings) or _runtime_calls(name, value, good)


def security_warning_for(names: list[str]) -> str | None:
    return " ".join(filter(None, (SETTINGS.info(name).caution for name in names))) or None
