"""Variables and arguments under ordinary names reach nothing that leaves the machine."""

import json
import re
import sys

import pytest

from matrix.compare.summary import Difference
from matrix.investigate.findings.base import MeasuredRatio
from matrix.investigate.findings.explanation import Explanation, UntestedDifference
from matrix.investigate.findings.explanation import TestedSettings as Cause
from matrix.investigate.repro_script import render_script
from matrix.machine.file_set import file_hash
from matrix.report.formats import FORMATS, make_renderer
from matrix.results.run_folder import RunFolder
from matrix.results.run_setup import create_run
from matrix.share.bundle import bundle_text, make_bundle
from matrix.share.bundle_file import unpack_bundle
from matrix.share.replay_plan import plan_replay, prepare_replay_spec
from matrix.spec.environment import make_environment
from matrix.spec.load import load_spec
from matrix.summarize.run_summary import summarize
from tests.samples.synthetic import make_run
from tests.sharing.test_bundle import contents

PRIVATE = re.compile("gooseberry|marmalade|quince|damson")
OLD, NEW = "CAMERA_LOGIN=marmalade", "CAMERA_LOGIN=quince"


def leaks(path):
    held = contents(path).items()
    return [name for name, data in held if PRIVATE.search(name + data.decode(errors="replace"))]


@pytest.fixture
def run(tmp_path):
    def side(login, **more):
        settings = {"env.CAMERA_LOGIN": login, "program": ["python", "app.py", "-p", "gooseberry"]}
        return {"settings": settings, "facts": {"env.CAMERA_LOGIN": login}, **more}

    sides = {
        OLD: side("marmalade"),
        NEW: side(
            "quince", ratio=2, facts={"env.CAMERA_LOGIN": "quince", "env.OF_THE_IMAGE": "damson"}
        ),
        "other,CAMERA_LOGIN=quince": side("quince", error="ValueError: 'gooseberry' is refused"),
    }
    run = make_run(tmp_path / "run", sides, launches=4)
    gap = {"verdict": "slower", "ratio": 2, "low": 1.9, "high": 2.1}
    cause = Cause(
        settings=["env.CAMERA_LOGIN"],
        origins=[f"{NEW}, set in compose.yaml:4"],
        fixes=["Set CAMERA_LOGIN to marmalade in compose.yaml:4"],
        fix_code=[f"export {OLD}"],
        **gap,
    )
    found = Explanation(
        workload="net",
        metric="latency",
        folder=".",
        baseline=OLD,
        candidate=NEW,
        gap=MeasuredRatio(**gap),
        causes=[cause],
        suspects=[
            UntestedDifference(settings=["env.OF_THE_IMAGE"], candidate="damson", reason="untested")
        ],
    )
    run.write("explain.json", found.model_dump_json())
    return run


@pytest.mark.parametrize("kind", FORMATS)
def test_no_format_has_them(run, kind):
    assert not PRIVATE.findall(make_renderer(summarize(run), run)(kind))


def test_a_bundle_lacks_them_and_two_values_still_differ(run, tmp_path):
    make_bundle(run, tmp_path / "b.zip", set())
    assert leaks(tmp_path / "b.zip") == []
    (found,) = json.loads(contents(tmp_path / "b.zip")["summary.json"])["comparisons"]
    assert found["candidate"] == "CAMERA_LOGIN=<hidden>#2"
    first = found["differences"][0]
    assert (first["baseline"], first["candidate"]) == ("<hidden>", "<hidden>#2")
    assert "gooseberry" in (run.folder / "spec.yaml").read_text()


def started(matrix, spec):
    loaded = load_spec(matrix.write("s.yaml", spec), lambda: "host")
    return create_run(matrix.folder / "run", loaded, [])


def test_two_credentials_read_as_different(matrix):
    run = started(matrix, "{command: bench, matrix: {env.API_TOKEN: [marmalade, quince]}}")
    values = [record.settings["env.API_TOKEN"] for record in run.manifest.environments]
    assert values == ["<hidden>", "<hidden>#2"]


def test_the_sources_and_a_dockerfile_lack_them(matrix):
    matrix.write("app.py", "print()")
    matrix.write("start.sh", "python app.py -p gooseberry")
    matrix.write("Dockerfile", "FROM python\nARG SITE\nENV CAMERA_LOGIN=marmalade\n")
    run = started(
        matrix,
        "{launcher: docker, program: python app.py -p gooseberry,"
        " dockerfile: {path: Dockerfile, args: {SITE: quince}}}",
    )
    make_bundle(run, matrix.folder / "b.zip", {"sources"})
    assert leaks(matrix.folder / "b.zip") == []
    assert any(name.endswith("start.sh") for name in contents(matrix.folder / "b.zip"))


