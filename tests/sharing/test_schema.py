import re
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft7Validator

from matrix.engines import ENGINES
from matrix.spec.flat_settings import nested_keys
from matrix.spec.run_settings import RunSettings
from matrix.spec.schema import spec_schema
from matrix.spec.settings import Settings

ROOT = Path(__file__).parents[2]
VALIDATOR = Draft7Validator(spec_schema())


def documented_specs():
    yield from (path.read_text("utf-8") for path in sorted(ROOT.glob("examples/**/*.yaml")))
    for page in sorted(ROOT.glob("docs/*.md")):
        blocks = re.findall(r"```yaml\n(.*?)```", page.read_text("utf-8"), re.S)
        yield from (
            block
            for block in blocks
            if re.search("(?m)^(models?|environments|slurm|stages|registry):", block)
        )


def test_every_example_and_documented_spec_is_valid():
    specs = list(documented_specs())
    assert len(specs) > 5
    for text in specs:
        assert not list(VALIDATOR.iter_errors(yaml.safe_load(text))), text


@pytest.mark.parametrize(
    "text",
    [
        "thread: 1",
        "threads: [1, 2]",
        "launcher: podman",
        "slurm: {shard: 3}",
        "opencv: {flag: {A: ON}}",
        "matrix: {engine: [opencv, caffe]}",
        "environments: {a: {tolerance: 3%}}",
    ],
)
def test_mistakes_are_marked(text):
    assert not VALIDATOR.is_valid(yaml.safe_load(text))


def test_the_command_prints_a_schema_that_offers_every_setting(matrix):
    schema = yaml.safe_load(matrix("schema").stdout)
    Draft7Validator.check_schema(schema)
    assert {*nested_keys(Settings), *nested_keys(RunSettings)} <= schema["properties"].keys()
    engine = schema["definitions"]["environment"]["properties"]["engine"]
    assert engine["anyOf"][0]["enum"] == [*ENGINES, None]
