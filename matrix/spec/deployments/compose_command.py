"""Runs `docker compose config`, which expands variables, merges files and validates a project."""

import functools
import os
import re
import shutil
import subprocess
from pathlib import Path

from matrix.errors import MatrixError
from matrix.file_caches import cached_for_run

_TIMEOUT_SECONDS = 60


@functools.cache
def _compose_command() -> list[str]:
    for command in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(command[0]):
            result = subprocess.run([*command, "version"], capture_output=True, check=False)
            if b"Docker Compose version" in result.stdout:
                return command
    raise MatrixError(
        "reading a compose file needs Docker Compose 2 or later, and `docker compose version` "
        "fails here. Install the docker-compose-plugin package, or give a `docker run` line "
        "instead."
    )


def _without_values(stderr: str) -> str:
    """Removes the input that Compose quotes in an error, because it may hold a password."""
    text = " ".join(line for line in stderr.splitlines() if "level=warning" not in line)
    text = re.sub(r"(in variable name|unterminated quoted value|Invalid template:) .*", r"\1", text)
    text = re.sub(r"(You may need to escape any \$ with another \$\.).*", r"\1", text)
    return text.strip()[:500].rstrip(".:")


@cached_for_run
def compose_config(
    files: tuple[Path, ...], folder: Path | None, option: str
) -> "subprocess.CompletedProcess[str]":
    """Runs the command. With no files, Compose searches from `folder`, as `up` does."""
    file_options = [f"--file={file}" for file in files]
    title = files[0].name if files else f"the project in {folder}"
    try:
        result = subprocess.run(
            [*_compose_command(), *file_options, "--profile=*", "config", option],
            cwd=folder,
            env={**os.environ, "PWD": str(folder)} if folder else None,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired as error:
        raise MatrixError(
            f"Docker Compose did not read {title} in {_TIMEOUT_SECONDS} s."
        ) from error
    if result.returncode:
        raise MatrixError(
            f"Docker Compose cannot read {title}: {_without_values(result.stderr)}. `docker "
            "compose "
            "config` shows the same error."
        )
    return result
