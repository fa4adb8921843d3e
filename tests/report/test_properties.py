"""What must hold of every report, checked on its text: seeded random runs and the stored samples."""

import os
import re
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from matrix.report import gap_breakdown, verdicts
from matrix.report.markdown import render_markdown
from matrix.report.run_details import read_run_details
from matrix.report.terminal import render_text
from matrix.report.view import Report
from matrix.share.recorded_outputs import summarize_stored
from matrix.share.stored_results import require_stored
from matrix.summarize.run_summary import summarize
from tests.samples.random_runs import random_run

SEEDS = range(int(os.environ.get("MATRIX_TEST_ROUNDS", 60)))
SAMPLES = Path(__file__).parents[1] / "samples/format-1"
STORED = ("run", "bundle.zip", "stem.capture.json", "paused-program.zip")
NUMBER = r"[\d,]+(?:\.\d+)?"


def value(text):
    return float(text.replace(",", ""))


def close(found, expected, rel=0.012):
    """Figures have three digits, and at most four decimals."""
    return found == pytest.approx(expected, rel=rel, abs=2e-4)


@pytest.fixture(scope="module")
def random_runs(tmp_path_factory):
    return [random_run(tmp_path_factory.mktemp(f"seed{seed}-"), seed) for seed in SEEDS]


@pytest.fixture(scope="module")
def reports(random_runs, tmp_path_factory):
    stored = [require_stored(SAMPLES / n, tmp_path_factory.mktemp("s")) for n in STORED]
    runs = [(run, summarize(run)) for run, _ in random_runs]
    runs += [(run, summarize_stored(run)) for run in stored]
    return [(run, Report(summary)) for run, summary in runs]


def comparisons(reports):
    return [found for _, report in reports for found in report.comparisons]


def test_the_runs_cover_every_kind_of_result(reports):
    found = comparisons(reports)
    assert {own.verdict for own in found} == {"slower", "faster", "same", "inconclusive"}
    assert any(own.parts for own in found) and any(own.mechanisms[1:] for own in found)
    assert any(gap_breakdown.has_opposing_changes(own.layers) for own in found)
    assert any(own.mechanisms and own.verdict == "faster" for own in found)


def test_a_headline_agrees_with_its_figures(reports):
    pattern = rf"({NUMBER})× (slower|faster) than .*? \(({NUMBER}) → ({NUMBER}) m?s"
    headlines = [" ".join(report.first_screen(None).sentences) for _, report in reports]
    stated = [found.groups() for text in headlines if (found := re.search(pattern, text))]
    assert len(stated) > len(reports) / 3
    for ratio, direction, old, new in stated:
        quotient = value(new) / value(old)
        assert close(quotient if direction == "slower" else 1 / quotient, value(ratio))


def test_an_inconclusive_headline_states_no_ratio(reports):
    undecided = [
        r for _, r in reports if r.comparisons and r.comparisons[0].verdict == "inconclusive"
    ]
    assert undecided
    for report in undecided:
        said = report.first_screen("spec.yaml")
        claim = next(text for text in said.sentences if "inconclusive" in text)
        assert not re.search("×|→", claim)
        assert "Next" in [point.label for point in report.document_sections(said)]


def test_a_row_agrees_with_its_ratio_and_its_frame_rate(reports):
    for workload in (workload for _, report in reports for workload in report.workloads):
        times = {row.name: value(re.match(NUMBER, row.figure)[0]) for row in workload.rows}
        for found in (row.comparison for row in workload.rows if row.comparison):
            if found.phase in (None, "steady"):
                assert close(times[found.candidate] / times[found.baseline], found.ratio)
        for row in workload.figures.rows:
            cells = dict(zip(workload.figures.headers, row, strict=True))
            assert value(cells["time"]) == times[row[0]]
            assert close(value(cells["time"]) * value(cells["FPS"]), 1000)


