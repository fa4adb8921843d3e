"""The public Python API: `run`, `MatrixError` and the types that make up a summary."""

import importlib
from typing import TYPE_CHECKING

from matrix.errors import MatrixError

if TYPE_CHECKING:
    from matrix.api import run
    from matrix.compare.summary import (
        Advice,
        Agreement,
        CallSite,
        Comparison,
        CounterFigures,
        Difference,
        Effect,
        EnergyFigures,
        EnvironmentStatus,
        FirstPass,
        FunctionGap,
        Fusion,
        GapPattern,
        GpuFigures,
        HeapState,
        HeapStates,
        LaneFigures,
        LayerGap,
        LoadFigures,
        Measurement,
        Mechanism,
        ModelFigures,
        Operators,
        PartGap,
        PhaseGap,
        Placement,
        RequestFigures,
        RunPartGap,
        SampledTimes,
        ServerFigures,
        SideGap,
        Summary,
        TimeSpent,
    )
else:

    def __getattr__(name: str) -> object:
        # These names are imported on first use, so that the command line starts quickly.
        if name not in __all__:
            raise AttributeError(f"module 'matrix' has no attribute '{name}'")
        module_name = "matrix.api" if name == "run" else "matrix.compare.summary"
        return getattr(importlib.import_module(module_name), name)

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "Advice",
    "Agreement",
    "CallSite",
    "Comparison",
    "CounterFigures",
    "Difference",
    "Effect",
    "EnergyFigures",
    "EnvironmentStatus",
    "FirstPass",
    "FunctionGap",
    "Fusion",
    "GapPattern",
    "GpuFigures",
    "HeapState",
    "HeapStates",
    "LaneFigures",
    "LayerGap",
    "LoadFigures",
    "MatrixError",
    "Measurement",
    "Mechanism",
    "ModelFigures",
    "Operators",
    "PartGap",
    "PhaseGap",
    "Placement",
    "RequestFigures",
    "RunPartGap",
    "SampledTimes",
    "ServerFigures",
    "SideGap",
    "Summary",
    "TimeSpent",
    "run",
]
