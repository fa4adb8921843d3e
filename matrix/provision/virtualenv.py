"""Builds virtualenvs with uv, cached by content. uv links their files, so they share the disk."""

import dataclasses
import shutil
import subprocess
import sys
from collections.abc import Callable
from importlib import resources
from pathlib import Path

import uv

from matrix.machine.local import cache_folder
from matrix.machine.parcel import text_hash
from matrix.provision import network
from matrix.provision.build_log import BuildLog
from matrix.provision.context import content_digest
from matrix.provision.recipe import Recipe

_WINDOWS = sys.platform == "win32"
_COMPLETE = "complete"


def _uv(log: BuildLog, indexes: tuple[str, ...], *arguments: str | Path) -> None:
    variables = network.installer_variables(indexes)
    if bundle := network.ca_bundle():
        variables["SSL_CERT_FILE"] = str(bundle)
    # The working folder's own project must not add its pins.
    options = ["--directory", str(cache_folder("venvs")), "--no-progress"]
    log.run([uv.find_uv_bin(), *options, *map(str, arguments)], variables)


def _conda(log: BuildLog, prefix: Path, channels: tuple[str, ...], specs: tuple[str, ...]) -> None:
    script = str(resources.files("matrix.images").joinpath("conda_install.py"))
    tool = ("run", "--no-project", "--isolated", "--python", sys.executable, "--with", "py-rattler")
    _uv(log, (), *tool, "python", script, prefix, ",".join(channels), *specs)


def _conda_python(prefix: Path) -> Path:
    return prefix / ("python.exe" if _WINDOWS else "bin/python")


def _once(folder: Path, make: Callable[[], None]) -> None:
    """A build that was cut short has no marker, and starts again."""
    if not (folder / _COMPLETE).exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        make()
        (folder / _COMPLETE).touch()


def _is_installed(version: str) -> bool:
    command = [uv.find_uv_bin(), "python", "find", "--no-project", "--system", version]
    return subprocess.run(command, capture_output=True, check=False).returncode == 0


class Virtualenv:
    def __init__(self, recipe: Recipe, interpreter: str | None) -> None:
        self._recipe = recipe
        self._interpreter = interpreter or sys.executable
        digest = text_hash(
            repr(dataclasses.replace(recipe, base="", indexes=())),
            str(Path(self._interpreter).resolve()),
            *map(content_digest, recipe.wheels.values()),
            network.index_identity(recipe.indexes),
        )
        self.folder = cache_folder("venvs") / digest[:16]
        self._prefix = self.folder / "env"

    @property
    def is_cached(self) -> bool:
        return (self.folder / _COMPLETE).exists() and self.python.exists()

    @property
    def python(self) -> Path:
        if _WINDOWS and not self._recipe.conda:
            return self._prefix / "Scripts/python.exe"
        return _conda_python(self._prefix)

    @property
    def library_paths(self) -> list[str]:
        if not self._recipe.cuda:
            return []
        folders = (
            ("Library/bin", "nvidia/*/bin", "nvidia/*/bin/*")
            if _WINDOWS
            else ("lib", "nvidia/*/lib")
        )
        return [str(self.folder / "cuda" / folder) for folder in folders]

    def build(self, log: BuildLog) -> None:
        if not self.is_cached:
            (self.folder / _COMPLETE).unlink(missing_ok=True)
        _once(self.folder, lambda: self._make(log))

    def _make(self, log: BuildLog) -> None:
        recipe = self._recipe
        if recipe.conda:
            _conda(log, self._prefix, recipe.channels, recipe.conda)
        else:
            _uv(log, (), "venv", "--no-project", *self._base_python(log), self._prefix)
        install = ("pip", "install", "--python", self.python)
        arguments = [word for layer in recipe.installs for word in layer.arguments()]
        if recipe.numpy:
            _uv(log, recipe.indexes, *install, *arguments, recipe.numpy)
            # Writes the bytecode now, or the first launch would seem slow to start.
            modules = ",".join(["numpy", *(layer.module for layer in recipe.installs)])
            subprocess.run(
                [self.python, "-c", f"import {modules}"], capture_output=True, check=False
            )
        if recipe.cuda and recipe.cuda.conda:
            _conda(log, self.folder / "cuda", ("conda-forge",), recipe.cuda.conda)
        elif recipe.cuda:
            _uv(log, (), *install, "--target", self.folder / "cuda", *recipe.cuda.wheels)

    def _base_python(self, log: BuildLog) -> list[str]:
        version, source = self._recipe.python, self._recipe.python_source
        if source == "uv":
            return ["--managed-python", "--python", version or "3"]
        if not version:
            return ["--python", self._interpreter]
        if source == "system" or _is_installed(version):
            return ["--no-python-downloads", "--python", version]
        _conda(log, self.folder / "python", ("conda-forge",), (f"python={version}",))
        return ["--python", str(_conda_python(self.folder / "python"))]


def build_overlay(python: tuple[str, ...], requirements: list[str], log: BuildLog) -> Path:
    """Packages in a folder of their own, to go ahead of a Python's without changing it."""
    folder = cache_folder("venvs") / text_hash(*python, *requirements)[:16]

    def make() -> None:
        asked = [*python, "-c", "import sys; print(sys.executable)"]
        found = subprocess.run(asked, capture_output=True, text=True, check=False).stdout
        real = (found.splitlines() or python)[-1]
        target = ("--python", real, "--target", folder / "packages", "--no-deps")
        _uv(log, (), "pip", "install", *target, *requirements)

    _once(folder, make)
    return folder / "packages"
