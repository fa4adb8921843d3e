"""Pushes and pulls built images by their content tag, so that many machines can share one build."""

from collections.abc import Iterable
from typing import Any

from matrix.errors import EnvironmentFailure
from matrix.machine.daemon import DockerDaemon, daemon_errors
from matrix.provision.building.build_log import BuildLog


def _remote_tag(daemon: DockerDaemon, tag: str) -> str:
    """Adds the CPU architecture to a tag, because one Dockerfile gives different images on each."""
    return f"{tag.rpartition(':')[2]}-{daemon.architecture}"


def _read_stream(chunks: Iterable[dict[str, Any]]) -> None:
    for chunk in chunks:
        if "error" in chunk or "errorDetail" in chunk:
            raise EnvironmentFailure(chunk.get("error") or chunk["errorDetail"]["message"])


def pull(daemon: DockerDaemon, repository: str, tag: str, log: BuildLog) -> bool:
    """Pulls an image, and returns whether that worked.

    A missing image or an unreachable registry is not an error, because the image can still be
    built.
    """
    try:
        with daemon_errors(f"pull from {repository}"):
            remote = _remote_tag(daemon, tag)
            _read_stream(daemon.api.pull(repository, remote, stream=True, decode=True))
            daemon.api.tag(f"{repository}:{remote}", *tag.split(":"))
            daemon.api.remove_image(f"{repository}:{remote}")
    except EnvironmentFailure as failure:
        log.add(f"[not in the registry] {failure}\n")
        return False
    log.add(f"[pulled {repository}:{remote}]\n")
    return True


def push(daemon: DockerDaemon, repository: str, tag: str) -> str:
    """Pushes an image, and returns its name in the registry."""
    from matrix.docker_api.logins import login_advice

    with daemon_errors(f"push to {repository}"):
        remote = _remote_tag(daemon, tag)
        daemon.api.tag(tag, repository, remote)
        try:
            _read_stream(daemon.api.push(repository, remote, stream=True, decode=True))
        except EnvironmentFailure as failure:
            advice = f"Check `registry`. {login_advice(daemon.api)}"
            raise EnvironmentFailure(
                f"the push to {repository} failed: {failure}. {advice}"
            ) from failure
        finally:
            daemon.api.remove_image(f"{repository}:{remote}")
    return f"{repository}:{remote}"
