"""The HTML report in Chromium with the light theme, and in Firefox with the dark one."""

import functools
import re
import shutil

import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

from matrix.report.formats import make_renderer
from matrix.share.diff import open_and_diff
from tests.report import kinds
from tests.report.browsers import DESKTOP, PHONE, PROGRAMS, Browser
from tests.samples.synthetic import grid, make_run, many_layers

# For each kind of run, what its first screen says, in this order.
FIRST_SCREENS = {
    "dozen": [
        "onnxruntime=1.21.0,threads=1 is 1.50× slower than onnxruntime=1.18.0,threads=1",
        "Upgrade Move to onnxruntime 1.20.0. This release is no slower with threads=1 and threads=2",
        "Effect onnxruntime=1.21.0 1.50× slower",
        "Where /block.0/Relu",
        "Next To find the cause",
    ],
    "long_names": [
        "image=…cuda12.4…,…level=basic is 1.50× slower than image=…cuda11.8…,…level=basic",
        "Effect image=…cuda12.4… 1.50× slower",
        "No clear effect: options.graph_optimization_level",
        "Where norm1 (LRN)",
    ],
    "memory": ["hungry has 2.00× higher peak memory than lean (100 → 200 MiB)", "2.00× faster"],
    "changed_outputs": [
        "The outputs of opencv=4.8.0 differ from those of opencv=4.7.0: y is off by up to 1,",
        "inconclusive",
        "Failed opencv=4.99: the build failed",
        "output_tolerance: 5",
        "Upgrade Move to opencv 4.9.0",
        "matrix explain spec.yaml opencv=4.7.0 opencv=4.8.0 --outputs",
    ],
    "int8": ["int8 is 1.25× faster than fp32", "int8 match: off by 2%, where 10% is allowed"],
    "offset": ["new is 1.11× faster than old", "led by conv1 (Conv) and partly offset by norm1"],
    "explain": [
        "The cause is the setting ssbd.",
        "slow takes 1.50× the time of fast",
        "Where norm1",
        "Fix Do not switch SSBD on",
        "Copy import ctypes",
    ],
    "why": [
        "app (compose.yaml) takes 1.50× the time of .venv",
        "Cause MALLOC_MMAP_THRESHOLD_=16384, set by the image",
        "How 5,000 more page faults",
        "Fix Remove ENV MALLOC_MMAP_THRESHOLD_ from Dockerfile:7",
        "Copy unset MALLOC_MMAP_THRESHOLD_",
    ],
    "bisect": [
        "onnxruntime 1.21.0 is the first release with the change",
        "1.24.0, no longer has the change",
        "Where norm1",
        "compare 1.9.0 with 1.23.2",
        "pip install 'onnxruntime==1.20.1.*'",
    ],
    "pasted": ["75% of the difference in 2 Slice layers", "no verdict", "Where Slice_1"],
}
# Against the nearest background that is not transparent.
WORST_CONTRAST = """
const canvas = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
const channels = (colour) => {
  canvas.clearRect(0, 0, 1, 1);
  canvas.fillStyle = colour;
  canvas.fillRect(0, 0, 1, 1);
  return [...canvas.getImageData(0, 0, 1, 1).data].map((value) => value / 255);
};
const light = (rgb) => 0.05 + [0.2126, 0.7152, 0.0722].reduce((sum, weight, n) =>
  sum + weight * (rgb[n] <= 0.04045 ? rgb[n] / 12.92 : ((rgb[n] + 0.055) / 1.055) ** 2.4), 0);
const behind = (own) => {
  const colour = channels(getComputedStyle(own).backgroundColor);
  return colour[3] ? colour : behind(own.parentElement);
};
const written = [...document.querySelectorAll("main *")].filter((own) =>
  [...own.childNodes].some((node) => node.data?.trim()));
return Math.min(...written.map((own) => {
  const pair = [channels(getComputedStyle(own).color), behind(own)].map(light);
  return Math.max(...pair) / Math.min(...pair);
}));
"""


@pytest.fixture(scope="module", params=PROGRAMS)
def started(request, needs):
    needs(all(map(shutil.which, PROGRAMS[request.param])), " and ".join(PROGRAMS[request.param]))
    browser = Browser(request.param)
    yield browser
    browser.driver.quit()


@pytest.fixture
def browser(started):
    """Whatever a page logs or requests fails the test."""
    started.errors.clear()
    yield started
    assert started.run("return performance.getEntriesByType('resource').length") == 0
    assert not started.errors


