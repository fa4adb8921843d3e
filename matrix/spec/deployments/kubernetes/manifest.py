"""Recognises a manifest file, and reads the Kubernetes objects in it."""

import codecs
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from matrix.errors import MatrixError
from matrix.spec.deployments.kubernetes.fields import RENDER_ADVICE, ManifestField, root_field
from matrix.spec.document import YamlRules, YamlSyntaxError, parse_documents, read_limited

# A rendered chart may hold CustomResourceDefinitions, which are large and deeply nested. Charts
# also repeat labels, and kubectl then takes the last value.
_MAX_BYTES = 5_000_000
_RULES = YamlRules(max_values=300_000, max_depth=60, allows_repeated_keys=True)
_SUFFIXES = (".yaml", ".yml", ".json", "")
_API_VERSION = re.compile(r"""(?m)(^[ \t-]*|[{,][ \t]*)["']?apiVersion["']?[ \t]*:""")
# A Compose file or a spec may hold Kubernetes' YAML as the content of a file.
_OTHER_FORMAT_KEY = re.compile(r"""(?m)^["']?(services|include|environments|files)["']?[ \t]*:""")
_HELM_ACTION = re.compile(
    r"\{\{-?\s*(\.[A-Z]|\$|/\*|(if|with|range|include|template|toYaml|tpl|default|required)\b)"
)
_HELM_COMMAND, _KUSTOMIZE_COMMAND = "helm template", "kustomize build"
_RENDERING_COMMANDS = {
    "Chart.yaml": _HELM_COMMAND,
    **dict.fromkeys(("kustomization.yaml", "kustomization.yml"), _KUSTOMIZE_COMMAND),
}


@dataclass(frozen=True)
class KubernetesObject:
    """One object of a manifest, such as a Deployment or a ConfigMap."""

    root: ManifestField

    @cached_property
    def kind(self) -> str:
        return self.root["kind"].text

    @cached_property
    def name(self) -> str:
        metadata = self.root["metadata"]
        return metadata["name"].text or metadata["generateName"].text.rstrip("-")

    @cached_property
    def namespace(self) -> str:
        return self.root["metadata"]["namespace"].text

    def shares_namespace_with(self, other: "KubernetesObject") -> bool:
        """An object that names no namespace goes wherever the file is applied."""
        return len({self.namespace, other.namespace} - {""}) < 2


def split_manifest_reference(reference: str) -> tuple[str, str | None]:
    """Splits FILE:NAME. A single letter before a colon is a Windows drive."""
    match = re.fullmatch(r"(.{2,}):(\w[\w./-]*)", reference)
    return (match[1], match[2]) if match and not os.path.exists(reference) else (reference, None)


def _decode(data: bytes) -> str:
    # PowerShell's > writes UTF-16, which kubectl and the YAML parser both accept.
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if is_utf16 else "utf-8-sig", "replace")


def is_manifest(path: Path) -> bool:
    """Returns whether the content of a file is Kubernetes' and not Compose's."""
    if path.suffix.lower() not in _SUFFIXES or not os.path.isfile(path):
        return False
    try:
        with path.open("rb") as file:
            text = _decode(file.read(_MAX_BYTES))
    except OSError:
        return False
    if "\0" in text or _OTHER_FORMAT_KEY.search(text):
        return False
    is_kubernetes = "apiVersion" in text and _API_VERSION.search(text)
    return bool(is_kubernetes) or path.name in _RENDERING_COMMANDS


def needs_rendering(path: Path) -> str | None:
    """Returns the command that renders a Helm chart or a kustomization, or else None."""
    if not os.path.isdir(path):
        return _RENDERING_COMMANDS.get(path.name)
    found = (command for name, command in _RENDERING_COMMANDS.items() if (path / name).is_file())
    return next(found, None)


def _objects_in(field: ManifestField) -> Iterator[KubernetesObject]:
    # Helm and kubectl print warnings, which become a document of text if they are redirected too.
    if not isinstance(field.value, dict):
        return
    if field["kind"].text.endswith("List") and field["items"].exists:
        for element in field["items"].elements:
            yield from _objects_in(element)
    elif field["kind"]:
        yield KubernetesObject(field)


def read_objects(path: Path) -> list[KubernetesObject]:
    """Returns the objects of all the documents and lists in a file."""
    if command := needs_rendering(path):
        folder = path if path.is_dir() else path.parent
        raise MatrixError(
            f"{path} is not a manifest yet. Run `{command} {folder} > manifest.yaml`, and name "
            "manifest.yaml."
        )
    if path.is_dir():
        raise MatrixError(f"{path} is a folder. Name one manifest file.")
    data = read_limited(path, _MAX_BYTES)
    try:
        documents = parse_documents(data, path, _RULES)
    except YamlSyntaxError as error:
        text = _decode(data)
        # A rendered chart may still hold templates of its own, inside a ConfigMap.
        if (action := _HELM_ACTION.search(text)) and "\n# Source: " not in f"\n{text}":
            line = text.count("\n", 0, action.start()) + 1
            raise MatrixError(f"{path}:{line}: {RENDER_ADVICE}") from error
        raise
    return [found for document in documents for found in _objects_in(root_field(document, path))]
