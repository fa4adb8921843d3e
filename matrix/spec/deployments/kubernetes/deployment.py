"""Defines the deployment of a manifest, which words settings and values as Kubernetes does."""

import contextlib
import re
from typing import Any

from matrix.spec.deployments.base import Deployment
from matrix.spec.deployments.kubernetes.fields import ManifestField
from matrix.spec.deployments.kubernetes.quantities import format_bytes, format_cpus
from matrix.spec.document import located_string
from matrix.spec.values import parse_size

# The Kubernetes field for each setting whose name differs.
KUBERNETES_KEYS = {
    "cpus": "resources.limits.cpu",
    "memory": "resources.limits.memory",
    "gpus": "resources.limits.nvidia.com/gpu",
    "shm": "emptyDir.sizeLimit (medium: Memory, at /dev/shm)",
    "user": "securityContext.runAsUser",
    "seccomp": "securityContext.seccompProfile.type",
    "workdir": "workingDir",
    "mounts": "volumeMounts",
    "files": "the mounted file",
    "entrypoint": "command",
}
# Removing one of these fields would not give Docker's default, so a fix must write that default.
_DOCKER_DEFAULTS = {"shm": "64Mi", "seccomp": "RuntimeDefault"}
_SECCOMP_TYPES = {
    **dict.fromkeys(("unconfined", "off"), "Unconfined"),
    **dict.fromkeys(("default", "on", "filter"), "RuntimeDefault"),
}
# Kubernetes refuses such a value for a variable unless the value is in quotes.
_NOT_A_YAML_STRING = re.compile(r"[-+]?[\d.]+(e[-+]?\d+)?|true|false|yes|no|on|off|y|n|", re.I)


class KubernetesDeployment(Deployment):
    """The settings of one container of a manifest."""

    def set_from(self, field: ManifestField, key: str, value: Any) -> None:
        """Sets a key, and records that its value is written in `field`."""
        self.set(key, value)
        self.locate(key, field)

    def locate(self, key: str, field: ManifestField) -> None:
        """Records the line of a key, for fixes and for errors about the key's value."""
        self.locations[key] = [field.location]
        if key in self.flat_settings:
            self.flat_settings[key] = located_string(self.flat_settings[key], field.place)

    def can_express(self, key: str) -> bool:
        return key.partition(".")[0] in (*KUBERNETES_KEYS, "env")

    def written_value(self, key: str, value: str | None) -> str | None:
        if value is None:
            return _DOCKER_DEFAULTS.get(key)
        with contextlib.suppress(ValueError):
            if key == "cpus":
                return format_cpus(float(value))
            if key in ("memory", "shm"):
                return format_bytes(int(value if value.isdecimal() else parse_size(value)))
        if key == "seccomp":
            return _SECCOMP_TYPES.get(value.lower(), value)
        if key == "user" and ":" in value:
            return "{} (runAsGroup: {})".format(*value.split(":"))
        if key == "gpus" and value == "none":
            return "0"
        needs_quotes = key.startswith("env.") and _NOT_A_YAML_STRING.fullmatch(value)
        return f'"{value}"' if needs_quotes else value
