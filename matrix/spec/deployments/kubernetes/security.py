"""Reads the user and the seccomp profile from the security contexts of a pod and its container.

Nothing else is taken from them, so a manifest never gives a container more capabilities.
"""

from matrix.spec.deployments.kubernetes.deployment import KubernetesDeployment
from matrix.spec.deployments.kubernetes.fields import ManifestField
from matrix.spec.deployments.kubernetes.selection import PodContainer

# `runAsNonRoot` only makes the kubelet check the user.
_HANDLED_KEYS = ("runAsUser", "runAsGroup", "seccompProfile", "runAsNonRoot")


def _read_seccomp(deployment: KubernetesDeployment, profile_type: ManifestField) -> None:
    if profile_type.text == "Unconfined":
        deployment.set_from(profile_type, "seccomp", "unconfined")
    elif profile_type.text == "Localhost":
        deployment.left_out.append("the node's seccomp profile")
    elif not profile_type:
        deployment.left_out.append(
            "Kubernetes' default of no seccomp filter (`seccomp: unconfined` applies it)"
        )
    elif profile_type.text != "RuntimeDefault":
        raise profile_type.error("must be RuntimeDefault, Unconfined or Localhost.")


def read_security_context(deployment: KubernetesDeployment, selected: PodContainer) -> None:
    contexts = (selected.container["securityContext"], selected.pod["spec"]["securityContext"])

    def effective(key: str) -> ManifestField:
        """The container's value overrides the pod's."""
        return contexts[0][key] if contexts[0][key].exists else contexts[1][key]

    user, group = effective("runAsUser"), effective("runAsGroup")
    if user.exists:
        group_suffix = f":{group.whole_number}" if group.exists else ""
        deployment.set_from(user, "user", f"{user.whole_number}{group_suffix}")
    elif group.exists:
        deployment.left_out.append("securityContext.runAsGroup (there is no runAsUser)")
    _read_seccomp(deployment, effective("seccompProfile")["type"])
    deployment.left_out += [
        f"securityContext.{key}"
        for context in contexts
        for key in context.other_keys(_HANDLED_KEYS)
    ]
