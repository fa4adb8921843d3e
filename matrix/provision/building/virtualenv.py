"""Builds virtualenvs with uv, and caches them by content.

uv links package files from its cache, so the virtualenvs share disk space.
"""

import dataclasses
import functools
from pathlib import Path, PurePath

from matrix.engines.cuda_plan import CudaPlan
from matrix.machine.base import Machine
from matrix.machine.file_set import file_set_of, store_in_cache, text_hash
from matrix.provision import network
from matrix.provision.building.build_log import BuildLog
from matrix.provision.building.context import content_digest, read_build_script
from matrix.provision.building.installation import CachedInstallation
from matrix.provision.versions.install_plan import InstallPlan, InstallStep

_WRITE_BYTECODE = "import sys; sys.dont_write_bytecode = False"
# Without this, importing OpenVINO would send telemetry.
_NO_TELEMETRY = "import sys; sys.modules['openvino_telemetry'] = None"


def _run_uv(
    installation: CachedInstallation,
    log: BuildLog,
    indexes: tuple[str, ...],
    *arguments: str | PurePath,
) -> None:
    machine = installation.machine
    variables = {**network.installer_variables(indexes), **installation.uv_variables}
    if bundle := network.ca_bundle():
        variables["SSL_CERT_FILE"] = machine.upload(file_set_of(bundle))
    # Run in the cache folder, so that a project in the working folder cannot add its pins.
    options = ["--directory", str(machine.cache_folder("venvs")), "--no-progress"]
    log.run(machine.invocation([machine.uv, *options, *arguments], variables))


