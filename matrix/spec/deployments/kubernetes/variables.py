"""Works out a container's variables and its command line, in the order that the kubelet does."""

import math
import os
import re
from dataclasses import dataclass, replace
from fractions import Fraction

from matrix import secrets
from matrix.spec.deployments.base import SourceLocation
from matrix.spec.deployments.kubernetes.data_objects import (
    CONFIG_MAP,
    SECRET,
    DataObjects,
    missing_key_error,
)
from matrix.spec.deployments.kubernetes.deployment import KubernetesDeployment
from matrix.spec.deployments.kubernetes.fields import ManifestField
from matrix.spec.deployments.kubernetes.quantities import read_quantity
from matrix.spec.deployments.kubernetes.resources import capacity_of_this_machine, limit_of
from matrix.spec.deployments.kubernetes.selection import PodContainer

_REFERENCE = re.compile(r"\$\$|\$\(([^)]{0,253})\)")
_METADATA_ENTRY = re.compile(r"metadata\.(labels|annotations)\['(.+)'\]")
_ADDRESS_FIELDS = ("status.podIP", "status.podIPs", "status.hostIP", "status.hostIPs")
_SETTING_OF_RESOURCE = {"cpu": "cpus", "memory": "memory"}
# References can double a value again and again, so the size of the result is limited too.
_MAX_CHARACTERS = 1_000_000
_MAX_VARIABLES = 2000


@dataclass(frozen=True)
class PodVariable:
    """The value of one variable, and where it comes from."""

    text: str
    # The line that holds the value comes first. Any line that must be removed with it follows.
    locations: tuple[SourceLocation, ...]
    is_secret: bool = False
    # The variable's name in a fix, if the line that holds the value uses another name.
    term: str | None = None
    # The limit that the value is computed from, as the name of a setting.
    computed_from: str | None = None


def _term(name: str, kind: str, key: str) -> str | None:
    return None if key == name else f"{name} (the {kind}'s key {key})"


