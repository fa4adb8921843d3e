"""Files of format 1, as an earlier matrix wrote them. They are never made again."""

import json
import shutil
import zipfile

import pytest

from matrix.errors import MatrixError
from matrix.report.findings.kinds import stored_investigation
from matrix.report.formats import FORMATS
from matrix.report.run_details import read_run_details
from matrix.report.terminal import render_text
from matrix.report.view import Report
from matrix.results.damage import find_damaged_files, repair_run
from matrix.results.run_folder import RunFolder
from matrix.results.run_setup import create_run, load_stored_spec
from matrix.share.bundle_file import unpack_bundle
from matrix.share.recorded_outputs import summarize_stored
from matrix.share.replay_plan import plan_replay, prepare_replay_spec
from matrix.share.stored_results import require_stored
from matrix.spec.load import load_spec
from matrix.workload.work_files import WorkFilesBuilder


def opened(path, scratch):
    run = require_stored(path, scratch)
    summary = summarize_stored(run)
    report, background = Report(summary), read_run_details(run, summary)
    texts = {kind: render(report, background) for kind, render in FORMATS.items()}
    start = " ".join(report.verdict_sentences[0].split()[:5])
    assert all(start in texts[kind] for kind in ("text", "html", "md", "junit"))
    return summary


@pytest.mark.parametrize("name", ["run", "bundle.zip"])
def test_a_run_and_its_bundle(samples, tmp_path, name):
    summary = opened(samples / "format-1" / name, tmp_path)
    (found,) = summary.comparisons
    assert [item.samples for item in summary.measurements] == [71, 78]
    assert (found.verdict, found.outputs, found.layers[0].name) == ("slower", "match", "norm1")
    assert found.ratio == pytest.approx(1.44, abs=0.01)
    assert found.mechanisms == found.mechanism_notes == []
    assert (found.differences[0].key, found.differences[0].candidate) == ("onnxruntime", "1.21.0")


def test_a_capture(samples, tmp_path, compared):
    capture = samples / "format-1/stem.capture.json"
    (measured,) = opened(capture, tmp_path).measurements
    assert (measured.launches, round(measured.median_ms, 1)) == (8, 29.6)
    (found,) = compared(f"{samples}/format-1/run:onnxruntime=1.20.1", capture).comparisons
    assert (found.paired, found.outputs) == (False, "match")
    assert {"norm1", "conv1", "conv2"} <= {layer.name for layer in found.layers}


def test_a_program_that_was_paused_says_what_it_did_not_see(samples, tmp_path):
    (found,) = opened(samples / "format-1/paused-program.zip", tmp_path).comparisons
    assert (found.verdict, found.launches, found.phases) == ("same", 8, [])
    assert {part.model for part in found.parts} == {"det.onnx", "rec.onnx", None}
    assert "first 202 frames, with pauses between them" in found.scope and "1 in" not in found.scope


def test_a_program_with_one_frame_says_what_was_timed(samples, tmp_path):
    (found,) = opened(samples / "format-1/one-frame-program.zip", tmp_path).comparisons
    assert (found.verdict, found.launches, found.outputs) == ("slower", 8, "match")
    assert found.ratio == pytest.approx(1.95, abs=0.01)
    assert found.scope.startswith("from the program's first inference to its last")


@pytest.mark.parametrize(
    ("command", "layer", "sentence", "files"),
    [
        ("explain", "norm1", "onnxruntime 1.21.0. Without this setting", []),
        ("bisect", "norm1", "1.21.0 is the first release", []),
        ("extract", "norm", "The gap remains in norm", ["extract/model.onnx", "extract/repro.py"]),
    ],
)
def test_the_folder_of_an_investigation(samples, matrix, command, layer, sentence, files):
    folder = matrix.folder / "run"
    shutil.unpack_archive(samples / f"format-1/{command}-folder.zip", folder)
    summary = opened(folder, matrix.folder)
    (found,) = summary.comparisons
    assert (found.verdict, found.outputs, found.layers[0].name) == ("slower", "match", layer)
    assert all(opened(step, matrix.folder).comparisons for step in folder.glob("steps/*"))
    result = stored_investigation(RunFolder.open(folder))
    written = json.loads((folder / f"{command}.json").read_bytes())
    assert result.model_dump(mode="json", exclude_unset=True) == written
    assert sentence in " ".join(render_text(Report(summary, result)).split())
    matrix("bundle", "run", "--out", "run.zip")
    with zipfile.ZipFile(matrix.folder / "run.zip") as bundle:
        assert set(files) <= set(bundle.namelist())
    assert opened(matrix.folder / "run.zip", matrix.folder).comparisons[0].ratio == found.ratio


def test_a_run_that_did_not_count_its_samples_gets_a_count_and_still_shows_a_loss(
    samples, tmp_path
):
    folder = shutil.copytree(samples / "format-1/run", tmp_path / "run")
    lines = (folder / "samples.jsonl").read_bytes().splitlines(keepends=True)
    assert RunFolder.open(folder).manifest.samples == len(lines)
    assert "samples" not in json.loads((folder / "run.json").read_bytes())
    (folder / "samples.jsonl").write_bytes(b"".join(lines[: len(lines) // 2]))
    with pytest.raises(MatrixError, match=r"samples.jsonl has \d of the \d launches"):
        RunFolder.open(folder)
    damaged = RunFolder.read_unchecked(folder)
    repair_run(damaged)
    assert (
        not find_damaged_files(damaged) and RunFolder.open(folder).sample_count == len(lines) // 2
    )


def test_integer_inputs_are_made_again_as_they_were(samples, tmp_path, monkeypatch):
    """The model has ids, a mask, token types, positions, lengths, a flag and 8-bit pixels."""
    monkeypatch.setenv("MATRIX_CACHE", str(tmp_path / "cache"))
    index = unpack_bundle(
        samples / "format-1/integer-inputs.zip", tmp_path / "run", with_files=True
    )
    run = RunFolder.open(tmp_path / "run")
    [measured] = {own.hashes["inputs"] for own in run.fingerprints.values()}

    def inputs_of(spec):
        return (
            WorkFilesBuilder.files_for(spec)
            .make(spec.environments[0])
            .streams[0]
            .inputs.files.content_hash
        )

    replayed = prepare_replay_spec(plan_replay(run, index, [], lock=False), run, index)
    assert inputs_of(replayed) == measured
    assert inputs_of(load_spec(run.folder / "spec.yaml", lambda: "host")) == measured
    assert inputs_of(load_stored_spec(create_run(tmp_path / "again", replayed, []))) == measured
    today = load_spec(
        shutil.copy(run.folder / "spec.yaml", run.folder / "own.yaml"), lambda: "host"
    )
    assert (
        inputs_of(load_stored_spec(create_run(tmp_path / "new", today, [])))
        == inputs_of(today)
        != measured
    )
