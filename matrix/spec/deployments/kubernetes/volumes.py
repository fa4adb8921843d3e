"""Turns a container's volume mounts into empty folders, files and the size of /dev/shm."""

import math
import posixpath

from matrix import secrets
from matrix.spec.container_settings import EMPTY, TMPFS
from matrix.spec.deployments.kubernetes.data_objects import (
    CONFIG_MAP,
    SECRET,
    DataEntry,
    DataObjects,
    missing_key_error,
)
from matrix.spec.deployments.kubernetes.deployment import KubernetesDeployment
from matrix.spec.deployments.kubernetes.fields import ManifestField
from matrix.spec.deployments.kubernetes.quantities import read_quantity
from matrix.spec.deployments.kubernetes.resources import capacity_of_this_machine, limit_of
from matrix.spec.deployments.kubernetes.selection import PodContainer
from matrix.spec.deployments.kubernetes.variables import PodVariables

_SHM = "/dev/shm"
_SERVICE_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
_KERNEL_FOLDERS = ("/dev/", "/proc/", "/sys/")
# The files are stored in the run's spec, so their number and size are limited.
_MAX_FILE_CHARACTERS = 2_000_000
_MAX_FILES = 1000


class PodVolumes:
    """Adds the volume mounts of one container to a deployment."""

    def __init__(
        self,
        deployment: KubernetesDeployment,
        selected: PodContainer,
        data: DataObjects,
        variables: PodVariables,
    ) -> None:
        self._deployment = deployment
        self._selected = selected
        self._data = data
        self._variables = variables
        self._characters = self._files = 0
        volumes = selected.pod["spec"]["volumes"].elements
        self._volumes = {volume["name"].text: volume for volume in volumes}
        claims = selected.workload.root["spec"]["volumeClaimTemplates"].elements
        self._claims = {claim["metadata"]["name"].text for claim in claims}

    def store(self) -> None:
        for mount in self._selected.container["volumeMounts"].elements:
            self._add(mount)

    def _add(self, mount: ManifestField) -> None:
        name, left_out = mount["name"].required_text, self._deployment.left_out
        target = posixpath.normpath("/" + mount["mountPath"].required_text.lstrip("/"))
        if name not in self._volumes and name not in self._claims:
            raise mount["name"].error(f"the pod has no volume '{name}'. Add it under `volumes`.")
        volume = self._volumes.get(name) or ManifestField({}, name, mount.place)
        # A volume without a type is an emptyDir.
        types = [key for key, field in volume.entries.items() if key != "name" and field.exists]
        kind = "persistentVolumeClaim" if name in self._claims else next(iter(types), "emptyDir")
        is_in_memory = volume["emptyDir"]["medium"].text == "Memory"
        if target == _SHM and is_in_memory:
            self._set_shm(volume["emptyDir"]["sizeLimit"])
        elif target == _SERVICE_ACCOUNT:
            left_out.append("the service account's token")
        elif target == "/" or f"{target}/".startswith(_KERNEL_FOLDERS) or kind == "hostPath":
            left_out.append(f"the {kind} at {target}")
        elif kind in ("configMap", "secret", "projected"):
            self._add_files(mount, target, volume["projected"]["sources"].elements or [volume])
        else:
            self._deployment.set_from(mount, f"mounts.{target}", TMPFS if is_in_memory else EMPTY)
            if kind not in ("emptyDir", "ephemeral"):
                left_out.append(f"the content of the {kind} at {target}")
            elif volume["emptyDir"]["sizeLimit"]:
                left_out.append(f"the sizeLimit of {target}")

    def _set_shm(self, size_limit: ManifestField) -> None:
        """A memory-backed volume is as large as its sizeLimit, the memory limit or the node."""
        memory = limit_of(self._selected.pod, self._selected.container, "memory")
        limits = list(filter(None, map(read_quantity, (size_limit, memory))))
        size = math.ceil(min(limits) if limits else capacity_of_this_machine("memory"))
        self._deployment.set_size("shm", size)
        self._deployment.locations["shm"] = [size_limit.location]
        if not limits:
            self._deployment.left_out.append(f"the node's memory as the size of {_SHM}")

    def _files_of(self, kind: str, reference: ManifestField) -> dict[str, DataEntry]:
        """Returns the entries that a ConfigMap or a Secret gives a volume, by relative path."""
        name = reference["secretName"].text or reference["name"].required_text
        if (entries := self._data.entries(kind, name)) is None:
            self._deployment.left_out.append(f"the {kind} {name} (not in the file)")
            return {}
        files = {}
        for item in reference["items"].elements:
            if item["key"].required_text in entries:
                files[item["path"].required_text] = entries[item["key"].text]
            elif not reference["optional"].is_true:
                raise missing_key_error(kind, name, item["key"])
        return files if reference["items"] else entries

    def _add_files(self, mount: ManifestField, target: str, sources: list[ManifestField]) -> None:
        subpath = mount["subPath"].text or self._variables.expand(mount["subPathExpr"])[0]
        for source in sources:
            kind, key = (SECRET, "secret") if source["secret"] else (CONFIG_MAP, "configMap")
            if not source[key]:
                self._deployment.left_out += [
                    f"the {other} at {target}" for other in source.other_keys(("name",))
                ]
                continue
            for path, entry in self._files_of(kind, source[key]).items():
                if path.startswith("/") or ".." in path.split("/"):
                    raise source[key].error(f"the path '{path}' leads out of the volume.")
                relative = posixpath.relpath(f"/{path}", f"/{subpath}")
                if relative.partition("/")[0] != "..":
                    self._add_file(posixpath.normpath(f"{target}/{relative}"), entry, kind, mount)
        # With a subPath, the other files in the image's folder stay visible.
        if not subpath:
            self._deployment.set_from(mount, f"mounts.{target}", EMPTY)

    def _add_file(self, path: str, entry: DataEntry, kind: str, mount: ManifestField) -> None:
        self._files += 1
        self._characters += len(entry.text or "")
        if self._files > _MAX_FILES or self._characters > _MAX_FILE_CHARACTERS:
            raise mount.error(
                f"the mounted files are above the limit of {_MAX_FILES:,} files or "
                f"{_MAX_FILE_CHARACTERS:,} characters."
            )
        if entry.text is None:
            self._deployment.left_out.append(f"the binary file {path}")
            return
        if kind == SECRET:
            secrets.register_secret_setting(f"files.{path}", entry.text)
        self._deployment.set_file(path, entry.text)
        self._deployment.locations[f"files.{path}"] = [entry.field.location]
