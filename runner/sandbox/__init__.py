"""Keeps a program or a command from changing the user's files and from reaching a network.

docs/sandbox.md says what each kind of sandbox covers.
"""

from __future__ import annotations

import importlib
import sys

from ..channel import RunnerError
from .base import Sandbox, SandboxRequest
from .container import ContainerSandbox

# The sandbox modules for each system, best first. Each module has `is_available` and `enter`.
_KINDS = {"linux": ("namespaces", "landlock")}
_UNAVAILABLE_REASONS = {
    "linux": "this Linux offers neither user namespaces with overlayfs (5.12 or later) nor "
    "Landlock (6.2 or later)"
}


def _enter_private_network(request: SandboxRequest) -> Sandbox:
    """Enters the only kind of sandbox that has ports of its own."""
    if request.allow_network:
        reason = f"{request.flag('network')} gives the server the network of this machine"
        fix = "Remove that option, or run this environment in a container"
    elif sys.platform != "linux":
        reason, fix = "this system has no network namespaces", "Run this environment in a container"
    else:
        from . import namespaces

        if namespaces.is_available(request):
            return namespaces.enter(request)
        reason = "this Linux does not offer user namespaces with overlayfs (5.12 or later)"
        fix = (
            "Run this environment in a container. On Ubuntu, `sudo sysctl "
            "kernel.apparmor_restrict_unprivileged_userns=0` allows the namespaces"
        )
    raise RunnerError(
        f"the server was not started, because {reason}. The server would use your real ports, and "
        f"the requests could reach a service of yours. {fix}."
    )


def enter(request: SandboxRequest, in_container: bool) -> Sandbox:
    """Confines this process and its descendants. The process must still have only one thread."""
    if request.needs_private_network and not in_container:
        return _enter_private_network(request)
    if request.allow_writes and request.allow_network:
        return Sandbox(request)
    if in_container:
        return ContainerSandbox(request)
    for name in _KINDS.get(sys.platform, ()):
        kind = importlib.import_module(f"{__name__}.{name}")
        if kind.is_available(request):
            sandbox: Sandbox = kind.enter(request)
            return sandbox
    reason = _UNAVAILABLE_REASONS.get(sys.platform, "matrix has no sandbox for this system")
    raise RunnerError(
        f"the {request.setting} was not started, because {reason}. The {request.setting} "
        "would run many times with your real files and network. Use a container, or accept the "
        f"risk with both {request.flag('writes')} and {request.flag('network')}."
    )


__all__ = ["Sandbox", "SandboxRequest", "enter"]
