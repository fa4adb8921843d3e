"""Outputs, differences and hints."""

from types import SimpleNamespace

import cv2
import numpy as np
import onnxruntime
import pytest

from matrix.compare.differences import find_differences
from matrix.compare.hints import find_hints, gpu_throttling_hints
from matrix.compare.outputs import add_tf32_note, compare_outputs
from matrix.compare.summary import Agreement
from matrix.compare.variation import check_variation
from matrix.results.build_information import parse_build_information
from matrix.results.manifest import EnvironmentFingerprint

VALUES = np.float32([1000, 1, 0, -1])


@pytest.mark.parametrize(
    ("found", "outputs"),
    [
        (VALUES * 1.00001, "match"),
        (VALUES[None], "match"),
        (VALUES * 1.01, "differ"),
        (VALUES[:3], "differ"),
        (np.float32([1000, np.nan, 0, -1]), "differ"),
        (np.zeros(4, np.float32), "differ"),
    ],
)
def test_outputs(found, outputs):
    assert compare_outputs({"y": VALUES}, {"y": found}, 1e-3).outputs == outputs


def test_integers_must_be_equal_and_nan_in_the_same_place_is_no_difference():
    assert (
        compare_outputs({"y": np.array([10**6])}, {"y": np.array([10**6 + 1])}, 1e-3).outputs
        == "differ"
    )
    with_nan = {"y": np.float32([np.nan, 1])}
    assert compare_outputs(with_nan, with_nan, 1e-3).outputs == "match"


def test_real_build_information_is_parsed():
    opencv = parse_build_information(cv2.getBuildInformation())
    assert opencv["build.Platform.Configuration"] == "Release"
    assert any(key.endswith(".Baseline") for key in opencv)
    assert not any("Timestamp" in key for key in opencv)
    assert parse_build_information(onnxruntime.get_build_info())["build.build type"] == "Release"


def test_compiler_flags_stay_one_value():
    found = parse_build_information(
        "ORT Build Info: build type=Release, cmake cxx flags: -O3  -Wp,-DLEVEL=2"
    )
    assert found == {"build.build type": "Release", "build.cmake cxx flags": "-O3 -Wp,-DLEVEL=2"}


def test_the_specs_own_differences_come_first_then_the_likely():
    old = {"os": "a", "ssbd": "off", "env.X": "1", "gpu.now.clock_mhz": "1", "libc": "2"}
    new = {"os": "b", "ssbd": "on", "env.X": "2", "gpu.now.clock_mhz": "2", "libc": "2"}
    seen = tuple(
        EnvironmentFingerprint(workload="w", environment="e", facts=facts) for facts in (old, new)
    )
    found = find_differences(({"env.X": "1"}, {"env.X": "2", "shm": "1g"}), seen)
    assert [difference.key for difference in found] == ["env.X", "shm", "ssbd", "os"]


@pytest.mark.parametrize(
    ("slow", "fast", "words"),
    [
        ({"ssbd": "on"}, {"ssbd": "off"}, "SSBD"),
        (
            {"threads.runtime": "default", "cpu.count": "16", "affinity": "0,1"},
            {},
            "16 threads on 2",
        ),
        ({"opencv.simd": "SSE3"}, {"opencv.simd": "SSE3 AVX2"}, "does not use AVX2"),
        ({"build.Platform.Configuration": "Debug"}, {}, "debug build"),
    ],
)
def test_a_hint_needs_a_difference(slow, fast, words):
    measured = SimpleNamespace(throttled_share=None)
    [hint] = find_hints(slow, fast, measured, [])
    assert words in hint
    assert list(find_hints(slow, slow, measured, [])) == []


@pytest.mark.parametrize(
    ("slow", "fast", "hints"),
    [
        (
            {"temperature": 0.6},
            {},
            ["the GPU was throttled (temperature) in 60% of the timed blocks"],
        ),
        ({"power cap": 0.9}, {"power cap": 0.8}, []),
        (None, {}, []),
    ],
)
def test_only_more_throttling_than_the_other_side_had_is_a_hint(slow, fast, hints):
    sides = (SimpleNamespace(throttled=side) for side in (slow, fast))
    assert list(gpu_throttling_hints(*sides)) == hints


@pytest.mark.parametrize(
    ("facts", "error", "advice"),
    [
        ({"provider.use_tf32": "1"}, 0.002, "use_tf32: 0"),
        ({}, 0.002, "NVIDIA_TF32_OVERRIDE: 0"),
        ({"provider": "TensorrtExecutionProvider", "provider.use_tf32": "0"}, 0.002, "OVERRIDE"),
        ({"provider.use_tf32": "1"}, 0.3, None),
        ({"provider.use_tf32": "0"}, 0.002, None),
        ({"env.NVIDIA_TF32_OVERRIDE": "0"}, 0.002, None),
        ({"gpu.architecture": "7.5"}, 0.002, None),
        ({"provider": "cuda/cuda"}, 0.002, None),
    ],
)
def test_tf32_is_named_only_where_it_could_be_the_cause(facts, error, advice):
    facts = {"provider": "CUDAExecutionProvider", "gpu.architecture": "12.0", **facts}
    facts["runtime"] = "onnxruntime 1.22.0"
    side = SimpleNamespace(environment="gpu", facts=facts)
    agreed = Agreement(outputs="differ", detail="y is off", relative_error=error)
    detail = add_tf32_note(agreed, side).detail
    assert advice in detail if advice else detail == "y is off"


def test_an_output_that_one_side_lacks_is_a_difference():
    ones = np.ones(3)
    found = compare_outputs({"boxes": ones, "masks": ones}, {"boxes": ones}, 1e-3)
    assert (found.outputs, found.detail) == ("differ", "the candidate has no output masks")
    assert compare_outputs({"y": ones}, {"y": ones, "postprocess": ones}, 1e-3).outputs == "match"


def test_a_package_that_nothing_loads_varies_nothing():
    def side(pillow, loaded):
        facts = {"packages.numpy": "2", "packages.pillow": pillow}
        seen = {"facts": facts, "loaded": loaded, "witnesses": {"installation": "a"}}
        return EnvironmentFingerprint(workload="w", environment=pillow, **seen)

    settings = {"packages.pillow": "10"}, {"packages.pillow": "11"}
    for loaded, nothing_varied in ((["numpy"], True), (["numpy", "pillow"], False)):
        found = check_variation(settings, (side("10", loaded), side("11", loaded)))
        assert (found.nothing_varied, bool(found.not_read_back)) == (nothing_varied, nothing_varied)
