"""Runs system tools, and describes how a process ended."""

from __future__ import annotations

import signal
import subprocess


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    names = {int(number): number.name for number in signal.Signals}
    return f"was killed by {names.get(-code, f'signal {-code}')}"


def run_quietly(command: list[str], variables: dict[str, str] | None = None) -> str:
    """Returns a system tool's output, or an empty string if the tool is missing or fails."""
    try:
        return subprocess.check_output(
            command,
            text=True,
            errors="replace",
            timeout=20,
            env=variables,
            stderr=subprocess.DEVNULL,
        )
    except (OSError, subprocess.SubprocessError):
        return ""
