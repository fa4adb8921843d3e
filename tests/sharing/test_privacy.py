import pytest

from matrix.share.privacy import Scrubber


@pytest.fixture
def scrubber(monkeypatch):
    monkeypatch.setenv("USER", "max")
    monkeypatch.setenv("HOSTNAME", "planted-box.experimenter.example")
    monkeypatch.setenv("DEPLOY_TOKEN", "from-the-shell-42")
    return Scrubber(['"/home/earlier_user/x"'], ["remote_user@board-7:22"])


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ("/home/someone/lib:/usr/lib", "~/lib:/usr/lib"),
        (r"C:\Users\Some One\net.onnx", r"~\net.onnx"),
        ("/mnt/c/Users/someone/x /Users/someone", "~/x ~"),
        ("/data/max/MaxPool on Planted-Box", "/data/USER/MaxPool on HOST"),
        ("/scratch/earlier_user", "/scratch/USER"),
        ("remote_user@board-7", "USER@HOST"),
        ("echo from-the-shell-42", "echo <hidden>"),
        (
            "ENV API_TOKEN=abc123def\nENV DB_PASSWORD hunter22",
            "ENV API_TOKEN=<hidden>\nENV DB_PASSWORD <hidden>",
        ),
        ("run --api-key abcdefgh --n=3", "run --api-key <hidden> --n=3"),
        ("API_KEY = 'abc123def'", "API_KEY = '<hidden>'"),
        ("-H 'Authorization: Bearer abc.def.ghi'", "-H 'Authorization: Bearer <hidden>'"),
        ("https://name:word@example.org/simple", "https://example.org/simple"),
    ],
)
def test_what_is_private_goes(scrubber, text, clean):
    assert scrubber.scrub_text(text) == clean


@pytest.mark.parametrize(
    "text",
    ["USER root", "/encoder/home/Max_1", "sorted(x, key=lambda y: y)", "tokenizers==0.20.1"],
)
def test_what_is_not_private_stays(scrubber, text):
    assert scrubber.scrub_text(text) == text


def test_names_that_become_alike_stay_apart(scrubber):
    assert list(scrubber.scrub_names_uniquely(["/home/a/py", "/home/b/py"]).values()) == [
        "~/py",
        "~/py#2",
    ]


def test_a_commands_words(scrubber):
    assert scrubber.scrub_tree(["run", "--token", "abc", "-n"]) == [
        "run",
        "--token",
        "<hidden>",
        "-n",
    ]
