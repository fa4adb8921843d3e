"""Which part of a commit a report shows, and what it hides."""

import pytest

from matrix.compare.summary import FunctionGap
from matrix.investigate.commit_diff import MAX_LINE_LENGTH, MAX_LINES, relevant_diff, safe_line
from matrix.spec.git.commit_settings import commit_files

CODE = """\
class Loader:
    def run(self):
        return {0}
{2}
class Detector:
    def run(self):
        return {1}
"""


def diff_of(project, old, new, *places):
    parent = project.commit(old)
    commit = commit_files({"git": project.commit(new)}, project.folder)
    times = dict.fromkeys(("line", "baseline", "candidate", "low", "high", "share"), 1)
    functions = [FunctionGap(name=name, file=file, **times) for name, file in places]
    return relevant_diff(parent, commit, functions)


def test_only_the_slow_function_is_shown_although_another_has_its_name(project):
    old, new = CODE.format("load", "fast", "\n" * 9), CODE.format("other", "slow", "\n" * 9)
    files = {"src/pkg/x.py": new, "README.md": "news"}
    diff = diff_of(project, {"src/pkg/x.py": old}, files, ("Detector.run", "pkg/x.py"))
    changes = [line for line in diff.text.splitlines() if line[:1] in ("+", "-")]
    assert changes == ["-        return fast", "+        return slow"]
    assert diff.text.startswith("@@ src/pkg/x.py:14\n")
    assert (diff.function, diff.file_count) == ("Detector.run", 2)


def test_another_change_is_shown_within_limits_and_without_private_files(project):
    new = {
        ".env": "ANY=plums",
        "a.md": "text",
        "config.py": ("x" * 9 + " ") * 999 + "\n" + "a\n" * 99,
    }
    diff = diff_of(project, {"app.py": "def run(): pass"}, new, ("run", "app.py"))
    lines = diff.text.splitlines()
    assert diff.function is None and lines[0] == "@@ config.py:1" and "plums" not in diff.text
    assert (len(lines), max(map(len, lines))) == (MAX_LINES, MAX_LINE_LENGTH)
    assert diff.omitted_lines == 63


@pytest.mark.parametrize(
    "line",
    [
        '+API_KEY = "gooseberry"',
        "+    password: str = 'gooseberry'",
        '-    connect(host, token="gooseberry")',
        '+os.environ.get("HF_TOKEN", "gooseberry")',
        '+config["secret"] = "gooseberry"',
        '+url = "postgres://app:gooseberry@db/x"',
        '+headers = {"Authorization": "Bearer gooseberry"}',
        '+ID = "gooseberry4815162342"',
    ],
)
def test_a_credential_in_code_is_hidden(line):
    assert "gooseberry" not in safe_line(line)


def test_a_credential_on_the_line_after_its_name_is_hidden(project):
    def files(value, threads):
        variables = f"- name: DB_PASSWORD\n  value: {value}\n- name: THREADS\n  value: {threads}\n"
        code = f'API_KEY = (\n    "{value}"\n)\nMODE = (\n    "mode {threads}"\n)\n'
        return {"pod.yaml": variables, "app.py": code, ".pgpass": f"db:1:x:ann:{value}"}

    text = diff_of(project, files("gooseberry", 2), files("elderberry", 4)).text
    assert "berry" not in text
    assert "+  value: 4" in text and '+    "mode 4"' in text


def test_settings_files_are_masked_and_ordinary_code_is_kept():
    for line in ("+  password: gooseberry", "+ENV API_TOKEN gooseberry", "+DB_PASSWORD=gooseberry"):
        assert "gooseberry" not in safe_line(line, is_python=False)
    for line in ("+    token = next(tokens)", '+    mode = "bilinear"', '+pad_token = "[PAD]"'):
        assert safe_line(line) == line
    assert safe_line("+\x1b[2Jx\r") == "+?[2Jx"