class Virtualenv:
    """The cached virtualenv for one install plan on one machine."""

    def __init__(
        self, install_plan: InstallPlan, interpreter: str | None, machine: Machine
    ) -> None:
        self._install_plan = install_plan
        self._interpreter = interpreter
        self._machine = machine
        self.digest = text_hash(
            repr(dataclasses.replace(install_plan, base="", indexes=())),
            interpreter or "",
            *map(content_digest, install_plan.files.values()),
            network.index_cache_key(install_plan.indexes),
        )

    @functools.cached_property
    def folder(self) -> PurePath:
        base = self._interpreter or str(Path(self._machine.python).resolve())
        return self._machine.cache_folder("venvs") / text_hash(self.digest, base)[:16]

    @functools.cached_property
    def _installation(self) -> CachedInstallation:
        return CachedInstallation(self._machine, self.folder, [self.python])

    @property
    def is_cached(self) -> bool:
        return self._installation.is_intact

    def _conda_python(self, prefix: PurePath) -> PurePath:
        return prefix / ("python.exe" if self._machine.is_windows else "bin/python")

    @property
    def python(self) -> PurePath:
        if self._machine.is_windows and not self._install_plan.conda:
            return self.folder / "env/Scripts/python.exe"
        return self._conda_python(self.folder / "env")

    @property
    def library_paths(self) -> list[str]:
        if not self._install_plan.cuda:
            return []
        on_windows = ("Library/bin", "nvidia/*/bin", "nvidia/*/bin/*")
        folders = on_windows if self._machine.is_windows else ("lib", "nvidia/*/lib")
        return [str(self.folder / "cuda" / folder) for folder in (*folders, "tensorrt_libs")]

    def build(self, log: BuildLog) -> None:
        if not self.is_cached:
            with self._installation.recreate(log):
                self._create(log)

    def _upload_script(self, name: str) -> str:
        return self._machine.upload(store_in_cache(name, read_build_script(name).encode()))

    def _install_conda(
        self, log: BuildLog, name: str, channels: tuple[str, ...], specs: tuple[str, ...]
    ) -> None:
        machine = self._machine
        tool = ("run", "--no-project", "--isolated", "--python", machine.python)
        arguments = (
            self._upload_script("conda_install.py"),
            str(self.folder / name),
            ",".join(channels),
            *specs,
        )
        _run_uv(self._installation, log, (), *tool, "--with", "py-rattler", "python", *arguments)

    def _create(self, log: BuildLog) -> None:
        install_plan, machine = self._install_plan, self._machine
        if install_plan.conda:
            self._install_conda(log, "env", install_plan.channels, install_plan.conda)
        else:
            base = self._base_python(log)
            _run_uv(self._installation, log, (), "venv", "--no-project", *base, self.folder / "env")
        install = ("pip", "install", "--python", self.python)
        wheels = {
            str(path): machine.upload(file_set_of(path)) for path in install_plan.files.values()
        }
        layers = (*install_plan.installs, install_plan.numpy_layer)
        arguments = [wheels.get(word, word) for layer in layers for word in layer.arguments()]
        if install_plan.excluded:
            names = store_in_cache("excludes.txt", "\n".join(install_plan.excluded).encode())
            arguments += ["--excludes", machine.upload(names)]
        if install_plan.numpy:
            _run_uv(self._installation, log, install_plan.indexes, *install, *arguments)
            # Write the bytecode now. Otherwise the first launch would start more slowly than the
            # rest.
            modules = ",".join(["numpy", *(layer.module for layer in install_plan.installs)])
            machine.command_output(
                [self.python, "-c", f"{_NO_TELEMETRY}; {_WRITE_BYTECODE}; import {modules}"]
            )
        if install_plan.cuda:
            self._add_cuda(log, install_plan.cuda)

    def _add_cuda(self, log: BuildLog, cuda: CudaPlan) -> None:
        machine, folder = self._machine, self.folder / "cuda"
        install = ("pip", "install", "--python", self.python, "--target", folder)
        if cuda.conda:
            self._install_conda(log, "cuda", ("conda-forge",), cuda.conda)
        else:
            _run_uv(self._installation, log, (), *install, *cuda.wheels)
        if cuda.tensorrt:
            _run_uv(
                self._installation,
                log,
                self._install_plan.indexes,
                *install,
                "--no-deps",
                cuda.tensorrt,
            )
        link = (str(self.python), self._upload_script("link_nvrtc.py"), *self.library_paths)
        log.run(machine.invocation(link, {}))

    def _base_python(self, log: BuildLog) -> list[str]:
        """Returns the uv options that select the base Python, installing it first if needed."""
        version, source, machine = (
            self._install_plan.python,
            self._install_plan.python_source,
            self._machine,
        )
        if source == "uv":
            return ["--managed-python", "--python", version or "3"]
        if not version:
            return ["--python", self._interpreter or machine.python]
        find = [machine.uv, "python", "find", "--no-project", "--system", version]
        if source == "system" or machine.command_output(find):
            return ["--no-python-downloads", "--python", version]
        self._install_conda(log, "python", ("conda-forge",), (f"python={version}",))
        return ["--python", str(self._conda_python(self.folder / "python"))]


def build_overlay(
    machine: Machine,
    python: tuple[str, ...],
    install: InstallStep,
    indexes: tuple[str, ...],
    log: BuildLog,
) -> PurePath:
    """Installs packages into a separate folder, and returns the folder.

    The folder goes first on Python's path, so the existing installation is not changed.
    """
    key = text_hash(*python, *install.requirements, network.index_cache_key(indexes))
    folder = machine.cache_folder("venvs") / key[:16]
    installation = CachedInstallation(machine, folder, python)
    if not installation.is_intact:
        output = machine.command_output([*python, "-c", "import sys; print(sys.executable)"]) or ""
        executable = (output.splitlines() or python)[-1]
        target = ("--python", executable, "--target", folder / "packages", "--no-deps")
        uploaded = {path: machine.upload(file_set_of(Path(path))) for path in install.files}
        words = [uploaded.get(word, word) for word in install.arguments()]
        with installation.recreate(log):
            _run_uv(installation, log, indexes, "pip", "install", *target, *words)
    return folder / "packages"
