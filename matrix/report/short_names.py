"""Shortens long names once for the whole report, keeping the parts that tell the names apart."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from matrix.compare.summary import Summary
from matrix.report.fit import shorten_middle, shorten_name
from matrix.report.sections import ReportTable
from matrix.results.samples import StoredModel

MAX_NAME_LENGTH = 44
_MAX_VALUE_LENGTH = 16
_NEXT_PART = re.compile(r",(?=[\w.-]+=)")
_ASSIGNMENT = re.compile(r"([\w.-]+)=(.*)", re.S)
# Patterns that split a value into folders, and then into words. A version is one word.
_PIECES = (re.compile(r"[^/\\]+|."), re.compile(r"\d[\d.]*\d|[^\W_]+|.", re.S))
_NAMING_FIELDS = ("name", "environment", "baseline", "candidate")

# For each name, the value of each of its keys. A name that is not KEY=VALUE has the key "".
NameParts = list[dict[str, str]]
Named = TypeVar("Named", bound=StoredModel)


def _parts(name: str) -> dict[str, str]:
    matches = [_ASSIGNMENT.fullmatch(part) for part in _NEXT_PART.split(name)]
    return {part[1]: part[2] for part in matches if part} if all(matches) else {"": name}


def _shared_start(split: list[list[str]]) -> int:
    columns = zip(*split, strict=False)
    return len(list(itertools.takewhile(lambda pieces: len(set(pieces)) == 1, columns)))


def _without_shared_ends(values: list[str], pieces: re.Pattern[str]) -> list[str]:
    split = [pieces.findall(value) for value in values]
    spare = min(map(len, split)) - 1
    start = min(spare, _shared_start(split))
    end = min(spare - start, _shared_start([parts[::-1] for parts in split]))
    if spare < 1:
        return values
    return [
        "…" * bool(start) + "".join(parts[start : len(parts) - end]) + "…" * bool(end)
        for parts in split
    ]


def _trimmed(values: Iterable[str]) -> dict[str, str]:
    full = short = list(dict.fromkeys(values))
    for pieces in _PIECES:
        if len(full) > 1 and max(map(len, short)) > _MAX_VALUE_LENGTH:
            short = _without_shared_ends(short, pieces)
    return dict(zip(full, short, strict=True))


def _assigned(label: str, value: str) -> str:
    """Joins a key and a value. A requirement such as `==1.26` or `>=2` replaces the equals sign."""
    return label.removesuffix("=") + value if value[:1] in tuple("=<>~!") else label + value


def _joined(names: NameParts, label: Callable[[str], str]) -> list[str]:
    return [
        ",".join(_assigned(label(key), value) for key, value in parts.items()) for parts in names
    ]


def _shorter_variants(names: NameParts) -> Iterator[list[str]]:
    values = {
        key: _trimmed(parts[key] for parts in names if key in parts)
        for key in dict.fromkeys(key for parts in names for key in parts)
    }
    shared = {key for key in values if len({parts.get(key) for parts in names}) == 1 < len(names)}
    names = [
        {k: values[k][v] for k, v in parts.items() if k not in shared} or parts for parts in names
    ]
    labels = {key: key and f"{key}=" for key in values}
    yield _joined(names, labels.__getitem__)
    labels = {key: label.rpartition(".")[2] for key, label in labels.items()}
    yield _joined(names, labels.__getitem__)
    # A value means nothing without its key, so a key keeps at least its last word.
    for key in sorted(labels, key=lambda key: -len(labels[key])):
        if "_" in labels[key].rstrip("_="):
            labels[key] = "…" + re.split(r"_(?=[^_=])", labels[key])[-1]
            yield _joined(names, labels.__getitem__)


def _truncate(names: list[str], longest: int) -> list[str]:
    """Cuts names to `longest` characters, and keeps them unique.

    Names that would become equal first lose their shared parts, and get a number as a last resort.
    """
    collisions: dict[str, list[str]] = {}
    for name in names:
        collisions.setdefault(shorten_name(name, longest), []).append(name)
    trimmed = {
        full: short for group in collisions.values() for full, short in _trimmed(group).items()
    }
    cut = [shorten_name(trimmed[name], longest) for name in names]
    counts = Counter(cut)
    return [
        name if counts[name] == 1 else f"{shorten_middle(name, longest - 6)} ({number})"
        for number, name in enumerate(cut, start=1)
    ]


def short_names(names: Iterable[str], longest: int = MAX_NAME_LENGTH) -> dict[str, str]:
    """Returns a unique short name for each name. No name changes if all are short enough."""
    full = best = list(dict.fromkeys(names))
    for short in _shorter_variants(list(map(_parts, full))):
        if max(map(len, best), default=0) > longest and len(set(short)) == len(full):
            best = short
    return dict(zip(full, _truncate(best, longest), strict=True))


class ShortNames:
    """The short names of a summary's environments and workloads."""

    def __init__(self, summary: Summary) -> None:
        workloads = [measurement.workload for measurement in summary.measurements]
        workloads += [comparison.workload for comparison in summary.comparisons]
        self.environments = short_names(environment.name for environment in summary.environments)
        self.workloads = short_names(workloads)
        self._full_names = {short: full for full, short in self.environments.items()}

    def full_name(self, environment: str) -> str:
        """Returns the full name for an environment's short name, as a command needs it."""
        return self._full_names.get(environment, environment)

    def shorten_record(self, record: Named) -> Named:
        tables = {**dict.fromkeys(_NAMING_FIELDS, self.environments), "workload": self.workloads}
        return record.model_copy(
            update={
                key: table.get(name, name)
                for key, table in tables.items()
                if isinstance(name := getattr(record, key, None), str)
            }
        )

    def shorten_summary(self, summary: Summary) -> Summary:
        lists = ["environments", "measurements", "comparisons", "upgrade_comparisons"]
        lists += ["effects", "interactions"]
        return self.shorten_record(summary).model_copy(
            update={key: list(map(self.shorten_record, getattr(summary, key))) for key in lists}
        )

    @property
    def legend(self) -> ReportTable:
        """A table of the shortened names with their full names."""
        pairs = (*self.environments.items(), *self.workloads.items())
        rows = [[short, full] for full, short in pairs if short != full]
        return ReportTable("Names in full", ["name", "stands for"], rows, is_secondary=True)
