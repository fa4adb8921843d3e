"""Describes the software that a running server uses. The worker may be another Python."""

from __future__ import annotations

import collections
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from .. import fingerprint
from ..protocol import DescriptionReply
from .process import ServerProcess

if TYPE_CHECKING:
    from ..program.tree.records import ProcessEvent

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


def describe_model_use(
    at_start: list[ProcessEvent], under_load: list[ProcessEvent], requests: int
) -> dict[str, str]:
    """Returns how many processes ran a model, and how often a request opens each model."""
    from ..program.tree import records

    processes = {call.process for call in records.model_calls(at_start + under_load)}
    openings = collections.Counter(opening.model for opening in records.model_openings(under_load))
    return {
        "server.model_processes": str(len(processes)),
        **{
            f"program.{model}.openings_per_request": f"{count / requests:.2g}"
            for model, count in openings.items()
        },
    }
