"""Finds the services that a Compose service depends on, and how each of them must be started."""

import re
from typing import Any

from matrix import secrets
from matrix.spec.container_settings import COMPLETED, HEALTHY, healthcheck_words

Json = dict[str, Any]
# The keys of a service that this module reads.
DEPENDENCY_KEYS = ("depends_on", "links")
START_KEYS = ("entrypoint", "command", "healthcheck", "ports", "expose", "hostname")
_CONDITIONS = {"service_completed_successfully": COMPLETED, "service_healthy": HEALTHY}
_SECONDS = {"h": 3600.0, "m": 60.0, "s": 1.0, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}
_USUAL_TIMEOUT_SECONDS = 120


def _needs(services: Json, name: str) -> dict[str, str]:
    """Returns the services that one service depends on directly, each with its condition."""
    service = services[name]
    linked: Json = {link.partition(":")[0]: {} for link in service.get("links") or ()}
    return {
        other: options.get("condition", "")
        for other, options in (linked | (service.get("depends_on") or {})).items()
        # Compose skips an optional service whose profile is not active.
        if other in services
        and (options.get("required", True) or "profiles" not in services[other])
    }


def services_needed_by(services: Json, name: str) -> list[str]:
    """Returns the services that a service depends on, directly or through other services."""
    found = [name]
    for service in found:
        found += [other for other in _needs(services, service) if other not in found]
    return found[1:]


def key_name(service: str) -> str:
    """Returns a service's name in flat keys, where a dot would end the name."""
    return service.replace(".", "_")


def public_names(services: Json, needed: list[str]) -> list[str]:
    """Returns the names of services and of their images, which are popular as passwords too."""
    images = (re.split("[/:@]", services[name].get("image") or "") for name in needed)
    return [*needed, *(word for words in images for word in words)]


def _seconds(duration: str) -> float:
    parts = re.findall(r"([\d.]+)(ms|us|µs|ns|h|m|s)", duration)
    return sum(float(number) * _SECONDS[unit] for number, unit in parts)


def _healthcheck_settings(check: Json) -> Json:
    command = [] if check.get("disable") else healthcheck_words(check.get("test") or ())
    # Docker gives up on a service after this long.
    interval = _seconds(check.get("interval", "30s"))
    seconds = round(_seconds(check.get("start_period", "")) + check.get("retries", 3) * interval)
    timeout = f"{seconds}s" if seconds > _USUAL_TIMEOUT_SECONDS else None
    return {"healthcheck": command, "timeout": timeout}


def _tcp_ports(service: Json) -> list[str]:
    published = (f"{p['target']}/{p.get('protocol', 'tcp')}" for p in service.get("ports") or ())
    entries = (*published, *map(str, service.get("expose") or ()))
    matches = (re.fullmatch(r"(\d+)(/tcp)?", entry) for entry in entries)
    return list(dict.fromkeys(match[1] for match in matches if match))


def _aliases(services: Json, name: str, started: list[str]) -> list[str]:
    service = services[name]
    networks = (service.get("networks") or {}).values()
    links = (link.partition(":") for each in started for link in services[each].get("links") or ())
    names = [
        *(name, service.get("container_name"), service.get("hostname")),
        *(alias for network in networks for alias in (network or {}).get("aliases") or ()),
        *(alias for target, _, alias in links if target == name),
    ]
    return [alias for alias in dict.fromkeys(names) if alias and alias != key_name(name)]


def start_settings(services: Json, name: str, started: list[str]) -> Json:
    """Returns the fields of `DependencyStart` for one of the `started` services."""
    service = services[name]
    conditions = {_needs(services, dependant).get(name) for dependant in started}
    after = [key_name(other) for other in _needs(services, name) if other in started]
    settings = {
        "entrypoint": service.get("entrypoint"),
        "command": service.get("command"),
        **_healthcheck_settings(service.get("healthcheck") or {}),
        "wait_until": next((word for key, word in _CONDITIONS.items() if key in conditions), None),
        "after": after or None,
        "aliases": _aliases(services, name, started) or None,
        "ports": _tcp_ports(service) or None,
    }
    secrets.register_argument_secrets(settings["healthcheck"] or ())
    return {key: value for key, value in settings.items() if value is not None}
