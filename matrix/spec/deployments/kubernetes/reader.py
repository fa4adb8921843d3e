"""Expands one container of a manifest to ordinary settings, and lists what is left out."""

import os
from pathlib import Path
from typing import Any

from matrix.errors import MatrixError
from matrix.spec.deployments.base import Deployment, require_one_line
from matrix.spec.deployments.kubernetes.data_objects import DataObjects
from matrix.spec.deployments.kubernetes.deployment import KUBERNETES_KEYS, KubernetesDeployment
from matrix.spec.deployments.kubernetes.manifest import (
    KubernetesObject,
    read_objects,
    split_manifest_reference,
)
from matrix.spec.deployments.kubernetes.ports import read_ports
from matrix.spec.deployments.kubernetes.resources import read_resources
from matrix.spec.deployments.kubernetes.security import read_security_context
from matrix.spec.deployments.kubernetes.selection import (
    PodContainer,
    all_containers,
    select_container,
)
from matrix.spec.deployments.kubernetes.variables import PodVariables
from matrix.spec.deployments.kubernetes.volumes import PodVolumes
from matrix.spec.values import existing_path

# These keys become settings, or have no effect on what runs in the container.
_CONTAINER_KEYS = (
    *("name", "image", "command", "args", "workingDir", "env", "envFrom", "resources"),
    *("ports", "volumeMounts", "securityContext", "imagePullPolicy", "resizePolicy"),
    *("terminationMessagePath", "terminationMessagePolicy"),
)
_POD_KEYS = (
    *("containers", "initContainers", "volumes", "securityContext", "resources", "dnsPolicy"),
    *("restartPolicy", "schedulerName", "terminationGracePeriodSeconds", "enableServiceLinks"),
    *("preemptionPolicy", "priority", "priorityClassName", "serviceAccount", "tolerations"),
    *("serviceAccountName", "automountServiceAccountToken", "imagePullSecrets"),
)


def _other_parts(selected: PodContainer, objects: list[KubernetesObject]) -> list[str]:
    """Describes the parts of the manifest that no setting stands for."""
    pod_spec, workload = selected.pod["spec"], selected.workload
    containers = [entry["name"].text for entry in pod_spec["containers"].elements]
    has_others = any(other.workload is not workload for other in all_containers(objects))
    has_replicas = workload.root["spec"]["replicas"].text not in ("", "0", "1")
    return [
        *selected.container.other_keys(_CONTAINER_KEYS),
        *pod_spec.other_keys(_POD_KEYS),
        *(f"the container {name}" for name in containers if name != selected.name),
        *(f"the init container {c['name'].text}" for c in pod_spec["initContainers"].elements),
        *(["all replicas but one"] if has_replicas else []),
        *(["the other workloads"] if has_others else []),
    ]


def read_kubernetes(value: Any, folder: Path) -> Deployment:
    file, requested = split_manifest_reference(require_one_line(value, "deployment.yaml:web"))
    try:
        path = Path(os.path.normpath(existing_path(file, folder)))
    except ValueError as error:
        raise MatrixError(str(error)) from error
    objects = read_objects(path)
    selected = select_container(objects, requested, path.name)
    container, data = selected.container, DataObjects(objects, selected.workload)
    deployment = KubernetesDeployment(selected.name, path.name, folder, dict(KUBERNETES_KEYS))
    deployment.location = container.location
    deployment.set_from(container["image"], "image", container["image"].required_text)
    variables = PodVariables(deployment, selected, data)
    variables.store()
    read_resources(deployment, selected)
    deployment.set_from(container["workingDir"], "workdir", container["workingDir"].text)
    PodVolumes(deployment, selected, data, variables).store()
    deployment.set_entrypoint_and_command(
        variables.words(container["command"]), variables.words(container["args"])
    )
    deployment.locations["entrypoint"] = [container["command"].location]
    if command := container["args"] or container["command"]:
        deployment.locations["server"] = [command.location]
    read_ports(deployment, selected, objects)
    deployment.left_out += _other_parts(selected, objects)
    read_security_context(deployment, selected)
    return deployment
