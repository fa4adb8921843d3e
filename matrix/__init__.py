"""`run`, `MatrixError` and the types of the summary are the whole public surface."""

import importlib
from typing import TYPE_CHECKING

from matrix.errors import MatrixError

if TYPE_CHECKING:
    from matrix.api import run
    from matrix.compare.summary import (
        Advice,
        Agreement,
        Comparison,
        CounterFigures,
        Difference,
        Effect,
        EnergyFigures,
        EnvironmentStatus,
        FirstPass,
        Fusion,
        GapPattern,
        GpuFigures,
        HeapState,
        HeapStates,
        LaneFigures,
        LayerGap,
        Measurement,
        Mechanism,
        ModelFigures,
        Operators,
        PartGap,
        PhaseGap,
        Placement,
        SideGap,
        Summary,
        TimeSpent,
    )
else:

    def __getattr__(name: str) -> object:
        # Imported late, so that the command starts quickly.
        if name not in __all__:
            raise AttributeError(f"module 'matrix' has no attribute '{name}'")
        home = "matrix.api" if name == "run" else "matrix.compare.summary"
        return getattr(importlib.import_module(home), name)

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "Advice",
    "Agreement",
    "Comparison",
    "CounterFigures",
    "Difference",
    "Effect",
    "EnergyFigures",
    "EnvironmentStatus",
    "FirstPass",
    "Fusion",
    "GapPattern",
    "GpuFigures",
    "HeapState",
    "HeapStates",
    "LaneFigures",
    "LayerGap",
    "MatrixError",
    "Measurement",
    "Mechanism",
    "ModelFigures",
    "Operators",
    "PartGap",
    "PhaseGap",
    "Placement",
    "SideGap",
    "Summary",
    "TimeSpent",
    "run",
]
