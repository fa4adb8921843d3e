"""Reads the defaults with which an image starts: its entrypoint, its Python and its variables."""

import functools
import io
import posixpath
import re
import shlex
import tarfile
from dataclasses import replace

from matrix import secrets
from matrix.machine.daemon import DockerDaemon, daemon_errors, run_labels
from matrix.provision.builds.base import BuildResult
from matrix.provision.builds.entrypoint import wrapper_prefix
from matrix.spec.container_settings import WRAPPER
from matrix.spec.disclosure import DisclosurePolicy, is_public
from matrix.spec.settings import Settings
from matrix.spec.values import PYTHON

_MAX_SCRIPT_BYTES = 2**18
# Base images describe themselves in these variables. A variable whose value is a path is also
# treated as part of the image rather than as the user's configuration.
_BASE_IMAGE_VARIABLE = re.compile(
    r"GPG_KEY|PYTHON_(VERSION|SHA256|PIP_\w+|SETUPTOOLS_\w+|GET_PIP_\w+)|NV_\w+|NVARCH|\w*_VERSION"
    r"|NVIDIA_(REQUIRE|PRODUCT|VISIBLE|DRIVER)_\w+|DEBIAN_FRONTEND|(PIP|UV|POETRY)_\w+|\w*PATH"
)


@functools.cache
def _read_text_from_image(daemon: DockerDaemon, image: str, paths: tuple[str, ...]) -> str | None:
    """Returns the text of the first existing path, or None if it is missing, large or binary.

    The file is read from a container that is never started.
    """
    import docker

    container = daemon.client.containers.create(
        image, ["true"], labels=run_labels(daemon), network_mode="none"
    )
    try:
        for path in paths:
            try:
                chunks, stat = container.get_archive(path)
                if stat["linkTarget"]:
                    chunks.close()
                    chunks, stat = container.get_archive(stat["linkTarget"])
            except docker.errors.APIError:
                continue
            if stat["size"] > _MAX_SCRIPT_BYTES:
                chunks.close()
                return None
            with tarfile.open(fileobj=io.BytesIO(b"".join(chunks))) as archive:
                file = archive.extractfile(archive.getmembers()[0])
                data = file.read() if file else b"\0"
            return None if b"\0" in data else data.decode(errors="replace")
        return None
    finally:
        container.remove(force=True, v=True)


def with_image_defaults(
    daemon: DockerDaemon, built: BuildResult, settings: Settings
) -> BuildResult:
    """Returns `built` with the entrypoint, the Python and the variables of its image."""
    assert built.image
    with daemon_errors("look into the image"):
        inspection = daemon.api.inspect_image(built.image)
        config = inspection.get("Config") or {}
        variables = dict(entry.partition("=")[::2] for entry in config.get("Env") or ())
        entrypoint_setting = settings.entrypoint
        entrypoint = (
            entrypoint_setting
            if isinstance(entrypoint_setting, tuple)
            else tuple(config.get("Entrypoint") or ())
        )

        def read(name: str) -> str | None:
            folders = [settings.workdir or config.get("WorkingDir") or "/"]
            folders += [] if "/" in name else variables.get("PATH", "").split(":")
            return _read_text_from_image(
                daemon, inspection["Id"], tuple(posixpath.join(f, name) for f in folders)
            )

        prefix = (
            entrypoint
            if entrypoint_setting == WRAPPER
            else wrapper_prefix(entrypoint, read)
            if entrypoint_setting
            else ()
        )
    for name, value in variables.items():
        if not _BASE_IMAGE_VARIABLE.fullmatch(name) and not value.startswith("/"):
            secrets.register_variable_secrets(name, value)
            # Register the value now: a worker that fails leaves no fingerprint from which a report
            # could learn which value to hide.
            if not is_public(name, value):
                secrets.register_output_secret(value)
    secrets.register_argument_secrets(entrypoint)
    notes = []
    rest = entrypoint[len(prefix) :]
    command = (*rest, *(config.get("Cmd") or ())) if settings.uses_user_image else ()
    application = settings.application
    secrets.register_argument_secrets(command if application else ())
    # The image's own command begins with the rest of the entrypoint.
    is_measured = application and (application.run or command)[: len(rest)] == rest
    if entrypoint_setting and rest and not is_measured:
        skipped = DisclosurePolicy().mask_arguments(rest[:2])
        notes.append(
            f"The image's entrypoint `{shlex.join(skipped)[:60]}` was skipped, since it may start "
            "the application. If the entrypoint only runs its arguments, set `entrypoint: "
            f"{WRAPPER}` to keep it."
        )
    program: str = [*rest, *(config.get("Cmd") or [""])][0]
    starts_python = settings.uses_user_image and program.startswith("/") and PYTHON.search(program)
    return replace(
        built,
        entrypoint=prefix,
        skipped_entrypoint=rest,
        command=command,
        python=(program,) if starts_python else built.python,
        variables=tuple(
            name
            for name, value in variables.items()
            if settings.uses_user_image
            and not _BASE_IMAGE_VARIABLE.fullmatch(name)
            and value[:1] != "/"
        ),
        notes=tuple(map(secrets.redact, notes)),
    )
