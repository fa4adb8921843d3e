"""Quotes in KEY=VALUE are read as a shell reads them."""

import pytest

from matrix.errors import MatrixError
from matrix.investigate.why_arguments import parse_why_argument
from matrix.spec.assignments import parse_axes, parse_settings


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        ("'a b'", "a b"),
        ('"a b"', "a b"),
        ("a b", "a b"),
        (r"a\ b", "a b"),
        ("'a b=c'", "a b=c"),
        ("--name='a b'", "--name=a b"),
        ("'a'\"b c\"", "ab c"),
        (r"'it'\''s'", "it's"),
        (r'"say \"hi\""', 'say "hi"'),
        ("it's", "it's"),
        ("it's Bob's", "it's Bob's"),
        ('"it\'s"', "it's"),
        (r"C:\new\table", r"C:\new\table"),
        (r"C:\Program Files\x", r"C:\Program Files\x"),
        (r'"\\server\my share\"', "\\\\server\\my share\\"),
        ("C:\\dir\\", "C:\\dir\\"),
        ("echo 'a b'", "echo 'a b'"),
        ('print("a")', 'print("a")'),
        ("['a b', \"c d=e\"]", ["a b", "c d=e"]),
        ("{a: 'b c', d: e f=g}", {"a": "b c", "d": "e f=g"}),
        ("'{\"a\": 1}'", '{"a": 1}'),
        ("''", ""),
        ("'null'", "null"),
        ("null", None),
        ("", None),
    ],
)
def test_a_value_is_the_same_alone_among_others_and_after_set(typed, value):
    assert parse_settings([f"TAG={typed}"]) == {"env.TAG": value}
    assert parse_why_argument(f"TAG={typed}").settings == {"env.TAG": value}
    assert parse_why_argument(f"cpus=1 TAG={typed} threads=2").settings == {
        "cpus": "1",
        "env.TAG": value,
        "threads": "2",
    }


def test_quotes_may_enclose_a_key_or_a_list():
    found = parse_why_argument("gpus='[0, 1]' 'TAG=a b' NAME=it's DIR='/x y'").settings
    assert found == {"gpus": ["0", "1"], "env.TAG": "a b", "env.NAME": "it's", "env.DIR": "/x y"}


def test_a_quoted_comma_does_not_end_a_value_of_an_axis():
    assert parse_axes(["TAG='a,b',\"c d\",it's,Bob's"]) == {
        "env.TAG": ["a,b", "c d", "it's", "Bob's"]
    }


@pytest.mark.parametrize("text", ["TAG='a b", 'cpus=1 TAG="a'])
def test_a_quote_that_is_never_closed_is_refused(text):
    with pytest.raises(MatrixError, match="never closed"):
        parse_why_argument(text)
