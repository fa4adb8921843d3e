"""What a report says, whatever its format."""

import re
import shlex

import pytest

from matrix.compare.layer_alignment import ModelGraph
from matrix.compare.layers import gaps_by_operator
from matrix.compare.mechanisms.known_causes import advice_for
from matrix.compare.summary import (
    Difference,
    EnvironmentStatus,
    HeapState,
    HeapStates,
    LayerGap,
    Mechanism,
    Operators,
    PhaseGap,
    SampleComparison,
    SideGap,
)
from matrix.investigate.findings.base import MeasuredRatio
from matrix.investigate.findings.explanation import TestedSettings as Outcome
from matrix.investigate.findings.extraction import Extraction, ScriptCheck
from matrix.report import charts, difference_text, gap_breakdown, phases, words
from matrix.report.extra_tables import extra_tables
from matrix.report.findings.comparison import other_metric_lines
from matrix.report.findings.kinds import stored_investigation
from matrix.report.screen import table_part
from matrix.report.sections import ReportTable
from matrix.report.system_info import system_table
from matrix.report.terminal import render_text
from matrix.report.view import Report
from matrix.results.samples import LayerTiming
from matrix.summarize.run_summary import summarize
from tests.report import kinds
from tests.samples.synthetic import grid, make_run


def everything(summary, finding=None):
    return render_text(Report(summary, finding), everything=True)


@pytest.mark.parametrize("kind", ["text", "md", "html"])
def test_changed_outputs_come_first_and_a_failure_follows_the_answer(run_of, render, kind):
    said = " ".join(render(run_of("changed_outputs"), kind).rpartition("<body>")[2].split())
    parts = [
        "y is off by up to 1, where",
        "inconclusive",
        "the build failed. No solution found. Because",
        "Upgrade",
    ]
    assert [said.index(part) for part in parts] == sorted(said.index(part) for part in parts)
    assert "DIFFER" in said and "cause:" not in said.replace("the cause:", "")
    assert ("--resume" in said) == (kind == "text")


@pytest.mark.parametrize("kind", ["md", "html"])
def test_a_ticket_is_not_told_to_resume_an_unfinished_run(tmp_path, render, kind):
    run = make_run(tmp_path / "run", {"old": {}, "new": {"error": ""}}, interrupted=True)
    run.environment("new").failures = {}
    assert "the run ended before this environment was measured." in render(run, kind)
    assert "--resume" not in render(run, kind) and "--resume" in render(run, "text")


@pytest.mark.parametrize("stored", ["the link was lost.", "the link was lost. Add --resume."])
def test_only_the_author_is_told_to_resume_after_a_lost_connection(tmp_path, render, stored):
    run = make_run(tmp_path / "run", {"old": {}, "new": {"error": stored}})
    run.environment("new").can_resume = True
    assert "the link was lost." in render(run, "md") and "--resume" not in render(run, "md")
    assert [render(run, kind).count("--resume") for kind in ("text", "csv")] == [1, 1]


def test_an_old_explanation_loses_the_advice_inside_its_reason():
    stored = '{"settings": ["cpus"], "reason": "the budget ran out. Add --resume"}'
    assert Outcome.model_validate_json(stored).reason == "the budget ran out"


def test_each_environment_has_one_time(run_of):
    summary = summarize(run_of("int8"))
    summary.measurements[1].mean_ms, summary.measurements[1].median_ms = 7.77, 7.66
    said = everything(summary)
    assert len(re.findall(r"\b8\.00\b", said)) >= 3 and not re.search(r"7\.77|7\.66", said)
    [table] = extra_tables(summary, "net")
    assert table.headers == ["environment", "precision", "speed", "error", "allowed", "cosine"]
    assert table.rows[1][2] == "1.25× faster"


def test_a_gain_is_never_given_as_a_ratio_below_one(run_of, render):
    assert not re.search(r"0\.\d+× (faster|lower)", render(run_of("dozen"), "html"))


