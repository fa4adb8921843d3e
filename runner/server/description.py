"""Describes the software that a running server uses. The worker may be another Python."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from pathlib import Path

from .. import fingerprint
from ..protocol import DescriptionReply
from .process import ServerProcess

_TIMEOUT_SECONDS = 60


def main() -> None:
    """Runs in the server's Python. The standard input has the memory maps of the server."""
    memory_maps = sys.stdin.read()
    versions, loaded = fingerprint.installed_packages(memory_maps)
    facts = {**versions, **fingerprint.process_facts(memory_maps)}
    print(json.dumps({"facts": facts, "loaded": loaded}))


def describe_software(process: ServerProcess, variables: dict[str, str]) -> DescriptionReply:
    """Returns the server's numerical libraries and, for a Python server, its packages."""
    memory_maps = process.memory_maps()
    description: DescriptionReply = {"facts": fingerprint.library_facts(memory_maps)}
    if python := process.python():
        try:
            output = subprocess.run(
                [python, os.fspath(Path(__file__).parents[2]), "packages"],
                input=memory_maps.encode(),
                capture_output=True,
                env=variables,
                timeout=_TIMEOUT_SECONDS,
            ).stdout
            description = json.loads(output.splitlines()[-1])
        except (OSError, subprocess.SubprocessError, ValueError, IndexError):
            description["notes"] = ["The packages of the server's Python could not be listed."]
    return description
