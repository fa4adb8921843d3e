"""Builds the user's Dockerfile unchanged. Docker's layer cache decides which steps run again."""

import re
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from matrix.errors import EnvironmentFailure
from matrix.machine.base import Invocation
from matrix.machine.daemon import DOCKER_LABEL, DockerDaemon, daemon_errors
from matrix.machine.daemon_pull import registry_advice
from matrix.machine.file_set import text_hash
from matrix.provision import network
from matrix.provision.building.build_log import BuildLog
from matrix.provision.building.context import IMAGE_REPOSITORY
from matrix.provision.building.image import (
    explain_loopback_errors,
    loopback_hostname,
    read_build_stream,
)
from matrix.provision.building.stage_tags import tag_build_stages
from matrix.secrets import restore_hidden_value
from matrix.spec.image_settings import DockerfileConfig

_INSTRUCTION = re.compile(r"STEP [\d/]+ ?: (\w+) +(?:--\S+ +)*(\S*)", re.IGNORECASE)
_BUILDKIT_ONLY = re.compile(
    rb"^(\xef\xbb\xbf)?#\s*syntax\s*=|^\s*RUN\s[\s\\]*--(mount|network|security)"
    rb"|^\s*(COPY|ADD)\s+(--\S+\s+)*--(chmod|link|parents|exclude|checksum|keep-git-dir)"
    rb"|^\s*(RUN|COPY)\s.*<<-?['\"]?[a-z_]|\$\{?(TARGET|BUILD)(PLATFORM|ARCH|OS)\b",
    re.IGNORECASE | re.MULTILINE,
)


def dockerfile_path(dockerfile: DockerfileConfig) -> Path:
    path = Path(dockerfile.path)
    return path / "Dockerfile" if path.is_dir() else path


def _read_with_pull_advice(
    daemon: DockerDaemon, chunks: Iterable[dict[str, Any]], log: BuildLog
) -> None:
    """Reads a build's stream, and adds registry advice if the pull for a FROM line failed."""
    try:
        read_build_stream(chunks, log)
    except EnvironmentFailure as failure:
        instruction, image = next(reversed(_INSTRUCTION.findall(log.text)), ("", ""))
        if instruction.upper() == "FROM" and (advice := registry_advice(daemon, str(failure))):
            cause = f"The base image {image} is not on this machine, and could not be pulled."
            message = f"{str(failure).rstrip('.')}. {cause} {advice}"
            raise EnvironmentFailure(message, log.text) from failure
        raise


def build_user_dockerfile(daemon: DockerDaemon, dockerfile: DockerfileConfig, log: BuildLog) -> str:
    """Builds the Dockerfile, and returns the tag of the image."""
    path = dockerfile_path(dockerfile)
    if not path.is_file():
        raise EnvironmentFailure(f"{path} does not exist. Point dockerfile at the file.")
    context = dockerfile.context or str(path.parent)
    tag = f"{IMAGE_REPOSITORY}:own-{text_hash(dockerfile.model_dump_json())[:12]}"
    with daemon_errors("build the image"), explain_loopback_errors(daemon, ()):
        proxies = network.proxy_arguments(loopback_hostname(daemon))
        arguments = {**proxies, **restore_hidden_value(dockerfile.args)}
        if _BUILDKIT_ONLY.search(path.read_bytes()):
            _build_with_buildkit(daemon, dockerfile, context, tag, arguments, log)
            return tag
        chunks = daemon.api.build(
            path=context,
            dockerfile=str(path),
            tag=tag,
            target=dockerfile.target,
            buildargs=arguments,
            labels={DOCKER_LABEL: "build"},
            network_mode=network.build_network_mode(),
            decode=True,
            forcerm=True,
            rm=True,
        )
        with tag_build_stages(daemon, chunks) as stream:
            _read_with_pull_advice(daemon, stream, log)
    return tag


def _build_with_buildkit(
    daemon: DockerDaemon,
    dockerfile: DockerfileConfig,
    context: str,
    tag: str,
    arguments: dict[str, str],
    log: BuildLog,
) -> None:
    """Builds with the `docker` command, because the SDK does not support BuildKit."""
    docker = shutil.which("docker")
    if not docker:
        raise EnvironmentFailure("this Dockerfile needs BuildKit. Install the docker command.")
    command = [
        *(docker, "build", "--progress=plain", f"--tag={tag}", f"--label={DOCKER_LABEL}=build"),
        *(f"--file={dockerfile_path(dockerfile)}", f"--network={network.build_network_mode()}"),
        *([f"--target={dockerfile.target}"] if dockerfile.target else []),
        *(f"--build-arg={name}={value}" for name, value in arguments.items()),
        context,
    ]
    log.run(Invocation(command, {**daemon.variables, "DOCKER_BUILDKIT": "1"}))
