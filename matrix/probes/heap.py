"""Times extra rounds with heap trimming, which gives freed buffers back to the kernel.

A verdict that holds only with trimming, or only without, depends on the worker's heap and not on
the environment. This probe only records the rounds. `judge_series` in matrix/compare/series.py
compares the two verdicts, because the decision to stop measuring also depends on them.
"""

from matrix.compare.heap_states import differing_heap_states
from matrix.compare.series import thresholds_for
from matrix.compare.summary import Comparison
from matrix.metrics import METRICS
from matrix.probes.base import ComparedPair, Probe, ProbedGroup, ProbeStage
from matrix.work.recorder import merged_block

# glibc never gives back fewer pages than this at once.
_MIN_PAGE_FAULTS = 32
# A high estimate of the time of one page fault, as in a virtual machine.
_PAGE_FAULT_MS = 0.003
_MIN_ROUNDS = 4


class HeapTrimProbe(Probe):
    key = "returning"
    # A worker's description has the page faults of an inference after trimming.
    stage = ProbeStage.AFTER_DESCRIPTION

    def is_due(self, group: ProbedGroup) -> bool:
        """Returns whether the environments' page faults differ enough to change a verdict.

        Page faults that are equal in all environments can only make a gap smaller.
        """
        recorders = group.recorders
        page_faults = (recorder.description.get("returning_faults") for recorder in recorders)
        counts = [count for count in page_faults if count is not None]
        if not METRICS[group.run.manifest.metric].block_value or len(counts) < 2:
            return False
        difference = max(counts) - min(counts)
        fastest_ms = min(recorder.start.inference_ms for recorder in recorders)
        tolerated_ms = fastest_ms * thresholds_for(group.run).log_tolerance
        is_large = difference >= _MIN_PAGE_FAULTS and difference * _PAGE_FAULT_MS > tolerated_ms
        # Only a worker with `heap_settled` can turn trimming on and off. In other workers, the
        # user's allocator or settings control the heap.
        return is_large and any(recorder.start.heap_settled for recorder in recorders)

    def record(self, group: ProbedGroup) -> None:
        for _ in range(min(group.round_count, max(_MIN_ROUNDS, group.round_count // 2))):
            if not group.has_ended:
                group.time_round(
                    lambda recorder, _, replies: self.store(recorder, merged_block(replies)),
                    trims_heap=True,
                )

    def add_to_comparison(self, comparison: Comparison, pair: ComparedPair) -> None:
        sides = pair.baseline.launches, pair.candidate.launches
        comparison.heap = differing_heap_states(pair.judgement, pair.thresholds, *sides)
