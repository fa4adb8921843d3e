"""Reads a container's CPU, memory and GPU limits."""

import math
import os
from fractions import Fraction

from matrix.spec.deployments.gpus import GpuDeviceRequest, add_gpus
from matrix.spec.deployments.kubernetes.deployment import KubernetesDeployment
from matrix.spec.deployments.kubernetes.fields import ManifestField
from matrix.spec.deployments.kubernetes.quantities import in_millicores, read_quantity
from matrix.spec.deployments.kubernetes.selection import PodContainer

_GPU = "nvidia.com/gpu"
# The kubelet raises a smaller CPU limit to this one, and Docker refuses a smaller memory limit.
_MIN_MILLICORES = 10
_MIN_MEMORY_BYTES = 6 * 2**20
_MAX_GPUS = 1024


def limit_of(pod: ManifestField, container: ManifestField, resource: str) -> ManifestField:
    """Returns the container's limit, or else the limit of the whole pod. Zero means no limit."""
    own = container["resources"]["limits"][resource]
    return own if read_quantity(own) else pod["spec"]["resources"]["limits"][resource]


def capacity_of_this_machine(resource: str) -> Fraction:
    """Returns what stands in for the node's capacity, or zero if that is not known."""
    if resource == "cpu":
        return Fraction(os.cpu_count() or 0)
    if resource == "memory" and hasattr(os, "sysconf"):
        return Fraction(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    return Fraction(0)


def _read_gpus(deployment: KubernetesDeployment, resources: ManifestField) -> None:
    limit, request = resources["limits"][_GPU], resources["requests"][_GPU]
    if request and not limit:
        raise request.error("Kubernetes gives GPUs only for a limit. Move it under `limits`.")
    count = read_quantity(limit)
    if count.denominator != 1 or count > _MAX_GPUS:
        raise limit.error("must be a whole number of GPUs, such as 1.")
    if limit:
        add_gpus(deployment, [GpuDeviceRequest(int(count))], None)
        deployment.locations["gpus"] = [limit.location]


def read_resources(deployment: KubernetesDeployment, selected: PodContainer) -> None:
    """Sets the limits. A request only reserves a share of a busy node, so it is left out."""
    resources = selected.container["resources"]
    cpu, memory = (limit_of(selected.pod, selected.container, name) for name in ("cpu", "memory"))
    if millicores := in_millicores(read_quantity(cpu)):
        deployment.set_from(cpu, "cpus", f"{max(millicores, _MIN_MILLICORES) / 1000:g}")
    if size := math.ceil(read_quantity(memory)):
        if size < _MIN_MEMORY_BYTES:
            raise memory.error(
                f"{memory.text} is too little for a container. A number without a unit is in "
                "bytes, and m means a thousandth of a byte. Write a size such as 512Mi."
            )
        deployment.set_size("memory", size)
        deployment.locate("memory", memory)
    _read_gpus(deployment, resources)
    for name, request in resources["requests"].entries.items():
        limit = resources["limits"][name]
        if limit and read_quantity(request) > read_quantity(limit) > 0:
            raise request.error(
                f"the request is above the limit of {limit.text}, which Kubernetes refuses. "
                "Lower the request."
            )
        if read_quantity(request) != read_quantity(limit):
            deployment.left_out.append(f"resources.requests.{name}")
    unknown_limits = resources["limits"].other_keys(("cpu", "memory", _GPU))
    deployment.left_out += [f"resources.limits.{name}" for name in unknown_limits]
    deployment.left_out += [f"resources.{k}" for k in resources.other_keys(("limits", "requests"))]
