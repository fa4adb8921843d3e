"""Collects the output of a build, and finds the line that explains a failure."""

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
_WRONG_HASH = re.compile(r"Hash\s+mismatch\s+for\s+`([^`]+)`.*?Computed:\s+(\S+)", re.DOTALL)


class BuildLog:
    """The last lines of one build's output, with secrets removed.

    Build steps are shown as progress.
    """

    def __init__(self, title: str, progress: Progress) -> None:
        self._title = title
        self._progress = progress
        self._lines: list[str] = []
        self._unfinished = ""

    def add(self, text: str) -> None:
        # Only complete lines are redacted, because a chunk can end in the middle of a credential.
        complete_lines, _, self._unfinished = (self._unfinished + text).rpartition("\n")
        for line in filter(str.strip, secrets.redact(_COLOUR.sub("", complete_lines)).splitlines()):
            self._lines.append(line)
            if line.startswith(("Step ", "[")):
                self._progress.status(f"Building {self._title}: {line[:70]}")
        del self._lines[:-_MAX_LINES]

    def run(self, invocation: Invocation) -> None:
        """Runs a command and logs its output. A failure raises an EnvironmentFailure."""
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
        """Returns the error for a failed build.

        `fallback` is the cause if the log shows no error line.
        """
        self.add("\n")
        error_lines = [
            number for number, line in enumerate(self._lines) if _ERROR_LINE.search(line)
        ]
        # OpenCV's build prints harmless tracebacks, so skip errors before ninja's "FAILED:" line.
        failed = next((n for n, line in enumerate(self._lines) if line.startswith("FAILED: ")), 0)
        error_lines = [number for number in error_lines if number >= failed]
        # Prefer errors from the last step. A failed compile is the exception: a later step that
        # prints nothing reports the failure, so the error is in an earlier step.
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
                f"no index has {requirement}. Run `pip index versions` to list the available "
                "versions."
            )
        if "(from versions: none)" in cause and "CERTIFICATE_VERIFY_FAILED" in self.text:
            cause = (
                "pip does not trust the certificate of the package index, and so found no "
                "release. Copy your CA bundle into the image, and name the bundle in PIP_CERT."
            )
        if mismatch := _WRONG_HASH.search(self.text):
            # uv wraps its messages where COLUMNS is set.
            package = " ".join(mismatch[1].split())[:150]
            cause = (
                f"the file for {package} matches none of its listed hashes, and has "
                f"{mismatch[2]}. The file may have been replaced, or the hashes may be for "
                "another Python or system. Regenerate the lock file, or set `hashes: null` to "
                "install without verification."
            )
        return EnvironmentFailure(f"the build failed: {cause[:500]}", self.text)
