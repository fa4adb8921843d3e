"""For a matrix of versions: which one to move to."""

from dataclasses import dataclass

from packaging.version import InvalidVersion, Version

from matrix.compare.summary import Comparison, Summary
from matrix.report import verdicts, words
from matrix.report.pieces import Point, point
from matrix.spec.settings import SETTINGS
from matrix.spec.traits import Trait

_NAME_PACKAGES = ("packages.", "overlay.")
_UNDECIDED, _UNCHECKED = "undecided", "with unchecked outputs"


@dataclass(frozen=True)
class _Newer:
    name: str
    versions: tuple[Version, ...]
    # The number of its settings that differ from the baseline's.
    changes: int
    # Why it will not do. Empty if it will.
    objection: str
    # Its worst over the workloads, and whether it is faster on them all.
    ratio: float
    is_faster: bool


def _parsed(text: str) -> Version | None:
    try:
        return Version(text.lstrip("="))
    except InvalidVersion:
        return None


def _versions(summary: Summary, name: str, settings: dict[str, str]) -> dict[str, Version]:
    """The runtime's own comes first, as its worker read it: a spec may only say `latest`."""
    runtimes = [item.runtime or "" for item in summary.measurements if item.environment == name]
    stated = {
        key.removesuffix(".version"): value
        for key, value in settings.items()
        if key.startswith(_NAME_PACKAGES)
        or key.removesuffix(".version") in SETTINGS.having(Trait.INSTALLS)
    }
    runtime, _, version = "".join(runtimes[:1]).partition(" ")
    found = {runtime: _parsed(version)} | {key: _parsed(value) for key, value in stated.items()}
    found[runtime] = found[runtime] or _parsed(version)
    return {key: version for key, version in found.items() if version}


def _objection(compared: list[Comparison], status: str, metric: str) -> str:
    if status == "failed":
        return "failed"
    if any(item.outputs == "differ" for item in compared):
        return "with other outputs"
    if any(item.verdict == "slower" for item in compared):
        return words.direction(metric, "slower")
    is_settled = [
        (verdicts.passes(item) or item.verdict == "faster")
        and not (item.nothing_varied or item.contradicting_layers_ratio)
        for item in compared
    ]
    if status != "ok" or not compared or not all(is_settled):
        return _UNDECIDED
    return "" if all(item.outputs == "match" for item in compared) else _UNCHECKED


def _newer(summary: Summary) -> list[_Newer]:
    """Those with a newer version of something than the baseline, and an older one of nothing."""
    first = next(item for item in summary.environments if item.name == summary.baseline)
    old, found = _versions(summary, first.name, first.settings), []
    runtimes = {i.environment: (i.runtime or "").partition(" ")[0] for i in summary.measurements}
    for item in summary.environments:
        new = old | _versions(summary, item.name, item.settings)
        is_same_runtime = runtimes.get(item.name) in (None, runtimes.get(first.name))
        if is_same_runtime and {new[key] > old[key] for key in old if new[key] != old[key]} == {1}:
            compared = [own for own in summary.comparisons if own.candidate == item.name]
            found.append(
                _Newer(
                    item.name,
                    tuple(new[key] for key in old),
                    len(dict(item.settings.items() ^ first.settings.items())),
                    _objection(compared, item.status, summary.metric),
                    max((own.ratio or 1 for own in compared), default=1),
                    all(own.verdict == "faster" for own in compared),
                )
            )
    return found


def upgrade(summary: Summary) -> list[Point]:
    """Nothing unless one baseline was compared, and some environment is newer than it."""
    if {item.baseline for item in summary.comparisons} != {summary.baseline}:
        return []
    newer = _newer(summary)
    fit = [item for item in newer if not item.objection]
    no_worse = "no " + words.direction(summary.metric, "slower")
    if not fit:
        reasons = words.tally(item.objection for item in newer)
        text = f"There is none to move to. Newer: {reasons}."
        if any(item.objection in (_UNDECIDED, _UNCHECKED) for item in newer):
            text = f"None is yet shown to be {no_worse} with matching outputs. Newer: {reasons}."
        return point("Upgrade", [text] if newer else [])
    newest = max(fit, key=lambda item: (item.versions, -item.changes))
    lines = [f"{newest.name} is the newest that is {no_worse} and whose outputs match."]
    if passed_over := [item.objection for item in newer if item.versions > newest.versions]:
        lines[0] += f" Newer: {words.tally(passed_over)}."
    near_best = min(item.ratio for item in fit) * (1 + summary.tolerance)
    fastest = [item for item in fit if item.is_faster and item.ratio <= near_best]
    if fastest and newest not in fastest:
        best = max(fastest, key=lambda item: item.versions)
        lines.append(f"{best.name} will do too, and is {words.size(best.ratio, summary.metric)}.")
    return point("Upgrade", lines)