def test_likely_differences_are_ranked_and_our_cache_is_dropped(run_of, render):
    found = summarize(run_of("long_names")).comparisons[1]
    assert [item.key for item in found.differences] == [
        *("image", "packages.onnxruntime", "provider.precision", "env.MALLOC_ARENA_MAX"),
        *("kernel", "build.C/C++.C++ flags (Release)"),
    ]
    assert difference_text.changed_words(found.differences[-1]) == ["… -O3 …", "… -O2 …"]
    page = render(run_of("long_names"), "html")
    assert "planted" not in page and "<mark>-O2</mark>" in page and "warning-30" not in page


def test_what_one_system_cannot_report_comes_after_what_does_differ(tmp_path):
    framework = "build.Parallel framework"
    windows = {"os": "Windows", "kernel": "10", "ssbd": "unknown", framework: "Concurrency"}
    linux = {"os": "Ubuntu 22.04", "kernel": "5.15", "ssbd": "off", framework: "pthreads"}
    linux |= {"affinity": "0,1", "huge_pages": "madvise", "libraries.libgomp": "libgomp.so.1"}
    other = {**linux, "os": "Debian 12", "libraries.libjemalloc": "libjemalloc.so.2"}
    sides = {"linux": {"facts": linux}, "windows": {"facts": windows}, "other": {"facts": other}}
    across, within = summarize(make_run(tmp_path, sides, launches=4)).comparisons
    assert [item.key for item in difference_text.likely_differences(across)] == [
        framework,
        "os",
        "kernel",
    ]
    assert len(across.differences) == 7
    assert [item.key for item in difference_text.likely_differences(within)] == [
        "libraries.libjemalloc"
    ]


def test_the_cause_of_changed_outputs_comes_before_settling_a_time(run_of):
    said = render_text(Report(summarize(run_of("changed_outputs"))), "s.yaml")
    assert said.index("matrix explain") < said.index("For a verdict on")


def test_noise_past_the_whole_time_is_a_factor(run_of):
    summary = summarize(run_of("offset"))
    summary.comparisons[0].noise = 9.66
    assert "baseline (noise up to 10.7×)" in everything(summary)


def test_no_experiment_is_dropped_for_the_length_of_the_names(run_of):
    summary, finding = summarize(run_of("explain")), stored_investigation(run_of("explain"))
    finding.baseline, finding.candidate = "a" * 30, "b" * 30
    assert re.search("env.TZ, env.LANG, shm +cleared", render_text(Report(summary, finding)))


def test_the_reader_of_a_bundle_is_not_given_the_authors_advice(run_of, tmp_path):
    summary = summarize(run_of("changed_outputs"))
    summary.folder = str(tmp_path / "b.zip")
    (tmp_path / "b.zip").touch()
    assert "--resume" not in everything(summary) and "matrix replay" in everything(summary)


def test_an_extract_of_changed_outputs_names_both_sides_and_no_mechanism(run_of):
    summary = summarize(run_of("changed_outputs"))
    summary.comparisons[0].mechanism_notes = ["No mechanism was found."]
    sides = {"baseline": "opencv=4.7.0", "candidate": "opencv=4.8.0"}
    cut = {"nodes": ["m"], "operators": ["ReduceMean"], "model": "", "inputs": "", "script": None}
    found = Extraction(
        **{"workload": "net", "metric": "latency", "folder": ".", **sides, **cut},
        change="outputs",
        gap=MeasuredRatio(),
        gap_remains=True,
        random_weights=False,
    )
    said = render_text(Report(summary, found))
    assert (
        "With only m (ReduceMean), opencv=4.8.0 still gives different outputs from opencv=4.7"
        in said
    )
    assert "mechanism" not in said
    found.gap_remains = False
    for outputs, standing in (
        ("match", "gives the same outputs as"),
        ("unchecked", "could not be checked"),
    ):
        summary.comparisons[0].outputs = outputs
        assert f"opencv=4.8.0 {standing}" in render_text(Report(summary, found))


