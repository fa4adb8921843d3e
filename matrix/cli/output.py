"""Decides where a report is written, and in which format."""

import contextlib
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from matrix.cli.console import print_note, print_result
from matrix.errors import MatrixError

if TYPE_CHECKING:
    from matrix.compare.summary import Summary
    from matrix.results.run_folder import RunFolder

FormatOption = Annotated[
    Literal["text", "html", "md", "csv", "layers-csv", "junit", "github", "json"] | None,
    typer.Option(
        "--format",
        case_sensitive=False,
        help="The report format. [default: from the suffix of --out, otherwise text]",
    ),
]
OutFile = Annotated[
    Path | None,
    typer.Option(
        "--out", metavar="FILE", help="Write the report to this file instead of printing it."
    ),
]
ForceOption = Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")]
AllOption = Annotated[
    bool, typer.Option("--all", help="Print every result and table instead of one screen.")
]
CheckOption = Annotated[
    bool,
    typer.Option(
        "--check", help="Exit 1 if a candidate is slower or its outputs differ, 4 if undecided."
    ),
]
_FORMAT_BY_SUFFIX = {".html": "html", ".md": "md", ".csv": "csv", ".xml": "junit", ".json": "json"}


def require_can_write(path: Path, force: bool) -> None:
    """Raises an error unless `path` is writable, and either is new or `force` is true."""
    if path.is_dir():
        raise MatrixError(f"{path} is a folder. Name a file.")
    if path.exists() and not force:
        raise MatrixError(
            f"{path} exists, and nothing is overwritten. Use another name, or add --force."
        )
    from matrix.machine.writable import require_writable

    require_writable(path)


def write_file(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(errors="replace"))


class ReportDestination:
    """The file or stream that gets a report, and the report's format.

    Create this before the work starts, so that invalid options are rejected at once.
    """

    def __init__(
        self, format_name: str | None, out: Path | None, force: bool, as_json: bool
    ) -> None:
        self._format = format_name or _FORMAT_BY_SUFFIX.get(
            out.suffix.lower() if out else "", "text"
        )
        self._out, self._as_json = out, as_json
        self._step_summary = os.environ.get("GITHUB_STEP_SUMMARY") if not out else None
        if out and not format_name and out.suffix.lower() not in {*_FORMAT_BY_SUFFIX, ".txt", ""}:
            raise MatrixError(
                f"{out}: no format has this suffix. Use {', '.join(_FORMAT_BY_SUFFIX)} or .txt."
            )
        if out:
            require_can_write(out, force)
        elif format_name == "github" and not self._step_summary:
            raise MatrixError("GITHUB_STEP_SUMMARY is not set. Outside GitHub, use --format md.")
        elif as_json and format_name not in (None, "json", "github"):
            raise MatrixError(
                f"--json and --format {format_name} both print. Add --out, or remove one of "
                "the two."
            )
        elif format_name == "html" and sys.stdout.isatty():
            raise MatrixError("HTML cannot be shown in a terminal. Add --out report.html.")

    def write(self, summary: "Summary", run: "RunFolder | None", everything: bool = False) -> None:
        from matrix.report.formats import make_renderer

        render = make_renderer(summary, run, everything)
        printed = "json" if self._as_json else None
        if self._out:
            write_file(self._out, render(self._format))
            print_note(f"Wrote {self._out}")
        elif self._format == "github":
            with open(str(self._step_summary), "a", encoding="utf-8") as file:
                file.write(render("github") + "\n")
        else:
            printed = printed or self._format
        if printed == "text":
            print_result(render("text").rstrip())
        elif printed:
            with contextlib.suppress(BrokenPipeError):
                print(render(printed), end="", flush=True)
