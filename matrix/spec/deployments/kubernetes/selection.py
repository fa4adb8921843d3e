"""Lists the containers of a manifest's workloads, and chooses the one that the user means."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from matrix.errors import MatrixError
from matrix.spec.deployments.kubernetes.fields import ManifestField
from matrix.spec.deployments.kubernetes.manifest import KubernetesObject

# For each kind of workload, the keys that lead to its pod.
_POD_PATHS: dict[str, tuple[str, ...]] = {
    "Pod": (),
    **dict.fromkeys(
        ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "Job"), ("spec", "template")
    ),
    "CronJob": ("spec", "jobTemplate", "spec", "template"),
}
_SHORT_KINDS = {
    "po": "pod",
    "deploy": "deployment",
    "sts": "statefulset",
    "ds": "daemonset",
    "rs": "replicaset",
    "cj": "cronjob",
}
_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"
# A cluster adds these containers to a pod, so they appear in the output of `kubectl get pod`.
_INJECTED_SIDECARS = ("istio-proxy", "linkerd-proxy", "queue-proxy", "vault-agent", "daprd")
_MAX_LISTED = 20


@dataclass(frozen=True)
class PodContainer:
    """One container, with the pod or pod template and the workload that it belongs to."""

    workload: KubernetesObject
    pod: ManifestField
    container: ManifestField

    @property
    def name(self) -> str:
        return self.container["name"].required_text

    @property
    def address(self) -> tuple[str, str, str, str]:
        """The namespace, the kind of workload, the workload's name and the container's name."""
        workload = self.workload
        return workload.namespace, workload.kind.lower(), workload.name, self.name

    def matches(self, words: Sequence[str]) -> bool:
        """Returns whether all the words are parts of the address, in the same order."""
        remaining = iter(self.address)
        return all(
            any(part in (word, _SHORT_KINDS.get(word)) for part in remaining) for word in words
        )


def _containers_of(workload: KubernetesObject) -> list[PodContainer]:
    pod = workload.root
    for key in _POD_PATHS[workload.kind]:
        pod = pod[key]
    return [PodContainer(workload, pod, entry) for entry in pod["spec"]["containers"].elements]


def _prefer(
    choices: list[PodContainer], is_preferred: Callable[[PodContainer], object]
) -> list[PodContainer]:
    return list(filter(is_preferred, choices)) or choices


def _without_secondary_workloads(choices: list[PodContainer]) -> list[PodContainer]:
    """Removes Helm's tests and hooks, and the Pods and ReplicaSets that another choice created."""
    listed = {(choice.workload.kind, choice.workload.name) for choice in choices}

    def is_primary(choice: PodContainer) -> bool:
        metadata = choice.workload.root["metadata"]
        owners = {(o["kind"].text, o["name"].text) for o in metadata["ownerReferences"].elements}
        return not (owners & listed or metadata["annotations"]["helm.sh/hook"])

    return _prefer(choices, is_primary)


def _main_containers(choices: list[PodContainer], last_word: str | None) -> list[PodContainer]:
    """Narrows down the containers of one workload."""
    annotated = choices[0].pod["metadata"]["annotations"][_DEFAULT_CONTAINER].text
    choices = _prefer(choices, lambda choice: choice.name == last_word)
    choices = _prefer(choices, lambda choice: choice.name == annotated)
    return _prefer(choices, lambda choice: choice.name not in _INJECTED_SIDECARS)


def _listed(choices: list[PodContainer]) -> list[str]:
    """Returns a NAME for each choice."""
    first_part = 0 if len({choice.workload.namespace for choice in choices}) > 1 else 1
    names = ["/".join(filter(None, choice.address[first_part:])) for choice in choices]
    return names[:_MAX_LISTED] + ["..."] * (len(names) > _MAX_LISTED)


def all_containers(objects: list[KubernetesObject]) -> list[PodContainer]:
    workloads = (found for found in objects if found.kind in _POD_PATHS)
    return [container for workload in workloads for container in _containers_of(workload)]


def select_container(
    objects: list[KubernetesObject], requested: str | None, title: str
) -> PodContainer:
    """Returns the only container that fits NAME, or raises an error that lists the choices."""
    if not (containers := all_containers(objects)):
        kinds = ", ".join(sorted({found.kind for found in objects})[:_MAX_LISTED])
        raise MatrixError(
            f"{title} has no container to run. It holds {kinds or 'no Kubernetes object'}. Name "
            f"a file with one of these: {', '.join(_POD_PATHS)}."
        )
    words = requested.lower().split("/") if requested else []
    if not (choices := [container for container in containers if container.matches(words)]):
        raise MatrixError(
            f"{title} has no workload or container '{requested}'. Use one of: "
            f"{', '.join(_listed(containers))}."
        )
    last_word = words[-1] if words else None
    choices = _prefer(choices, lambda choice: choice.workload.name == last_word)
    choices = _without_secondary_workloads(choices)
    if all(choice.workload is choices[0].workload for choice in choices):
        choices = _main_containers(choices, last_word)
    if len(choices) == 1:
        return choices[0]
    names = _listed(choices)
    if len(set(names)) == 1:
        raise choices[-1].container["name"].error(f"{names[0]} is defined twice. Keep one.")
    raise MatrixError(
        f"{title} has the containers {', '.join(names)}. Name one, as in {title}:{names[0]}."
    )