@pytest.mark.parametrize(
    ("about", "is_offered", "words"),
    [
        (
            {"script_check": ScriptCheck(reproduces=True)},
            True,
            "on both sides, and reproduces the finding",
        ),
        ({"script_check": ScriptCheck(reproduces=False, reason="it crashed")}, False, "it crashed"),
        ({"gap_remains": False}, False, "not fit for a ticket"),
        ({"gap_remains": False, "random_weights": True}, False, "without --random-weights"),
        ({}, False, "repro.py has not been run"),
        ({"script": None}, True, "the reproducer is `matrix replay`"),
    ],
)
def test_an_extract_is_offered_only_if_it_reproduces(run_of, about, is_offered, words):
    sides = {"baseline": "opencv=4.7.0", "candidate": "opencv=4.8.0", "change": "outputs"}
    cut = {"nodes": ["m"], "operators": ["ReduceMean"], "model": "", "inputs": "", "script": "s"}
    usual = {"gap": MeasuredRatio(), "gap_remains": True, "random_weights": False, **sides, **cut}
    found = Extraction(workload="net", metric="latency", folder=".", **usual | about)
    said = " ".join(render_text(Report(summarize(run_of("changed_outputs")), found)).split())
    assert words in said
    assert ("For a ticket" in said) == found.is_reproducible == is_offered


def test_an_emulated_run_has_no_axis_and_says_why_once(tmp_path):
    cells = {name: own | {"facts": {"emulator": "Rosetta"}} for name, own in grid(2, 2).items()}
    said = render_text(Report(summarize(make_run(tmp_path, cells, launches=4))))
    assert said.count("under emulation") == 1 and "Measure on the real system" in said
    assert "Effect" not in said and "For a verdict on" not in said


def test_going_back_is_no_advice_where_only_the_release_varies():
    moved = Mechanism.model_construct(kind="library")
    release, threads = (
        Difference(key=key, baseline="1", candidate="2", source="setting")
        for key in ("onnxruntime", "threads")
    )
    assert advice_for(moved, [release]) is None
    assert advice_for(moved, [release, threads]) == "undoing the difference in onnxruntime"


def test_a_library_path_of_the_users_own_still_differs(tmp_path):
    paths = [kinds.IN_CACHE.format(digit * 16) + own for digit, own in (("a", ""), ("b", "/opt/x"))]
    sides = {path: {"facts": {"env.LD_LIBRARY_PATH": path}} for path in paths}
    [found] = summarize(make_run(tmp_path, sides, launches=4)).comparisons[0].differences
    assert (found.baseline, found.candidate) == (None, "/opt/x")


def test_no_share_passes_the_whole_and_noise_is_not_drawn_as_certain(run_of):
    summary = summarize(run_of("offset"))
    [found] = summary.comparisons
    assert found.layers[0].share > 2 and not re.search(r"\d{3}%|-\d+%", everything(summary))
    assert gap_breakdown.breakdown_lines(found)[1].cells[1].startswith("+1.5")
    found.layers[0].high_ms = 0.5
    assert [(bar.kind, "in noise" in bar.figure) for bar in charts.layer_bars(found)] == [
        ("unclear", True),
        ("slower", False),
    ]


def test_the_rest_of_a_gap_has_a_true_reason_and_share_is_defined(tmp_path):
    sides = {"old": {"layer_ms": [3, 3, 3]}, "new": {"ratio": 2, "layer_ms": [3, 8, 3]}}
    defined, rest = gap_breakdown.layer_table_notes(
        summarize(make_run(tmp_path, sides)).comparisons[0]
    )
    assert defined.startswith("A share is a layer's change in time")
    assert re.match(r"The layers account for (50|51)% of the gap", rest)


def test_operator_tables_come_only_where_the_graph_is_what_varies(run_of):
    def tables(kind):
        summary = summarize(run_of(kind))
        after = {"Conv": 2, "Permute": 1}
        summary.measurements[1].operators = Operators(
            before={}, after=after, fusions=[], placements=[]
        )
        summary.comparisons[0].operator_changes = {"Permute": 1}
        return {table.title: table for table in extra_tables(summary, "net")}

    assert "Operators" not in tables("changed_outputs")
    assert tables("long_names")["Operators"].rows[-1][0] == "total"


