import zipfile

import onnxruntime
import pytest

from matrix.errors import MatrixError
from matrix.results.manifest import EnvironmentFingerprint
from matrix.results.run_folder import RunFolder
from matrix.results.run_setup import load_stored_spec
from matrix.share.bundle import make_bundle
from matrix.share.bundle_file import unpack_bundle
from matrix.share.pinning import pin_recorded_versions
from matrix.share.replay_plan import plan_replay, prepare_replay_spec
from matrix.share.reproduction import check_reproduction
from matrix.summarize.run_summary import summarize
from tests.samples.synthetic import make_run

SPEC = """
model: {home}/tiny.onnx
launcher: host
threads: 1
budget: 1s
env: {{HF_TOKEN: planted-credential-1, DATA: {home}/data}}
environments:
  old:
  planteduser: {{setup: slow.py}}
"""
SLOW = """
import time
API_KEY = "planted-credential-2"  # planteduser on planted-box
def each_inference():
    time.sleep(0.005)
"""
SEEN = EnvironmentFingerprint(
    workload="net",
    environment="a",
    facts={
        "python.version": "3.10.4",
        "packages.numpy": "2.0",
        "packages.onnxruntime": "1.21.1",
        "packages.sympy": "1.14.0",
        "packages.pip": "24.0",
    },
    loaded=["numpy", "onnxruntime"],
)


def test_a_bundle_holds_nothing_planted_and_replays_elsewhere(matrix, tiny_model):
    home = matrix.folder / "planted-home"
    home.mkdir()
    tiny_model.rename(home / "tiny.onnx")
    matrix.write("slow.py", SLOW)
    matrix.run(SPEC.format(home=home), "--out", "run")
    who = {"HOME": str(home), "USER": "planteduser", "HOSTNAME": "planted-box"}
    assert "files/1/tiny.onnx" in matrix("bundle", "run", "--with-model", env=who).stdout
    with zipfile.ZipFile(matrix.folder / "run.zip") as archive:
        names = archive.namelist()
        assert not [name for name in names if b"planted" in name.encode() + archive.read(name)]
    (home / "tiny.onnx").unlink()
    matrix.folder = matrix.folder / "elsewhere"
    matrix.folder.mkdir()
    empty = {"MATRIX_CACHE": str(matrix.folder / "cache")}

    refused = matrix("replay", "../run.zip", env=empty, code=2)
    assert "time.sleep(0.005)" in refused.stderr
    assert f"packages.onnxruntime: =={onnxruntime.__version__}" in refused.stderr
    assert not list(matrix.folder.iterdir())

    replayed = matrix.json("replay", "../run.zip", "--yes", "--check", env=empty)
    assert replayed["holds"] is True
    assert replayed["comparisons"][0]["verdict"] == "slower"
    assert {item["launcher"] for item in replayed["environments"]} == {"venv"}
    assert replayed["measurements"][0]["runtime"] == f"onnxruntime {onnxruntime.__version__}"


def test_a_container_gets_every_version_that_it_had():
    leaves = {"launcher": "docker", "onnxruntime": "latest", "options.token": "<hidden>"}
    locked, notes = pin_recorded_versions(leaves, SEEN, lock=True)
    assert locked == {
        "launcher": "docker",
        "onnxruntime": "1.21.1",
        "python": "3.10",
        "packages.numpy": "==2.0",
        "packages.sympy": "==1.14.0",
    }
    assert notes == ["options.token was a credential, and is not set."]
    assert pin_recorded_versions(leaves, SEEN, lock=False)[0] == {
        "launcher": "docker",
        "onnxruntime": "latest",
    }


def test_a_browsers_library_is_locked():
    seen = SEEN.model_copy(update={"facts": {"npm.tfjs": "4.22.0"}})
    assert (
        pin_recorded_versions({"launcher": "venv", "tfjs": "latest"}, seen, lock=True)[0]["tfjs"]
        == "4.22.0"
    )


def test_a_source_build_and_an_own_image_are_left_as_they_are():
    locked, _ = pin_recorded_versions(
        {"launcher": "docker", "onnxruntime.ref": "main"}, SEEN, lock=True
    )
    assert not {"onnxruntime", "packages.onnxruntime"} & locked.keys()
    own = {"launcher": "docker", "image": "mine", "interpreter": "python3.9"}
    locked, notes = pin_recorded_versions(own, SEEN, lock=True)
    assert locked == own
    assert "not locked" in notes[0]


def test_a_model_that_was_left_out_is_asked_for(tmp_path, tiny_model):
    run = make_run(tmp_path / "run", {"a": {"settings": {"model": "tiny.onnx"}}}, launches=1)
    make_bundle(run, tmp_path / "b.zip", set())
    index, original = (
        unpack_bundle(tmp_path / "b.zip", tmp_path / "b", True),
        RunFolder.open(tmp_path / "b"),
    )
    assert plan_replay(original, index, [], lock=True).missing == ["files/1/tiny.onnx"]
    supplied = plan_replay(original, index, [tiny_model], lock=True)
    assert not supplied.missing
    assert str(tiny_model) in supplied.spec
    with pytest.raises(MatrixError, match="the bundle lacks tiny"):
        plan_replay(original, index, [tiny_model, tmp_path / "b.zip"], lock=True)


def test_a_workload_keeps_its_name_where_its_model_has_another(tmp_path, monkeypatch):
    # As in the run folder of an extract, or of an explain of one of several models.
    monkeypatch.setenv("MATRIX_CACHE", str(tmp_path / "cache"))
    run = make_run(tmp_path / "run", {"a": {}}, workloads=("preview",), launches=1)
    make_bundle(run, tmp_path / "b.zip", set())
    index, original = (
        unpack_bundle(tmp_path / "b.zip", tmp_path / "b", True),
        RunFolder.open(tmp_path / "b"),
    )
    spec = prepare_replay_spec(plan_replay(original, index, [], lock=False), original, index)
    assert list(spec.workloads) == list(load_stored_spec(run).workloads) == ["preview"]


@pytest.mark.parametrize(
    ("here", "holds", "same_size"),
    [
        ({"ratio": 1.5}, True, True),
        ({"ratio": 3}, True, False),
        ({"ratio": 1}, False, False),
        ({"ratio": 1.5, "output": 2.0}, False, True),
        ({"ratio": 1.0285}, None, False),
        ({"ratio": 1.5, "model": "c" * 64}, None, True),
        ({"ratio": 1, "facts": {"runtime": "onnxruntime 1.23.0"}}, None, False),
        ({"error": "it crashed."}, None, None),
    ],
)
def test_whether_a_finding_holds(tmp_path, here, holds, same_size):
    runs = tuple(
        make_run(tmp_path / name, {"old": {}, "new": about})
        for name, about in (("there", {"ratio": 1.5}), ("here", here))
    )
    replayed = check_reproduction(runs, *map(summarize, runs))
    assert (replayed.holds, replayed.reproductions[0].same_size) == (holds, same_size)
