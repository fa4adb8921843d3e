"""Compares one field between two sides, given several responses from each side.

The descriptions never quote a string, because a response is the user's private data.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from matrix.compare import outputs
from matrix.compare.responses import incidental
from matrix.compare.responses.fields import ResponseField

# Pixels and audio samples are rounded and often compressed, which enlarges a small error.
_SIGNAL_TOLERANCE = 0.01
_SIZE_TOLERANCE = 0.02
# Many numbers that vary only a little are a noisy result, and not timings or identifiers.
_MIN_NOISY_RESULT_LENGTH, _MAX_RESULT_NOISE, _NOISE_MARGIN = 16, 0.02, 10
_ROUNDED_DECIMALS = range(3, 7)
# The values of one field in each of a side's responses.
SideValues = Sequence[Any]


@dataclass(frozen=True)
class FieldChange:
    """How a field differs between two sides. Without `text`, the sides agree."""

    text: str = ""
    # Some of the values, or all of them, were left out of the comparison.
    is_ignored: bool = False
    is_compared: bool = True
    # The relative error, if a tolerance applies.
    error: float | None = None


_IGNORED = FieldChange(is_ignored=True, is_compared=False)


def _varying_positions(sides: Sequence[SideValues]) -> set[int]:
    return {
        position
        for side in sides
        for position, values in enumerate(zip(*side, strict=True))
        if len(set(values)) > 1
    }


def _compare_exactly(field: ResponseField, old: SideValues, new: SideValues) -> FieldChange:
    ignored, count = _varying_positions((old, new)), len(old[0])
    if len(ignored) > count / 2:
        return _IGNORED
    changed = [n for n in range(count) if n not in ignored and old[0][n] != new[0][n]]
    if field.kind == "text":
        ignored |= {n for n in changed if incidental.differ_incidentally(old[0][n], new[0][n])}
        changed = [n for n in changed if n not in ignored]
    if not changed:
        return FieldChange(is_ignored=bool(ignored), is_compared=len(ignored) < count)
    if field.kind == "structure":
        return FieldChange(f"is {new[0][changed[0]]} instead of {old[0][changed[0]]}")
    if field.kind == "bytes":
        return FieldChange("has the same length and different bytes")
    noun = "strings" if field.path else "words"
    return FieldChange(
        f"differs in {len(changed):,} of its {count:,} {noun}" if count > 1 else "has another text"
    )


def _without_rounding_steps(old: Any, new: Any) -> Any:
    """Returns `new` without differences of one last digit, if the server rounds its numbers."""
    both = np.concatenate([old, new])
    decimals = next(
        (n for n in range(max(_ROUNDED_DECIMALS) + 1) if (both.round(n) == both).all()), 0
    )
    if decimals not in _ROUNDED_DECIMALS:
        return new
    return np.where(np.abs(new - old) < 1.5 * 10.0**-decimals, old, new)


def _describe_error(old: Any, new: Any) -> str:
    return (
        outputs.describe_largest_error(old, new)
        if old.size > 1
        else (f"is off by {abs(new[0] - old[0]):.3g}, where the baseline's value is {old[0]:.3g}")
    )


def _compare_stable_numbers(old: Any, new: Any, is_whole: Any, tolerance: float) -> FieldChange:
    if changed := int((old != new)[is_whole].sum()):
        counted = f"differs in {changed:,} of its {old.size:,} numbers"
        return FieldChange(counted if old.size > 1 else "is another whole number")
    old, new = old[~is_whole], new[~is_whole]
    error = outputs.relative_error(old, _without_rounding_steps(old, new))
    if error == np.inf:
        return FieldChange("has NaN or infinity in different positions on the two sides")
    return FieldChange(_describe_error(old, new) if error > tolerance else "", error=error)


def _compare_noisy_numbers(old: Any, new: Any) -> FieldChange:
    noise = max(outputs.overall_error(side[0], row) for side in (old, new) for row in side)
    is_result = old.shape[1] >= _MIN_NOISY_RESULT_LENGTH and noise < _MAX_RESULT_NOISE
    if is_result and outputs.overall_error(old[0], new[0]) > _NOISE_MARGIN * noise:
        return FieldChange(_describe_error(old[0], new[0]))
    return _IGNORED


def _compare_numbers(old: Any, new: Any, tolerance: float) -> FieldChange:
    both = np.concatenate([old, new])
    is_whole = (both == both.round()).all(axis=0)
    magnitude = np.abs(np.nan_to_num(old[0], posinf=0, neginf=0))
    allowed = np.where(is_whole, 0, tolerance * (magnitude + magnitude.mean()))
    is_ignored = np.maximum(np.ptp(old, axis=0), np.ptp(new, axis=0)) > allowed
    if is_ignored.mean() > 0.5 and not incidental.differ_incidentally(old[0, 0], new[0, 0]):
        return _compare_noisy_numbers(old, new)
    for position in np.flatnonzero((magnitude > 1e9) & (both != both[0]).any(axis=0)):
        is_ignored[position] |= incidental.differ_incidentally(old[0, position], new[0, position])
    if is_ignored.all():
        return _IGNORED
    kept = ~is_ignored
    change = _compare_stable_numbers(old[0, kept], new[0, kept], is_whole[kept], tolerance)
    return FieldChange(change.text, bool(is_ignored.any()), error=change.error)


def _compare_signals(old: SideValues, new: SideValues, tolerance: float) -> FieldChange:
    def error(one: Any, other: Any) -> float:
        return outputs.overall_error(one.astype(np.float32), other.astype(np.float32))

    allowed = max(tolerance, _SIGNAL_TOLERANCE)
    if any(error(side[0], other) > allowed for side in (old, new) for other in side[1:]):
        return _IGNORED
    found = error(old[0], new[0])
    text = f"are off by {found:.1%} of their magnitude" if found > allowed else ""
    return FieldChange(text, error=found if text else None)


def _compare_sizes(old: SideValues, new: SideValues) -> FieldChange:
    def differ(one: int, other: int) -> bool:
        return abs(other - one) > _SIZE_TOLERANCE * one

    if any(differ(min(side)[0], max(side)[0]) for side in (old, new)):
        return _IGNORED
    text = f"is {new[0][0]:,} bytes instead of {old[0][0]:,}"
    return FieldChange(text if differ(old[0][0], new[0][0]) else "")


def _describe_counts(field: ResponseField, old: int, new: int) -> str:
    if not (old and new):
        return f"is only in the {'baseline' if old else 'candidate'}'s response"
    if field.kind == "signal":
        return f"number {new:,} instead of {old:,}"
    return f"has {new:,} {'values' if field.path else 'words'} instead of {old:,}"


def _compare_values(
    field: ResponseField, old: SideValues, new: SideValues, tolerance: float
) -> FieldChange:
    if any(len(set(map(len, side))) > 1 for side in (old, new)):
        return _IGNORED
    if len(old[0]) != len(new[0]):
        return FieldChange(_describe_counts(field, len(old[0]), len(new[0])))
    if field.kind == "number":
        with np.errstate(all="ignore"):
            return _compare_numbers(np.array(old, float), np.array(new, float), tolerance)
    if field.kind == "signal":
        return _compare_signals(old, new, tolerance)
    return _compare_sizes(old, new) if field.kind == "size" else _compare_exactly(field, old, new)


def compare_field(
    field: ResponseField, old: SideValues, new: SideValues, tolerance: float
) -> FieldChange:
    """Compares the values that are stable on both sides. A missing field has no values."""
    change = _compare_values(field, old, new, tolerance)
    return _IGNORED if change.text and incidental.has_incidental_name(field.path) else change
