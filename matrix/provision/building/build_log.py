"""Collects a build's output and finds in it the line that says why the build failed."""

import contextlib
import os
import re
import subprocess

from matrix import secrets
from matrix.errors import EnvironmentFailure
from matrix.machine.base import Invocation
from matrix.progress import Progress

_MAX_LINES = 5000
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_ERROR_LINE = re.compile(
    r"^\s*(×|error\b|ERROR\b|E: |CMake Error|fatal: |[\w.]+(Error|Exception): )|: error: "
    r"|: not found$|/ld: (cannot find|.*undefined reference)"
)
_NO_RELEASE = re.compile(
    r"Because (only the following versions of|there is no version of).* require (?P<wanted>\S+),"
)
_WRONG_HASH = re.compile(r"Hash mismatch for `([^`]+)`.*?Computed:\s+(\S+)", re.DOTALL)


class BuildLog:
    def __init__(self, title: str, progress: Progress) -> None:
        self._title = title
        self._progress = progress
        self._lines: list[str] = []
        self._unfinished = ""

    def add(self, text: str) -> None:
        # The daemon cuts its stream anywhere, even inside a credential.
        complete_lines, _, self._unfinished = (self._unfinished + text).rpartition("\n")
        for line in filter(str.strip, secrets.redact(_COLOUR.sub("", complete_lines)).splitlines()):
            self._lines.append(line)
            if line.startswith(("Step ", "[")):
                self._progress.status(f"Building {self._title}: {line[:70]}")
        del self._lines[:-_MAX_LINES]

    def run(self, invocation: Invocation) -> None:
        with subprocess.Popen(
            invocation.command,
            env={**os.environ, **invocation.variables},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        ) as process:
            assert process.stdin and process.stdout
            with contextlib.suppress(OSError), process.stdin:
                process.stdin.write(invocation.input)
            for line in process.stdout:
                self.add(line.decode(errors="replace"))
        if process.returncode:
            raise self.failure(self._lines[-1] if self._lines else f"code {process.returncode}")

    @property
    def text(self) -> str:
        return "\n".join(self._lines)

    def failure(self, fallback: str) -> EnvironmentFailure:
        self.add("\n")
        error_lines = [
            number for number, line in enumerate(self._lines) if _ERROR_LINE.search(line)
        ]
        # OpenCV's build prints tracebacks that it then ignores, so ninja's own mark comes first.
        failed = next((n for n, line in enumerate(self._lines) if line.startswith("FAILED: ")), 0)
        error_lines = [number for number in error_lines if number >= failed]
        # A failed compile is reported by a later step that prints nothing. Any other has its own.
        step = max((n for n, line in enumerate(self._lines) if line.startswith("Step ")), default=0)
        error_lines = [number for number in error_lines if number > step] or error_lines
        cause = fallback
        if error_lines:
            following = self._lines[error_lines[0] + 1 : error_lines[0] + 8]
            ends = [i for i, line in enumerate(following) if not line.startswith("  ")]
            details = following[: ends[0]] if ends else following
            cause = " ".join(" ".join([self._lines[error_lines[0]], *details]).split())
        cause = re.sub(r"^(× |error: )|[╰├]─▶ ", "", secrets.redact(cause))
        if no_release := _NO_RELEASE.search(cause):
            requirement = no_release["wanted"].removesuffix(".*")
            cause = (
                f"no index has {requirement}. Check the version: `pip index versions` lists them."
            )
        if mismatch := _WRONG_HASH.search(self.text):
            cause = (
                f"the file for {mismatch[1][:150]} matches none of its listed hashes, and has "
                f"{mismatch[2]}. It may have been replaced, or the hashes may be for another "
                "Python "
                "or system. Lock it again, or set `hashes: null` to install it unverified."
            )
        return EnvironmentFailure(f"the build failed: {cause[:500]}", self.text)
