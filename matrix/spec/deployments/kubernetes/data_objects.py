"""Looks up the values of the ConfigMaps and Secrets that are in the same file as a workload."""

import base64
import re
from dataclasses import dataclass

from matrix import secrets
from matrix.spec.deployments.kubernetes.fields import ManifestField
from matrix.spec.deployments.kubernetes.manifest import KubernetesObject

CONFIG_MAP, SECRET = "ConfigMap", "Secret"


@dataclass(frozen=True)
class DataEntry:
    """One key of a ConfigMap or a Secret. `text` is None if the value is binary."""

    text: str | None
    field: ManifestField


def _as_text(data: bytes) -> str | None:
    try:
        return None if b"\0" in data else data.decode()
    except UnicodeDecodeError:
        return None


def _decoded(field: ManifestField) -> str | None:
    try:
        return _as_text(base64.b64decode(re.sub(r"\s", "", field.content), validate=True))
    except ValueError:
        # The cause is dropped, because its message could quote the value.
        raise field.error("the value is not base64. Encode it, or use `stringData`.") from None


class DataObjects:
    """The ConfigMaps and Secrets that one workload can refer to."""

    def __init__(self, objects: list[KubernetesObject], workload: KubernetesObject) -> None:
        visible = [
            found
            for found in objects
            if found.kind in (CONFIG_MAP, SECRET) and found.shares_namespace_with(workload)
        ]
        self._objects = {(found.kind, found.name): found.root for found in visible}
        self._entries: dict[tuple[str, str], dict[str, DataEntry]] = {}

    def entries(self, kind: str, name: str) -> dict[str, DataEntry] | None:
        """Returns an object's entries by key, or None if the file does not hold the object."""
        if (kind, name) in self._objects and (kind, name) not in self._entries:
            self._entries[kind, name] = self._read(kind, self._objects[kind, name])
        return self._entries.get((kind, name))

    def _read(self, kind: str, root: ManifestField) -> dict[str, DataEntry]:
        encoded, plain = ("data", "stringData") if kind == SECRET else ("binaryData", "data")
        entries = {key: DataEntry(_decoded(f), f) for key, f in root[encoded].entries.items()}
        entries |= {key: DataEntry(f.content, f) for key, f in root[plain].entries.items()}
        for entry in entries.values() if kind == SECRET else ():
            secrets.register_output_secret(entry.text or "")
        return entries


def missing_key_error(kind: str, name: str, key: ManifestField) -> Exception:
    return key.error(
        f"the {kind} {name} has no key '{key.text}', so the pod would not start. Correct the key, "
        "or add `optional: true`."
    )
