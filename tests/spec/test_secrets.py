import pytest

from matrix import secrets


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
    ],
)
def test_credentials_are_hidden_wherever_they_turn_up(load, name, value):
    spec = load(f"matrix: {{env.{name}: [{value}, other-{value}]}}")
    assert spec.environments[0].name == f"env.{name}=<hidden>"
    assert secrets.redact(f"got {value}.") == "got <hidden>."
