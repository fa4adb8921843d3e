"""Writes the manual's references from their declarations: `python -m docs.generate`."""

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import typer
import typer.main
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from matrix.cli.main import app
from matrix.spec.deployments import DEPLOYMENTS
from matrix.spec.run_settings import RunSettings
from matrix.spec.schema import spec_schema
from matrix.spec.settings import SETTINGS, Settings
from matrix.spec.traits import SettingTrait, parts_class, setting_info
from matrix.spec.values import CompoundSetting, Duration, Percent

DOCS = Path(__file__).parent
BEGIN, END = "<!-- Written by `python -m docs.generate`. -->", "<!-- End of what it writes. -->"

# Where a key, or a command, is explained.
KEYS_OF_SECTION = {
    "builds.md": "launcher base",
    "builds.md#python": "python",
    "builds.md#onnxruntime-and-opencv": "onnxruntime opencv",
    "builds.md#proxy-private-index-and-company-ca": "indexes",
    "cuda.md": "cuda cudnn",
    "deployments.md#compose-docker-run-and-containers": "compose docker_run container",
    "deployments.md#gpus": "gpus gpu_driver gpu_capabilities",
    "deployments.md#your-own-image": "image dockerfile entrypoint",
    "engines.md": "engine device",
    "engines.md#options": "options",
    "engines.md#run-options-and-custom-operators": "run_options custom_ops",
    "engines.md#openvino": "openvino",
    "engines.md#the-browser": "onnxruntime-web tfjs browser",
    "engines.md#execution-providers": "compile artifacts",
    "gpu.md#tensorrt": "tensorrt",
    "history.md#a-commit-as-an-environment": "git",
    "kubernetes.md": "kubernetes files",
    "machines.md": "machine",
    "services.md": "depends_on",
    "machines.md#slurm": "slurm",
    "machines.md#a-registry": "registry",
    "method.md#how-many-rounds": "budget",
    "method.md#the-statistics": "tolerance",
    "method.md#the-same-work": "output_tolerance compare_outputs",
    "models.md": "model",
    "models.md#inputs": "inputs",
    "models.md#several-models": "models",
    "packages.md": "packages",
    "packages.md#hashes": "hashes",
    "packages.md#requirements": "constraints wheels pip_options",
    "precision.md": "precision",
    "production.md#metrics": "metric",
    "production.md#a-cameras-pace": "pace",
    "production.md#several-at-once": "streams replicas",
    "production.md#code-before-the-runtime": "setup",
    "production.md#from-an-image-to-boxes": "stages",
    "production.md#energy": "energy",
    "programs.md#a-program": "program",
    "programs.md#a-benchmark-command": "command",
    "servers.md": "server",
    "spec.md#structure": "matrix environments baseline",
    "torch.md#which-build": "torch",
}
COMMANDS_OF_SECTION = {
    "builds.md": "plan build",
    "builds.md#caching": "clean",
    "cause.md#explain": "explain",
    "cause.md#bisect": "bisect",
    "diff.md": "diff",
    "gpu.md#doctor---gpu": "doctor",
    "machines.md#shards": "merge",
    "reports.md": "report",
    "reproduce.md#replay": "replay",
    "reproduce.md#capture": "capture",
    "spec.md#in-an-editor": "schema",
    "ticket.md#extract": "extract",
    "ticket.md#bundle": "bundle",
    "tune.md": "tune",
    "upgrade.md": "init run",
    "why.md": "why",
}


def _link(text: str, name: str, sections: dict[str, str]) -> str:
    section = next((section for section, names in sections.items() if name in names.split()), None)
    return f"[{text}]({section})" if section else text


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in (header, *rows)]
    head, *body = (f"| {line} |" for line in lines)
    return "\n".join([head, "|---" * len(header) + "|", *body])


def _default(field: FieldInfo) -> str:
    value = field.default
    if declared := setting_info(field).default:
        return declared
    if field.is_required():
        return "Required"
    for quantity, text in ((Percent, "`{:.0%}`"), (Duration, "`{:g}s`")):
        if quantity.__metadata__[0] in field.metadata:  # type: ignore[attr-defined]
            return text.format(value)
    return f"`{str(value).lower()}`" if isinstance(value, str | int) and value != "" else ""