@pytest.fixture(scope="module")
def page_of(tmp_path_factory, run_of, hostile_run, render):
    folder = tmp_path_factory.mktemp("pages")
    others = {
        "hostile": lambda: hostile_run,
        "layers": lambda: make_run(folder / "a", grid(2, 1), many_layers(300), launches=4),
        "large": lambda: make_run(folder / "b", grid(5, 3), workloads=("a", "b"), launches=4),
        "failed": lambda: make_run(folder / "c", {"only": {"error": "it crashed."}}),
    }

    @functools.cache
    def page(kind):
        if kind == "pasted":
            with open_and_diff(*map(str, kinds.PASTED), None, None, None) as (summary, run):
                html = make_renderer(summary, run)("html")
        else:
            html = render(others[kind]() if kind in others else run_of(kind), "html")
        (folder / f"{kind}.html").write_text(html, "utf-8")
        return folder / f"{kind}.html"

    return page


@pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["desktop", "phone"])
@pytest.mark.parametrize("kind", FIRST_SCREENS)
def test_the_first_screen_answers_and_nothing_overflows(browser, page_of, kind, size):
    browser.open(page_of(kind), size)
    rest = browser.first_screen()
    for said in FIRST_SCREENS[kind]:
        assert said in rest
        rest = rest.partition(said)[2]
    assert browser.overflowing() == [] and browser.broken_words() == []
    assert "--resume" not in browser.texts("main")[0]


def test_the_checks_themselves_can_fail(browser, tmp_path):
    (tmp_path / "bad.html").write_text(
        "<!doctype html><link rel=icon href=data:,><main><p style='width:900px;color:#ccc;background:#fff'>wide"
        "<p style='margin-top:2000px;background:#fff;width:1em;overflow-wrap:anywhere'>low</main><script>missing()</script>"
    )
    browser.open(tmp_path / "bad.html", PHONE)
    assert browser.first_screen() == "wide" and browser.overflowing()
    assert browser.broken_words() == ["low"]
    assert browser.run(WORST_CONTRAST) < 2
    WebDriverWait(browser.driver, 30).until(lambda _: browser.errors)
    browser.errors.clear()


@pytest.mark.parametrize("kind", ["changed_outputs", "long_names"])
def test_text_has_contrast_in_either_theme(browser, page_of, kind):
    browser.open(page_of(kind))
    is_dark = (
        browser.run("return getComputedStyle(document.body).backgroundColor") == "rgb(16, 19, 24)"
    )
    assert is_dark == (browser.name == "firefox")
    assert browser.run(WORST_CONTRAST) >= 4.5


def test_on_a_phone_each_value_stands_beside_its_name(browser, page_of):
    browser.open(page_of("long_names"), PHONE)
    assert browser.texts(".heat tbody td") == [
        "baseline",
        "▲ 1.50× slower",
        "● same",
        "▲ 1.50× slower",
    ]
    assert len(set(browser.texts(".results tbody th"))) == 4
    assert browser.texts(".ends span") == ["← faster", "slower →"]
    assert len(browser.texts(".comparison[open] .layers tbody tr:first-child td")) == 7
    assert browser.texts(".comparison[open] .differences mark")[:2] == [
        "cuda11.8-ubuntu22.04",
        "cuda12.4-ubuntu22.04",
    ]
    assert not any("flags" in key for key in browser.texts(".differences th"))


def test_a_large_matrix_of_several_workloads_fits_a_phone(browser, page_of):
    browser.open(page_of("large"), PHONE)
    assert len(browser.texts("#summed .heat tbody td")) == 30
    assert browser.overflowing() == []


def test_a_gap_in_memory_is_not_told_as_time(browser, page_of):
    browser.open(page_of("memory"))
    assert "Where the time goes" not in browser.texts("h3")
    assert not browser.texts(".bars, .strips")
    assert not re.search("slower|faster| ms", " ".join(browser.texts("h1, .results, .standing")))


def test_layers_that_pull_both_ways_tell_one_story(browser, page_of):
    browser.open(page_of("offset"))
    assert browser.texts(".bars th") == ["conv1 (Conv)", "norm1 (LRN)"]
    assert "share" not in browser.texts(".layers th")


