"""However a command is stopped, it says so and reports what it has measured."""

import errno
import json
import os
import signal
import subprocess
import sys

import pytest

from matrix import interrupts
from matrix.cli import main
from matrix.investigate.experimenter import Experimenter
from matrix.progress import Progress
from matrix.results.folder_lock import lock_run_folder
from matrix.results.run_folder import RunFolder
from tests.end_to_end.observing import count
from tests.end_to_end.servers import wait_for

SPEC = """
launcher: host
command: {run: 'echo $MS', time: '(\\d+)'}
environments: {a: {env: {MS: 10, OTHER: 1}}, b: {env: {MS: 20, OTHER: 2}}}
"""
RUN = ("run", "spec.yaml", "--out", "out")
EXPLAIN = ("explain", "spec.yaml", "a", "b", "--out", "out")
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


@posix
@pytest.mark.parametrize(
    "names", [("SIGHUP", "SIGHUP"), pytest.param(("SIGTERM",), marks=pytest.mark.slow)]
)
def test_a_run_whose_terminal_is_gone_leaves_its_report(matrix, names):
    matrix.write("spec.yaml", SPEC)
    window, terminal = os.openpty()
    process = matrix.start(*RUN, stdout=terminal, stderr=terminal, env={"TERM": "xterm"})
    os.close(terminal)
    wait_for(lambda: count(matrix.folder / "out", '"complete"'))
    os.close(window)
    # It draws its progress on a terminal that is gone, and goes on.
    blocks = count(matrix.folder / "out", '"block"')
    wait_for(lambda: count(matrix.folder / "out", '"block"') > blocks + 6)
    for name in names:
        process.send_signal(getattr(signal, name))
    assert process.wait() == 130
    summary = json.loads((matrix.folder / "out/summary.json").read_text())
    assert summary["interrupted"] and summary["measurements"]
    assert (matrix.folder / "out/report.html").is_file()


HANDLING = """
import signal
from matrix import interrupts
{before}
interrupts.install_stop_handlers()
for step in {steps}:
    try:
        interrupts.begin_reporting() if step == "report" else signal.raise_signal(getattr(signal, step))
    except KeyboardInterrupt:
        print(step)
"""


@posix
@pytest.mark.parametrize(
    ("before", "steps", "stopped_by"),
    [
        ("", ["SIGHUP", "SIGHUP", "SIGTERM", "SIGINT"], ["SIGHUP", "SIGINT"]),
        ("", ["report", "SIGINT", "SIGTERM", "SIGINT"], ["SIGINT"]),
        ("signal.signal(signal.SIGHUP, signal.SIG_IGN)", ["SIGHUP", "SIGTERM"], ["SIGTERM"]),
    ],
)
def test_only_a_second_ctrl_c_stops_a_report_and_nohup_holds(before, steps, stopped_by):
    code = HANDLING.format(before=before or "signal.signal(signal.SIGHUP, 0)", steps=steps)
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == stopped_by


WHILE_STARTING = """
import runpy, signal, sys
def stop(event, arguments):
    if event == "import" and arguments[0] == "{module}":
        signal.raise_signal(signal.{name})
sys.addaudithook(stop)
runpy.run_module("matrix", run_name="__main__")
"""


@posix
@pytest.mark.parametrize(
    ("module", "name"), [("typer", "SIGINT"), ("typer", "SIGTERM"), ("pydantic", "SIGINT")]
)
def test_a_command_that_is_stopped_while_it_is_imported_says_so(matrix, module, name):
    matrix.write("spec.yaml", SPEC)
    code = WHILE_STARTING.format(module=module, name=name)
    done = subprocess.run(
        [sys.executable, "-c", code, *RUN, "--json"],
        cwd=matrix.folder,
        capture_output=True,
        text=True,
    )
    said = "interrupted before there was anything to report."
    assert (done.returncode, done.stderr) == (130, f"error: {said}\n")
    assert json.loads(done.stdout) == {"error": said}


@pytest.fixture
def stopped_at(matrix, monkeypatch, capsys):
    """Runs a command here, with Ctrl-C as it enters a function."""

    def run(function, *arguments):
        def stop(*_, **__):
            raise KeyboardInterrupt

        with monkeypatch.context() as patch, pytest.raises(SystemExit) as ended:
            patch.chdir(matrix.folder)
            patch.setattr(function, stop)
            patch.setattr(interrupts, "install_stop_handlers", lambda: None)
            patch.setattr(main.gc, "freeze", lambda: None)
            patch.setattr(sys, "argv", ["matrix", *arguments])
            main.main()
        assert ended.value.code == 130
        return capsys.readouterr()

    matrix.write("spec.yaml", SPEC)
    return run


