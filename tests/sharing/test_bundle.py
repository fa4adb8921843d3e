import json
import zipfile

import numpy as np
import pytest

from matrix.errors import MatrixError
from matrix.investigate.findings.base import MeasuredRatio
from matrix.investigate.findings.explanation import Explanation
from matrix.investigate.findings.explanation import TestedSettings as Cause
from matrix.investigate.findings.extraction import INPUTS_FILE, MODEL_FILE, SCRIPT_FILE, Extraction
from matrix.results.run_setup import create_run
from matrix.share import bundle_file
from matrix.share.bundle import make_bundle
from matrix.share.recorded_outputs import summarize_stored
from matrix.share.spec_paths import map_paths
from matrix.share.stored_results import require_stored
from matrix.spec.load import load_spec
from tests.samples.synthetic import make_run


def contents(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.fixture
def private_run(tmp_path, tiny_model):
    np.save(tmp_path / "photo.npy", np.ones((64, 64), np.float32))
    settings = {"model": "tiny.onnx", "inputs": {"x": {"file": "photo.npy"}}}
    environments = {"old": {"settings": settings}, "new": {"settings": settings, "output": 2.0}}
    return make_run(tmp_path / "run", environments, launches=4)


def test_model_inputs_and_outputs_stay_out_but_the_outputs_verdict_stays(private_run, tmp_path):
    bundled = make_bundle(private_run, tmp_path / "b.zip", set())
    held = contents(tmp_path / "b.zip")
    assert held.keys() == bundled.sizes.keys() >= {"report.html", "report.md", "samples.jsonl"}
    assert not [name for name in held if name.startswith(("files", "outputs"))]
    assert bundled.left_out == {"files/1/tiny.onnx": "model", "files/2/photo.npy": "inputs"}
    assert b"The outputs of new differ from those of old" in held["report.md"]
    (found,) = summarize_stored(require_stored(tmp_path / "b.zip", tmp_path)).comparisons
    assert (found.outputs, found.agreement.max_error) == ("differ", 1)


def test_model_and_inputs_go_in_when_asked(private_run, tmp_path, tiny_model):
    bundled = make_bundle(private_run, tmp_path / "b.zip", {"model", "inputs"})
    held = contents(tmp_path / "b.zip")
    assert held["files/1/tiny.onnx"] == tiny_model.read_bytes()
    assert "files/2/photo.npy" in held
    assert sum(name.startswith("outputs/") for name in held) == 2
    assert bundled.warnings == ["files/1/tiny.onnx differs from the file that was measured."]


def test_a_name_in_a_file_that_cannot_be_scrubbed_is_warned_of(private_run, tmp_path):
    (tmp_path / "photo.npy").write_bytes(b"\xff\0exported from /home/someone/train.py\0")
    (warning,) = make_bundle(private_run, tmp_path / "b.zip", {"inputs"}).warnings
    assert "photo.npy holds a user name, host name or home path" in warning


def test_evidence_travels_scrubbed_with_its_names(tmp_path):
    name = "interpreter=/home/planted/python"
    run = make_run(tmp_path / "run", {"old": {}, name: {"ratio": 2}}, launches=4)
    gap = {"verdict": "slower", "ratio": 2, "low": 1.9, "high": 2.1}
    found = Explanation(
        workload="net",
        metric="latency",
        folder="/home/planted/runs/a",
        baseline="old",
        candidate=name,
        gap=MeasuredRatio(**gap),
        causes=[Cause(settings=["ssbd"], **gap)],
    )
    run.write("explain.json", found.model_dump_json())
    make_bundle(run, tmp_path / "b.zip", set())
    held = contents(tmp_path / "b.zip")
    assert json.loads(held["explain.json"])["candidate"] == "interpreter=~/python"
    assert b"The cause is the setting ssbd" in held["report.md"].splitlines()[0]
    assert not [name for name, data in held.items() if b"planted" in name.encode() + data]


def test_a_merged_run_keeps_each_shards_own_baseline(tmp_path):
    run = make_run(tmp_path / "run", {"old": {}, "new": {"facts": {"cpu.model": "B"}}}, launches=4)
    run.environment("new").shard = 2
    there = {"shard": 2, "facts": run.fingerprint("net", "new").facts}
    run.save_fingerprint(run.fingerprint("net", "old").model_copy(update=there))
    make_bundle(run, tmp_path / "b.zip", set())
    (found,) = summarize_stored(require_stored(tmp_path / "b.zip", tmp_path)).comparisons
    assert not found.differences


def repacked(source, target, changes):
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in {**contents(source), **changes}.items():
            if data is not None:
                archive.writestr(name, data)
    return target


LINK = zipfile.ZipInfo("files/link")
LINK.external_attr = 0o120777 << 16


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"../escaped": b""}, "leads outside the bundle"),
        ({"files/../../escaped": b""}, "leads outside the bundle"),
        ({"/escaped": b""}, "leads outside the bundle"),
        ({"C:\\escaped": b""}, "leads outside the bundle"),
        ({LINK: b".."}, "is a link"),
        ({"bundle.json": None}, "is not a bundle"),
        ({"bundle.json": b'{"format": 2}'}, "format 2, newer than this matrix's 1. Upgrade"),
        ({"bundle.json": b"{"}, "damaged"),
        ({"samples.jsonl": None}, "'samples.jsonl' is missing"),
        ({"samples.jsonl": b""}, "'samples.jsonl' does not match its checksum"),
    ],
)
def test_a_bad_bundle_is_refused_with_the_cause(samples, tmp_path, changes, cause):
    path = repacked(samples / "format-1/bundle.zip", tmp_path / "bad.zip", changes)
    with pytest.raises(MatrixError, match=cause):
        bundle_file.unpack_bundle(path, tmp_path / "in/here", with_files=True)
    assert not list(tmp_path.rglob("escaped"))


