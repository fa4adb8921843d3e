"""Defines the Python stacks of one sampled launch, as samples.jsonl stores them."""

from collections.abc import Iterator, Mapping
from typing import Self

from pydantic import NonNegativeFloat, NonNegativeInt, model_validator

from matrix.results.samples import ProgramPhase, StoredModel

MAX_STACK_DEPTH = 200


class StackFrame(StoredModel):
    """One line of one function. `FunctionGap` in matrix/compare/summary.py explains the fields."""

    name: str
    file: str
    line: NonNegativeInt
    first_line: int | None = None
    last_line: int | None = None
    is_own_code: bool = False
    # A short hash of the line's code, which identifies the line after it has moved.
    line_hash: int = 0

    def __hash__(self) -> int:
        return hash((self.name, self.file, self.line))


Stack = tuple[StackFrame, ...]


class StackProfile(StoredModel):
    """The division of one launch's elapsed time among stacks, or the reason why there is none."""

    phase: ProgramPhase | None = None
    seconds: NonNegativeFloat = 0
    frames: list[StackFrame] = []
    # A tree of calls. Each node has its parent's index (-1 for a root), its frame's index, and the
    # number of samples that end there. Threads that work at the same time share a sample.
    nodes: list[tuple[int, NonNegativeInt, NonNegativeFloat]] = []
    # The samples in which none of the work's Python code ran, or its stack could not be read.
    outside: NonNegativeFloat = 0
    not_sampled: str | None = None

    @model_validator(mode="after")
    def _check_tree(self) -> Self:
        depths: list[int] = []
        for parent, frame, _ in self.nodes:
            if not (-1 <= parent < len(depths) and frame < len(self.frames)):
                raise ValueError("a node refers to a missing node or frame")
            depths.append(1 + (depths[parent] if parent >= 0 else 0))
        if max(depths, default=0) > MAX_STACK_DEPTH:
            raise ValueError("a stack is too deep")
        return self

    @classmethod
    def of(
        cls, samples: Mapping[Stack, float], phase: ProgramPhase | None, seconds: float
    ) -> "StackProfile":
        """Returns the profile with these samples. A stack starts with its outermost frame."""
        frames: dict[StackFrame, int] = {}
        nodes: dict[tuple[int, int], int] = {}
        counts: dict[int, float] = {}
        for stack, count in samples.items():
            node = -1
            for frame in stack[-MAX_STACK_DEPTH:]:
                node = nodes.setdefault((node, frames.setdefault(frame, len(frames))), len(nodes))
            counts[node] = counts.get(node, 0) + count
        return cls(
            phase=phase,
            seconds=seconds,
            frames=list(frames),
            nodes=[(*key, round(counts.get(node, 0), 3)) for key, node in nodes.items()],
            outside=round(counts.get(-1, 0), 3),
        )

    @property
    def samples(self) -> float:
        return self.outside + sum(count for _, _, count in self.nodes)

    def stacks(self) -> Iterator[tuple[tuple[int, ...], float]]:
        """Yields each sampled stack as indexes into `frames`, with its number of samples."""
        paths: list[tuple[int, ...]] = []
        for parent, frame, count in self.nodes:
            paths.append((*paths[parent], frame) if parent >= 0 else (frame,))
            if count:
                yield paths[-1], count
        if self.outside:
            yield (), self.outside
