"""Mechanisms from seeded, simulated counters and samples."""

import random
from collections import Counter

import pytest

from matrix.compare.mechanisms import known_causes
from matrix.compare.mechanisms.find import add_mechanisms, add_sampled_code
from matrix.compare.summary import Comparison, Difference, LayerGap, Mechanism
from matrix.results.samples import (
    BlockCounters,
    Hotspot,
    HotspotSamples,
    LayerProfile,
    LayerTiming,
    RecordedLaunch,
    StreamTimes,
    TimedBlock,
    WorkerStart,
)

RUNTIME = "onnxruntime_pybind11_state.so"
WIDE = {(RUNTIME, "256-bit"): 0.9, (RUNTIME, "scalar"): 0.05, ("libc.so.6", "256-bit"): 0.05}


def launch(chance, ms=10, cpu_ms=None, system_ms=0.1, waiting_ms=0.02, faults=2, **more):
    def ns(value):
        return int(value * 1e7 * chance.lognormvariate(0, 0.03))

    wall, cpu, system = ns(ms), ns(cpu_ms or ms), ns(system_ms)
    counters = BlockCounters(
        wall_ns=wall,
        user_ns=cpu - system,
        system_ns=system,
        waiting_ns=ns(waiting_ms),
        periods=10 if "throttled_ms" in more else None,
        throttled_periods=6 if "throttled_ms" in more else None,
    )
    block = TimedBlock(
        lanes=[StreamTimes(times_ns=[wall // 10] * 10, wall_ns=wall)],
        cpu_ns=cpu,
        page_faults=10 * faults + chance.randrange(5),
        throttled_ns=ns(more.get("throttled_ms", 0)),
        counters=counters,
    )
    code = more.get("code", WIDE)
    hits = Counter(chance.choices(list(code), list(code.values()), k=120))
    spots = [Hotspot(file=file, doing=doing, samples=n) for (file, doing), n in hits.items()]
    layers = [
        LayerTiming(name=name, ms=[ns(own) / 1e7], provider=name, kernel=name)
        for name, own in more.get("layers", {}).items()
    ]
    return RecordedLaunch(
        "turn",
        WorkerStart(first_pass_ms=[ms], cycle_ms=ms),
        [block],
        sampling=more.get("sampling", HotspotSamples(spots=spots)),
        profile=LayerProfile(layers=layers, wall_ms=[ms]) if layers else None,
    )


def compared(old, new, seed=0, launches=4, verdict=None, differences=(), layers=()):
    chance, ratio = random.Random(seed), new.get("ms", 10) / old.get("ms", 10)
    found = Comparison.model_construct(
        metric="latency",
        verdict=verdict or ("slower" if ratio > 1 else "faster"),
        ratio=ratio,
        differences=list(differences),
        layers=list(layers),
    )
    sides = tuple([launch(chance, **side) for _ in range(launches)] for side in (old, new))
    add_mechanisms(found, sides, same_model=True)
    add_sampled_code(found, sides, same_model=True)
    return found


FAULTS = {"ms": 15, "faults": 9402, "system_ms": 5}
NARROW = {"ms": 20, "code": {**WIDE, (RUNTIME, "256-bit"): 0, (RUNTIME, "128-bit"): 1.9}}
PLANTED = {
    "page_faults": ({}, FAULTS, "9,400 more page faults per inference"),
    "throttling": (
        {},
        {"ms": 20, "cpu_ms": 10, "throttled_ms": 10, "waiting_ms": 10},
        "and the candidate in 60%",
    ),
    "waiting": ({}, {"ms": 20, "cpu_ms": 10, "waiting_ms": 10}, "wait for a core for 0% of"),
    "spinning": (
        {"waiting_ms": 6},
        {"ms": 20, "waiting_ms": 12, "code": {**WIDE, (RUNTIME, "spinning"): 1}},
        "idle threads spin for 0% of",
    ),
    "system_calls": (
        {},
        {"ms": 20, "system_ms": 10, "code": {**WIDE, ("libc.so.6", "system calls"): 1}},
        "the operating system takes 1% of the baseline's CPU time",
    ),
    "vector_width": ({}, NARROW, "in 128-bit code"),
    "library": (
        {"code": {**WIDE, ("libopenblas.so.0", "256-bit"): 1}},
        {"ms": 30, "code": {**WIDE, ("libblas.so.3", "256-bit"): 5}},
        "in the reference BLAS",
    ),
    "kernel": (
        {"layers": {"jit_avx2": 9, "other": 1}},
        {"ms": 20, "layers": {"gemm": 19, "other": 1}},
        "in kernel gemm",
    ),
    "transfers": (
        {"layers": {"cuda": 9, "copy": 1}},
        {"ms": 20, "layers": {"cuda": 9, "copy": 11}},
        "copies to and from the device take",
    ),
}


@pytest.mark.parametrize("kind", PLANTED)
def test_each_kind_is_named_first_with_its_figures(kind):
    old, new, text = PLANTED[kind]
    trials = [compared(old, new, seed).mechanisms for seed in range(30)]
    assert sum(bool(own) and own[0].kind == kind for own in trials) >= 28
    assert sum(len(own) > 1 for own in trials) <= 2
    assert text in trials[0][0].text
    assert trials[0][0].share > 0.7


def test_a_faster_candidate_has_its_figures_the_other_way_round():
    [found] = compared(FAULTS, {}).mechanisms
    assert (round(found.baseline), round(found.candidate)) == (9402, 2)
    assert "9,400 fewer page faults" in found.text


@pytest.mark.parametrize(
    "new",
    [
        {"ms": 15, "faults": 3000, "system_ms": 1.5},
        # It stands out, and cannot be much of this gap.
        {"ms": 30, "faults": 6400, "system_ms": 3.4},
    ],
)
def test_more_work_of_the_same_kind_has_no_mechanism(new):
    trials = [compared({"faults": 2000, "system_ms": 1}, new, seed) for seed in range(100)]
    assert sum(bool(found.mechanisms) for found in trials) <= 1
    assert trials[0].mechanism_notes == [
        "The candidate does more CPU work per inference than the baseline."
    ]


def test_a_gap_without_more_cpu_time_is_not_called_cpu_work():
    found = compared({"ms": 100, "cpu_ms": 1}, {"ms": 200, "cpu_ms": 2})
    assert not any("CPU work" in note for note in found.mechanism_notes)


def test_a_faster_candidate_does_less_cpu_work():
    assert "less CPU work" in compared({"ms": 30}, {"ms": 10}).mechanism_notes[0]


@pytest.mark.parametrize("doubt", [{"launches": 2}, {"verdict": "inconclusive"}])
def test_none_is_named_without_a_gap_or_from_too_few_launches(doubt):
    assert compared({}, FAULTS, **doubt).mechanisms == []


def test_where_sampling_is_refused_the_counters_still_speak():
    refused = {"sampling": HotspotSamples(not_sampled="it needs Linux")}
    found = compared(refused, FAULTS | refused)
    assert [own.kind for own in found.mechanisms] == ["page_faults"]
    [note] = found.mechanism_notes
    assert note == "Native code cannot be sampled: it needs Linux."
    assert found.by_width == []


def test_the_advice_names_what_can_be_set():
    keys = ("opencv.simd", "env.TZ", "env.OPENCV_CPU_DISABLE")
    differences = [Difference(key=key, baseline=None, candidate="1") for key in keys]
    [found] = compared({}, NARROW, differences=differences).mechanisms
    assert found.advice == "undoing the difference in env.OPENCV_CPU_DISABLE"


def test_a_gain_gets_no_advice_and_a_thread_count_that_was_read_back_is_no_setting():
    read_back = [Difference(key="threads.process", baseline="2", candidate="4")]
    old, new, _ = PLANTED["spinning"]
    assert compared(new, old, differences=read_back).mechanisms[0].advice is None
    assert "threads.process" not in compared(old, new, differences=read_back).mechanisms[0].advice


def test_a_gain_from_a_second_thread_is_not_put_down_to_a_library():
    with_libm = {"code": {**WIDE, ("libm.so.6", "scalar"): 0.18}}
    assert compared(with_libm, {"ms": 8.5, "cpu_ms": 17}).mechanisms == []


def test_two_views_of_one_change_do_not_both_claim_the_gap():
    old = {"layers": {"jit_avx2": 9, "other": 1}}
    first, second = compared(old, NARROW | {"layers": {"jit_sse": 19, "other": 1}}).mechanisms
    assert first.share + second.share <= 1 and "largely overlaps with the line above" in second.text


def test_a_lack_of_cores_is_not_named_where_one_layer_holds_the_gap():
    layers = [
        LayerGap(name="a", op="", baseline_ms=1, candidate_ms=11, share=1, low_ms=9, high_ms=11),
        LayerGap(name="b", op="", baseline_ms=9, candidate_ms=9, share=0, low_ms=-1, high_ms=1),
    ]
    assert compared(*PLANTED["spinning"][:2], layers=layers).mechanisms == []


def test_between_two_runtimes_no_advice_names_their_packages():
    keys = {"engine": "setting", "packages.onnxruntime": "fact", "packages.opencv-python": "fact"}
    differences = [Difference.model_construct(key=key, source=kind) for key, kind in keys.items()]
    mechanism = Mechanism.model_construct(kind="library")
    assert known_causes.advice_for(mechanism, differences) is None
    assert "onnxruntime" in known_causes.advice_for(mechanism, differences[1:])
