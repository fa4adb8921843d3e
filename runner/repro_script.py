"""Runs the script for an extracted model as a maintainer would, in a folder with its files."""

from __future__ import annotations

import base64
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from .protocol import ScriptReply, ScriptRequest

_MAX_OUTPUT_BYTES = 2**16


def run_script(request: ScriptRequest, model: str) -> ScriptReply:
    """Runs the script in a temporary folder with the request's files and a copy of `model`."""
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copyfile(model, Path(scratch, Path(model).name))
        for name, content in request["files"].items():
            Path(scratch, name).write_bytes(base64.b64decode(content))
        input_files = set(Path(scratch).iterdir())
        process = subprocess.run(
            [sys.executable, *request["arguments"]],
            cwd=scratch,
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
        written = [
            path for path in Path(scratch).iterdir() if path not in input_files and path.is_file()
        ]
        return {
            "code": process.returncode,
            "output": process.stdout[-_MAX_OUTPUT_BYTES:].decode(errors="replace"),
            "errors": process.stderr[-_MAX_OUTPUT_BYTES:].decode(errors="replace"),
            "files": {path.name: base64.b64encode(path.read_bytes()).decode() for path in written},
        }
