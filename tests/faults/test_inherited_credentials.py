"""Credentials that a program inherits, and prints or raises."""

import base64
import json
import shlex
import sys
from unittest import mock
from urllib.parse import quote, quote_plus

import pytest

from matrix import secrets
from matrix.errors import EnvironmentFailure
from matrix.launch.supervisor_client import SupervisorClient, encode_request
from matrix.spec.flat_settings import redact_tree
from tests.faults.test_secret_arguments import everything_in

TOKEN = "zq7 it's/\"é\\+zq8\n  zq9-second  line-zq6"
LONG = "Kq7vXw2mZr9tYb4nLc8pJd3f"


@pytest.mark.parametrize(
    "spell",
    [
        *(str, repr, json.dumps, quote, quote_plus, shlex.quote),
        lambda value: repr(value.encode()),
        lambda value: repr(json.dumps(value)),
        lambda value: " ".join(value.split()),
        lambda value: value.splitlines()[0],
        lambda value: value.splitlines()[1].strip(),
    ],
)
def test_every_spelling_is_hidden(spell):
    secrets.register_inherited_secrets({"MY_API_TOKEN": TOKEN})
    assert secrets.redact_output(f"got {spell(TOKEN)} back").replace("'", "").replace('"', "") in (
        "got <hidden> back",
        "got b<hidden> back",
    )


@pytest.mark.parametrize("user", ["", "a:", "me:", "you:"])
def test_base64_is_hidden_at_any_offset(user):
    secrets.register_inherited_secrets({"MY_API_TOKEN": LONG})
    left = secrets.redact_output(base64.b64encode(f"{user}{LONG}".encode()).decode())
    assert len(left.replace("<hidden>", "").rstrip("=")) <= len(user) * 2 + 1


@pytest.mark.parametrize("kept", range(3, len(LONG)))
def test_a_cut_leaves_no_part(kept):
    secrets.register_inherited_secrets({"MY_API_TOKEN": LONG})
    rest = "-" * 300
    assert secrets.redact_output(rest + LONG[:kept]) == f"{rest}<hidden>"
    assert secrets.redact_output(LONG[-kept:] + rest) == f"<hidden>{rest}"


def test_a_short_one_is_hidden_as_a_word_and_a_switch_stays():
    secrets.register_inherited_secrets(
        {"A_TOKEN": "cat", "B_TOKEN": "1", "C_SECRET": "true", "DOOR_PIN": "4711", "D_TOKEN": "42"}
    )
    text = "cat concat 1 true 4711 0.4711 42 D_TOKEN=42"
    assert (
        secrets.redact_output(text) == "<hidden> concat 1 true <hidden> 0.4711 42 D_TOKEN=<hidden>"
    )


def test_an_ordinary_word_stays_in_the_stored_spec():
    secrets.register_inherited_secrets({"DB_PASSWORD": "docker"})
    assert redact_tree({"launcher": "docker"}) == {"launcher": "docker"}
    assert secrets.redact_output("refused docker") == "refused <hidden>"


def test_a_supervisors_own_variables_are_hidden():
    said = [{"inherited": {"FAR_TOKEN": LONG}}, {"error": f"no {LONG}", "log": f"sent {LONG}"}]
    link = SupervisorClient(mock.Mock(read=lambda: map(encode_request, said), errors=lambda: ""))
    with pytest.raises(EnvironmentFailure) as failure:
        link.receive("loading", 5)
    link.close()
    assert (str(failure.value), failure.value.log) == ("no <hidden>", "sent <hidden>")


@pytest.mark.parametrize("leaf", ["command", "program"])
def test_nothing_that_is_written_has_it_though_the_bundle_is_made_in_another_shell(matrix, leaf):
    script = matrix.write(
        "app.py",
        "import os\ntoken = os.environ['MY_API_TOKEN']\nprint(token, repr(token), flush=True)\n"
        "raise ValueError('refused ' + os.environ['DB_PASS'] + ' ' + token)",
    )
    matrix.write("spec.yaml", json.dumps({"launcher": "host", leaf: [sys.executable, str(script)]}))
    exported = {"MY_API_TOKEN": TOKEN, "DB_PASS": "zq5"}
    said = [matrix("run", "spec.yaml", "--out", "out/run", code=3, env=exported)]
    said.append(matrix("bundle", "out/run"))
    written = b"".join(everything_in(matrix.folder / "out")).decode(errors="replace")
    written += "".join(done.stdout + done.stderr for done in said)
    assert "refused <hidden>" in written
    assert not [part for part in ("zq5", "zq6", "zq7", "zq8", "zq9") if part in written]
