import pytest

from matrix.compare.summarize import summarize
from matrix.report.upgrade import upgrade
from tests.report.kinds import release
from tests.samples.synthetic import make_run

SLOW, FAST, UNCLEAR, WRONG = {"ratio": 1.5}, {"ratio": 0.5}, {"ratio": 1.027}, {"output": 2.0}
UNCHECKED = {"model": "c" * 64}


def said(folder, environments):
    found = upgrade(summarize(make_run(folder / "run", environments)))
    return " ".join(line.text for point in found for line in point.lines)


@pytest.mark.parametrize(
    ("releases", "expected"),
    [
        ({"1.10": {}, "1.11": {}, "1.9.1": {}}, "1.11 is the newest that is no slower and whose outputs match."),
        ({"1.10": {}, "1.11": WRONG | FAST, "1.12": SLOW}, "1.10 is the newest that is no slower and whose outputs match. Newer: 1 with other outputs, 1 slower."),
        ({"1.10": FAST, "1.11": {}}, "1.11 is the newest that is no slower and whose outputs match. 1.10 will do too, and is 2.00× faster."),
        ({"1.8": {}, "1.10": SLOW, "1.11": {"error": "no."}}, "There is none to move to. Newer: 1 slower, 1 failed."),
        ({"1.10": UNCLEAR, "1.11": UNCHECKED}, "None is yet shown to be no slower with matching outputs. Newer: 1 undecided, 1 with unchecked outputs."),
        ({"1.8": FAST}, ""),
    ],
)  # fmt: skip
def test_the_release_to_move_to(tmp_path, releases, expected):
    environments = {name: release(name, **about) for name, about in {"1.9": {}, **releases}.items()}
    assert said(tmp_path, environments) == expected


def test_latest_counts_as_the_version_that_it_was(tmp_path):
    latest = release("1.30.0", settings={"onnxruntime": "latest"})
    assert said(tmp_path, {"old": release("1.20.1"), "new": latest}).startswith("new is the newest")


def test_other_axes_and_other_runtimes_are_no_upgrade(tmp_path):
    threads = release("1.20.1", settings={"threads": 2})
    other = release("4.9.0", "opencv", settings={"python": "3.13"})
    old = release("1.20.1", settings={"threads": 1, "python": "3.11"})
    assert said(tmp_path, {"old": old, "threads": threads, "other": other}) == ""
