"""Finds the command of each environment's server or program, and writes it into the settings.

As a setting, the command is stored with a run, is shown as a difference, and can be tested as a
cause. An image's command is known only once the image exists, so this step may pull or build.
"""

import itertools
import re
from dataclasses import replace
from typing import Any

from matrix.machine.lookup import lock_machines, machine_of
from matrix.progress import Progress
from matrix.provision.build import provision
from matrix.provision.builds.base import BuildResult
from matrix.provision.plan import resolve_environments
from matrix.spec.deployments.base import deployment_of
from matrix.spec.environment import Environment, error_at_key
from matrix.spec.load import Spec

# The default command of many base images only waits for input.
_INTERACTIVE = re.compile(r"(.*/)?((ba|da|a|z)?sh|python[\d.]*|node)")
_NO_COMMAND = {
    "server": "no command starts the server in '{}'. Name the command after `--`, as in "
    "`-- uvicorn app:app` (in a spec, `server.run`).",
    "program": "'{}' has no command of its own, so name one thing to run: either `-- python app.py "
    "ARGS`, `--model FILE.onnx` or `--request 'curl ...'` (in a spec, `program.run`).",
}


class OwnCommand(list[str]):
    """A command line that comes from the environment's own deployment or image."""


def _own_commands(
    environments: list[Environment], registry: str | None, progress: Progress
) -> dict[str, tuple[str, ...] | None]:
    """Returns the command of each environment with the user's image, or None if it has no build."""
    with_image = [side for side in environments if side.settings.uses_user_image]
    if not with_image:
        return {}
    with lock_machines((machine_of(side.settings) for side in with_image), progress) as unreached:
        reached = [side for side in with_image if machine_of(side.settings) not in unreached]
        built = provision(resolve_environments(reached), progress, registry)
    commands: dict[str, tuple[str, ...] | None] = {}
    for side in with_image:
        result = built.get(side.name)
        commands[side.name] = (
            _own_command(side, result) if isinstance(result, BuildResult) else None
        )
    return commands


def _own_command(environment: Environment, built: BuildResult) -> tuple[str, ...]:
    """Returns what Docker would run, without the part of the entrypoint that matrix keeps."""
    deployment = deployment_of(environment.flat_settings)
    if not (deployment and deployment.command):
        return built.command
    if deployment.replaces_entrypoint:
        # An entrypoint of "" means that there is no entrypoint.
        words = deployment.command[len(built.entrypoint) :]
        return tuple(itertools.dropwhile(lambda word: not word, words))
    return (*built.skipped_entrypoint, *deployment.command)


def _port_mappings(environments: list[Environment]) -> list[str]:
    deployments = filter(None, (deployment_of(side.flat_settings) for side in environments))
    pairs = (pair for deployment in deployments for pair in deployment.ports)
    return list(dict.fromkeys(f"{outer}:{inner}" for outer, inner in pairs if outer != inner))


def _with_commands(spec: Spec, key: str, progress: Progress) -> Spec:
    """Fills in the command of each environment whose work is `key`, `server` or `program`."""
    sides = [side for side in spec.environments if getattr(side.settings, key)]
    lacking = [side for side in sides if not side.flat_settings.get(key)]
    own = {
        name: () if command and _INTERACTIVE.fullmatch(" ".join(command)) else command
        for name, command in _own_commands(lacking, spec.run.registry, progress).items()
    }
    written = (side.flat_settings.get(key) for side in sides)
    borrowed = next(filter(None, (*own.values(), *written)), None)
    # A failed build is reported by the run, with its log.
    if lacking and not borrowed and None not in own.values():
        raise error_at_key(lacking[0].flat_settings, key, _NO_COMMAND[key].format(lacking[0].name))
    ports = _port_mappings(sides) if key == "server" else []

    def completed(side: Environment) -> Environment:
        changes: dict[str, Any] = {}
        if side in lacking and (command := own.get(side.name) or borrowed):
            as_words = OwnCommand if own.get(side.name) else list
            changes[key] = command if isinstance(command, str) else as_words(command)
        if side in sides and ports and "server.ports" not in side.flat_settings:
            changes["server.ports"] = ports
        return side.with_changes(side.name, changes) if changes else side

    return replace(spec, environments=list(map(completed, spec.environments)))


def with_server_commands(spec: Spec, progress: Progress) -> Spec:
    """Returns the spec with the command of every server and program set, and with `server.ports`.

    An environment without a command of its own borrows the first command of another environment.
    The same port mappings go to all environments, since a borrowed command has the lender's port.
    """
    return _with_commands(_with_commands(spec, "server", progress), "program", progress)
