from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from matrix.cli.console import LiveProgress, say, say_json
from matrix.cli.options import AsJson, Budget, OutFolder, SpecPath, read_spec
from matrix.errors import Exit, MatrixError

if TYPE_CHECKING:
    from matrix.investigate.experimenter import Experimenter
    from matrix.investigate.findings import Finding
    from matrix.progress import Progress
    from matrix.spec.load import Spec

Workload = Annotated[
    str | None,
    typer.Option("--workload", metavar="NAME", help="One of `models`. [default: the first]"),
]
Outputs = Annotated[bool, typer.Option("--outputs", help="Follow changed outputs, not speed.")]


def _investigate(
    spec: "Spec",
    workload: str,
    name: str,
    out: Path | None,
    as_json: bool,
    carry_out: "Callable[[Experimenter, Progress], Finding]",
) -> int:
    from matrix.compare.summarize import summarize
    from matrix.investigate.experimenter import Experimenter
    from matrix.investigate.findings import FILES
    from matrix.report.evidence import describe, evidence_text
    from matrix.report.files import write_reports
    from matrix.results.begin import next_folder, require_empty
    from matrix.results.run import Run

    folder = out or next_folder(f"{spec.path.stem}-{name}")
    require_empty(folder)
    with LiveProgress() as progress:
        experimenter = Experimenter(spec, workload, folder, progress)
        found = carry_out(experimenter, progress)
    found.measurements, found.seconds = experimenter.count, experimenter.seconds
    run = Run.open(folder)
    run.write(FILES[type(found)], found.model_dump_json(indent=1))
    report = write_reports(run, summarize(run))
    if as_json:
        say_json(found.model_dump(mode="json"))
    else:
        heading = f"{workload} · measured {found.measurements}× in {found.seconds:.0f} s"
        say(f"{heading}\n\n{evidence_text(describe(found))}\nReport: {report}")
    return Exit.INTERRUPTED if found.interrupted else Exit.DONE


def explain(
    path: SpecPath,
    a: Annotated[str, typer.Argument(metavar="A", help="The environment to start from.")],
    b: Annotated[str, typer.Argument(metavar="B", help="The one whose gap is to be explained.")],
    budget: Budget = None,
    workload: Workload = None,
    out: OutFolder = None,
    as_json: AsJson = False,
) -> int:
    """Find by experiment which differences between two environments cause their gap."""
    from matrix.investigate.experimenter import choose_workload
    from matrix.investigate.explain import explain

    spec = read_spec(path, budget)
    chosen = choose_workload(spec.workloads, workload)
    old, new = (spec.working_on(spec.environment(name), chosen) for name in (a, b))
    if old.name == new.name:
        raise MatrixError(f"A and B are both '{old.name}'. `matrix plan` lists the environments.")
    return _investigate(
        spec,
        chosen,
        "explain",
        out,
        as_json,
        lambda experimenter, progress: explain(experimenter, (old, new), progress),
    )


def bisect(
    path: SpecPath,
    package: Annotated[str, typer.Argument(metavar="PACKAGE", help="A runtime, or any package.")],
    good: Annotated[str, typer.Argument(metavar="GOOD", help="A release without the change.")],
    bad: Annotated[str, typer.Argument(metavar="BAD", help="A release with it, or `latest`.")],
    environment: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Where to install them. [default: the baseline]"),
    ] = None,
    outputs: Outputs = False,
    budget: Annotated[
        str | None, typer.Option(metavar="TIME", help="For the whole search. [default: none]")
    ] = None,
    workload: Workload = None,
    out: OutFolder = None,
    as_json: AsJson = False,
) -> int:
    """Find the first release of a package that changed the speed or the outputs."""
    from matrix.investigate.bisect import Releases, bisect
    from matrix.investigate.experimenter import choose_workload

    spec = read_spec(path, budget)
    # A spec's budget is meant for one run, and this is many.
    spec = spec if budget else spec.with_budget(None)
    chosen = choose_workload(spec.workloads, workload)
    base = spec.working_on(spec.environment(environment or spec.baseline), chosen)
    releases = Releases(base, package, good, bad)
    return _investigate(
        spec,
        chosen,
        "bisect",
        out,
        as_json,
        lambda experimenter, progress: bisect(experimenter, releases, outputs, progress),
    )


def extract(
    folder: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder of your own.")],
    candidate: Annotated[
        str | None, typer.Option(metavar="NAME", help="Whose gap. [default: the largest]")
    ] = None,
    random_weights: Annotated[
        bool,
        typer.Option("--random-weights", help="Replace weights and inputs, for a private model."),
    ] = False,
    outputs: Outputs = False,
    workload: Workload = None,
    out: OutFolder = None,
    as_json: AsJson = False,
) -> int:
    """Cut the layers that carry a gap into a small model, with a script for maintainers."""
    from matrix.investigate.extract import choose_comparison, extract, open_source
    from matrix.results.begin import stored_spec
    from matrix.results.run import Run

    run = Run.open(folder)
    comparison = choose_comparison(run, candidate, workload, outputs)
    spec = stored_spec(run)
    source, pair = open_source(run, spec, comparison)
    return _investigate(
        spec.with_budget(None),
        comparison.workload,
        "extract",
        out,
        as_json,
        lambda experimenter, progress: extract(
            experimenter, source, pair, comparison, outputs, random_weights, progress
        ),
    )
