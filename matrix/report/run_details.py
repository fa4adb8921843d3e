"""What a report takes from the run folder, beside the summary."""

import re
from dataclasses import dataclass, field, replace

import numpy as np
import yaml

from matrix import metrics
from matrix.compare.differences import facts_of
from matrix.compare.summary import Summary
from matrix.errors import MatrixError
from matrix.report.mask import Mask, mask_of
from matrix.report.names import Names
from matrix.results.begin import stored_document
from matrix.results.manifest import Description
from matrix.results.run import SPEC, Run
from matrix.spec.document import plain
from matrix.spec.leaves import without_checks

_QUANTILES = 200
_QUANTIZED = re.compile(r"uantize|QLinear|Integer|NBits")


@dataclass(frozen=True)
class Timings:
    environment: str
    # Evenly spaced, so that they have the shape of the samples in less room.
    quantiles_ms: list[float]
    # For each launch, the place of its first block in the run, and each block's time.
    launches: list[tuple[int, list[float]]]


@dataclass(frozen=True)
class RunDetails:
    """Empty for pasted text."""

    created: str = ""
    version: str = ""
    spec: str = ""
    # It is then left out: one that is cut short would still run, as another spec.
    is_spec_damaged: bool = False
    # By environment.
    facts: dict[str, dict[str, str]] = field(default_factory=dict)
    # By workload.
    timings: dict[str, list[Timings]] = field(default_factory=dict)

    def named(self, names: Names) -> "RunDetails":
        """With the short names that the rest of the report has."""
        short = names.environments
        return replace(
            self,
            facts={short[name]: facts for name, facts in self.facts.items()},
            timings={
                names.workloads[name]: [replace(i, environment=short[i.environment]) for i in own]
                for name, own in self.timings.items()
            },
        )


def _timings(run: Run, workload: str, names: list[str]) -> list[Timings]:
    lengths = {
        launch.turn: len(launch.blocks)
        for name in names
        for launch in run.launches.of(workload, name)
    }
    starts = dict(zip(lengths, np.cumsum([0, *lengths.values()]).tolist(), strict=False))
    found = []
    for name in names:
        launches = run.launches.of(workload, name)
        times = metrics.times_ms([block for launch in launches for block in launch.blocks])
        if len(times) > _QUANTILES:
            times = np.quantile(times, np.linspace(0, 1, _QUANTILES))
        blocks = [
            (starts[launch.turn], [round(metrics.latency(block), 5) for block in launch.blocks])
            for launch in launches
        ]
        found.append(Timings(name, np.sort(times).round(5).tolist(), blocks))
    return found


def _facts(run: Run, description: Description) -> dict[str, str]:
    facts = facts_of(description)
    if operators := {operator for _, operator, _, _ in run.graph(description)}:
        # A converted model is described by the graph that it was made from.
        precision = run.environment(description.environment).settings.get("precision", "")
        is_quantized = precision.lower() == "int8" or any(map(_QUANTIZED.search, operators))
        facts["quantized"] = "yes" if is_quantized else "no"
    return facts


def _whole_spec(run: Run, mask: Mask) -> str:
    try:
        document = plain(stored_document(run))
    except MatrixError:
        return ""
    # A lock's hashes would fill the ticket. A bundle has them.
    brief = {name: without_checks(own) for name, own in document["environments"].items()}
    if (masked := mask.document(document | {"environments": brief})) != document:
        return yaml.safe_dump(masked, sort_keys=False, allow_unicode=True)
    return (run.folder / SPEC).read_text("utf-8", errors="replace")


def details_of(run: Run, summary: Summary, mask: Mask | None = None) -> RunDetails:
    mask = mask or mask_of(run, summary)
    measured: dict[str, list[str]] = {}
    facts = {}
    for item in summary.measurements:
        measured.setdefault(item.workload, []).append(item.environment)
        if item.environment not in facts:
            facts[item.environment] = _facts(run, run.description(item.workload, item.environment))
    has_spec = (run.folder / SPEC).is_file()
    spec = _whole_spec(run, mask) if has_spec else ""
    return RunDetails(
        created=run.manifest.created,
        version=run.manifest.version,
        spec=spec,
        is_spec_damaged=has_spec and not spec,
        facts={mask.name(name): mask.leaves(own) for name, own in facts.items()},
        timings={
            name: [
                replace(own, environment=mask.name(own.environment))
                for own in _timings(run, name, names)
            ]
            for name, names in measured.items()
        },
    )
