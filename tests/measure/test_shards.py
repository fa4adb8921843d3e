import json

import pytest

from matrix.errors import MatrixError
from matrix.measure.options import MeasureOptions
from matrix.measure.schedule import Scheduler
from matrix.measure.shards import assign_shards, parse_shard, split_into_shards
from matrix.measure.slurm import sbatch_options
from matrix.progress import Progress
from matrix.provision.plan import resolve_environments
from matrix.results.merge import check_shards, merge_shards
from matrix.results.run_folder import RunFolder
from matrix.results.run_setup import create_run
from matrix.spec.load import parse_spec
from matrix.summarize.run_summary import summarize
from tests.simulation import World, open_simulated_work

MATRIX = {"onnxruntime": ["1.20.1", "1.21.0", "1.22.0"], "threads": ["1", "2", "3", "4"]}


@pytest.fixture
def spec(tmp_path):
    slurm = {"partition": "gpu", "gpus": "a100:1", "time": "1.5h", "options": "--mem=8G"}
    return parse_spec(
        {"model": "builtin:stem", "matrix": MATRIX, "slurm": slurm},
        tmp_path / "s.yaml",
        lambda: "docker",
    )


def shard(spec, folder, number, speed=1, contents=()):
    world, run = World(number), create_run(folder / str(number), spec, list(contents))
    assign_shards(run, resolve_environments(spec.environments), number, 3)
    subjects = [
        world.subject(e.name, speed * (10 if e.shard is None else 15))
        for e in run.manifest.shard_environments
    ]
    Scheduler(
        run, MeasureOptions(clock=lambda: world.now), Progress(), open_simulated_work
    ).measure({"stem": subjects})
    run.save_manifest()
    return run.folder


def test_environments_that_share_an_image_stay_together(spec):
    shards = split_into_shards(resolve_environments(spec.environments), spec.baseline, 3)
    assert spec.baseline not in shards
    by_version = {v: {n for name, n in shards.items() if v in name} for v in MATRIX["onnxruntime"]}
    assert by_version == {"1.20.1": {3}, "1.21.0": {1}, "1.22.0": {2}}


def test_each_shard_is_judged_against_its_own_baseline(spec, tmp_path):
    folders = [shard(spec, tmp_path, number, speed=number) for number in (1, 2, 3)]
    assert len(summarize(RunFolder.open(folders[0])).environments) == 5
    merged = summarize(merge_shards(check_shards(folders), tmp_path / "all"))
    assert [round(found.ratio, 1) for found in merged.comparisons] == [1.5] * 11
    assert all(found.paired for found in merged.comparisons)


def test_a_missing_shard_is_named(spec, tmp_path):
    merged = summarize(
        merge_shards(check_shards([shard(spec, tmp_path, n) for n in (1, 3)]), tmp_path / "all")
    )
    assert "Shard 2/3 is missing." in merged.notes
    assert [item.error for item in merged.environments if item.status == "skipped"] == [
        "shard 2/3 is missing."
    ] * 4


def test_shards_that_do_not_belong_together_are_refused(spec, tmp_path):
    first, other = (
        shard(spec, tmp_path, 1),
        shard(spec, tmp_path, 2, contents=[("m.onnx", "other")]),
    )
    with pytest.raises(MatrixError, match="differ in spec"):
        check_shards([first, other])
    with pytest.raises(MatrixError, match="both shard 1"):
        check_shards([first, first / "."])


@pytest.mark.parametrize("text", ["0/3", "4/3", "2", "a/b"])
def test_a_bad_shard_is_refused(text):
    with pytest.raises(MatrixError, match="such as 2/3"):
        parse_shard(text)


def test_slurm_settings_become_options(spec):
    assert sbatch_options(spec.run.slurm) == [
        "--partition=gpu",
        "--gpus=a100:1",
        "--time=90",
        "--exclusive",
        "--mem=8G",
    ]


def test_a_torn_last_sample_is_dropped_and_a_damaged_one_is_named(spec, tmp_path):
    folder = shard(spec, tmp_path, 1)
    whole, samples = summarize(RunFolder.open(folder)), folder / "samples.jsonl"
    text = samples.read_text()
    samples.write_text(text + '{"turn": "cut of')
    assert summarize(RunFolder.open(folder)) == whole
    samples.write_text("{}\n" + text)
    with pytest.raises(MatrixError, match=r"samples\.jsonl cannot be read at line 1"):
        RunFolder.open(folder)


def test_a_newer_format_is_refused(spec, tmp_path):
    manifest = shard(spec, tmp_path, 1) / "run.json"
    manifest.write_text(json.dumps({**json.loads(manifest.read_text()), "format": 99}))
    with pytest.raises(MatrixError, match=r"format 99.*Upgrade"):
        RunFolder.open(manifest.parent)
