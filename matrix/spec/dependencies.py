"""Parses `depends_on` into the services that start beside a program, a command or a server.

Each service is written as flat keys, `depends_on.NAME.KEY`. A KEY is either a container setting,
such as `image` or `env.TZ`, or a field of `DependencyStart`.
"""

import graphlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from matrix.errors import MatrixError, suggest_or_list_choices
from matrix.spec.container_settings import (
    COMPLETED,
    DEPENDS_ON,
    HEALTHY,
    STARTED,
    split_dependency_key,
)
from matrix.spec.deployments.base import deployment_of
from matrix.spec.document import error_at, located_string
from matrix.spec.flat_settings import (
    FlatSettings,
    flatten,
    to_settings,
    top_level_setting,
    validate_settings,
)
from matrix.spec.settings import SETTINGS, Settings
from matrix.spec.traits import SettingTrait
from matrix.spec.values import AsList, Duration, StrictModel, matching_pattern, one_of
from matrix.spec.work_settings import split_command_line

MAX_DEPENDENCIES = 20
_HOSTNAME = r"\w[\w.-]{0,252}"
_Words = Annotated[tuple[str, ...], BeforeValidator(split_command_line)]
_Hostname = Annotated[str, matching_pattern(_HOSTNAME, "a host name such as db")]


class DependencyStart(StrictModel):
    """How a service is started, and when it is ready."""

    # None keeps the image's entrypoint, command or health check. An empty list removes it.
    entrypoint: _Words | None = None
    command: _Words | None = None
    healthcheck: _Words | None = None
    wait_until: Annotated[str, one_of(STARTED, HEALTHY, COMPLETED)] = STARTED
    timeout: Duration = 120.0
    # The services that must be ready before this service starts.
    after: Annotated[tuple[str, ...], AsList] = ()
    # More host names for the service, beside its own name.
    aliases: Annotated[tuple[_Hostname, ...], AsList] = ()
    ports: Annotated[tuple[Annotated[int, Field(gt=0, lt=2**16)], ...], AsList] = ()


@dataclass(frozen=True)
class Dependency:
    """One service that the measured work depends on."""

    name: str
    settings: Settings
    start: DependencyStart

    @property
    def hostnames(self) -> tuple[str, ...]:
        return (self.name, *self.start.aliases)


def _parse_dependency(name: str, keys: FlatSettings, machine: Any, folder: Path) -> Dependency:
    container_settings = (
        *("image", "dockerfile", "env", "unset"),
        *SETTINGS.having(SettingTrait.CONTAINER),
    )
    valid = (*DependencyStart.model_fields, *container_settings)
    if not re.fullmatch(_HOSTNAME, name) or ("image" in keys) == ("dockerfile" in keys):
        message = "a service needs a name such as db, and either `image` or `dockerfile`."
        raise error_at(next(iter(keys)), message)
    for key in keys:
        if top_level_setting(key) not in valid:
            raise error_at(key, f"unknown key '{key}'. {suggest_or_list_choices(key, valid)}")
    start = {key: value for key, value in keys.items() if key in DependencyStart.model_fields}
    container = dict(flatten({k: v for k, v in keys.items() if k not in start}, folder))
    return Dependency(
        name,
        to_settings(container | ({"machine": machine} if machine else {}), folder),
        validate_settings(DependencyStart, start, start, folder),
    )


def _in_start_order(dependencies: dict[str, Dependency]) -> tuple[Dependency, ...]:
    earlier = {name: dependency.start.after for name, dependency in dependencies.items()}
    for name, others in earlier.items():
        for other in (other for other in others if other not in dependencies):
            raise MatrixError(
                f"{DEPENDS_ON}: {name} starts after {other}, which is not listed. Add {other}, "
                f"or set {DEPENDS_ON}.{name}.after."
            )
    try:
        return tuple(dependencies[n] for n in graphlib.TopologicalSorter(earlier).static_order())
    except graphlib.CycleError as error:
        circle = ", ".join(dict.fromkeys(error.args[1]))
        raise MatrixError(
            f"{DEPENDS_ON}: the services {circle} wait for each other. Remove one `after`."
        ) from error


def _require_distinct_ports(dependencies: tuple[Dependency, ...], server_ports: list[int]) -> None:
    owners = dict.fromkeys(server_ports, "the server")
    # A service that runs to completion has closed its ports before the next one starts.
    for dependency in (each for each in dependencies if each.start.wait_until != COMPLETED):
        title = f"the service {dependency.name}"
        for port in dependency.start.ports:
            if (owner := owners.setdefault(port, title)) != title:
                raise MatrixError(
                    f"{owner} and {title} both use port {port}. They share one network, as the "
                    "containers of a Kubernetes pod do. Make one of them listen on another port, "
                    f"or leave the services out with `{DEPENDS_ON}: null`."
                )


def parse_dependencies(flat_settings: FlatSettings, folder: Path) -> tuple[Dependency, ...]:
    """Returns the services of an environment, in the order in which they start."""
    by_service: dict[str, FlatSettings] = {}
    for key, value in flat_settings.items():
        name, own_key = split_dependency_key(key)
        if name is not None:
            own_key = located_string(own_key, getattr(key, "place", ""))
            by_service.setdefault(name, {})[own_key] = value
    if len(by_service) > MAX_DEPENDENCIES:
        raise MatrixError(
            f"{DEPENDS_ON}: {len(by_service)} services are more than the limit of "
            f"{MAX_DEPENDENCIES}. Remove those that the work does not need."
        )
    dependencies = {}
    for name, keys in by_service.items():
        try:
            dependencies[name] = _parse_dependency(name, keys, flat_settings.get("machine"), folder)
        except MatrixError as error:
            raise MatrixError(f"{error} This is in {DEPENDS_ON}.{name}.") from error
    ordered = _in_start_order(dependencies)
    deployment = deployment_of(flat_settings) if "server.requests" in flat_settings else None
    _require_distinct_ports(ordered, [port for _, port in deployment.ports] if deployment else [])
    return ordered