class PodVariables:
    """The variables of one container. Creating this object reads `envFrom` and then `env`."""

    def __init__(
        self, deployment: KubernetesDeployment, selected: PodContainer, data: DataObjects
    ) -> None:
        self._deployment = deployment
        self._selected = selected
        self._data = data
        self._variables: dict[str, PodVariable] = {}
        self._characters = self._definitions = 0
        for source in selected.container["envFrom"].elements:
            self._read_whole_object(source)
        for entry in selected.container["env"].elements:
            if variable := self._read_entry(entry):
                self._define(entry, entry["name"].required_text, variable)

    def _count(self, field: ManifestField, text: str) -> str:
        self._characters += len(text)
        if self._characters > _MAX_CHARACTERS:
            raise field.error(
                f"the variables and arguments are longer than the limit of {_MAX_CHARACTERS:,} "
                "characters."
            )
        return text

    def _define(self, field: ManifestField, name: str, variable: PodVariable) -> None:
        self._definitions += 1
        if self._definitions > _MAX_VARIABLES:
            raise field.error(f"more than the limit of {_MAX_VARIABLES:,} variables.")
        self._count(field, variable.text)
        # If only the last definition were removed, an earlier one would set the variable.
        earlier = self._variables[name].locations if name in self._variables else ()
        self._variables[name] = replace(variable, locations=(*variable.locations, *earlier))

    def expand(self, field: ManifestField) -> tuple[str, list[PodVariable]]:
        """Returns a field's text with $(NAME) and $$ replaced, and the variables that it used.

        A reference to a variable that is not defined yet stays as it is written.
        """
        used = []

        def replacement(match: re.Match[str]) -> str:
            if variable := self._variables.get(match[1]):
                used.append(variable)
                return self._count(field, variable.text)
            return "$" if match[0] == "$$" else match[0]

        return _REFERENCE.sub(replacement, self._count(field, field.text)), used

    def _leave_out_object(self, kind: str, reference: ManifestField) -> None:
        name = reference["name"].text
        self._deployment.left_out.append(f"the {kind} {name} (not in the file)")

    def _read_whole_object(self, source: ManifestField) -> None:
        kind, reference = CONFIG_MAP, source["configMapRef"]
        if source["secretRef"]:
            kind, reference = SECRET, source["secretRef"]
        entries = self._data.entries(kind, reference["name"].required_text)
        if entries is None:
            self._leave_out_object(kind, reference)
        for key, entry in (entries or {}).items():
            name = source["prefix"].text + key
            if entry.text is None:
                self._deployment.left_out.append(f"the binary variable {name}")
            else:
                locations, term = (entry.field.location,), _term(name, kind, key)
                self._define(source, name, PodVariable(entry.text, locations, kind == SECRET, term))

    def _read_entry(self, entry: ManifestField) -> PodVariable | None:
        source, locations = entry["valueFrom"], (entry["value"].location,)
        if entry["value"] or not source:
            text, used = self.expand(entry["value"])
            limit = next(filter(None, (variable.computed_from for variable in used)), None)
            is_secret = any(variable.is_secret for variable in used)
            return PodVariable(text, locations, is_secret, computed_from=limit)
        if source["configMapKeyRef"]:
            return self._read_key(entry, CONFIG_MAP, source["configMapKeyRef"])
        if source["secretKeyRef"]:
            return self._read_key(entry, SECRET, source["secretKeyRef"])
        variable = None
        if source["resourceFieldRef"]:
            variable = self._read_resource(entry, source["resourceFieldRef"])
        elif (value := self._pod_field(source["fieldRef"]["fieldPath"].text)) is not None:
            variable = PodVariable(value, locations)
        if not variable:
            name = entry["name"].text
            self._deployment.left_out.append(f"the variable {name} (only a cluster knows it)")
        return variable

    def _read_key(
        self, entry: ManifestField, kind: str, reference: ManifestField
    ) -> PodVariable | None:
        name, key = entry["name"].text, reference["key"].required_text
        entries = self._data.entries(kind, reference["name"].required_text)
        is_optional = reference["optional"].is_true
        if entries is None:
            self._leave_out_object(kind, reference)
            if kind != SECRET or is_optional:
                return None
            # As for any hidden value, the user's variable of the same name supplies the value.
            exported = os.environ.get(name)
            return PodVariable(exported or secrets.HIDDEN, (entry.location,), bool(exported))
        if key not in entries:
            if is_optional:
                return None
            raise missing_key_error(kind, reference["name"].text, reference["key"])
        if (text := entries[key].text) is None:
            self._deployment.left_out.append(f"the binary variable {name}")
            return None
        locations = (entries[key].field.location, entry.location)
        return PodVariable(text, locations, kind == SECRET, _term(name, kind, key))

    def _pod_field(self, path: str) -> str | None:
        workload, pod = self._selected.workload, self._selected.pod
        if match := _METADATA_ENTRY.fullmatch(path):
            return pod["metadata"][match[1]][match[2]].text
        return {
            "metadata.name": workload.name + ("-0" if workload.kind == "StatefulSet" else ""),
            "metadata.namespace": workload.namespace or "default",
            "spec.serviceAccountName": pod["spec"]["serviceAccountName"].text or "default",
            **dict.fromkeys(_ADDRESS_FIELDS, "127.0.0.1"),
        }.get(path)

    def _container_named(self, name: ManifestField) -> ManifestField:
        spec = self._selected.pod["spec"]
        for container in (*spec["containers"].elements, *spec["initContainers"].elements):
            if container["name"].text == (name.text or self._selected.name):
                return container
        raise name.error(f"the pod has no container '{name.text}'. Correct the name.")

    def _read_resource(self, entry: ManifestField, reference: ManifestField) -> PodVariable | None:
        container = self._container_named(reference["containerName"])
        group, _, resource = reference["resource"].required_text.partition(".")
        if group not in ("limits", "requests"):
            raise reference["resource"].error("must be a resource such as limits.cpu.")
        request, limit = (container["resources"][key][resource] for key in ("requests", "limits"))
        if group == "limits":
            source = limit_of(self._selected.pod, container, resource)
        else:
            # Kubernetes copies the limit into a request that is missing.
            source = request if request else limit
        amount = read_quantity(source)
        if group == "limits" and not amount:
            if not (amount := capacity_of_this_machine(resource)):
                return None
            self._deployment.left_out.append(
                f"the node's {resource} capacity ({entry['name'].text} has this machine's)"
            )
        divisor = read_quantity(reference["divisor"]) or Fraction(1)
        is_own_limit = container == self._selected.container and (group == "limits" or not request)
        setting = _SETTING_OF_RESOURCE.get(resource) if is_own_limit else None
        text = str(math.ceil(amount / divisor))
        return PodVariable(text, (entry.location,), computed_from=setting)

    def words(self, field: ManifestField) -> list[str] | None:
        """Returns the words of `command` or `args`. An empty list is the same as no list."""
        words = []
        for element in field.elements:
            text, used = self.expand(element)
            words.append(text)
            for variable in (variable for variable in used if variable.is_secret):
                secrets.register_secret_argument(text, variable.text)
        return words or None

    def store(self) -> None:
        """Adds the variables to the deployment."""
        deployment = self._deployment
        for name, variable in self._variables.items():
            key = f"env.{name}"
            if variable.is_secret:
                secrets.register_secret_setting(key, variable.text)
            deployment.set_variable(name, variable.text)
            deployment.locations[key] = list(dict.fromkeys(variable.locations))
            deployment.original_keys |= {key: variable.term} if variable.term else {}
            if setting := variable.computed_from:
                # An experiment changes the limit or the variable, but never both at once.
                deployment.fix_remarks.setdefault(setting, []).append(
                    f'keep {name} at "{variable.text}", which is now computed from this limit'
                )
                deployment.fix_remarks[key] = ["its value is now computed from a limit"]
