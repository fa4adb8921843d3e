"""Tags the stages of a user's Dockerfile so that `matrix clean` can find them.

Docker applies a label only to the last stage.
"""

import contextlib
import re
from collections.abc import Iterable, Iterator
from typing import Any

from matrix.errors import EnvironmentFailure
from matrix.machine.daemon import DOCKER_LABEL, DockerDaemon, daemon_errors
from matrix.provision.building.context import IMAGE_REPOSITORY

# These patterns match the build output of both Docker and Podman.
_STEP = re.compile(r"(?:\[\d+/\d+] )?(?:Step \d+/\d+ :|STEP \d+(?:/\d+)?:) (\w+)")
_RESULT = re.compile(r" ?-{2,3}> (Using cache|[0-9a-f]{11,64}$)")


def is_stage_tag(tag: str) -> bool:
    return bool(re.fullmatch(rf"{IMAGE_REPOSITORY}:stage-[0-9a-f]{{11,64}}", tag))


def _new_stage_images(output: str) -> list[str]:
    """Returns the id of the last image of each stage in a build's output.

    Base images and cached images are skipped, because they may belong to the user.
    """
    last_images: list[str | None] = [None]
    is_new = False
    for line in output.splitlines():
        if step := _STEP.match(line):
            is_new = step[1].upper() != "FROM"
            if not is_new:
                last_images.append(None)
        elif result := _RESULT.match(line):
            is_new = is_new and result[1] != "Using cache"
            last_images[-1] = result[1] if is_new else None
    return list(filter(None, last_images))


def _tag_new_stages(daemon: DockerDaemon, output: list[str]) -> None:
    for stage in _new_stage_images("".join(output)):
        with contextlib.suppress(EnvironmentFailure), daemon_errors("tag a stage"):
            image = daemon.find_image(stage)
            if image and not (image.tags and DOCKER_LABEL in image.labels):
                daemon.api.tag(stage, IMAGE_REPOSITORY, f"stage-{stage}")


@contextlib.contextmanager
def tag_build_stages(
    daemon: DockerDaemon, chunks: Iterable[dict[str, Any]]
) -> Iterator[Iterator[dict[str, Any]]]:
    """Yields the build's stream unchanged, and tags each stage when the stage ends.

    The stages are also tagged if the build fails or is interrupted.
    """
    output: list[str] = []

    def forward_chunks() -> Iterator[dict[str, Any]]:
        for chunk in chunks:
            output.append(chunk.get("stream", ""))
            if (step := _STEP.match(output[-1])) and step[1].upper() == "FROM":
                _tag_new_stages(daemon, output)
            yield chunk

    try:
        yield forward_chunks()
    finally:
        _tag_new_stages(daemon, output)
