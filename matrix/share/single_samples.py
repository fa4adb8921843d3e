"""Compares two results that have no repeated launches, such as two pasted profiles.

The comparison gives differences and each layer's share of the gap, but never a verdict.
"""

import dataclasses
import re
import statistics

from matrix.compare.differences import comparable_facts, differing_facts
from matrix.compare.layer_alignment import bare_name
from matrix.compare.layers import gaps_by_operator, rank_layer_gaps
from matrix.compare.series import ResultSeries
from matrix.compare.summary import (
    Difference,
    DiffSummary,
    EnvironmentStatus,
    LayerGap,
    Measurement,
    SampleComparison,
)
from matrix.compare.verdict import emulation_warning_text
from matrix.errors import MatrixError
from matrix.share.pasted import build_information, conda_list, pip_list
from matrix.share.pasted.reader import LatencyStatistic, PastedResult, truncate_layer_name
from matrix.share.privacy import hide_home_folders
from matrix.share.sample_times import (
    ComparableTimes,
    SideNames,
    comparable_times,
    describe_timed_quantity,
    timing_warnings,
)

_ELLIPSIS = "..."


def series_as_single_sample(series: ResultSeries) -> PastedResult:
    """Reduces measured results to a single sample that can be compared with pasted text."""
    profiles = [launch.profile for launch in series.launches if launch.profile]
    facts, measurement = comparable_facts(series.fingerprint), series.measurement
    sample = PastedResult(["measurement"], facts=facts, complete=True, statistic="median")
    sample.figures = {
        LatencyStatistic.MEAN: measurement.mean_ms,
        LatencyStatistic.MEDIAN: measurement.median_ms,
    }
    build_information.add_build_facts(series.fingerprint.build_information, sample)
    for key in facts:
        if key.startswith("packages."):
            reader = conda_list if key.startswith(conda_list.KEY_PREFIX) else pip_list
            sample.listings.setdefault(reader.LISTING_NAME, set()).add(key)
    for profile in profiles:
        for layer in profile.layers:
            name = re.sub(r"_token_\d+$", "", layer.name)
            ms = statistics.median(layer.ms or [0]) / len(profiles)
            sample.ms[name] = sample.ms.get(name, 0) + ms
            sample.operators[name] = layer.op
    wall_times = [ms for profile in profiles for ms in profile.wall_ms]
    sample.total_ms = statistics.median(wall_times) if wall_times else None
    return sample


def _with_normalised_names(sample: PastedResult, width: int | None) -> PastedResult:
    """Removes runtime prefixes from layer names, and truncates the names to `width` if given."""

    def normalise(name: str) -> str:
        if width and len(name) > width:
            return truncate_layer_name(name, sample.operators.get(name, ""), width)
        return hide_home_folders(bare_name(name))

    ms: dict[str, float] = {}
    for name, time in sample.ms.items():
        ms[normalise(name)] = ms.get(normalise(name), 0) + time
    operators, kernels = (
        {normalise(name): value for name, value in reversed(by_layer.items())}
        for by_layer in (sample.operators, sample.kernels)
    )
    return dataclasses.replace(sample, ms=ms, operators=operators, kernels=kernels)


def _without_private_paths(sample: PastedResult, name: str) -> PastedResult:
    """Hides home folders, and makes the notes call the sample by its name in the report."""
    notes = [
        hide_home_folders(note.replace(sample.place or name, name, 1)) for note in sample.notes
    ]
    facts = {key: hide_home_folders(value) for key, value in sample.facts.items()}
    return dataclasses.replace(sample, notes=notes, facts=facts)


def _layer_gaps(old: PastedResult, new: PastedResult, are_comparable: bool) -> list[LayerGap]:
    return [
        LayerGap(
            name=name,
            op=new.operators.get(name) or old.operators.get(name, ""),
            baseline_ms=old.ms.get(name, 0 if old.complete and are_comparable else None),
            candidate_ms=new.ms.get(name, 0 if new.complete and are_comparable else None),
        )
        for name in old.ms | new.ms
    ]


def _has_both_times(layer: LayerGap) -> bool:
    return layer.baseline_ms is not None and layer.candidate_ms is not None


def _add_times(
    comparison: SampleComparison, old: PastedResult, new: PastedResult, times: ComparableTimes
) -> None:
    comparison.measure, comparison.ratio = times.measure, times.ratio
    comparison.baseline_ms, comparison.candidate_ms = times.baseline_ms, times.candidate_ms
    if not times.with_layers:
        return
    layers = _layer_gaps(old, new, not times.unlike)
    matched = [layer for layer in layers if _has_both_times(layer)]
    unmatched = [layer for layer in layers if not _has_both_times(layer)]
    gap = sum(layer.gap_ms for layer in matched) if times.gap_ms is None else times.gap_ms
    comparison.unexplained_share = rank_layer_gaps(matched, None if times.unlike else gap)
    comparison.layers, comparison.operators = matched + unmatched, gaps_by_operator(matched)
    if unmatched:
        comparison.layer_notes.append(
            f"{len(unmatched)} of the layers {'is' if len(unmatched) == 1 else 'are'} in one "
            "list only."
            " The other list may be cut off, so the time there is unknown, not zero."
        )
    if times.gap_ms is None and not times.unlike:
        comparison.layer_notes.append(
            "A total is missing, so shares are of the change in the layers on both lists."
        )
    if old.name_width or new.name_width:
        comparison.layer_notes.append(
            "-pc truncates long names, so layers of one type whose names begin alike are added up. "
            "-report_type average_counters keeps them apart."
        )


