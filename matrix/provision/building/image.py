"""Builds generated Dockerfiles through the Docker SDK, and reuses images with the same content."""

import contextlib
import tempfile
import threading
import urllib.parse
from collections.abc import Iterable, Iterator
from typing import Any

from matrix.errors import EnvironmentFailure
from matrix.machine.daemon import DockerDaemon, daemon_errors
from matrix.machine.daemon_pull import pull_image
from matrix.provision import network
from matrix.provision.building.build_log import BuildLog
from matrix.provision.building.context import BuildContext

COMPILER_CACHE = "matrix-cache:compiler"
# Two concurrent builds of one layer would each create a copy instead of sharing the layer.
_shared_layers_lock = threading.Lock()
_compile_lock = threading.Lock()


def is_image_cached(daemon: DockerDaemon, context: BuildContext) -> bool:
    """Returns whether the image exists and was built on the current version of its base image."""
    with daemon_errors("look for an image"):
        image, base = daemon.find_image(context.tag), daemon.find_image(context.bases[0])
    if not image or not base:
        return bool(image)
    layers = base.attrs["RootFS"]["Layers"]
    return bool(image.attrs["RootFS"]["Layers"][: len(layers)] == layers)


def pull_if_missing(daemon: DockerDaemon, name: str, log: BuildLog) -> Any:
    with daemon_errors("look for an image"):
        if not daemon.find_image(name):
            pull_image(daemon, name, lambda state: log.add(f"[{state}]\n"))
        return daemon.find_image(name)


def read_build_stream(chunks: Iterable[dict[str, Any]], log: BuildLog) -> str:
    """Logs the output of a Docker build, and returns the image id or raises the build's error."""
    image = ""
    for chunk in chunks:
        log.add(chunk.get("stream", ""))
        image = chunk.get("aux", {}).get("ID", image)
        if "errorDetail" in chunk or "error" in chunk:
            raise log.failure(chunk.get("errorDetail", {}).get("message") or chunk["error"])
    if not image:
        raise log.failure("the daemon ended the build without an image")
    return image


def _build(
    daemon: DockerDaemon,
    context: BuildContext,
    log: BuildLog,
    arguments: dict[str, str],
    **options: str,
) -> str:
    network_arguments = network.build_arguments(context.indexes, loopback_hostname(daemon))
    with tempfile.TemporaryFile() as archive, explain_loopback_errors(daemon, context.indexes):
        context.pack(archive)
        chunks = daemon.api.build(
            fileobj=archive,
            custom_context=True,
            buildargs={**network_arguments, **arguments},
            network_mode=network.build_network_mode(),
            decode=True,
            forcerm=True,
            rm=True,
            **options,
        )
        return read_build_stream(chunks, log)


def build_base_stage(daemon: DockerDaemon, context: BuildContext, log: BuildLog) -> str:
    """Builds the stage with the base image and Python, which is slow. Returns the image id."""
    with daemon_errors("build the image"), _shared_layers_lock:
        pull_if_missing(daemon, context.bases[0], log)
        return _build(daemon, context, log, {}, target="foundation")


def build_image(daemon: DockerDaemon, context: BuildContext, log: BuildLog) -> str:
    """Builds the image unless it is cached, and returns its tag."""
    if is_image_cached(daemon, context):
        return context.tag
    with _shared_layers_lock:
        for base in context.bases:
            pull_if_missing(daemon, base, log)
    build_base_stage(daemon, context, log)
    with daemon_errors("build the image"):
        if not context.compiles:
            _build(daemon, context, log, {}, tag=context.tag)
            return context.tag
        with _compile_lock:
            # The SDK's builder has no cache mounts, so the compiler cache is stored as an image.
            old_cache = daemon.find_image(COMPILER_CACHE)
            arguments = {"COMPILER_CACHE": old_cache.id} if old_cache else {}
            new_cache = _build(daemon, context, log, arguments, target="new-cache")
            daemon.api.tag(new_cache, *COMPILER_CACHE.split(":"))
            _build(daemon, context, log, arguments, tag=context.tag)
    return context.tag


def loopback_hostname(daemon: DockerDaemon) -> str | None:
    """Returns the name by which a build reaches this machine, or None if localhost works.

    The host network of a desktop daemon belongs to its virtual machine, not to this machine.
    """
    return "host.docker.internal" if daemon.is_desktop else None


def _host_and_port(address: str) -> str:
    netloc = urllib.parse.urlsplit(address if "://" in address else f"//{address}").netloc
    return netloc.rpartition("@")[2]


@contextlib.contextmanager
def explain_loopback_errors(daemon: DockerDaemon, spec_indexes: tuple[str, ...]) -> Iterator[None]:
    """Adds a hint to a build's connection error if a proxy or index is on a loopback address."""
    try:
        yield
    except EnvironmentFailure as failure:
        addresses = dict.fromkeys(map(_host_and_port, network.loopback_addresses(spec_indexes)))
        output = f"{failure} {failure.log}".lower()
        if not addresses or not any(
            phrase in output for phrase in ("connection refused", "not connect")
        ):
            raise
        raise EnvironmentFailure(
            f"{str(failure).rstrip('.')}. The build uses {', '.join(addresses)}, on this "
            "machine's loopback, which a remote or rootless daemon cannot reach. Check that the "
            "server is listening, or use an address that the daemon can reach.",
            failure.log,
        ) from failure
