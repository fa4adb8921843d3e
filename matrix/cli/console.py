"""Prints results to standard output, and progress to standard error."""

import contextlib
import errno
import json
import os
import re
import shutil
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TextIO

import typer

from matrix.errors import ExitCode
from matrix.progress import Progress

if TYPE_CHECKING:
    from matrix.report.findings.base import Finding

_COLOURS = {"slower": "red", "higher": "red", "DIFFER": "red", "failed": "red"}
_COLOURS |= {"faster": "green", "lower": "green", "inconclusive": "yellow", "skipped": "yellow"}
_HIGHLIGHTED = re.compile(
    r"[\d.,]+× (slower|faster|higher|lower)|(?<= )(DIFFER)$|\b(failed|inconclusive|skipped)\b", re.M
)
_LOG_INTERVAL_SECONDS = 10
# Windows reports a closed pipe as EINVAL.
_CLOSED_STREAM_ERRORS = (errno.EPIPE, errno.EIO, errno.EINVAL)


@contextlib.contextmanager
def _ignore_closed_stream(stream: TextIO) -> Iterator[None]:
    """Ignores a closed terminal or pipe, as after `head`, so that the run is not affected."""
    try:
        yield
    except OSError as error:
        if error.errno not in _CLOSED_STREAM_ERRORS:
            raise
        # Flushing the buffered text would fail again at exit.
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())


def print_result(text: str) -> None:
    """Prints text to standard output, with verdicts in colour."""
    if not os.environ.get("NO_COLOR"):
        text = _HIGHLIGHTED.sub(lambda m: typer.style(m[0], fg=_COLOURS[m[m.lastindex or 0]]), text)
    with _ignore_closed_stream(sys.stdout):
        typer.echo(text)


def print_json(content: Any) -> None:
    with _ignore_closed_stream(sys.stdout):
        print(json.dumps(content, allow_nan=False), flush=True)


def print_finding(finding: "Finding", text: str, as_json: bool, check: bool = False) -> ExitCode:
    """Prints a finding as JSON or as `text`, and returns the command's exit code."""
    if as_json:
        print_json(finding.model_dump(mode="json"))
    else:
        print_result(text)
    return finding.exit_code(check)


def print_note(text: str) -> None:
    LiveProgress().note(text)


class LiveProgress(Progress):
    """Shows progress on standard error.

    The line is redrawn only on an update, because a spinner's thread would compete with workers.
    """

    def __init__(self) -> None:
        self._live = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._last_logged = -float("inf")

    def __enter__(self) -> "LiveProgress":
        return self

    def __exit__(self, *_: object) -> None:
        self._draw("")

    def _draw(self, text: str) -> None:
        if self._live:
            width = shutil.get_terminal_size().columns - 1
            with _ignore_closed_stream(sys.stderr):
                typer.echo(f"\r{text[:width]:<{width}}\r", nl=False, err=True)

    def status(self, text: str) -> None:
        self._draw(text)
        if not self._live and time.monotonic() - self._last_logged > _LOG_INTERVAL_SECONDS:
            self._last_logged = time.monotonic()
            self.note(text)

    def note(self, text: str) -> None:
        self._draw("")
        with _ignore_closed_stream(sys.stderr):
            typer.echo(text, err=True)
