"""Reads the data that a report needs from the run folder, in addition to the summary.

Pasted text is the output of another tool, such as a profiler, that the user gives to `matrix diff`.
"""

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import yaml

from matrix import metrics
from matrix.compare.differences import comparable_facts
from matrix.compare.series import ResultSeries
from matrix.compare.summary import Summary
from matrix.errors import MatrixError
from matrix.probes.base import ComparedPair
from matrix.probes.stacks import StackProbe
from matrix.report.flame_graph import FlameBox, flame_boxes
from matrix.report.masking import ValueMasker, masker_for
from matrix.report.short_names import ShortNames
from matrix.results.manifest import EnvironmentFingerprint
from matrix.results.run_folder import SPEC_FILE, RunFolder
from matrix.results.run_setup import read_stored_spec_document
from matrix.spec.document import to_plain_data
from matrix.spec.flat_settings import without_verification_keys

_QUANTILES = 200
_QUANTIZED = re.compile(r"uantize|QLinear|Integer|NBits")


@dataclass(frozen=True)
class EnvironmentTimings:
    """One environment's times, for the charts."""

    environment: str
    # Evenly spaced quantiles, which have the same distribution as the samples and take less room.
    quantiles_ms: list[float]
    # For each launch, the position of its first block in the run, and each block's time.
    launches: list[tuple[int, list[float]]]


@dataclass(frozen=True)
class RunDetails:
    """The data from the run folder. All fields are empty for pasted text."""

    created: str = ""
    version: str = ""
    spec: str = ""
    # The spec of the experiment that confirmed a bisection's commit. `spec` compares the two ends.
    step_spec: str = ""
    # A damaged spec is left out, because a truncated spec would still run, as a different spec.
    is_spec_damaged: bool = False
    # By environment.
    facts: dict[str, dict[str, str]] = field(default_factory=dict)
    # By workload.
    timings: dict[str, list[EnvironmentTimings]] = field(default_factory=dict)
    # By workload and candidate.
    flame_graphs: dict[tuple[str, str], list[FlameBox]] = field(default_factory=dict)

    def with_short_names(self, names: ShortNames) -> "RunDetails":
        """Returns a copy that uses the same short names as the rest of the report."""
        short = names.environments
        return replace(
            self,
            facts={short[name]: facts for name, facts in self.facts.items()},
            flame_graphs={
                (names.workloads[workload], short[name]): boxes
                for (workload, name), boxes in self.flame_graphs.items()
            },
            timings={
                names.workloads[name]: [
                    replace(timing, environment=short[timing.environment]) for timing in timings
                ]
                for name, timings in self.timings.items()
            },
        )


def _timings(run: RunFolder, workload: str, names: list[str]) -> list[EnvironmentTimings]:
    lengths = {
        launch.turn: len(launch.blocks)
        for name in names
        for launch in run.launches.completed(workload, name)
    }
    starts = dict(zip(lengths, np.cumsum([0, *lengths.values()]).tolist(), strict=False))
    timings = []
    for name in names:
        launches = run.launches.completed(workload, name)
        times = metrics.times_ms([block for launch in launches for block in launch.blocks])
        if len(times) > _QUANTILES:
            times = np.quantile(times, np.linspace(0, 1, _QUANTILES))
        blocks = [
            (starts[launch.turn], [round(metrics.latency(block), 5) for block in launch.blocks])
            for launch in launches
        ]
        timings.append(EnvironmentTimings(name, np.sort(times).round(5).tolist(), blocks))
    return timings


def _facts(run: RunFolder, description: EnvironmentFingerprint) -> dict[str, str]:
    facts = comparable_facts(description)
    if operators := {operator for _, operator, _, _ in run.graph(description)}:
        # A converted model's fingerprint has the original graph, so the setting is checked too.
        precision = run.environment(description.environment).settings.get("precision", "")
        is_quantized = precision.lower() == "int8" or any(map(_QUANTIZED.search, operators))
        facts["quantized"] = "yes" if is_quantized else "no"
    return facts


def _masked_spec_text(run: RunFolder, mask: ValueMasker) -> str:
    try:
        document = to_plain_data(read_stored_spec_document(run))
    except MatrixError:
        return ""
    # A lock file's hashes would fill a report that is posted in an issue tracker. The zip file from
    # `matrix bundle` still has the hashes.
    brief = {
        name: without_verification_keys(settings)
        for name, settings in document["environments"].items()
    }
    # The stored spec always has an engine, but a program or a server brings its own runtime.
    for record in run.manifest.environments:
        if "engine" not in record.settings:
            brief[record.name] = {k: v for k, v in brief[record.name].items() if k != "engine"}
    if (masked := mask.mask_spec(document | {"environments": brief})) != document:
        return yaml.safe_dump(masked, sort_keys=False, allow_unicode=True)
    return (run.folder / SPEC_FILE).read_text("utf-8", errors="replace")


def _step_spec_text(run: RunFolder, commits: Sequence[str], mask: ValueMasker) -> str:
    """Returns the spec of an experiment that compared exactly these commits, if one is stored."""
    for path in sorted(run.folder.glob(f"*/*/{SPEC_FILE}"), reverse=True) if commits else ():
        with contextlib.suppress(MatrixError):
            step = RunFolder.read_unchecked(path.parent)
            if [record.settings.get("git") for record in step.manifest.environments] == [*commits]:
                return _masked_spec_text(step, mask)
    return ""


def _flame_graphs(
    run: RunFolder, summary: Summary, mask: ValueMasker
) -> dict[tuple[str, str], list[FlameBox]]:
    graphs = {}
    for comparison in summary.comparisons:
        names = comparison.baseline, comparison.candidate
        sides = (ResultSeries(run, comparison.workload, name) for name in names)
        if comparison.sampled and (analysis := StackProbe().analysis(ComparedPair.judged(*sides))):
            key = comparison.workload, mask.mask_name(comparison.candidate)
            graphs[key] = flame_boxes(analysis, comparison.sampled, mask.mask_text)
    return graphs


def read_run_details(
    run: RunFolder, summary: Summary, mask: ValueMasker | None = None, commits: Sequence[str] = ()
) -> RunDetails:
    """Reads the details. `commits` are the last good and the first bad commit of a bisection."""
    mask = mask or masker_for(run, summary)
    measured: dict[str, list[str]] = {}
    facts = {}
    for measurement in summary.measurements:
        measured.setdefault(measurement.workload, []).append(measurement.environment)
        if measurement.environment not in facts:
            facts[measurement.environment] = _facts(
                run, run.fingerprint(measurement.workload, measurement.environment)
            )
    has_spec = (run.folder / SPEC_FILE).is_file()
    spec = _masked_spec_text(run, mask) if has_spec else ""
    return RunDetails(
        created=run.manifest.created,
        version=run.manifest.version,
        spec=spec,
        step_spec=_step_spec_text(run, commits, mask),
        is_spec_damaged=has_spec and not spec,
        flame_graphs=_flame_graphs(run, summary, mask),
        facts={mask.mask_name(name): mask.mask_settings(values) for name, values in facts.items()},
        timings={
            name: [
                replace(timing, environment=mask.mask_name(timing.environment))
                for timing in _timings(run, name, names)
            ]
            for name, names in measured.items()
        },
    )
