"""A new kind of finding needs only its record, its sections and a row in the table."""

import json
import zipfile
from typing import ClassVar

import pytest

from matrix.cli.console import print_finding
from matrix.errors import ExitCode
from matrix.investigate.findings.base import Attachment, InvestigationResult
from matrix.report.files import report_run
from matrix.report.findings.kinds import FINDINGS, stored_investigation
from matrix.report.formats import FORMATS, make_renderer
from matrix.report.sections import FirstScreen, ReportLine, ReportTable, optional_section
from matrix.share.bundle import make_bundle
from matrix.share.stored_results import open_and_summarize
from matrix.summarize.run_summary import summarize
from tests.samples.synthetic import make_run

# These formats list the run's measurements for other programs, whatever the finding is.
DATA_FORMATS = {"csv", "layers-csv", "junit", "json"}
SECTIONS = ["Twice the speed is possible.", "Threads", "Use 2 threads", "git apply", "1.9 times"]


class ToyTuning(InvestigationResult):
    file_name: ClassVar[str] = "toy.json"

    threads: int

    def exit_code(self, check):
        return ExitCode.UNDECIDED

    def attachments(self, with_inputs):
        return [Attachment("fix.patch", is_script=True)]


def toy_sections(found, context):
    change = ReportLine(
        f"Use {found.threads} threads in {context.summary.baseline}:", code="git apply"
    )
    tried = ReportTable("Tried", ["threads", "speed"], [["2", "1.9 times"]])
    return FirstScreen(
        ["Twice the speed is possible."], optional_section("Threads", [change]), [tried]
    )


def missing_sections(text):
    return [part for part in SECTIONS if part not in text]


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setitem(FINDINGS, ToyTuning, toy_sections)
    run = make_run(tmp_path / "run", {"old": {}, "new": {"ratio": 0.5}}, launches=4)
    found = ToyTuning(workload="net", metric="latency", folder=str(run.folder), threads=2)
    run.write(found.file_name, found.model_dump_json())
    run.write("fix.patch", "+threads: 2\n")
    return run


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_renders_a_new_finding(run, name):
    text = make_renderer(summarize(run), run)(name)
    if name in DATA_FORMATS:
        (run.folder / ToyTuning.file_name).unlink()
        assert text == make_renderer(summarize(run), run)(name)
    else:
        assert missing_sections(text) == []


def test_the_whole_text_has_a_new_finding(run):
    assert missing_sections(make_renderer(summarize(run), run, everything=True)("text")) == []


def test_a_command_prints_a_new_finding_and_returns_its_exit_code(run, capsys):
    found = stored_investigation(run)
    _, text = report_run(run, found)
    assert print_finding(found, text, as_json=False) == ExitCode.UNDECIDED
    assert missing_sections(capsys.readouterr().out) == []
    assert missing_sections((run.folder / "report.html").read_text("utf-8")) == []
    print_finding(found, text, as_json=True)
    assert json.loads(capsys.readouterr().out)["threads"] == 2


def test_a_bundle_holds_a_new_finding_and_its_files(run, tmp_path):
    make_bundle(run, path := tmp_path / "toy.zip", set())
    with zipfile.ZipFile(path) as bundle:
        assert bundle.read("fix.patch") == b"+threads: 2\n"
    with open_and_summarize(path, None) as (summary, unpacked):
        assert missing_sections(make_renderer(summary, unpacked)("md")) == []
