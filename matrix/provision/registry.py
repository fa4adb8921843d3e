"""Built images in a registry, under their content tag, so that a fleet builds each one once."""

from collections.abc import Iterable
from typing import Any

from matrix.errors import EnvironmentFailure
from matrix.machine.engine import Engine, engine_errors
from matrix.provision.build_log import BuildLog


def _remote_tag(engine: Engine, tag: str) -> str:
    """One Dockerfile gives another image on another kind of processor."""
    return f"{tag.rpartition(':')[2]}-{engine.client.version()['Arch']}"


def _finish(chunks: Iterable[dict[str, Any]]) -> None:
    for chunk in chunks:
        if "error" in chunk or "errorDetail" in chunk:
            raise EnvironmentFailure(chunk.get("error") or chunk["errorDetail"]["message"])


def pull(engine: Engine, repository: str, tag: str, log: BuildLog) -> bool:
    """A registry that lacks the image, or cannot be reached, only costs a build."""
    try:
        with engine_errors(f"pull from {repository}"):
            remote = _remote_tag(engine, tag)
            _finish(engine.api.pull(repository, remote, stream=True, decode=True))
            engine.api.tag(f"{repository}:{remote}", *tag.split(":"))
            engine.api.remove_image(f"{repository}:{remote}")
    except EnvironmentFailure as failure:
        log.add(f"[not in the registry] {failure}\n")
        return False
    log.add(f"[pulled {repository}:{remote}]\n")
    return True


def push(engine: Engine, repository: str, tag: str) -> str:
    with engine_errors(f"push to {repository}"):
        remote = _remote_tag(engine, tag)
        engine.api.tag(tag, repository, remote)
        try:
            _finish(engine.api.push(repository, remote, stream=True, decode=True))
        except EnvironmentFailure as failure:
            advice = "Check `registry`, and `docker login`."
            raise EnvironmentFailure(
                f"the push to {repository} failed: {failure}. {advice}"
            ) from failure
        finally:
            engine.api.remove_image(f"{repository}:{remote}")
    return f"{repository}:{remote}"