def test_a_breakdown_adds_up(reports):
    breakdowns = [
        (found, [line.cells for line in gap_breakdown.breakdown_lines(found) if line.cells])
        for found in comparisons(reports)
    ]
    assert sum(bool(rows) for _, rows in breakdowns) > len(reports) / 2
    for found, rows in (own for own in breakdowns if own[1]):
        gap = found.candidate_value - found.baseline_value
        gap = found.layer_gap_ms if found.layer_gap_ms and not found.parts else gap
        if "% of the gap" in rows[0][1]:
            percents = [int(size.partition("%")[0]) for _, size in rows]
            assert sum(percents) == 100
            changes = [gap * percent / 100 for percent in percents]
        else:
            changes = [value(size.split()[0]) for _, size in rows]
            assert sum(changes) == pytest.approx(gap, abs=0.01 * max(map(abs, changes)) + 3e-4)
        for (times, _), change in zip(rows, changes, strict=True):
            if times:
                old, new = map(value, re.findall(NUMBER, times))
                assert new - old == pytest.approx(change, abs=0.06 * abs(gap) + 0.01 * new + 3e-4)


def test_a_model_has_one_time_and_the_parts_make_a_frame(reports):
    for _, report in reports:
        measured = {item.environment: item for item in report.display_summary.measurements}
        for found in (found for found in report.comparisons if found.parts):
            for side in ("baseline", "candidate"):
                own = measured[getattr(found, side)]
                parts = {part.model: getattr(part, f"{side}_ms") for part in found.parts}
                assert close(sum(parts.values()), own.value)
                assert all(close(parts[model.name], model.ms, rel=1e-9) for model in own.models)


def test_mechanisms_share_one_gap_and_agree_with_the_layers(reports):
    for found in comparisons(reports):
        texts = " ".join(mechanism.text for mechanism in found.mechanisms)
        assert sum(map(int, re.findall(r"(\d+)% of the gap", texts))) <= 100
        assert not (found.mechanisms and found.contradicting_layers_ratio)
        for mechanism in (own for own in found.mechanisms if own.kind == "vector_width"):
            assert found.parts or mechanism.share <= 1.01 - (found.unexplained_share or 0)


def test_no_advice_undoes_a_gain_or_names_what_cannot_be_set(reports):
    for found in comparisons(reports):
        advice = " ".join(mechanism.advice or "" for mechanism in found.mechanisms)
        assert "threads.process" not in advice and not (
            advice.strip() and found.verdict == "faster"
        )


def test_a_release_that_is_slower_at_equal_settings_is_never_recommended(random_runs, reports):
    recommended = 0
    for (_, sides), (_, report) in zip(random_runs, reports, strict=False):
        if found := re.search(
            r"Move to onnxruntime (\S+)\. ", render_text(report, everything=True)
        ):
            recommended += 1
            old = {side.threads: side.ms for side in sides if side.version == sides[0].version}
            assert all(s.ms < 1.06 * old[s.threads] for s in sides if s.version == found[1])
    assert recommended


def test_changed_outputs_lead_and_no_gain_is_explained(reports):
    changed = [r for _, r in reports if any(c.outputs == "differ" for c in r.comparisons)]
    assert changed
    for report in changed:
        said = report.first_screen("spec.yaml")
        labels = {point.label for point in said.sections}
        assert said.sentences[0].startswith("The outputs of") and "--outputs" in str(said.sections)
        assert "Accept" in labels
        assert report.comparisons[0].verdict == "slower" or not labels & {"Where", "How"}


def test_no_format_shows_stray_marks(reports):
    parser = MarkdownIt("commonmark").enable("table")
    for run, report in reports[::3]:
        markdown = render_markdown(report, read_run_details(run, report.summary))
        spans = [child for token in parser.parse(markdown) for child in token.children or ()]
        assert not any("`" in span.content for span in spans)
        assert not any(re.match(r"[\d.]+\]", s.content) for s in spans if s.type == "code_inline")
        assert not re.search(r"[-+]0\.0000\b", render_text(report, everything=True))


def test_an_inconclusive_result_shows_a_gap_that_is_still_possible(reports):
    """An interval within the tolerance would otherwise contradict the verdict."""
    found = next(
        own for own in comparisons(reports) if verdicts.inconclusive_range(own) and not own.phase
    )
    narrow = found.model_copy(update={"low": 0.99, "high": 1.01, "launches": 8})
    with_stalls = verdicts.inconclusive_range(narrow.model_copy(update={"largest_gap": 0.035}))
    assert "stalls counted, a gap of up to 3.5%" in with_stalls[1]
    assert len(verdicts.inconclusive_range(narrow.model_copy(update={"largest_gap": 0.0101}))) == 1