def test_an_activation_before_opencvs_reduce_went_into_the_convolution():
    nodes = [
        ("c", "Conv", ["x"], ["a"]),
        ("r", "Relu", ["a"], ["b"]),
        ("m", "ReduceMean", ["b"], ["y"]),
    ]
    layers = [
        LayerTiming(name="c", op="Convolution", ms=[1]),
        LayerTiming(name="m", op="Reduce", ms=[1]),
    ]
    assert ModelGraph(nodes).nodes_per_layer(layers) == [{0, 1}, {2}]
    layers.append(LayerTiming(name="y", op="Identity", ms=[1]))
    assert ModelGraph(nodes).nodes_per_layer(layers) == [{0, 1}, {2}, {2}]


def test_a_matrix_with_a_failure_still_names_its_axis(tmp_path):
    environments = grid(2, 2)
    environments["onnxruntime=1.13,threads=2"]["error"] = "it crashed."
    said = everything(summarize(make_run(tmp_path, environments, launches=4)))
    assert re.search(
        r"Effect +onnxruntime=1.13 +1.60× slower \[.*\] when changed alone\n +threads=2 +1.10× faster",
        said,
    )


def test_the_page_of_explain_does_not_advise_explain(run_of, render):
    assert summarize(run_of("explain")).comparisons[0].hints
    assert not any(
        "matrix explain" in render(run_of("explain"), kind) for kind in ("html", "md", "text")
    )


def test_bisect_lists_its_releases_in_order_with_both_ends(run_of):
    report = Report(summarize(run_of("bisect")), stored_investigation(run_of("bisect")))
    [table] = report.first_screen(None).tables
    assert [row[:2] for row in table.rows] == [
        *(["1.9.0", "good"], ["1.10.0", "good"], ["1.20.1", "last good"]),
        *(["1.21.0", "first bad"], ["1.23.2", "bad"], ["1.24.0", "good"]),
    ]


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [(2, 1, []), (1, 64, ["memory growth per inference: none seen → 64.0 KiB"])],
)
def test_memory_growth_has_no_ratio_to_its_floor(run_of, before, after, expected):
    [found] = summarize(run_of("offset")).comparisons
    ratio = dict.fromkeys(("ratio", "low", "high"), after / before)
    found.other_gaps = [
        SideGap(metric="growth", verdict="slower", baseline=before, candidate=after, **ratio)
    ]
    assert other_metric_lines(found) == expected


def test_a_browser_engines_api_is_javascript():
    own = EnvironmentStatus(name="e", status="ok", launcher="host", settings={"engine": "tfjs"})
    assert ["API", "JavaScript"] in system_table([own], {"e": {}}).rows


def test_a_command_that_is_broken_over_lines_is_still_that_command(tmp_path):
    names = ["old " + "a" * 50, "it's new " + "b" * 50]
    summary = summarize(make_run(tmp_path, {names[0]: {}, names[1]: {"ratio": 2}}, launches=4))
    command = re.search(r"matrix explain(.*\\\n)+.*", render_text(Report(summary), "s.yaml"))[0]
    assert shlex.split(command.replace("\\\n", "")) == ["matrix", "explain", "s.yaml", *names]


@pytest.mark.parametrize(("other", "is_in_the_opening"), [(4.36, True), (1.6, False)])
def test_a_far_other_gap_in_the_heaps_other_state_goes_with_the_headline(
    run_of, other, is_in_the_opening
):
    def with_heap(kind):
        summary = summarize(run_of(kind))
        faults = {"baseline_page_faults": 0, "candidate_page_faults": 0}
        kept, returned = (HeapState(ratio=r, low=r, high=r, **faults) for r in (1.5, other))
        summary.comparisons[0].heap = HeapStates(decides=False, kept=kept, returned=returned)
        return summary

    size = f"to the kernel, the ratio is {other:.2f}×"
    for finding in (None, stored_investigation(run_of("explain"))):
        said = Report(with_heap("explain"), finding).first_screen(None)
        assert (size in " ".join(said.sentences)) == is_in_the_opening
        assert (size in str(said.sections)) != is_in_the_opening
    assert size in str(
        Report(with_heap("bisect"), stored_investigation(run_of("bisect"))).first_screen(None)
    )


