"""Reconstructs the axes of a matrix from the settings of its environments."""

from dataclasses import dataclass


@dataclass(frozen=True)
class MatrixAxis:
    """One setting, or several settings that always change together, and their values."""

    # The setting values at each level of the axis. The first environment is at level 0.
    levels: list[dict[str, str]]
    # The level of each environment.
    positions: tuple[int, ...]


def find_axes(environments: list[dict[str, str]]) -> list[MatrixAxis]:
    """Returns the axes. Settings that always change together form a single axis."""
    keys_by_positions: dict[tuple[int, ...], list[str]] = {}
    for key in dict.fromkeys(key for settings in environments for key in settings):
        values = [settings.get(key) for settings in environments]
        order = list(dict.fromkeys(values))
        if len(order) > 1:
            keys_by_positions.setdefault(tuple(map(order.index, values)), []).append(key)
    return [
        MatrixAxis(
            [
                {key: environments[positions.index(level)].get(key, "unset") for key in keys}
                for level in range(max(positions) + 1)
            ],
            positions,
        )
        for positions, keys in keys_by_positions.items()
    ]
