"""Times a server under a long load without a pause, which checks the result of the short blocks.

This probe only records the load. matrix/compare/server_verdict.py compares it with the blocks.
"""

from matrix.compare.series import thresholds_for
from matrix.compare.server_verdict import needs_sustained_run
from matrix.metrics import METRICS
from matrix.probes.base import Probe, ProbedGroup, ProbeStage
from matrix.protocol import BlockSize
from matrix.work.recorder import WorkerRecorder, merged_block

# A sustained run lasts at least these seconds, this many blocks, and has this many requests.
_SECONDS, _BLOCKS, _REQUESTS = 2, 4, 8


class SustainedLoadProbe(Probe):
    key = "sustained"
    # The description may restart the server under hooks.
    stage = ProbeStage.BEFORE_DESCRIPTION

    def is_due(self, group: ProbedGroup) -> bool:
        """Returns whether a comparison has no sustained run yet, or one that disagrees."""
        run = group.run
        servers = [side for side in group.recorders if side.target.settings.server]
        sides = [
            [*run.launches.completed(group.workload, recorder.target.name), recorder.launch]
            for recorder in servers
            if not recorder.control
        ]
        # A resumed experiment may hold a disagreement, which only more sustained runs can settle.
        has_begun = any(launch.sustained for side in sides for launch in side)
        if run.manifest.screening or not (group.checks_sustained_load or has_begun):
            return False
        return any(
            needs_sustained_run(METRICS[run.manifest.metric], thresholds_for(run), sides[0], side)
            for side in sides[1:]
        )

    def record(self, group: ProbedGroup) -> None:
        def run_load(recorder: WorkerRecorder) -> None:
            if recorder.control or not recorder.target.settings.server:
                return
            usual = group.block_size(recorder)
            seconds = max(_SECONDS, _BLOCKS * usual["seconds"])
            size: BlockSize = {**usual, "seconds": seconds, "least": _REQUESTS}
            self.store(recorder, merged_block(recorder.work.time_block(size)))

        group.show_progress("sustained load")
        group.each(run_load, shuffled=True)
