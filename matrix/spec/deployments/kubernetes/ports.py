"""Finds the ports by which a container is reached: its host ports and the ports of its Services."""

from matrix.spec.deployments.base import Deployment
from matrix.spec.deployments.kubernetes.fields import ManifestField
from matrix.spec.deployments.kubernetes.manifest import KubernetesObject
from matrix.spec.deployments.kubernetes.selection import PodContainer


def _tcp_ports(field: ManifestField) -> list[ManifestField]:
    return [port for port in field.elements if port["protocol"].text in ("", "TCP")]


def _selects(service: KubernetesObject, selected: PodContainer) -> bool:
    selector, labels = service.root["spec"]["selector"].entries, selected.pod["metadata"]["labels"]
    matches = all(labels[key].value == entry.value for key, entry in selector.items())
    return bool(selector) and matches and service.shares_namespace_with(selected.workload)


def read_ports(
    deployment: Deployment, selected: PodContainer, objects: list[KubernetesObject]
) -> None:
    """Records which port of the container each outside port leads to. No port is opened."""
    own_ports = _tcp_ports(selected.container["ports"])
    by_name = {port["name"].text: port["containerPort"].text for port in own_ports}
    for port in own_ports:
        deployment.add_port(
            port["hostPort"].text or port["containerPort"].text, port["containerPort"].text
        )
    for service in objects:
        if service.kind == "Service" and _selects(service, selected):
            for port in _tcp_ports(service.root["spec"]["ports"]):
                target = port["targetPort"].text or port["port"].text
                for key in ("port", "nodePort"):
                    deployment.add_port(port[key].text, by_name.get(target, target))
