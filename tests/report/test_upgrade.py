import pytest

from matrix.report.upgrade import upgrade_sections
from matrix.summarize.run_summary import summarize
from tests.report.kinds import release
from tests.samples.synthetic import make_run

SLOW, FAST, UNCLEAR, WRONG = {"ratio": 1.5}, {"ratio": 0.5}, {"ratio": 1.027}, {"output": 2.0}
UNCHECKED = {"model": "c" * 64}


def said(folder, environments):
    found = upgrade_sections(summarize(make_run(folder / "run", environments)))
    return " ".join(line.text for point in found for line in point.lines).replace(
        "onnxruntime ", ""
    )


def crossed(ratios, key="threads"):
    """`ratios` has each release's time under two values of another setting."""
    return {
        f"{version}-{value}": release(version, ratio=ratio, settings={key: value})
        for version, own in ratios.items()
        for value, ratio in enumerate(own, start=1)
    }


@pytest.mark.parametrize(
    ("releases", "expected"),
    [
        ({"1.10": {}, "1.11": {}, "1.9.1": {}}, "Move to 1.11. This release is no slower, and its outputs match."),
        ({"1.10": {}, "1.11": WRONG | FAST, "1.12": SLOW}, "Move to 1.10. This release is no slower, and its outputs match. 1.12 is 1.50× slower. 1.11 changes the outputs."),
        ({"1.10": FAST, "1.11": {}}, "Move to 1.11. This release is no slower, and its outputs match. 1.10 is safe too, and is 2.00× faster."),
        ({"1.8": {}, "1.10": SLOW, "1.11": {"error": "no."}}, "Stay on 1.9. 1.11 failed to build or run. 1.10 is 1.50× slower."),
        ({"1.10": UNCLEAR, "1.11": UNCHECKED}, "Stay on 1.9 for now. 1.11 has unchecked outputs. 1.10 is inconclusive."),
        ({"1.8": FAST}, ""),
    ],
)  # fmt: skip
def test_the_release_to_move_to(tmp_path, releases, expected):
    environments = {name: release(name, **about) for name, about in {"1.9": {}, **releases}.items()}
    assert said(tmp_path, environments) == expected


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        ((1.7, 0.85), "Stay on 1.20.1. 1.21.0 is 1.70× slower."),
        ((1.7, 0.75), "Stay on 1.20.1. 1.21.0 is 1.70× slower with threads=1 and is 1.50× slower with threads=2."),
        ((1, 0.85), "The choice depends on the settings. 1.21.0 is safe only with threads=1. The release is 1.70× slower with threads=2."),
        ((1, 0.5), "Move to 1.21.0. This release is no slower with threads=1 and threads=2, and its outputs match."),
    ],
)  # fmt: skip
def test_an_upgrade_is_judged_at_equal_settings(tmp_path, new, expected):
    assert said(tmp_path, crossed({"1.20.1": (1, 0.5), "1.21.0": new})) == expected


def test_a_setting_that_is_slower_on_both_releases_does_not_hold_an_upgrade_back(tmp_path):
    assert said(tmp_path, crossed({"1.20.1": (1, 3), "1.21.0": (1, 3)})).startswith("Move to 1.21")


def test_a_build_flag_is_another_axis_too(tmp_path):
    matrix = crossed({"1.20.1": (1, 0.5), "1.21.0": (1.7, 0.85)}, "onnxruntime.cmake.FLAG")
    assert said(tmp_path, matrix) == "Stay on 1.20.1. 1.21.0 is 1.70× slower."


def test_a_release_that_also_got_more_threads_is_not_recommended(tmp_path):
    sides = {
        "old": release("1.20.1", settings={"threads": 1}),
        "new": release("1.21.0", ratio=0.85, settings={"threads": 2}),
    }
    assert said(tmp_path, sides) == (
        "Stay on 1.20.1 for now. 1.21.0 was not tested alone, since it also changes threads."
    )


def test_images_count_as_the_versions_that_they_hold(tmp_path):
    sides = {
        f"{image}-{threads}": {
            "ratio": ratio / threads,
            "settings": {"image": image, "threads": threads},
            "facts": {"runtime": f"onnxruntime {version}"},
        }
        for image, version, ratio in (("app:old", "1.20.1", 1), ("app:new", "1.21.0", 1.7))
        for threads in (1, 2)
    }
    assert said(tmp_path, sides) == "Stay on 1.20.1. 1.21.0 is 1.70× slower."


def test_latest_counts_as_the_version_that_it_was(tmp_path):
    latest = release("1.30.0", settings={"onnxruntime": "latest"})
    assert said(tmp_path, {"old": release("1.20.1"), "new": latest}).startswith("Move to 1.30.0")


def test_other_axes_and_other_runtimes_are_no_upgrade(tmp_path):
    threads = release("1.20.1", settings={"threads": 2})
    other = release("4.9.0", "opencv", settings={"python": "3.13"})
    old = release("1.20.1", settings={"threads": 1, "python": "3.11"})
    assert said(tmp_path, {"old": old, "threads": threads, "other": other}) == ""
