"""Splits a Python server's latency into its parts, in one extra launch of each environment."""

import json

from matrix.compare.request_parts import request_part_gaps, resembles_timed_launches
from matrix.compare.series import ResultSeries
from matrix.compare.summary import Comparison, PartGap
from matrix.errors import EnvironmentFailure
from matrix.probes.base import ComparedPair, JudgedGroup, Probe
from matrix.protocol import RequestPartsReply
from matrix.results.request_parts import RequestPartsRecord
from matrix.results.samples import LayerProfile
from matrix.work.recorder import WorkerRecorder

_ROUNDS = 4
_BLOCK_SECONDS = 0.3
_NO_TIME = "Too little time was left to split the latency into parts. Use a larger --budget."


def _has_gap_in_python_servers(pair: ComparedPair) -> bool:
    return (
        pair.metric == "latency"
        and pair.judgement.verdict in ("slower", "faster")
        and all(
            side.measurement.server and "python.version" in side.fingerprint.facts
            for side in (pair.baseline, pair.candidate)
        )
    )


class RequestPartsProbe(Probe):
    key = "request_parts"

    def _record_of(self, series: ResultSeries) -> RequestPartsRecord | None:
        records = (r for launch in series.launches for r in self.read(launch, RequestPartsRecord))
        return next(records, None)

    def _observe(self, group: JudgedGroup, recorder: WorkerRecorder) -> RequestPartsReply:
        plan, work = group.launch_plan(recorder, None), group.fresh_work(recorder)
        size = {**plan.block, "seconds": _BLOCK_SECONDS}
        work.spawn(None)
        work.await_spawn()
        work.ask_probe(self.key, "start", {}, "installing the hooks")
        work.load()
        arguments = {"size": size, "rounds": _ROUNDS}
        reply: RequestPartsReply = work.ask_probe(
            self.key, "measure", arguments, "splitting the latency", plan.seconds * 2 * _ROUNDS
        )
        work.stop()
        return reply

    def _store_layers(
        self, recorder: WorkerRecorder, series: ResultSeries, reply: RequestPartsReply
    ) -> None:
        """Stores the layer times, and the models' nodes by which two sides' layers are matched."""
        if reply["profile"]:
            recorder.record(profile=LayerProfile.model_validate(reply["profile"]))
            graph = series.run.store_by_hash("graphs", ".json", json.dumps(reply["nodes"]).encode())
            series.run.save_fingerprint(series.fingerprint.model_copy(update={"graph": graph}))

    def record_after_verdict(self, group: JudgedGroup) -> None:
        pair = group.pair
        if not _has_gap_in_python_servers(pair) or self._record_of(pair.candidate):
            return
        if not group.can_afford(None, 1):
            group.recorders[-1].add_notes([_NO_TIME])
            return
        for recorder, series in zip(group.recorders, (pair.baseline, pair.candidate), strict=True):
            if self._record_of(series):
                continue
            group.show_progress("splitting the latency")
            try:
                reply = self._observe(group, recorder)
            except EnvironmentFailure as failure:
                # The verdict stands, so this failure is not the environment's.
                cause = str(failure).partition("\n")[0].rstrip(".")
                recorder.add_notes([f"The latency could not be split into parts: {cause}."])
                return
            self.store(recorder, RequestPartsRecord.model_validate(reply))
            self._store_layers(recorder, series, reply)

    def part_gaps(self, pair: ComparedPair) -> list[PartGap] | None:
        """Returns the gap in each part, or None if the recorded parts cannot be trusted."""
        old, new = self._record_of(pair.baseline), self._record_of(pair.candidate)
        baseline_ms, interval = pair.baseline.measurement.value, pair.judgement.interval
        if not (old and new and baseline_ms and interval and _has_gap_in_python_servers(pair)):
            return []
        latencies_ms = baseline_ms, baseline_ms * interval.ratio
        is_typical = all(map(resembles_timed_launches, (old, new), latencies_ms))
        return request_part_gaps(old, new, latencies_ms) if is_typical else None

    def add_to_comparison(self, comparison: Comparison, pair: ComparedPair) -> None:
        if parts := self.part_gaps(pair):
            comparison.parts = parts
        elif parts is None:
            comparison.layer_notes.append(
                "The latency is not split into parts: in the launch that timed the parts, the "
                "latency was far from that of the timed launches."
            )
