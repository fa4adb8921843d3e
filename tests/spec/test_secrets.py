import pytest

from matrix import secrets
from matrix.measure.session import prepare
from matrix.progress import Progress


def test_ordinary_words_under_a_name_like_a_key_stay(load):
    spec = load("matrix: {env.CACHE_KEY: [default, threads]}")
    names = [environment.name for environment in spec.environments]
    assert names == ["env.CACHE_KEY=default", "env.CACHE_KEY=threads"]
    assert secrets.redact("default threads") == "default threads"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("DB_PASSWORD", "swordfish"),
        ("OPENAI_API_KEY", "lowercaseonly"),
        ("STRIPE_KEY", "rk9Xw2_live"),
        ("GH_PAT", "Zq81hhTw"),
        ("SMTP_PASS", "marmalade"),
        ("MYSQL_PWD", "quince"),
        ("dbpass", "damsons"),
        ("GPG_PASSPHRASE", "tulipfield"),
    ],
)
def test_credentials_are_hidden_wherever_they_turn_up(load, name, value):
    spec = load(f"matrix: {{env.{name}: [{value}, other-{value}]}}")
    assert spec.environments[0].name == f"env.{name}=<hidden>"
    assert secrets.redact(f"got {value}.") == "got <hidden>."


@pytest.mark.parametrize("assignment", ["TWO_PASS=true", "CACHE_BYPASS=always", "PASS_LIST=fold"])
def test_a_switch_named_like_a_password_is_none(assignment):
    assert not secrets.is_secret(*assignment.split("="))


def test_a_hidden_variable_that_the_shell_lacks_is_named(load, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "exported")
    monkeypatch.delenv("DATABASE_URL", raising=False)
    notes, progress = [], Progress()
    progress.note = notes.append
    prepare(load("env: {API_TOKEN: <hidden>, DATABASE_URL: <hidden>, TZ: UTC}"), progress)
    assert "hides their values: DATABASE_URL. Export" in notes[0]