def _key_row(name: str, schema: dict[str, Any], default: str = "") -> list[str]:
    text = schema["description"]
    words = [
        f"`{word}`" for kind in schema.get("anyOf", ()) for word in kind.get("enum", ()) if word
    ]
    if not all(word in text for word in words):
        text += f" One of {', '.join(words)}."
    return [_link(f"`{name}`", name, KEYS_OF_SECTION), text, default]


def _fields(model: type[BaseModel]) -> dict[str, FieldInfo]:
    return {field.alias or name: field for name, field in model.model_fields.items()}


def _key_rows(name: str, field: FieldInfo, schema: dict[str, Any]) -> Iterator[list[str]]:
    yield _key_row(name, schema, _default(field))
    kind = parts_class(field) or field.annotation
    if inspect.isclass(kind) and issubclass(kind, BaseModel):
        for part, own in _fields(kind).items():
            key, text, default = _key_row(
                f"{name}.{part}", schema["properties"][part], _default(own)
            )
            is_head = issubclass(kind, CompoundSetting) and part == kind.head
            yield [key + " *" * is_head, text, default]


def _group(name: str) -> str:
    if SETTINGS.has_trait(name, SettingTrait.INSTALLS):
        return "Image"
    if SETTINGS.has_trait(name, SettingTrait.CONTAINER):
        return "Container"
    order = list(_fields(Settings))
    if order.index(name) >= order.index("model"):
        return "Work"
    return "Where it runs" if SETTINGS.has_trait(name, SettingTrait.BUILD) else "Process"


def settings() -> Iterator[str]:
    """A table for each group of settings, and one of the whole-run keys."""
    schema = spec_schema()
    own = schema["definitions"]["environment"]["properties"]
    groups: dict[str, list[list[str]]] = {}
    for name, field in _fields(Settings).items():
        groups.setdefault(_group(name), []).extend(_key_rows(name, field, own[name]))
    groups["Where it runs"] += [_key_row(name, own[name]) for name in DEPLOYMENTS]
    whole_run, plain = groups.setdefault("Whole-run keys", []), _fields(RunSettings)
    for name, declared in schema["properties"].items():
        if name in plain:
            whole_run += _key_rows(name, plain[name], declared)
        elif name not in own:
            whole_run.append(_key_row(name, declared))
    for title, rows in groups.items():
        yield f"## {title}"
        yield _table(("Key", "Is", "Default"), rows)


def _parameter_row(parameter: Any, context: typer.Context) -> tuple[str, str]:
    spelling, text = parameter.get_help_record(context)
    if parameter.param_type_name == "argument":
        spelling = parameter.metavar
    text = re.sub(r"\s*\[required\]$", "", text)
    return f"`{spelling}`", re.sub(r"\s*\[default: (.*)\]$", r" Default: \1.", text).strip()


def commands() -> Iterator[str]:
    """A table of the commands, then each one's arguments and flags as `--help` has them."""
    root: Any = typer.main.get_command(app)
    context = typer.Context(root)
    listed = root.commands.items()
    yield _table(("Command", "Does"), ((f"[`{name}`](#{name})", own.help) for name, own in listed))
    yield _table(("Without a command", "Does"), (_parameter_row(p, context) for p in root.params))
    for name, command in listed:
        arguments = [p.metavar for p in command.params if p.param_type_name == "argument"]
        yield f"## `{name}`"
        yield _link(f"`{' '.join(['matrix', name, *arguments])}`", name, COMMANDS_OF_SECTION)
        if command.params:
            yield _table(("Takes", "Is"), (_parameter_row(p, context) for p in command.params))


REFERENCES: dict[str, Callable[[], Iterator[str]]] = {
    "settings.md": settings,
    "commands.md": commands,
}


def renewed(page: str) -> str:
    """A reference page with its generated part written anew."""
    before, rest = (DOCS / page).read_text("utf-8").split(BEGIN)
    return before + "\n\n".join([BEGIN, *REFERENCES[page](), END]) + rest.split(END)[1]


if __name__ == "__main__":
    for reference in REFERENCES:
        (DOCS / reference).write_text(renewed(reference), "utf-8", newline="\n")
