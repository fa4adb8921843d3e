"""Reads the command with which a deployment starts its server, also after a patch."""

from pathlib import Path

from matrix.errors import MatrixError
from matrix.measure.server_commands import with_server_commands
from matrix.progress import Progress
from matrix.spec.environment import Environment
from matrix.spec.load import Spec
from matrix.spec.run_settings import RunSettings


def with_own_command(environment: Environment) -> Environment:
    """Returns the environment with the command of its deployment or image. May build the image."""
    without_command = environment.with_changes(environment.name, {"server": None})
    spec = Spec(Path(), [without_command], environment.name, {}, RunSettings())
    return with_server_commands(spec, Progress()).environments[0]


def runs_own_command(environment: Environment) -> bool:
    """Returns False if the user typed the server's command, so that no file holds that command."""
    try:
        return with_own_command(environment).settings.server == environment.settings.server
    except MatrixError:
        return False
