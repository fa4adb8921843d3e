"""Derives a JSON Schema for specs from the settings, so that editors can offer completions."""

import inspect
import re
from collections.abc import Iterator
from typing import Any, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator
from pydantic.fields import FieldInfo

from matrix.spec.deployments import DEPLOYMENTS
from matrix.spec.flat_settings import nested_keys
from matrix.spec.run_settings import RunSettings
from matrix.spec.settings import Settings
from matrix.spec.traits import setting_info
from matrix.spec.values import BUILTIN_MODELS

Schema = dict[str, Any]
# An editor reads 3.10 as a number and OFF as a boolean, although matrix reads both as text.
_SCALAR = ["string", "number", "boolean", "null"]
_EXAMPLES = {
    "model": [f"builtin:{name}" for name in BUILTIN_MODELS],
    "tolerance": ["3%"],
    "budget": ["90s"],
    "device": ["cpu", "cuda"],
    "pace": ["30fps"],
}
_ENVIRONMENT = {"$ref": "#/definitions/environment"}


def _annotations(annotation: Any) -> Iterator[Any]:
    yield annotation
    for argument in get_args(annotation):
        yield from _annotations(argument)


def _scalar_schema(name: str, field: FieldInfo) -> Schema:
    parts = [*field.metadata, *_annotations(field.annotation)]
    if any(getattr(part, "__origin__", None) is tuple for part in parts):
        return {}
    for part in parts:
        is_validator = isinstance(part, AfterValidator) and inspect.isfunction(part.func)
        if is_validator and (words := inspect.getclosurevars(part.func).nonlocals.get("words")):
            any_case = "|".join(
                re.sub("[a-z]", lambda match: f"[{match[0]}{match[0].upper()}]", word)
                for word in words
            )
            return {
                "anyOf": [
                    {"enum": [*words, None]},
                    {"type": "string", "pattern": f"^({any_case})$"},
                ]
            }
    examples = [True, False] if bool in parts else _EXAMPLES.get(name)
    # Some settings with a single parsed value, such as `gpus`, may be written as a list.
    takes_list = any(isinstance(part, BeforeValidator) for part in parts)
    return {"type": _SCALAR + (["array"] if takes_list else [])} | (
        {"examples": examples} if examples else {}
    )


def _property_schemas(model: type[BaseModel]) -> Schema:
    keys = {}
    for name, field in model.model_fields.items():
        key = field.alias or name
        kind = nested_keys(model)[key]
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            schema = _mapping_schema(field.annotation)
        elif kind is None:
            schema = _scalar_schema(key, field)
        elif kind is dict:
            schema = {"type": ["object", "array", "string", "null"]}
        else:
            schema = _mapping_schema(kind) | {"type": ["object", "array", *_SCALAR]}
        keys[key] = schema | {"description": setting_info(field).description}
    return keys


def _mapping_schema(model: type[BaseModel]) -> Schema:
    nested_names = "|".join(key for key, kind in nested_keys(model).items() if kind)
    dotted: Schema = {rf"^({nested_names})\.": {}} if nested_names else {}
    return {
        "type": ["object", "null"],
        "properties": _property_schemas(model),
        "patternProperties": {**dotted, "^<<$": {}},
        "additionalProperties": False,
    }


def spec_schema() -> Schema:
    environment = _mapping_schema(Settings)
    environment["properties"] |= {
        key: {"type": ["array", *_SCALAR], "description": kind.description}
        for key, kind in DEPLOYMENTS.items()
    }
    settings = {
        key: {"$ref": f"#/definitions/environment/properties/{key}"}
        for key in environment["properties"]
    }
    axes = {
        key: {"anyOf": [{"type": "array", "items": schema}, schema]}
        for key, schema in settings.items()
    }
    rules = {"anyOf": [{"type": "array", "items": _ENVIRONMENT}, _ENVIRONMENT]}
    structure = {
        "matrix": environment
        | {"description": "The values to try. Every combination is an environment."}
        | {"properties": {**axes, "include": rules, "exclude": rules}},
        "environments": {
            "description": "Named environments. Each is combined with every row of the matrix.",
            "type": ["object", "null"],
            "additionalProperties": _ENVIRONMENT,
        },
        "baseline": {
            "description": "An environment's name, or settings that select the first "
            "environment that matches.",
            "anyOf": [{"type": _SCALAR}, _ENVIRONMENT],
        },
        "models": {
            "description": "Several models to time instead of `model`, as a list or by name."
        },
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "matrix spec",
        "type": "object",
        "properties": {**settings, **_property_schemas(RunSettings), **structure},
        "patternProperties": {**environment["patternProperties"], "^x-": {}},
        "additionalProperties": False,
        "definitions": {"environment": environment},
    }
