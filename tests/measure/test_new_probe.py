"""A new probe needs one module and one table row in matrix, and the same in the runner."""

import json

import pytest

from matrix import probes
from matrix.errors import MatrixError
from matrix.launch import archive
from matrix.probes.base import Probe
from matrix.results.run_folder import RunFolder
from matrix.results.samples import StoredModel
from matrix.summarize.run_summary import summarize
from tests.applications import LOOP, write_application

RUNNER_MODULE = b"""
import os
from .base import ProbeRunner

class ToyProbeRunner(ProbeRunner):
    def count(self, work, variable):
        return {"toys": int(os.environ[variable])}
"""
TABLE_ROW = b'\nPROBE_RUNNERS["toy"] = "ToyProbeRunner"\n'
PAIR = "launcher: host\nenvironments: {a: {env: {TOYS: 2}}, b: {env: {TOYS: 7}}}\n"


class ToyCount(StoredModel):
    toys: int


class ToyProbe(Probe):
    key = "toy"

    def is_due(self, group):
        return group.launch_number == 1

    def record(self, group):
        group.each(self.record_after_free_run)

    def record_after_free_run(self, member):
        reply = member.work.ask_probe("toy", "count", {"variable": "TOYS"}, "counting toys")
        self.store(member, ToyCount(**reply))

    def add_to_comparison(self, comparison, pair):
        old, new = (
            [record.toys for launch in side for record in self.read(launch, ToyCount)]
            for side in pair.launches
        )
        comparison.more_toys = sum(new) - sum(old)


@pytest.fixture(autouse=True)
def toy_probe(monkeypatch):
    sources = archive.runner_sources()
    sources[f"{archive.RUNNER_PACKAGE}/probes/toy.py"] = RUNNER_MODULE
    sources[f"{archive.RUNNER_PACKAGE}/probes/__init__.py"] += TABLE_ROW
    monkeypatch.setattr(archive, "runner_sources", lambda: sources)
    archive.runner_archive.cache_clear()
    probes.PROBES.append(ToyProbe)
    yield
    probes.PROBES.remove(ToyProbe)
    archive.runner_archive.cache_clear()


@pytest.mark.parametrize(
    ("work", "effort"),
    [
        ("model: builtin:stem\nthreads: 1", {"layers": False}),
        ("command: 'true'", {"layers": False}),
        ("program: python app.py", {"frames": 5}),
    ],
    ids=["model", "command", "program"],
)
def test_its_record_is_stored_read_back_and_compared(matrix, one_launch, work, effort):
    write_application(matrix.folder, LOOP)
    run, _ = one_launch(PAIR + work, **effort)
    lines = map(json.loads, run.samples_path.read_text().splitlines())
    stored = {line["environment"]: line["toy"] for line in lines if "toy" in line}
    assert stored == {"a": {"toys": 2}, "b": {"toys": 7}}
    summary = json.loads(summarize(RunFolder.open(run.folder)).model_dump_json())
    assert summary["comparisons"][0]["more_toys"] == 5


def test_a_damaged_record_is_a_plain_error(one_launch):
    run, _ = one_launch(PAIR + "command: 'true'", layers=False)
    run.samples_path.write_text(run.samples_path.read_text().replace('"toys":7', '"toys":"x"'))
    with pytest.raises(MatrixError, match=r"'toy' record in samples\.jsonl is damaged"):
        summarize(RunFolder.open(run.folder))