def test_an_oversized_bundle_is_refused_before_it_is_unpacked(samples, tmp_path):
    path = repacked(samples / "format-1/bundle.zip", tmp_path / "large.zip", {})
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("large", b"")
        archive.getinfo("large").file_size = bundle_file.MAX_RESULT_BYTES
    with pytest.raises(MatrixError, match="too large: 512 MiB of results"):
        bundle_file.unpack_bundle(path, tmp_path / "here", with_files=True)
    assert not (tmp_path / "here").exists()


def test_no_damaged_byte_gets_through(samples, tmp_path):
    whole, expected = (
        (samples / "format-1/bundle.zip").read_bytes(),
        contents(samples / "format-1/bundle.zip"),
    )
    refused = 0
    for position in range(0, len(whole), 97):
        path, folder = tmp_path / "bad.zip", tmp_path / str(position)
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 255]) + whole[position + 1 :])
        try:
            index = bundle_file.unpack_bundle(path, folder, with_files=True)
        except MatrixError:
            refused += 1
        else:
            assert all((folder / name).read_bytes() == expected[name] for name in index.contents)
    assert refused > 100


def test_the_weights_of_any_format_go_with_the_model(matrix):
    layers = '<layer id="0" name="w" type="Const"/><layer id="1" name="r" type="ReLU"/>'
    matrix.write("m.xml", f"<net><layers>{layers}</layers></net>")
    matrix.write("m.bin", "weights")
    spec = load_spec(matrix.write("s.yaml", "{model: m.xml, engine: openvino}"), lambda: "host")
    make_bundle(create_run(matrix.folder / "run", spec, []), matrix.folder / "b.zip", {"model"})
    assert zipfile.ZipFile(matrix.folder / "b.zip").read("files/1/m.bin") == b"weights"


@pytest.mark.parametrize("folder", [".", "..", "e", "x"])
def test_a_folder_is_not_taken_for_a_number_or_a_shape(folder):
    leaves = {"program": "python app.py", "program.folder": folder, "inputs": "1x3"}
    moved = map_paths({"environments": {"a": leaves}}, lambda kind, path: f"{kind}:{path}")
    assert moved["environments"]["a"] == leaves | {"program.folder": f"sources:{folder}"}


@pytest.mark.parametrize(
    ("about", "kinds", "has_inputs", "warned"),
    [
        ({"random_weights": True}, set(), True, False),
        ({"generated_inputs": True}, set(), True, True),
        ({}, set(), False, True),
        ({}, {"inputs"}, True, True),
    ],
)
def test_an_extracted_model_goes_in_unasked(tmp_path, tiny_model, about, kinds, has_inputs, warned):
    files = {
        name: str(tmp_path / "run" / own)
        for name, own in (("model", MODEL_FILE), ("inputs", INPUTS_FILE))
    }
    sides = {"old": {"settings": files}, "new": {"settings": files, "ratio": 2}}
    run = make_run(tmp_path / "run", sides, launches=4)
    run.write(SCRIPT_FILE, "print()")
    (run.folder / MODEL_FILE).write_bytes(tiny_model.read_bytes())
    np.savez(run.folder / INPUTS_FILE, x=np.ones(4))
    heading = {
        "workload": "net",
        "metric": "latency",
        "folder": ".",
        "baseline": "old",
        "candidate": "new",
    }
    cut = {
        "change": "slower",
        "nodes": ["a"],
        "operators": ["Relu"],
        "gap": MeasuredRatio(),
        "gap_remains": True,
    }
    found = Extraction(
        **heading, **cut, **files, script=SCRIPT_FILE, **{"random_weights": False, **about}
    )
    run.write("extract.json", found.model_dump_json())
    bundled = make_bundle(run, tmp_path / "b.zip", kinds)
    held = contents(tmp_path / "b.zip")
    assert held[MODEL_FILE] == tiny_model.read_bytes() and SCRIPT_FILE in held
    assert (INPUTS_FILE in held) == has_inputs
    assert list(bundled.left_out.values()) == ([] if has_inputs else ["inputs"])
    assert any("--random-weights" in warning for warning in bundled.warnings) == warned
