"""`matrix bisect --git`, `--images` and `matrix why` on real commits."""

import json
import sys

import pytest

from matrix.errors import MatrixError
from matrix.investigate.commits import CommitHistory
from matrix.progress import Progress
from tests.applications import OPEN, write_application

PROGRAM = ("--", "python", "app.py")
HERE = ("--set", f"interpreter={sys.executable}")
LOOP = OPEN + "from tool import prepare\nfor _ in range(12): prepare(); frame()\n"
TOOL = 'import time\n\ndef prepare():\n    token = "gooseberry"\n    time.sleep({})  # <b>\n'
PACKAGE = {"pyproject.toml": '[project]\nname = "tool"\nversion = "1"'}


@pytest.mark.parametrize(
    ("ends", "message"),
    [
        ("v2..v1", "Write the older commit first: v1..v2"),
        ("v2..main", "are the same commit"),
        ("v1..other", "no common ancestor"),
        ("v1..v3", "no commit, tag or branch 'v3'"),
        ("--all..v2", "is not a ref"),
        *((ends, "takes GOOD..BAD") for ends in ("v1", "..v2", "v1...v2", "")),
    ],
)
def test_bad_ends_are_refused(project, ends, message):
    project.commit({"app.py": "1"}, tag="v1")
    project.commit({"app.py": "2"}, tag="v2")
    project.git("branch", "other", project.git("commit-tree", "-m", "Start again", "v1^{tree}"))
    with pytest.raises(MatrixError, match=message):
        CommitHistory(ends, {}, lambda: "venv", Progress())


def test_a_shallow_clone_is_told_to_fetch(project, tmp_path_factory, monkeypatch):
    for number in range(4):
        project.commit({"app.py": str(number)}, tag=f"v{number}")
    clone = tmp_path_factory.mktemp("clone")
    project.git("clone", "-q", "--depth=1", project.folder.as_uri(), clone)
    monkeypatch.chdir(clone)
    with pytest.raises(MatrixError, match="git fetch --unshallow"):
        CommitHistory("v0..v3", {}, lambda: "venv", Progress())
    project.git("-C", clone, "fetch", "-q", "--depth=1", "origin", "tag", "v0")
    with pytest.raises(MatrixError, match=r"are missing.*git fetch --unshallow"):
        CommitHistory("v0..v3", {}, lambda: "venv", Progress())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--images", "app:1", *PROGRAM), "two or more images"),
        (("--git", "a..b", "--images", "a,b", *PROGRAM), "Do not mix"),
        (("--git", "a..b", "--model", "a.onnx", *PROGRAM), "name one thing to run"),
        (("spec.yaml", "numpy"), "SPEC PACKAGE GOOD BAD"),
    ],
)
def test_a_wrong_form_of_the_command_is_refused(matrix, arguments, message):
    assert message in matrix("bisect", *arguments, code=2).stderr


@pytest.mark.slow
def test_the_slow_commit_of_a_merged_branch_is_found_and_shown(project, matrix):
    write_application(matrix.folder, LOOP)
    project.commit({**PACKAGE, "src/tool.py": TOOL.format(0.01)}, tag="v1")
    project.git("checkout", "-qb", "feature")
    project.commit({"requirements.txt": "not a requirement!"})
    project.git("rm", "-q", "requirements.txt")
    parent = project.commit({"notes": "1"})
    slow = project.commit({"src/tool.py": TOOL.format(0.06), "notes": "2"}, "Wait for the camera")
    project.git("checkout", "-q", "main")
    project.commit({"other": "1"})
    project.git("merge", "-q", "--no-edit", "feature")
    project.write({"src/tool.py": "raise SystemExit('the work tree ran')"})
    before = project.state()
    found = json.loads(matrix("bisect", "--git", "v1..main", *HERE, "--json", *PROGRAM).stdout)
    assert (found["kind"], found["last_good"], found["first_bad"]) == ("commit", parent, slow)
    assert (
        found["diff"]["function"] == "prepare" and "+    time.sleep(0.06)" in found["diff"]["text"]
    )
    assert project.state() == before
    ticket = (matrix.folder / found["folder"] / "report.md").read_text()
    steps = ticket.partition("Steps to reproduce")[2]
    assert f"git: {parent}" in steps and f"git: {slow}" in steps and "engine:" not in steps
    reports = [matrix("report", found["folder"], "--all").stdout, json.dumps(found)]
    reports += [
        (matrix.folder / found["folder"] / f"report.{end}").read_text() for end in ("md", "html")
    ]
    for text in reports:
        assert "Wait for the camera" in text and "sleep(0.06)" in text
        assert "gooseberry" not in text and "ann@example.com" not in text
    assert "# <b>" not in reports[-1]


@pytest.mark.slow
def test_why_names_the_code_and_clears_a_package_that_also_differs(project, matrix):
    write_application(matrix.folder, "import six\n" + LOOP)
    for tag, six, seconds in (("v1", "1.15.0", 0.01), ("v2", "1.16.0", 0.06)):
        files = {"requirements.txt": f"onnxruntime\nsix=={six}", "tool.py": TOOL.format(seconds)}
        project.commit(files, tag=tag)
    found = json.loads(matrix("why", "git:v1", "git:v2", "--json", *PROGRAM).stdout)
    [cause] = found["causes"]
    assert cause["settings"] == ["git"] and "tool.py" in cause["origins"][0]
    assert ["packages.six"] in [own["settings"] for own in found["cleared"]]


SERVER = """\
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        time.sleep({})
        self.send_response(204)
        self.end_headers()

HTTPServer(("127.0.0.1", 8123), Handler).serve_forever()
"""


@pytest.mark.slow
def test_the_slow_commit_of_a_server_is_found_with_a_resumed_search(project, matrix):
    files = (
        {"app.py": SERVER.format(seconds), "notes": str(number)}
        for number, seconds in enumerate((0.005, 0.005, 0.005, 0.03, 0.03))
    )
    commits = list(map(project.commit, files))
    command = ("bisect", "--git", "HEAD~4..", *HERE, "--json", "--request", "curl localhost:8123")
    stopped = json.loads(matrix(*command, "--budget", "1s", *PROGRAM).stdout)
    assert not stopped["first_bad"] and "budget" in stopped["reason"]
    found = json.loads(matrix(*command, "--resume", *PROGRAM).stdout)
    assert (found["folder"], found["first_bad"]) == (stopped["folder"], commits[3])


@pytest.mark.slow
def test_a_commit_that_only_moves_a_requirement_is_shown_as_that(project, matrix):
    script = "import six, time\ntime.sleep(0.5 * (six.__version__ == '1.16.0'))"
    project.commit({"app.py": script, "requirements.txt": "six==1.15.0"}, tag="v1")
    slow = project.commit({"requirements.txt": "six==1.16.0"})
    project.commit({"notes": ""})
    found = json.loads(matrix("bisect", "--git", "v1..", "--json", *PROGRAM).stdout)
    assert found["first_bad"] == slow and "+six==1.16.0" in found["diff"]["text"]
    assert "required version of six (" in matrix("report", found["folder"]).stdout
    [cause] = json.loads(matrix("why", "git:v1", "git:main", "--json", *PROGRAM).stdout)["causes"]
    assert cause["origins"][0].endswith("from requirements.txt:1")
