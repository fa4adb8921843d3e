from typing import Annotated

import typer

from matrix.cli.console import LiveProgress, say, say_json
from matrix.cli.options import AsJson, OutFolder, SpecPath, read_spec


def run(
    path: SpecPath,
    out: OutFolder = None,
    check: Annotated[
        bool, typer.Option("--check", help="Exit 1 if slower or outputs differ, 4 if undecided.")
    ] = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Add to the last run of this spec, or to --out.")
    ] = False,
    as_json: AsJson = False,
) -> int:
    """Build, measure and compare every environment."""
    spec = read_spec(path)

    from matrix.compare.summarize import exit_code, summarize
    from matrix.measure.session import carry_out, prepare
    from matrix.report.files import write_reports
    from matrix.report.terminal import render_text
    from matrix.report.view import build_report
    from matrix.results.begin import latest_folder, next_folder

    with LiveProgress() as progress:
        prepared = prepare(spec, progress)
        results = prepared.open_run(
            out or (latest_folder if resume else next_folder)(path.stem), resume
        )
        carry_out(prepared, results, progress)
    summary = summarize(results)
    report = write_reports(results, summary)
    if as_json:
        say_json(summary.model_dump(mode="json"))
    else:
        say(f"{render_text(build_report(summary), str(path))}\nReport: {report}")
    return exit_code(summary, check)
