"""The HTML report in Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from matrix.report.tables import Evidence, Table
from tests.samples.synthetic import grid, make_run, many_layers


@pytest.fixture(scope="module")
def browser(needs):
    needs(shutil.which("chromium"), "chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def show(browser, tmp_path):
    """Any error, and any request beyond the file itself, fails the test."""
    context, faults = browser.new_context(offline=True), []

    def opened(html, width=1100, scheme="light"):
        path = tmp_path / "report.html"
        path.write_text(html, "utf-8")
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(color_scheme=scheme)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: line.type == "error" and faults.append(line.text))
        page.on("request", lambda asked: asked.url != path.as_uri() and faults.append(asked.url))
        page.goto(path.as_uri())
        page.wait_for_selector("body.drawn")
        return page

    yield opened
    context.close()
    assert not faults


@pytest.fixture(scope="module")
def matrix_page(tmp_path_factory, render):
    run = make_run(tmp_path_factory.mktemp("grid"), grid(5, 3), many_layers(300), launches=4)
    evidence = Evidence("Cause", ["It is ssbd."], [Table("Tested", ["setting"], [["ssbd"]])])
    return render(run, "html", evidence)


def test_a_matrix_is_drawn_and_readable_without_colour(show, matrix_page):
    page = show(matrix_page)
    expect(page.locator("h1")).to_have_text("It is ssbd.")
    expect(page.locator("#evidence td")).to_have_text("ssbd")
    expect(page.locator("h3", has_text="Axes")).to_be_visible()
    expect(page.locator(".heat td")).to_have_count(15)
    expect(page.locator(".heat tbody tr").last.locator("td").first).to_have_text("1.60×▲ slower")
    expect(page.locator("[data-chart=ratios] .point")).to_have_count(14)
    expect(page.locator("[data-chart=waterfall] .ytick").first).to_have_text("/block.0/Relu")
    page.get_by_text("Timings of net").click()
    expect(page.locator("[data-chart=distributions] path.violin")).to_have_count(15)
    page.get_by_label("Environment to draw").select_option("onnxruntime=1.16,threads=3")
    expect(page.locator(".legendtext").last).to_have_text("onnxruntime=1.16,threads=3")


def test_layers_can_be_searched_sorted_and_grouped(show, matrix_page):
    card = show(matrix_page).locator(".comparison").nth(1)
    card.locator("summary").click()
    names = card.locator(".layers tbody td:first-child")
    expect(card.locator("output")).to_have_text("15 of 300")
    card.get_by_text("Show more").click()
    expect(names).to_have_count(215)
    card.get_by_role("button", name="layer", exact=True).click()
    expect(names.first).to_have_text("/block.0/Add")
    card.get_by_label("Search layers").fill("BLOCK.59/s")
    expect(names).to_have_text(["/block.59/Softmax"])
    card.get_by_label("Search layers").fill("")
    card.get_by_label("Group").select_option("operator")
    expect(names).to_have_count(5)
    expect(card.locator(".layers tbody tr").first.locator("td").nth(1)).to_have_text("60")
    expect(names.first).to_have_text("Relu")


def test_hostile_names_stay_text_on_a_narrow_dark_page(show, hostile_run, hostile_names, render):
    page = show(render(hostile_run, "html"), width=380, scheme="dark")
    assert page.locator("main img, main a, main script").count() == 0
    assert set(hostile_names) <= set(page.locator("summary b").all_text_contents())
    assert set(hostile_names) <= set(page.locator("[data-key=name]").all_text_contents())
    assert "</script>…>bold</b>" in page.locator("[data-chart=ratios] .ytick").all_text_contents()
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    expect(page.locator("body")).to_have_css("background-color", "rgb(16, 19, 24)")


def test_a_layer_missing_from_pasted_text_is_unknown(show, matrix, request):
    pasted = request.config.rootpath / "tests/samples/pasted"
    files = pasted / "layers-before.txt", pasted / "layers-after.txt"
    page = show(matrix("diff", *files, "--format", "html").stdout)
    row = page.locator(".layers tr", has_text="Mul_4").locator("td")
    expect(row).to_have_text(["Mul_4", "Mul", "0.500", "unknown", "unknown", "-"])


def test_a_run_in_which_everything_failed_still_has_a_page(show, tmp_path, render):
    page = show(render(make_run(tmp_path / "run", {"only": {"error": "it crashed."}}), "html"))
    expect(page.locator("p.notice")).to_have_text("only failed: it crashed.")
