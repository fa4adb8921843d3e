"""The slow functions in the terminal, a ticket, the page, the speedscope file and a bundle."""

import json
import re
import zipfile

import pytest
from selenium.webdriver import Keys

from matrix.report.files import report_run
from matrix.report.speedscope import SPEEDSCOPE_FILE
from matrix.results.samples import SampleRecord
from matrix.share.bundle import make_bundle
from tests.report.browsers import DESKTOP, PHONE
from tests.report.test_page import WORST_CONTRAST, browser, started  # noqa: F401
from tests.samples.synthetic import make_run
from tests.simulated_stacks import DETECT, MAIN, PROGRAM, StackSimulator

MARKUP = "</script><img/src=x/onerror=console.log(1)>"
BASELINE = {**PROGRAM, f"{MAIN} /home/annabel/odd.py:{MARKUP}:1": 5}
CANDIDATE = {**BASELINE, f"{DETECT} ocr/det.py:check:200": sum(BASELINE.values()) / 2}


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    run = make_run(tmp_path_factory.mktemp("functions") / "run", {"old": {}, "new": {"ratio": 1.5}})
    simulator = StackSimulator(0)
    for name, program in (("old", BASELINE), ("new", CANDIDATE)):
        for launch in run.launches.completed("net", name)[:3]:
            stacks = simulator.profile(program)
            run.append_sample(
                SampleRecord(turn=launch.turn, workload="net", environment=name, stacks=stacks)
            )
    run.save_manifest()
    return run, *report_run(run)


def test_where_names_the_function_and_each_list_adds_up(reported):
    run, _, text = reported
    for report in (text, (run.folder / "report.md").read_text().replace("`", "")):
        layers, functions = report.partition("Next")[0].split("By Python function")
        assert re.search(r"(?s)check:? +0 → [45]\.\d\d ms.*at ocr/det.py:200", functions)
        callers = r"called by Detector.__call__ at ocr/det.py:40,\s+reached from app.py:12"
        assert re.search(rf"ms \[\d\.\d\d, \d\.\d\d\],\s+{callers}", functions)
        assert sum(map(int, re.findall(r"(\d+)% of the gap", layers))) == 100
        times = re.findall(r"([\d.]+) → ([\d.]+) ms", functions)[:2]
        assert [sum(map(float, side)) for side in zip(*times, strict=True)] == pytest.approx(
            [10, 15], rel=0.02
        )


def test_the_speedscope_file_has_a_profile_of_each_side(reported):
    run, summary, _ = reported
    document = json.loads((run.folder / SPEEDSCOPE_FILE).read_text())
    frames, sampled = document["shared"]["frames"], summary.comparisons[0].sampled
    old, new = document["profiles"]
    assert (old["name"], new["name"]) == ("old, net", "new, net")
    assert [sum(old["weights"]), sum(new["weights"])] == pytest.approx(
        [sampled.baseline, sampled.candidate]
    )
    weights = {
        frames[s[-1]]["name"]: w for s, w in zip(new["samples"], new["weights"], strict=True)
    }
    assert weights["check"] == pytest.approx(summary.comparisons[0].functions[0].candidate)


def test_a_bundle_has_the_stacks_without_home_folders(reported, tmp_path):
    make_bundle(reported[0], tmp_path / "bundle.zip", set())
    with zipfile.ZipFile(tmp_path / "bundle.zip") as bundle:
        assert b"~/odd.py" in bundle.read(SPEEDSCOPE_FILE)
        assert [name for name in bundle.namelist() if b"annabel" in bundle.read(name)] == []
        assert json.loads(bundle.read("summary.json"))["comparisons"][0]["functions"]


def test_the_flame_graph_is_searched_and_zoomed_by_keyboard(browser, reported):  # noqa: F811
    browser.open(reported[0].folder / "report.html")
    assert MARKUP in browser.texts(".flame button")
    browser.find("[data-flame] input").send_keys("CHECK det")
    assert browser.texts(".flame .match") == ["check"]
    assert browser.texts("[data-flame] output")[0].startswith("1 found: 0 → ")
    browser.press(Keys.ENTER)
    assert browser.texts(".flame button") == [
        *("all", "<module>", "detect", "Detector.__call__", "check")
    ]
    browser.press(Keys.ARROW_UP, Keys.ENTER, Keys.ARROW_DOWN, Keys.ARROW_LEFT, Keys.ARROW_RIGHT)
    assert browser.texts(".detail")[0].startswith("check (ocr/det.py): 0 → ")
    assert "decode" not in browser.texts(".flame button")
    browser.press(Keys.ESCAPE)
    assert "decode" in browser.texts(".flame button")


@pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_the_flame_graph_is_readable_and_fits_the_window(browser, reported, size):  # noqa: F811
    browser.open(reported[0].folder / "report.html", size)
    assert browser.run(WORST_CONTRAST) >= 4.5
    assert browser.run("return document.documentElement.scrollWidth") <= size[0]
