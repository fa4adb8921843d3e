"""A cause, as the change that a user would make to the slower side."""

import shlex

from matrix.spec.packages import requirement

_DOCKER_FLAGS = {
    "cpus": "--cpus",
    "cpuset": "--cpuset-cpus",
    "memory": "--memory",
    "shm": "--shm-size",
    "gpus": "--gpus",
}
_DISTRIBUTIONS = {
    "onnxruntime": "onnxruntime",
    "opencv": "opencv-python-headless",
    "openvino": "openvino",
}
_WEAKENED = {
    "ssbd": "This switches off a mitigation of Spectre variant 4. Do it only where the process "
    "runs no untrusted code.",
    "seccomp": "This loosens the container's system call filter, and may switch off a mitigation "
    "of Spectre variant 4. Do it only for code that you trust.",
}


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


def fix_for(name: str, value: str | None) -> str:
    """`value` is what the faster side has."""
    setting, _, key = name.partition(".")
    if name in _DOCKER_FLAGS:
        flag = _DOCKER_FLAGS[name]
        return (
            f"docker run without {flag}"
            if value in (None, "unlimited")
            else f"docker run {flag} {shlex.quote(value or '')}"
        )
    if name == "seccomp" and value not in (None, "filter", "default"):
        profile = "unconfined" if value == "off" else value
        return f"docker run --security-opt {shlex.quote(f'seccomp={profile}')}"
    if setting in ("packages", "overlay") or name in _DISTRIBUTIONS:
        return _pin(key or _DISTRIBUTIONS[name], value)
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
    return " ".join(_WEAKENED[name] for name in names if name in _WEAKENED) or None
