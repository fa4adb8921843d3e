"""Creates a Docker build context: a generated Dockerfile and the files that it copies."""

import functools
import io
import shutil
import tarfile
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from typing import IO, Any

from matrix import secrets
from matrix.catalogue import default_base_image
from matrix.machine.daemon import DOCKER_LABEL
from matrix.machine.file_set import file_set_of, text_hash
from matrix.provision import network
from matrix.provision.versions.install_plan import InstallPlan, InstallStep
from matrix.templating import render

IMAGE_REPOSITORY = "matrix-env"
_SCRIPTS = ("step.sh", "conda_install.py")
_COMPILE_SCRIPTS = ("build_opencv.py", "build_onnxruntime.py", "toolchain.py")


@functools.cache
def read_build_script(name: str) -> str:
    return resources.files("matrix.images").joinpath(name).read_text()


@functools.cache
def content_digest(path: Path) -> str:
    return file_set_of(path).digest


@dataclass(frozen=True)
class BuildContext:
    """A generated Dockerfile with the base images, scripts and local files that it needs."""

    dockerfile: str
    bases: tuple[str, ...]
    scripts: tuple[str, ...] = _SCRIPTS
    paths: dict[str, Path] = field(default_factory=dict)
    indexes: tuple[str, ...] = ()
    compiles: bool = False

    @functools.cached_property
    def tag(self) -> str:
        """The image tag, which is a hash of the content.

        The CA bundle is not hashed, because it affects how a build runs but not the result.
        """
        digest = text_hash(
            self.dockerfile,
            *map(read_build_script, self.scripts),
            *map(content_digest, self.paths.values()),
            network.index_cache_key(self.indexes),
        )
        return f"{IMAGE_REPOSITORY}:{digest[:16]}"

    def _small_files(self) -> dict[str, bytes]:
        bundle = network.ca_bundle()
        texts = {
            "Dockerfile": self.dockerfile,
            **{name: read_build_script(name) for name in self.scripts},
        }
        files = {name: text.encode() for name, text in texts.items()}
        return {**files, "ca.pem": bundle.read_bytes() if bundle else b""}

    def write(self, folder: Path) -> None:
        """Writes the context to a folder that `docker build` can use unchanged."""
        folder.mkdir(parents=True, exist_ok=True)
        for name, data in self._small_files().items():
            (folder / name).write_bytes(data)
        (folder / "Dockerfile").write_bytes(secrets.redact(self.dockerfile).encode())
        for name, path in self.paths.items():
            if path.is_dir():
                shutil.copytree(path, folder / name, dirs_exist_ok=True, ignore=lambda *_: [".git"])
            else:
                shutil.copy(path, folder / name)

    def pack(self, file: IO[bytes]) -> None:
        """Writes the context to `file` as a tar archive, and rewinds the file."""
        with tarfile.open(fileobj=file, mode="w") as archive:
            for name, data in self._small_files().items():
                entry = tarfile.TarInfo(name)
                entry.size = len(data)
                archive.addfile(entry, io.BytesIO(data))
            for name, path in self.paths.items():
                archive.add(path.resolve(), name, filter=_without_git)
        file.seek(0)


def _without_git(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
    return None if entry.name.endswith("/.git") else entry


def _render(template: str, base: str, **values: Any) -> str:
    # Only a base image that the user chose can run as a user other than root.
    reset_user = not base.startswith(("python:", "nvidia/cuda:"))
    return render(
        f"docker/{template}.j2", label=DOCKER_LABEL, base=base, reset_user=reset_user, **values
    )


def environment_context(install_plan: InstallPlan) -> BuildContext:
    devel = install_plan.cuda.devel if install_plan.cuda else None
    folders = {
        name: path for build in install_plan.compiles for name, path in build.folders.items()
    }
    return BuildContext(
        _render("environment", install_plan.base, install_plan=install_plan),
        bases=(install_plan.base, devel) if devel else (install_plan.base,),
        scripts=_SCRIPTS
        + (_COMPILE_SCRIPTS if install_plan.compiles else ())
        + (("link_nvrtc.py",) if install_plan.cuda else ()),
        paths={**install_plan.files, **folders},
        indexes=install_plan.indexes,
        compiles=bool(install_plan.compiles),
    )


def overlay_context(
    image: str, python: str, install: InstallStep, indexes: tuple[str, ...]
) -> BuildContext:
    """Returns the context that adds the packages of the `overlay` setting to an existing image."""
    base = default_base_image()
    dockerfile = _render("overlay", base, image=image, python=python, install=install)
    paths = {Path(path).name: Path(path) for path in install.files}
    return BuildContext(dockerfile, bases=(image, base), paths=paths, indexes=indexes)


def portable_python_context() -> BuildContext:
    """Returns the context of an image that provides a Python for images that have none."""
    return BuildContext(_render("portable", default_base_image()), bases=(default_base_image(),))
