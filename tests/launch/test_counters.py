import builtins
import os

import pytest

from runner.probes.counters import CounterReader
from runner.probes.native_samples import sampler


@pytest.mark.parametrize(
    "line", ["throttled_time {0}000000", "throttled_usec {0}000"], ids=["v1", "v2"]
)
def test_throttling_is_read_from_either_cgroup(tmp_path, line):
    def count(periods, throttled, ms):
        text = f"nr_periods {periods}\nnr_throttled {throttled}\n{line.format(ms)}\n"
        (tmp_path / "cpu.stat").write_text(text)

    meter, block = CounterReader(tmp_path, counts_timed_work=True), {}
    count(100, 40, 7)
    before = meter.read()
    count(110, 46, 307)
    meter.add_counters(block, before, meter.read())
    assert block["throttled_ns"] == 300_000_000
    assert (block["counters"]["periods"], block["counters"]["throttled_periods"]) == (10, 6)


@pytest.mark.parametrize(
    ("error", "cause"), [(PermissionError, "ptrace_scope"), (FileNotFoundError, "gVisor")]
)
def test_a_system_that_allows_no_sampling_is_named(monkeypatch, error, cause):
    def refuse(*_):
        raise error

    stops = {"counts": []}
    with monkeypatch.context() as patch:
        patch.setattr(builtins, "open", refuse)
        with sampler.sample_addresses(os.getpid(), stops):
            pass
    assert cause in stops["fault"]
    assert stops["counts"] == []
