"""Registers the commands, and turns errors into messages and exit codes.

Commands import their dependencies only when they run, so that --help is quick.
"""

import errno
import functools
import gc
import itertools
import os
import sys
import traceback
from collections.abc import Callable
from typing import Annotated, NoReturn

import typer

from matrix import interrupts, secrets
from matrix.cli import (
    bisect,
    build,
    bundle,
    capture,
    diff,
    doctor,
    editor_support,
    init,
    investigate,
    plan,
    replay,
    report,
    run,
    tune,
    why,
)
from matrix.cli.console import print_json, print_note
from matrix.errors import ExitCode, Interrupted, MatrixError

OBJECTS_BETWEEN_COLLECTIONS = 200_000

app = typer.Typer(
    help="Measure whether a model or a program is slower in another environment, where and why.",
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
# --help lists the commands in this order.
_COMMANDS: tuple[Callable[..., object], ...] = (
    *(why.why, tune.tune, init.init, plan.plan, build.build, run.run, run.merge),
    *(investigate.explain, bisect.bisect, investigate.extract, doctor.doctor, build.clean),
    *(report.report, bundle.bundle, replay.replay, capture.capture, diff.diff),
    *(editor_support.schema, editor_support.completion),
)
_RESUMABLE_COMMANDS = {
    command.__name__ for command in _COMMANDS if "resume" in command.__annotations__
}


def _interruption_message() -> str:
    for folder in interrupts.results_folders:
        if any(folder.rglob("samples.jsonl")):
            return f"interrupted before the report was written. The measurements are in {folder}."
    return "interrupted before there was anything to report."


def _report_interruption(command: Callable[..., object]) -> Callable[..., object]:
    """Wraps a command so that an interrupt gives a message, where Typer would exit silently.

    A command that has measured something handles the interrupt itself, and prints a report.
    """

    @functools.wraps(command)
    def guarded(**arguments: object) -> object:
        try:
            interrupts.begin_command()
            return command(**arguments)
        except (Interrupted, OSError, typer.Exit):
            raise
        except (KeyboardInterrupt, Exception) as error:
            # A library that is interrupted during its import may raise a different exception.
            if isinstance(error, KeyboardInterrupt) or interrupts.is_stop_requested():
                raise Interrupted(_interruption_message()) from error
            raise
        finally:
            interrupts.begin_reporting()

    return guarded


for command in _COMMANDS:
    app.command()(_report_interruption(command))


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib import metadata

        print(f"matrix {metadata.version('repro-matrix')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    pass


def _fail(message: str, code: ExitCode) -> NoReturn:
    message = secrets.redact(message)
    print_note(f"error: {message}")
    # The arguments after -- belong to the user's program.
    if "--json" in itertools.takewhile("--".__ne__, sys.argv):
        print_json({"error": message})
    sys.exit(code)


def _os_error_message(error: OSError) -> str:
    fix = "Check the path."
    if error.errno == errno.ENOSPC:
        can_resume = sys.argv[1:2] and sys.argv[1] in _RESUMABLE_COMMANDS
        fix = f"Free some space, then {'add --resume' if can_resume else 'try again'}."
    return f"{f'{error.filename}: ' if error.filename else ''}{error.strerror or error}. {fix}"


def _invalid_name_error(error: Exception) -> MatrixError | None:
    """Returns a clear error if `error` was caused by a name that is not valid UTF-8.

    Such a name fails wherever it is first written, which may be in a library.
    """
    from matrix.spec.file_names import escape_invalid_utf8, not_utf8_error

    if "surrogates not allowed" not in str(error):
        return None
    suspects = [*getattr(error, "object", "").splitlines(), *sys.argv, os.getcwd()]
    return next(
        (not_utf8_error(name) for name in suspects if escape_invalid_utf8(name) != name), None
    )


def main() -> None:
    # Results are many small objects without cycles. Frequent garbage collection doubles their cost.
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    interrupts.install_stop_handlers()
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="replace")  # type: ignore[union-attr]
    try:
        code = app(sys.argv[1:] or ["--help"], prog_name="matrix", standalone_mode=False)
    except MatrixError as error:
        _fail(str(error), error.exit_code)
    except (KeyboardInterrupt, typer.Abort):
        code = ExitCode.INTERRUPTED
    except OSError as error:
        _fail(_os_error_message(error), ExitCode.USAGE)
    except typer.TyperException as error:
        cause = error.format_message().replace("Value error, ", "")
        cause += "" if cause.endswith((".", "?")) else "."
        if ("docker", "run") in itertools.pairwise(sys.argv):
            cause += " Put quotes around the whole `docker run` line."
        _fail(f"{cause} See --help.", ExitCode.USAGE)
    except Exception as error:
        if refusal := _invalid_name_error(error):
            _fail(str(refusal), refusal.exit_code)
        print_note(secrets.redact(traceback.format_exc()))
        _fail(f"this is a bug in matrix itself, please report it: {error!r}", ExitCode.INTERNAL)
    # Skips the garbage collection at exit, which takes a tenth of a second and has no use.
    gc.freeze()
    sys.exit(code or ExitCode.DONE)
