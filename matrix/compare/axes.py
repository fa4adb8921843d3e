"""The axes of a matrix, found again from its environments' settings."""

from dataclasses import dataclass


@dataclass(frozen=True)
class MatrixAxis:
    # The settings that each level has. The first environment's level is 0.
    levels: list[dict[str, str]]
    # Each environment's level.
    positions: tuple[int, ...]


def find_axes(environments: list[dict[str, str]]) -> list[MatrixAxis]:
    """Settings that always change together are one axis."""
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