def test_a_replay_says_what_to_export_and_takes_it(matrix, monkeypatch):
    monkeypatch.setenv("MATRIX_CACHE", str(matrix.folder / "cache"))
    run = started(matrix, "{command: bench -p gooseberry, matrix: {env.SITE: [marmalade, quince]}}")
    make_bundle(run, matrix.folder / "b.zip", set())
    index = unpack_bundle(matrix.folder / "b.zip", matrix.folder / "b", True)
    original = RunFolder.open(matrix.folder / "b")
    plan = plan_replay(original, index, [], lock=False)
    exported = {"MATRIX_ARGUMENT": "a b", "SITE": "first-site", "SITE_2": "second-site"}
    assert set(re.findall(r"Export (\w+)", " ".join(plan.notes))) == exported.keys()
    for name, value in exported.items():
        monkeypatch.setenv(name, value)
    sides = [own.settings for own in prepare_replay_spec(plan, original, index).environments]
    assert [side.variables["SITE"] for side in sides] == ["first-site", "second-site"]
    assert sides[0].command.run == "bench -p 'a b'"


def test_the_script_for_maintainers_lacks_them(tiny_model):
    leaves = {"launcher": "host", "model": "tiny.onnx", "env.OMP_WAIT_POLICY": "passive"}
    pair = [
        make_environment("e", {**leaves, "env.SITE": site}, tiny_model.parent)
        for site in ("marmalade", "quince")
    ]
    differs = Difference(key="env.SITE", baseline="marmalade", candidate="quince", source="setting")
    text = render_script(pair, [differs], outputs=False)
    assert "passive" in text and "Export SITE" in text and not PRIVATE.search(text)


def test_a_real_run_keeps_them_only_in_its_own_folder(matrix):
    script = matrix.write("app.py", "import os, sys; sys.exit(sys.argv[2] + ' ' + os.environ['A'])")
    command = [sys.executable, str(script), "-p", "gooseberry"]
    spec = {"launcher": "host", "command": command, "matrix": {"env.A": ["marmalade", "quince"]}}
    matrix.write("spec.yaml", json.dumps(spec))
    assert "gooseberry" in matrix("run", "spec.yaml", "--out", "run", code=3).stdout
    matrix("bundle", "run")
    assert leaks(matrix.folder / "run.zip") == []
    for name in ("report.md", "report.html", "summary.json"):
        assert not PRIVATE.findall((matrix.folder / "run" / name).read_text("utf-8"))


MODELS = {
    "net.onnx.data": b"\1\2",
    "deep/net.safetensors": b"\1\2",
    "ir.xml": b"<net name='m'></net>",
    "ir.bin": b"\1\2",
    "web/model.json": b'{"weightsManifest": []}',
    "web/group1-shard1of1": b"\1\2",
    "opened.dat": b"\1seen",
}
INPUTS = dict.fromkeys(("a.JPG", "clips/b.mp4", "c.wav", "d.npy", "e.csv"), b"\1\2")


@pytest.mark.parametrize(
    ("kinds", "expected"),
    [
        (set(), set()),
        ({"model"}, {*MODELS}),
        ({"inputs"}, {*INPUTS}),
        ({"model", "inputs"}, {*MODELS, *INPUTS, "all.tar"}),
    ],
)
def test_sources_go_without_models_and_data(tmp_path, kinds, expected):
    sources = {"app.py": b"print()", "pom.xml": b"<project/>", "fast.so": b"\x7fELF\1"}
    for name, data in {**MODELS, **INPUTS, **sources, "all.tar": b"\1\3"}.items():
        (tmp_path / "src" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "src" / name).write_bytes(data)
    settings = {"program": "python app.py", "program.folder": "src"}
    side = {"settings": settings, "model": file_hash(tmp_path / "src/opened.dat")}
    run = make_run(tmp_path / "run", {"a": side}, launches=1)
    bundled = make_bundle(run, tmp_path / "b.zip", {"sources", *kinds})
    held = {name.removeprefix("files/1/src/") for name in bundled.sizes if "/src/" in name}
    assert held == {*sources, *expected}
    text = " ".join(bundle_text(bundled, tmp_path / "b.zip").split())
    assert bool(re.search("a.JPG, [^:]*: add --with-inputs", text)) == ("inputs" not in kinds)


def test_a_model_that_a_command_names_needs_its_flag_too(matrix, tiny_model):
    run = started(matrix, "{command: {run: bench, files: [tiny.onnx]}}")
    bundled = make_bundle(run, matrix.folder / "b.zip", {"sources"})
    assert bundled.left_out == {"files/1/tiny.onnx": "model"}


def test_a_replay_puts_a_model_back_among_the_sources(matrix, tiny_model, monkeypatch):
    monkeypatch.setenv("MATRIX_CACHE", str(matrix.folder / "cache"))
    matrix.write("app.py", "print()")
    run = started(matrix, "{program: python app.py tiny.onnx}")
    make_bundle(run, matrix.folder / "b.zip", {"sources"})
    index = unpack_bundle(matrix.folder / "b.zip", matrix.folder / "b", True)
    original = RunFolder.open(matrix.folder / "b")
    assert "lack tiny.onnx" in plan_replay(original, index, [], lock=False).notes[-1]
    plan = plan_replay(original, index, [tiny_model], lock=False)
    program = (
        prepare_replay_spec(plan, original, index, [tiny_model]).environments[0].settings.program
    )
    assert (
        matrix.folder / program.folder / program.run[-1]
    ).read_bytes() == tiny_model.read_bytes()
