"""Checks the image tags that a bisection can try, and builds the environment for each tag."""

import re
from collections.abc import Callable

from matrix.errors import EnvironmentFailure, MatrixError
from matrix.investigate.history import CommandLineHistory
from matrix.investigate.why import WrittenSettings
from matrix.machine.daemon import DockerDaemon, daemon_errors
from matrix.machine.lookup import machine_of
from matrix.progress import Progress
from matrix.spec.launchers import DOCKER_LAUNCHER

_TAG_OR_DIGEST = re.compile(r"(:[^/:@]+)?(@\w+:\w+)?$")


def _require_image(daemon: DockerDaemon, name: str) -> None:
    """Checks that the daemon has an image or can pull it, without pulling it yet."""
    with daemon_errors("look for an image"):
        if daemon.find_image(name):
            return
    reason = "an image is pulled only if its name has a tag"
    if _TAG_OR_DIGEST.sub("", name) != name:
        try:
            with daemon_errors("find it in its registry"):
                daemon.api.inspect_distribution(name)
            return
        except EnvironmentFailure as failure:
            reason = str(failure).rstrip(".")
    raise MatrixError(
        f"--images: Docker has no image {name}, and {reason}. Check the name, or run `docker "
        "pull` first."
    )


class ImageHistory(CommandLineHistory):
    """The user's images, in the order in which they were given."""

    kind = "image"

    def __init__(
        self,
        names: str,
        shared: WrittenSettings,
        default_launcher: Callable[..., str],
        progress: Progress,
    ) -> None:
        tags = names.replace(",", " ").split()
        if len(tags) < 2:
            raise MatrixError(
                "--images needs two or more images, from the good one to the bad one, such as "
                "app:1.0,app:1.1,app:1.2."
            )
        if repeated := next((tag for tag in tags if tags.count(tag) > 1), None):
            raise MatrixError(f"--images: {repeated} is given twice. Keep one.")
        super().__init__(shared, default_launcher, progress)
        self.package = _TAG_OR_DIGEST.sub("", tags[0])
        self.set_sequence(tags)
        for tag in tags:
            [environment] = self.spec_at(tag).environments
            _require_image(machine_of(environment.settings).daemon, tag)

    def named_settings(self, version: str) -> tuple[str, WrittenSettings]:
        return version, {"launcher": DOCKER_LAUNCHER, "image": version}
