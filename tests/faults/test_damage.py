"""A run folder that has lost something says so, or gives the very answer that it gave whole."""

import json
import shutil
from pathlib import Path

import pytest

from matrix.errors import MatrixError
from matrix.measure.options import MeasureOptions
from matrix.measure.schedule import Scheduler
from matrix.measure.slurm import SlurmJobArray
from matrix.progress import Progress
from matrix.results.run_folder import RunFolder
from matrix.results.run_setup import create_run, read_stored_spec_document, resume_run
from matrix.spec.load import parse_spec
from matrix.summarize.run_summary import summarize
from tests.samples.synthetic import make_run
from tests.simulation import World, open_simulated_work

RELEASED = Path(__file__).parents[1] / "samples/format-1/run"


def rewrite(path, change):
    path.write_bytes(change(path.read_bytes()))


def first_lines(data):
    lines = data.splitlines(keepends=True)
    return b"".join(lines[: len(lines) // 2])


HARMS = {
    "lost": Path.unlink,
    "emptied": lambda path: rewrite(path, lambda _: b""),
    "halved": lambda path: rewrite(path, lambda data: data[: len(data) // 2]),
    "cut at a line": lambda path: rewrite(path, first_lines),
}


@pytest.fixture(params=["new", "released"])
def folder(request, tmp_path):
    if request.param == "released":
        return shutil.copytree(RELEASED, tmp_path / "run")
    run = make_run(tmp_path / "run", {"a": {}, "b": {"ratio": 1.5, "output": 2.0}}, launches=4)
    run.save_manifest()
    return run.folder


@pytest.mark.parametrize("harm", HARMS)
def test_harm_to_any_file_is_named_or_changes_no_answer(folder, harm):
    def answer():
        run = RunFolder.open(folder)
        return summarize(run), read_stored_spec_document(run)

    whole, named = answer(), set()
    for path in [path for path in folder.rglob("*") if path.is_file()]:
        content = path.read_bytes()
        HARMS[harm](path)
        try:
            assert answer() == whole, path
        except MatrixError as error:
            assert path.name in str(error)
            named.add(path.relative_to(folder).parts[0])
        path.write_bytes(content)
    assert named == {"run.json", "spec.yaml", "samples.jsonl", "environments", "graphs", "outputs"}


def test_line_ends_that_a_checkout_changed_are_no_damage(folder):
    whole = summarize(RunFolder.open(folder))
    for path in (*folder.rglob("*.json*"), folder / "spec.yaml"):
        rewrite(path, lambda data: data.replace(b"\n", b"\r\n"))
    assert summarize(run := RunFolder.open(folder)) == whole
    assert len(read_stored_spec_document(run)["environments"]) == 2


def test_no_command_passes_on_a_lost_fingerprint(matrix):
    shutil.copytree(RELEASED, matrix.folder / "run")
    lost = max((matrix.folder / "run").glob("environments/*/fingerprint-*"))
    lost.unlink()
    for command in (["report", "run"], ["bundle", "run"], ["diff", "run", RELEASED]):
        assert f"{lost.name} is missing" in matrix.json(*command, code=2)["error"]


def measure(run, world):
    subjects = [world.subject("a"), world.subject("b", 20), world.subject("c", 30)]
    Scheduler(
        run, MeasureOptions(clock=lambda: world.now), Progress(), open_simulated_work
    ).measure({"stem": subjects})
    run.manifest.interrupted = False
    run.save_manifest()


def without_a_block(data):
    lines = data.splitlines(keepends=True)
    lines[next(n for n, line in enumerate(lines) if b'"block"' in line)] = b"\0\0\n"
    return b"".join(lines)


@pytest.mark.parametrize(
    ("file", "harm", "some_are_kept"),
    [
        ("samples.jsonl", HARMS["lost"], False),
        ("samples.jsonl", HARMS["halved"], True),
        ("samples.jsonl", lambda path: rewrite(path, without_a_block), True),
        ("environments/a-*/fingerprint-*", HARMS["lost"], False),
        ("environments/b-*/fingerprint-*", HARMS["halved"], True),
        ("graphs/*", HARMS["emptied"], False),
    ],
)
def test_resume_measures_what_was_lost(tmp_path, file, harm, some_are_kept):
    document = {"model": "builtin:stem", "environments": {"a": {}, "b": {}, "c": {}}}
    spec, folder = parse_spec(document, tmp_path / "s.yaml", lambda: "host"), tmp_path / "run"
    measure(first := create_run(folder, spec, []), World())
    harm(path := next(folder.glob(file)))
    with pytest.raises(MatrixError, match="--resume"):
        RunFolder.open(folder)
    measure(resume_run(folder, spec, []), World(1))
    summary = summarize(again := RunFolder.open(folder))
    assert [c.ratio for c in summary.comparisons] == pytest.approx([2, 3], rel=0.02)
    assert path.name in summary.notes[0]
    before, after = (
        {x.turn for x in run.launches.completed("stem", "c")} for run in (first, again)
    )
    assert bool(before & after) == some_are_kept
    for pair in zip(
        again.launches.completed("stem", "a"), again.launches.completed("stem", "c"), strict=False
    ):
        assert pair[0].turn != pair[1].turn or len(pair[0].blocks) == len(pair[1].blocks)


def test_a_run_that_was_killed_in_the_middle_of_a_line_opens(tmp_path):
    run = make_run(tmp_path / "run", {"a": {}, "b": {}}, launches=4)
    manifest = json.loads((run.folder / "run.json").read_text())
    run.write("run.json", json.dumps({**manifest, "interrupted": True}))
    HARMS["halved"](run.samples_path)
    assert summarize(RunFolder.open(run.folder)).interrupted


def test_a_damaged_shard_is_submitted_again_and_a_damaged_job_is_named(tmp_path):
    shard = shutil.copytree(RELEASED, tmp_path / "shards/1")
    assert SlurmJobArray(tmp_path)._is_finished(1)
    (shard / "samples.jsonl").unlink()
    assert not SlurmJobArray(tmp_path)._is_finished(1)
    (tmp_path / "slurm.json").write_text('{"job": "1')
    with pytest.raises(MatrixError, match=r"slurm\.json is damaged"):
        SlurmJobArray(tmp_path)
