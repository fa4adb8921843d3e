"""Finds the node at which two environments' values first differ, and the fewest nodes that show it.

A runtime fuses nodes, and undoes a fusion whose inner tensor is an output. The search therefore
never exposes all tensors at once, and only reports a submodel that it saw differ.
"""

import functools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from matrix.engines.onnx_format import ONNX
from matrix.errors import MatrixError
from matrix.investigate.experimenter import Experimenter, OutOfBudget
from matrix.investigate.subgraph import NotATensor, SourceModel, Subgraph, Tensors, node_label
from matrix.investigate.submodel_runs import (
    EnvironmentPair,
    SubmodelComparison,
    can_be_cut,
    compare_submodel,
)
from matrix.progress import Progress
from matrix.protocol import MAX_COMPARED_INPUTS
from matrix.workload.tensor_file import unpack_tensors
from matrix.workload.work_files import StreamFiles

# Runs a model on its inputs in both environments.
CompareSubmodel = Callable[[Any, Tensors], SubmodelComparison | None]
# The search tries this many positions near the middle before it gives up on parts that do not run.
_ATTEMPTS = 4


def _first_true(low: int, high: int, test: Callable[[int], bool | None]) -> int:
    """Bisects between a false `low` and a true `high`, skipping positions with no answer."""
    while high - low > 1:
        middle = (low + high) // 2
        positions = sorted(range(low + 1, high), key=lambda position: abs(position - middle))[
            :_ATTEMPTS
        ]
        answers = ((position, test(position)) for position in positions)
        position, answer = next(
            (entry for entry in answers if entry[1] is not None), (middle, None)
        )
        if answer is None:
            break
        low, high = (low, position) if answer else (position, high)
    return high


class DivergenceSearch:
    """Searches one model on one input."""

    def __init__(self, source: SourceModel, compare: CompareSubmodel, progress: Progress) -> None:
        self.source = source
        self._compare = compare
        self._progress = progress
        self._comparisons: dict[Subgraph, SubmodelComparison | None] = {}

    def _compare_from_inputs(self, outputs: Iterable[str]) -> SubmodelComparison | None:
        subgraph = self.source.subgraph_for_outputs(outputs)
        if not subgraph.outputs:
            return SubmodelComparison([], {})
        if subgraph not in self._comparisons:
            try:
                self._comparisons[subgraph] = self._compare(*self.source.cut_subgraph(subgraph))
            except NotATensor:
                self._comparisons[subgraph] = None
        return self._comparisons[subgraph]

    def _differing_after(self, count: int) -> list[str] | None:
        comparison = self._compare_from_inputs(self.source.results_after(count))
        return comparison.differing if comparison else None

    @property
    def whole_model_differs(self) -> bool:
        return bool(self._differing_after(len(self.source.steps)))

    @functools.cached_property
    def _first_differing_count(self) -> int:
        """The number of nodes that must run before a result exceeds the tolerance."""
        total = len(self.source.steps)

        def differs(count: int) -> bool | None:
            self._progress.status(f"Comparing outputs after {count} of {total} nodes")
            comparison = self._differing_after(count)
            return None if comparison is None else bool(comparison)

        self._progress.note(f"Looking for the first of {total} nodes whose outputs differ")
        return _first_true(0, total, differs)

    @property
    def first_node(self) -> str | None:
        """The first node that differs.

        None if the earlier nodes cannot run alone to be ruled out.
        """
        is_exact = self._differing_after(self._first_differing_count - 1) == []
        return node_label(self.source.steps[self._first_differing_count - 1]) if is_exact else None

    def _shortest_prefix(self) -> Subgraph:
        """Returns the nodes from the model's inputs to one differing output, or else to several."""
        results = self.source.results_after(self._first_differing_count)
        for name in [
            output
            for output in self._differing_after(self._first_differing_count) or ()
            if output in results
        ][:1]:
            if (alone := self._compare_from_inputs([name])) and alone.differing:
                return self.source.subgraph_for_outputs([name])
        return self.source.subgraph_for_outputs(results)

    def _cut(self, subgraph: Subgraph, random_weights: bool) -> tuple[Any, Tensors]:
        """Cuts out a submodel fed with the baseline's tensors, whose last bits decide rounding."""
        before = (
            None if random_weights else self._compare_from_inputs(self.source.inputs_of(subgraph))
        )
        return self.source.cut_subgraph(subgraph, random_weights, before.baseline if before else {})

    def smallest_model(self, random_weights: bool) -> tuple[Any, Tensors]:
        """Returns the smallest submodel that shows the first difference, and its inputs.

        A fusion needs all of its nodes, and an error may need several layers to grow. The number of
        nodes therefore doubles until the outputs differ, and is then bisected.
        """
        start = self._shortest_prefix()
        total = self.source.count_steps(start)
        self._progress.note(f"Looking for the fewest of {total} nodes that keep the difference")
        models = {total: self.source.cut_subgraph(start, random_weights)}

        def differs(count: int) -> bool | None:
            self._progress.status(f"Comparing outputs of the last {count} of {total} nodes")
            try:
                cut = self._cut(self.source.last_steps(start, count), random_weights)
            except NotATensor:
                return None
            if (comparison := self._compare(*cut)) and comparison.differing:
                models[count] = cut
            return bool(comparison.differing) if comparison else None

        low, high = 0, 1
        while high < total and not differs(high):
            low, high = high, high * 2
        return models[_first_true(low, min(high, total), differs)]


def search_first_differing_input(
    model: Path, feeds: list[Tensors], compare: CompareSubmodel, progress: Progress
) -> DivergenceSearch | None:
    """Returns the search for the first input on which the outputs differ, or None."""
    searches = (DivergenceSearch(SourceModel(model, feed), compare, progress) for feed in feeds)
    return next((search for search in searches if search.whole_model_differs), None)


def start_divergence_search(
    experimenter: Experimenter, pair: EnvironmentPair, stream: StreamFiles, progress: Progress
) -> DivergenceSearch | None:
    feeds = unpack_tensors(stream.inputs.files.path, MAX_COMPARED_INPUTS)
    compare = functools.partial(compare_submodel, experimenter, pair)
    return search_first_differing_input(stream.model.files.path, feeds, compare, progress)


def find_divergence(
    experimenter: Experimenter, pair: EnvironmentPair, progress: Progress
) -> tuple[str | None, str | None]:
    """Returns the first node whose values differ, or else the reason why no node is named."""
    if not all(map(can_be_cut, pair)):
        return None, "the search needs a `model`, without stages, fp16 or int8"
    old, new = (experimenter.work_of(side).streams[0] for side in pair)
    if old.model.format is not ONNX or old.model.files != new.model.files:
        return None, "the search needs the same ONNX model on both sides"
    try:
        if not (search := start_divergence_search(experimenter, pair, old, progress)):
            return None, "the outputs did not differ when the model was run again"
        first = search.first_node
        return first, None if first else "parts of the model do not run by themselves"
    except MatrixError as error:
        return None, str(error).rstrip(".")
    except OutOfBudget:
        return None, "the budget ran out"
