import pytest

from matrix.requirements import format_requirement

REQUIREMENTS = """\
# pinned
--extra-index-url https://example.com/simple
-rsub/base.txt
NumPy==1.26.4 \\
    --hash=md5:0123456789abcdef0123456789abcdef
Typing_Extensions  # any
scipy<2
colorama; os_name == "nt"
"""
CONDA = """\
name: yolo
channels: [pytorch, defaults]
dependencies:
  - python=3.10
  - nvidia::cudnn>=8
  - numpy=1.26
  - pip:
      - onnxruntime==1.20.1
"""


@pytest.mark.parametrize(
    ("wanted", "line"),
    [("4.6.0", "a==4.6.0.*"), ("4.6.0.66", "a==4.6.0.66"), ("<2", "a<2"), ("latest", "a")],
)
def test_requirement(wanted, line):
    assert format_requirement("a", wanted) == line


@pytest.mark.parametrize(
    "packages", ["[numpy==1.26.4, 'a[x]>=2']", "{NumPy: 1.26.4, 'a[x]': '>=2'}"]
)
def test_lists_and_mappings_agree(settings, packages):
    assert settings(f"packages: {packages}").packages == {"numpy": "1.26.4", "a": "[x]>=2"}


@pytest.mark.parametrize(("ending", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig")])
def test_requirements_file(settings, ending, encoding):
    files = {
        "r.txt": REQUIREMENTS.replace("\n", ending).encode(encoding),
        "sub/base.txt": "scipy>=1.10\n-r ../r.txt",
    }
    found = settings("packages: r.txt\nindexes: https://example.org/own", files)
    assert found.packages == {
        "numpy": "1.26.4",
        "typing-extensions": "*",
        "scipy": ">=1.10,<2",
        "colorama": '; os_name == "nt"',
    }
    assert found.indexes == ("https://example.org/own", "https://example.com/simple")


def test_a_later_entry_replaces_a_files(settings):
    assert settings("packages: [r.txt, a<2]", {"r.txt": "a>3"}).packages == {"a": "<2"}


def test_conda_file(settings):
    found = settings("packages: e.yml", {"e.yml": CONDA})
    assert (found.python.version, found.python.source) == ("3.10", "conda-forge")
    assert found.channels == ("pytorch", "nvidia")
    assert found.packages == {"conda:cudnn": ">=8", "conda:numpy": "=1.26", "onnxruntime": "1.20.1"}


@pytest.mark.parametrize("text", ["python: 3.12\npackages: e.yml", "packages: e.yml\npython: 3.12"])
def test_the_spec_beats_a_conda_file(settings, text):
    assert settings(text, {"e.yml": CONDA}).python.version == "3.12"


@pytest.mark.parametrize(
    ("name", "data", "start"),
    [
        ("r.txt", "a\nnumpy=1.2", "r.txt:2: 'numpy=1.2' is not a requirement"),
        ("r.txt", "", "spec.yaml:1: packages: r.txt lists no package"),
        ("r.txt", "-e .", "spec.yaml:1: packages: r.txt lists no package"),
        ("r.txt", "\n-r gone.txt", "r.txt:2: gone.txt does not exist"),
        ("r.txt", "a @ file:///a", "r.txt:1: a is a local file"),
        ("r.txt", "a==1\na==2", "r.txt:2: a is listed as 1 and as 2"),
        ("r.txt", "a".encode("utf-16"), "r.txt: not UTF-8"),
        ("e.yml", "name: a", "e.yml: a conda environment needs"),
        ("e.yml", "dependencies: [{pip: [[a]]}]", "e.yml: 'pip:' must be a list"),
        ("e.yml", "dependencies:\n- two words", "e.yml:2: 'two words' is not"),
    ],
)
def test_faults_in_files(refusal, name, data, start):
    assert refusal(f"packages: {name}", {name: data}).startswith(start)


@pytest.mark.parametrize(
    ("packages", "words"),
    [
        ("{numpy: newest}", "'newest' is not a version"),
        ("[a-1-py3-none-any.whl]", "a-1-py3-none-any.whl does not exist"),
        ("[web.py]", "If the name is a package, give its version"),
    ],
)
def test_faults_in_the_spec(refusal, packages, words):
    assert words in refusal(f"packages: {packages}")