def test_the_keyboard_reaches_only_named_controls_and_copies_the_fix(browser, page_of):
    browser.open(page_of("why"))
    browser.press(Keys.TAB, Keys.ENTER)
    WebDriverWait(browser.driver, 30).until(lambda _: browser.texts(".code button") == ["Copied"])
    browser.find(".layers input").click()
    ActionChains(browser.driver).key_down(Keys.CONTROL).send_keys("v").key_up(
        Keys.CONTROL
    ).perform()
    assert browser.find(".layers input").get_property("value") == "unset MALLOC_MMAP_THRESHOLD_"
    browser.open(page_of("long_names"), PHONE)
    stops = []
    for _ in range(12):
        browser.press(Keys.TAB)
        stops.append(
            browser.run(
                "const own = document.activeElement; return [own.localName, own.ariaLabel || own.textContent]"
            )
        )
    assert {tag for tag, _ in stops} <= {"summary", "button", "input", "select"}
    assert all(name.strip() for _, name in stops)


def test_layers_can_be_searched_sorted_and_grouped(browser, page_of):
    def first_column():
        return browser.texts(".layers tbody td:first-child")

    browser.open(page_of("layers"))
    assert browser.texts(".layers output") == ["10 of 300"]
    browser.find(".layers .more").click()
    assert len(first_column()) == 210
    browser.find(".layers th button").send_keys(Keys.ENTER)
    assert first_column()[:2] == ["/block.0/Add", "/block.0/Conv"]
    browser.find(".layers th:nth-child(5) button").click()
    assert first_column()[0] == "/block.0/Relu"
    Select(browser.find(".layers select")).select_by_value("operator")
    assert browser.texts(".layers tbody tr:first-child td")[:2] == ["Relu", "60"]
    Select(browser.find(".layers select")).select_by_value("layer")
    browser.find(".layers input").send_keys("BLOCK.59/s")
    assert first_column() == ["/block.59/Softmax"]


def test_a_charts_label_finds_its_layer_and_back_restores_the_filter(browser, page_of):
    browser.open(page_of("layers"))
    browser.find(".layers input").send_keys(browser.texts(".bars th")[0] + " (Relu)")
    assert browser.texts(".layers tbody td:first-child") == ["/block.0/Relu"]
    # A page that is kept whole in memory would pass in any case.
    browser.run("addEventListener('unload', () => {})")
    browser.driver.get(page_of("offset").as_uri())
    browser.driver.back()
    is_restored = browser.find(".layers input").get_property("value")
    count = "1 of 1" if is_restored else "10 of 300"
    WebDriverWait(browser.driver, 5).until(lambda _: browser.texts(".layers output") == [count])


def test_a_failed_environment_has_a_row(browser, page_of):
    browser.open(page_of("changed_outputs"))
    assert browser.texts(".results tbody tr:last-child > *")[:3] == ["opencv=4.99", "-", "✕ failed"]


def test_a_fix_in_words_can_be_copied_and_a_chart_of_noise_is_folded(browser, page_of):
    browser.open(page_of("why_with_a_limit"))
    assert browser.texts("[data-point=Fix] .code > *") == [
        "Copy",
        "Remove cpus from compose.yaml:9",
    ]
    assert not browser.texts(".bars") and "Layer times" in browser.texts("summary")


def test_an_inconclusive_why_says_so_and_what_to_run(browser, page_of):
    browser.open(page_of("inconclusive_why"))
    assert browser.texts("h1") == ["b against a is inconclusive."]
    assert browser.texts("[data-point=Next] pre") == ["matrix explain spec.yaml a b --budget 120s"]


def test_pasted_layers_are_all_counted_and_a_missing_one_is_unknown(browser, page_of):
    browser.open(page_of("pasted"))
    cells = browser.texts(".layers tbody td")
    assert cells[cells.index("Mul_4") :][:6] == ["Mul_4", "Mul", "0.500", "unknown", "unknown", "-"]
    Select(browser.find(".layers select")).select_by_value("operator")
    assert sum(map(int, browser.texts(".layers tbody td:nth-child(2)"))) == 5
    column = browser.texts(".layers th").index("only in baseline") + 1
    assert "0.500" in browser.texts(f".layers tbody td:nth-child({column})")


def test_hostile_names_stay_text(browser, page_of, hostile_names):
    browser.open(page_of("hostile"), PHONE)
    assert browser.overflowing() == []
    assert not browser.run("return document.querySelectorAll('main :is(img, a, script)').length")
    assert set(hostile_names) <= set(browser.texts(".layers td"))
    assert set(hostile_names) <= set(browser.texts(".results th, .workload td"))


def test_a_run_in_which_everything_failed_still_has_a_page(browser, page_of):
    browser.open(page_of("failed"))
    assert "did not run. Failed only: it crashed." in browser.first_screen()