@pytest.mark.parametrize("kind", ["md", "html"])
def test_a_spec_that_is_cut_short_is_not_offered_for_reproducing(tmp_path, render, kind):
    run = make_run(tmp_path, {"old": {}, "new": {"ratio": 2}}, launches=4)
    assert "builtin:stem\n" in render(run, kind) and "damaged" not in render(run, kind)
    spec = tmp_path / "spec.yaml"
    spec.write_text(spec.read_text().partition("  new:")[0])
    said = render(run, kind)
    assert "spec.yaml is damaged" in said and "2.00× slower" in said
    assert "builtin:stem\n" not in said and "matrix explain spec.yaml" not in said


def test_gaps_that_cannot_be_ranked_are_named_together(tmp_path):
    sides = {
        "ort": {},
        "opencv": {"ratio": 1.16},
        "openvino": {"ratio": 1.161},
        "x": {"ratio": 1.1},
    }
    said = Report(summarize(make_run(tmp_path, sides))).first_screen(None).sentences
    assert (
        said[1]
        == "This result cannot be ranked against openvino (1.16× slower): the confidence intervals overlap."
    )


@pytest.mark.parametrize(("size", "text"), [(39_600, "39.6 kB"), (22_900_000, "22.9 MB")])
def test_a_file_size_has_a_fitting_unit(size, text):
    assert words.file_size(size) == text


def test_the_terminal_keeps_phrases_names_and_paths_whole(tmp_path):
    name = "/encoder/layer.0/intermediate/dense/MatMul_quant_scales_mul"
    sides = {"old": {}, "new": {"ratio": 2}, "bad": {"error": "it crashed."}}
    summary = summarize(make_run(tmp_path, sides, {"a": "Conv", name: "Mul", "c": "Conv"}))
    summary.environments[2].log, summary.folder = "run.log", "/" + "long/" * 30
    summary.comparisons[0].layers[0].low_ms = -1
    lines = [line.strip() for line in render_text(Report(summary)).splitlines()]
    assert f"{summary.folder}run.log" in lines
    assert any("…/intermediate/dense/MatMul_quant_scales_mul " in line for line in lines)
    assert all(
        any(phrase in line for line in lines) for phrase in ("% of the gap", "within the noise")
    )


def test_a_list_in_a_narrow_cell_is_cut_between_its_entries():
    settings = ", ".join(f"env.VARIABLE_{number}" for number in range(9))
    [_, row] = table_part(ReportTable("", ["settings", "why"], [[settings, "x" * 54]])).draw(1)
    assert row.startswith("env.VARIABLE_0, env.VARIABLE_1 and 7 more ")


@pytest.mark.parametrize(
    ("low", "high", "text"), [(None, None, "2.00× (unconfirmed)"), (1.5, 3, "2.00× [1.50, 3.00]")]
)
def test_a_ratio_without_an_interval_is_marked(run_of, low, high, text):
    [comparison] = summarize(run_of("offset")).comparisons
    figures = {"baseline_ms": 1, "candidate_ms": 2, "ratio": 2, "low": low, "high": high}
    comparison.phases = [PhaseGap.model_construct(phase="steady", **figures)]
    assert phases.phase_sections(comparison)[0].lines[0].cells[1] == text


@pytest.mark.parametrize(
    ("changes", "location"), [((0, 2, 0), "c1 (Conv)"), ((1, 1, 0), "2 Conv layers")]
)
def test_one_sample_counts_only_the_layers_that_changed(changes, location):
    layers = [
        LayerGap(name=f"c{n}", op="Conv", baseline_ms=1, candidate_ms=1 + ms, share=ms / 2)
        for n, ms in enumerate(changes)
    ]
    comparison = SampleComparison.model_construct(layers=layers, operators=gaps_by_operator(layers))
    clause = gap_breakdown.single_sample_clause(comparison)
    assert clause == f", with 100% of the difference in {location}"