@pytest.mark.slow
def test_an_interrupted_tune_does_not_advise_a_flag_that_it_lacks(stopped_at):
    tune = ("tune", sys.executable, "--model", "builtin:stem", "--out", "tuned")
    said = " ".join(stopped_at("matrix.investigate.tuning.tune.HalvingSearch", *tune).out.split())
    assert "Run the command again. What was measured is in tuned." in said
    assert "--resume" not in said


def test_explain_is_stopped_at_each_stage_and_goes_on(matrix, stopped_at):
    out = matrix.folder / "out"
    assert (
        "interrupted before" in stopped_at("matrix.investigate.experimenter.prepare", *EXPLAIN).err
    )

    said = stopped_at(
        "matrix.probes.native_samples.NativeSampleProbe.is_due",
        *EXPLAIN,
        "--resume",
        "--out",
        "out",
    )
    assert "interrupted" in said.out and (out / "report.html").is_file()

    said = stopped_at(
        "matrix.investigate.explain.EnvironmentDifferences", *EXPLAIN, "--resume", "--json"
    )
    assert json.loads(said.out)["interrupted"]
    assert matrix.json("report", "out")["comparisons"][0]["verdict"] == "slower"

    stopped_at(f"{Experimenter.__module__}.Experimenter._step", *EXPLAIN, "--resume")
    found = json.loads((out / "explain.json").read_text())
    [untested] = found["unresolved"]
    assert found["interrupted"] and not found["causes"]
    assert untested["settings"] == ["env.MS", "env.OTHER"] and "interrupted" in untested["reason"]


def test_a_run_that_is_stopped_again_in_its_report_names_what_it_measured(stopped_at):
    said = stopped_at("matrix.report.files.report_run", *RUN, "--budget", "1s")
    assert "The measurements are in out." in said.err and "anything to report" not in said.err


@pytest.mark.parametrize(("command", "fix"), [("run", "add --resume"), ("bundle", "try again")])
def test_a_full_disk_offers_resume_only_where_there_is_one(monkeypatch, command, fix):
    monkeypatch.setattr(sys, "argv", ["matrix", command])
    assert fix in main._os_error_message(OSError(errno.ENOSPC, "No space left on device"))


WHY = ("why", "threads=1", "threads=2", "--model", "builtin:stem", "--set", "launcher=host")


@pytest.mark.parametrize(
    "command", [WHY, ("bisect", "stem.yaml", "onnxruntime", "1.20.1", "1.21.0")]
)
def test_an_investigation_that_is_stopped_while_it_builds_has_a_report(matrix, stopped_at, command):
    matrix.write("stem.yaml", "{model: 'builtin:stem', launcher: venv}")
    said = stopped_at("matrix.measure.session.provision", *command, "--out", "out")
    assert "interrupted" in said.out and (matrix.folder / "out/report.html").is_file()


def test_a_second_resume_reports_what_the_first_added_meanwhile(matrix):
    matrix.write("spec.yaml", SPEC)
    matrix(*RUN)
    out = matrix.folder / "out"
    whole = RunFolder.open(out)
    samples = list(whole.samples())
    with lock_run_folder(out, Progress()):
        whole.replace_samples(samples[: len(samples) // 2])
        whole.save_manifest()
        second = matrix.start(*RUN, "--resume", "--json")
        assert any("another matrix run is adding to out" in line for line in second.stderr)
        whole.replace_samples(samples)
    reported = json.loads(second.communicate()[0])
    assert (
        reported["measurements"][0]["launches"]
        == len(whole.launches.completed("command", "a"))
        >= 4
    )
    assert list(RunFolder.open(out).samples()) == samples


@pytest.mark.slow
def test_extract_and_bisect_are_stopped_at_each_stage_and_go_on(matrix, stopped_at):
    matrix.write(
        "stem.yaml",
        "{model: 'builtin:stem', launcher: venv, threads: 1,"
        " matrix: {onnxruntime: [1.20.1, 1.21.0]}}",
    )
    matrix("run", "stem.yaml", "--out", "run")
    extract = ("extract", "run", "--out", "cut", "--resume")
    said = " ".join(stopped_at("matrix.investigate.extract._keeps_change", *extract).out.split())
    assert "proves nothing" in said and "Report: cut/steps/0/report.html" in said
    assert "proves nothing" in (matrix.folder / "cut/steps/0/report.md").read_text()
    stopped_at("matrix.investigate.extract.render_script", *extract)
    assert (matrix.folder / "cut/report.html").is_file()
    assert matrix.json(*extract)["operators"] == ["LRN"]
    bisect = ("bisect", "stem.yaml", "onnxruntime", "1.20.0", "1.21.0", "--resume", "--out", "out")
    assert "interrupted" in stopped_at("matrix.investigate.bisect._Bisector.confirm", *bisect).out
    assert matrix.json(*bisect)["first_bad"] == "1.21.0"
