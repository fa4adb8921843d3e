"""Credentials among the arguments of a command or a program."""

import json
import shlex
import sys
import zipfile

import pytest

from matrix import secrets
from matrix.spec.flat_settings import display_value, flatten, redact_tree
from tests.samples.synthetic import make_run


def written(leaf, value, folder):
    flatten({leaf: value}, folder)
    return display_value(leaf, value), redact_tree(value)


@pytest.mark.parametrize("leaf", ["command", "command.build", "program"])
@pytest.mark.parametrize(
    "line",
    [
        "bench --password zq7horse",
        "bench --password=zq7horse --runs 3",
        "bench -token zq7horse; echo done",
        "bench --db.password zq7",
        "bench --passwd=zq7",
        "bench --api-key 'zq7 horse staple'",
        'bench --client-secret "zq7\\"é\\\\horse"',
        "PGPASSWORD=zq7horse bench",
        "bench auth.token=zq7horse",
        "sh -c 'bench --password zq7horse'",
        "bench -H 'Authorization: Bearer zq7horsestaple'",
        "bench -H 'X-Api-Key: zq7horse'",
        "bench -u me:zq7horse",
        """bench --config '{"user": "me", "password": "zq7 horse"}'""",
        """bench --config '{"db":{"password":"zq7"}}'""",
        'bench -d "{\\"api_key\\": \\"zq7horse\\"}"',
        """bench --options "{'token': 'zq7horse'}" """,
        "bench sk-zq7horsestaplezq7horsestaple",
    ],
)
def test_a_credential_is_hidden_in_a_line_and_in_a_list(leaf, line, tmp_path):
    for value in (line, shlex.split(line)):
        secrets._secret_values.clear()
        secrets._short_secrets.clear()
        for text in map(str, written(leaf, value, tmp_path)):
            assert "zq7" not in text and "horse" not in text
            assert "bench" in text and secrets.HIDDEN in text


@pytest.mark.parametrize(
    "line",
    [
        "bench --max-tokens 100000 --eos-token 151643 --pad-token-id 151645",
        "bench --token-file secrets/token.txt --no-password input.onnx",
        'bench --password "$DB_PASSWORD" --token ${HF_TOKEN} --secret $(cat file)',
        "bench --pass 2 --auth basic --token 1 --password --verbose",
        """bench '{"max_tokens": 100000, "eos_token": "<|end|>", "key": "images"}'""",
        "run --user 1000:1000 python -u script.py",
    ],
)
def test_what_is_no_credential_stays_so_that_the_stored_spec_runs(line, tmp_path):
    for value in (line, shlex.split(line)):
        assert written("command", value, tmp_path)[1] == value


def everything_in(folder):
    for path in folder.rglob("*"):
        if path.suffix == ".zip":
            with zipfile.ZipFile(path) as archive:
                yield from map(archive.read, archive.namelist())
        elif path.is_file():
            yield path.read_bytes()


def test_the_command_gets_it_and_nothing_that_is_written_does(matrix):
    code = "import sys; print(sys.argv); sys.exit('refused ' + sys.argv[2])"
    command = [sys.executable, "-c", code, "--password"]
    axis = [[*command, "zq7horse"], [*command, "zq7staple"]]
    matrix.write("spec.yaml", json.dumps({"launcher": "host", "matrix": {"command": axis}}))
    said = [matrix("run", "spec.yaml", "--out", "out/run", code=3), matrix("bundle", "out/run")]
    assert "refused <hidden>" in " ".join(said[0].stdout.split())
    assert not any("zq7" in done.stdout + done.stderr for done in said)
    assert not any(b"zq7" in content for content in everything_in(matrix.folder / "out"))
    assert "Write the credential" in matrix("run", "out/run/spec.yaml", code=3).stderr


def test_a_bundle_hides_what_an_earlier_release_stored(matrix):
    settings = {"command": ["bench", "-token", "zq7horse"]}
    make_run(matrix.folder / "run", {"a": {"settings": settings}, "b": {}}, launches=1)
    matrix("bundle", "run", "--out", "out/run.zip")
    assert not any(b"zq7" in content for content in everything_in(matrix.folder / "out"))