def _measurement(title: str, name: str, ms: float) -> Measurement:
    required = [key for key, field in Measurement.model_fields.items() if field.is_required()]
    return Measurement.model_validate(
        dict.fromkeys(required)
        | dict.fromkeys(("mean_ms", "median_ms", "max_ms", "value"), ms)
        | {"workload": title, "environment": name, "launches": 1, "samples": 1}
        | {"spikes": 0, "fps": 1e3 / ms, "first_pass": []}
    )


def _title_kinds(side: PastedResult) -> list[str]:
    """Returns the kinds of text for the title. All the output of one tool counts as one kind."""
    kinds = (kind for kind in side.kinds if kind != "measurement")
    return [side.tool if side.tool and kind.startswith(side.tool) else kind for kind in kinds]


def _nothing_to_compare_error(
    names: SideNames, pair: tuple[PastedResult, PastedResult]
) -> MatrixError:
    descriptions = [
        f"{name} "
        f"({': '.join(filter(None, (', '.join(side.kinds), describe_timed_quantity(side))))})"
        for name, side in zip(names, pair, strict=True)
    ]
    return MatrixError(
        f"{' and '.join(descriptions)} have nothing to compare. Give two files of the same kind."
    )


def _aligned_facts(side: PastedResult, other: PastedResult) -> dict[str, str]:
    """Returns the side's facts, changed to match the other side's keys and truncated values."""
    facts = dict(side.facts)
    has_conda = any(key.startswith(conda_list.KEY_PREFIX) for key in other.facts)
    for key, value in side.facts.items():
        # pip also lists conda's packages, but without their build strings.
        if key.startswith(conda_list.KEY_PREFIX) and not has_conda:
            name = key.removeprefix(conda_list.KEY_PREFIX).replace("_", "-")
            facts.setdefault(f"packages.{name}", value.partition("=")[0])
        other_value = other.facts.get(key, "")
        if other_value.endswith(_ELLIPSIS) and value.startswith(
            other_value.removesuffix(_ELLIPSIS).rstrip()
        ):
            facts[key] = (
                min(other_value, value, key=len) if value.endswith(_ELLIPSIS) else other_value
            )
    return facts


def _shared_facts(old: PastedResult, new: PastedResult) -> tuple[dict[str, str], dict[str, str]]:
    """Returns each side's facts, limited to the keys that both sides could have reported.

    For example, a package list says nothing about a build, so build facts are not differences.
    """
    first, second = _aligned_facts(old, new), _aligned_facts(new, old)
    keys = first.keys() & second.keys()
    for listing in old.listings.keys() & new.listings.keys():
        keys |= old.listings[listing] | new.listings[listing]
    return (
        {key: value for key, value in first.items() if key in keys},
        {key: value for key, value in second.items() if key in keys},
    )


def _normalise_kernel(name: str) -> str:
    """Normalises a kernel's name, because OpenVINO releases write either FP32 or f32."""
    return name.lower().replace("fp", "f")


def _kernel_changes(old: PastedResult, new: PastedResult) -> list[Difference]:
    """Returns a difference for each changed kernel, named after the layer whose time
    changed most.
    """
    changes: dict[tuple[str, str], list[str]] = {}
    for name in sorted(old.kernels, key=lambda n: -abs(new.ms.get(n, 0) - old.ms.get(n, 0))):
        kernel, other = old.kernels[name], new.kernels.get(name)
        if kernel and other and _normalise_kernel(kernel) != _normalise_kernel(other):
            changes.setdefault((kernel, other), []).append(name)
    differences = []
    for (before, after), names in changes.items():
        more = f" and {len(names) - 1} more" if names[1:] else ""
        key = f"kernel of {names[0]}{more}"
        differences.append(Difference(key=key, baseline=before, candidate=after, likely=True))
    return differences


def _sample_differences(old: PastedResult, new: PastedResult) -> list[Difference]:
    return [*_kernel_changes(old, new), *differing_facts(*_shared_facts(old, new))]


def compare_single_samples(
    names: SideNames, pair: tuple[PastedResult, PastedResult]
) -> DiffSummary:
    width = min((side.name_width for side in pair if side.name_width), default=None)
    old, new = map(
        _without_private_paths, (_with_normalised_names(side, width) for side in pair), names
    )
    times = comparable_times(names, old, new)
    if not times and not all(_shared_facts(old, new)):
        raise _nothing_to_compare_error(names, pair)
    title = ", ".join(dict.fromkeys(kind for side in pair for kind in _title_kinds(side)))
    comparison = SampleComparison(
        workload=title,
        baseline=names[0],
        candidate=names[1],
        metric="latency",
        ratio=None,
        low=None,
        high=None,
        paired=False,
        outputs="unchecked",
        launches=1,
        differences=_sample_differences(old, new),
    )
    if times:
        _add_times(comparison, old, new, times)
        comparison.without_unit = [
            n for n, side in zip(names, pair, strict=True) if not side.has_unit
        ]
    emulated = [
        emulation_warning_text({"One side": side.facts["emulator"]})
        for side in pair
        if "emulator" in side.facts
    ]
    return DiffSummary(
        baseline=names[0],
        metric="latency",
        tolerance=0,
        seconds=0,
        interrupted=False,
        folder="",
        environments=[EnvironmentStatus(name=n, status="ok", launcher="unknown") for n in names],
        measurements=[
            _measurement(title, name, ms)
            for name, ms in zip(
                names, (comparison.baseline_ms, comparison.candidate_ms), strict=True
            )
            if ms
        ],
        comparisons=[comparison],
        notes=list(dict.fromkeys([*old.notes, *new.notes])),
        warnings=[*emulated, *timing_warnings(names, old, new, times)],
    )
