import collections
import math

import pytest
from scipy import stats

from matrix.compare import intervals
from matrix.compare.inconclusive_advice import advice_for_inconclusive
from matrix.compare.not_slower_gate import is_slowdown_ruled_out
from matrix.compare.verdict import Judgement, Thresholds, judge_launches
from matrix.metrics import METRICS, Metric, growth_bytes
from matrix.results.samples import RecordedLaunch, StreamTimes, TimedBlock, WorkerStart
from tests.simulation import START, Noise

LATENCY, STANDARD = METRICS["latency"], Thresholds(0.03)
# One figure a launch, so that no test of totals helps.
WHOLE = Metric("time", "ms", launch_value=LATENCY.value_of)


def tally(trials, ratio, **options):
    return collections.Counter(
        Noise(seed).verdict(ratio, **options).verdict for seed in range(trials)
    )


def sides(noise, ms, count, first=0, rounds=16):
    return [
        list(side)
        for side in zip(
            *(noise.launches(first + n, ms, rounds=rounds) for n in range(count)), strict=True
        )
    ]


def test_identical_environments_are_the_same():
    found = tally(200, 1)
    assert found["slower"] + found["faster"] <= 2 and found["same"] >= 190


def test_identical_environments_are_not_told_apart_on_a_very_noisy_machine():
    """The tolerance is no help here: every launch is off by several times as much."""
    found = collections.Counter(
        Noise(seed, launch=0.1).verdict(1, rounds=1).verdict for seed in range(1000)
    )
    assert found["slower"] + found["faster"] <= 10


def test_a_gap_no_larger_than_the_noise_of_the_control_is_not_claimed():
    quiet = Noise(launch=0.001, block=0.001, bursts=0)

    def judged(*twins):
        turns = [quiet.launches(turn, [10, 11, ms]) for turn, ms in enumerate(twins)]
        return judge_launches(LATENCY, STANDARD, *map(list, zip(*turns, strict=True)))

    assert judged(10, 10, 10, 10).verdict == "slower"
    noisy = judged(9, 11, 9, 11)
    assert noisy.verdict == "inconclusive" and noisy.interval.low < 1 < noisy.interval.high


def test_a_large_gap_is_found_without_a_control():
    assert judge_launches(LATENCY, STANDARD, *sides(Noise(), [10, 15], 4), []).verdict == "slower"


@pytest.mark.parametrize(("ratio", "verdict"), [(1.05, "slower"), (1 / 1.05, "faster")])
def test_five_percent_is_caught(ratio, verdict):
    assert tally(100, ratio)[verdict] >= 95


def test_rare_stalls_are_not_called_the_same():
    found = tally(100, 1, stalls=True)
    assert found["same"] <= 8 and found["slower"] >= 30 and not found["faster"]


def test_intervals_hold_the_truth():
    found = [Noise(seed).verdict(1.05).interval for seed in range(200)]
    assert sum(interval.low <= 1.05 <= interval.high for interval in found) >= 186


def test_twins_that_differ_hide_any_smaller_gap():
    found = Noise(1, launch=0.001, block=0.005).verdict(1.06, twin=1.08)
    assert found.control_differs and found.verdict == "inconclusive"


def test_no_verdict_before_the_first_look_and_no_same_before_eight():
    quiet = Noise(launch=0.001, block=0.001, bursts=0)
    early = judge_launches(LATENCY, STANDARD, *sides(quiet, [10, 20, 10], 3))
    assert early.verdict == "inconclusive"
    assert "at least 4" in advice_for_inconclusive(early, LATENCY, STANDARD)[1]
    alike = judge_launches(LATENCY, STANDARD, *sides(quiet, [10, 10, 10], 7))
    assert alike.verdict == "inconclusive"
    assert "8 launches" in advice_for_inconclusive(alike, LATENCY, STANDARD)[1]


@pytest.mark.parametrize(("paired", "blame"), [(True, "quieter machine"), (False, "drift")])
def test_a_busy_machine_is_not_blamed_for_memory(paired, blame):
    wide = intervals.paired_interval([0.1, -0.1] * 16, STANDARD.alpha)
    undecided = Judgement("inconclusive", wide, 32, paired=paired)
    assert blame in advice_for_inconclusive(undecided, LATENCY, STANDARD)[1]
    assert blame not in advice_for_inconclusive(undecided, METRICS["memory"], STANDARD)[1]


@pytest.mark.parametrize(
    ("ratio", "verdict"), [(1, "inconclusive"), (1.2, "inconclusive"), (2, "slower")]
)
def test_unpaired_launches_allow_for_drift(ratio, verdict):
    noise = Noise(drift=0.01)
    [before], [after] = sides(noise, [10], 16), sides(noise, [10 * ratio], 16, first=100)
    found = judge_launches(LATENCY, STANDARD, before, after, [])
    assert (found.verdict, found.paired) == (verdict, False)


def test_every_metric_but_memory_drifts():
    assert {name for name, metric in METRICS.items() if not metric.drifts} == {
        "memory",
        "gpu_memory",
        "growth",
    }


def test_intervals_agree_with_scipy():
    before, after = [0.1, 0.3, 0.2, 0.25], [0.5, 0.9, 0.4, 0.6, 0.8]
    own, theirs = (
        intervals.paired_interval(before, 0.05),
        stats.ttest_1samp(before, 0).confidence_interval(),
    )
    assert (math.log(own.low), math.log(own.high)) == pytest.approx(tuple(theirs))
    own = intervals.welch_interval(before, after, 0.05)
    theirs = stats.ttest_ind(after, before, equal_var=False).confidence_interval()
    assert (math.log(own.low), math.log(own.high)) == pytest.approx(tuple(theirs))


def launch_of(times, resident=lambda n: None):
    blocks = [
        TimedBlock(
            lanes=[StreamTimes(times_ns=block, wall_ns=sum(block), settled=1)], resident=resident(n)
        )
        for n, block in enumerate(times)
    ]
    return RecordedLaunch("turn", WorkerStart(**START), blocks)


def test_a_stall_inside_a_block_counts():
    assert LATENCY.value_of(launch_of([[10**6, 10**6, 10**7]])) == pytest.approx(4)


def test_a_stall_that_ends_its_block_counts_once():
    assert LATENCY.value_of(launch_of([[10**6] * 9, [11 * 10**6]])) == pytest.approx(2)


def test_tails_need_enough_samples():
    assert METRICS["p99"].value_of(launch_of([[10**6] * 99])) is None
    assert METRICS["p99"].value_of(launch_of([[10**6] * 100])) == 1


def test_a_leak_is_growth_and_one_step_is_not():
    times = [[10**6] * 3] * 16
    assert growth_bytes(launch_of(times, lambda n: 2**26 + n * 40_000)) == 10_000
    assert growth_bytes(launch_of(times, lambda n: 2**26 + (n > 9) * 2**24)) == 0


@pytest.mark.parametrize("noise", [0.02, 0.05, 0.1])
def test_the_gate_passes_twice_the_tolerance_at_most_once_in_100(noise):
    def passes(seed):
        made = Noise(seed, launch=noise, bursts=0)
        launches = sides(made, [10, 10.6, 10], 16, rounds=1)
        looks = ([side[:look] for side in launches] for look in (4, 8, 16))
        return any(
            is_slowdown_ruled_out(judge_launches(WHOLE, STANDARD, *so_far), WHOLE, STANDARD, so_far)
            for so_far in looks
        )

    assert sum(map(passes, range(300))) <= 3
