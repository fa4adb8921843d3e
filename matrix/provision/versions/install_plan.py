"""Decides what to install for an environment: Python, NumPy, runtimes, CUDA and other packages.

Run-time settings do not affect the plan, so environments that differ only in them share a build.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from matrix.catalogue import default_base_image, load_catalogue, minor, predates_default_base_image
from matrix.engines import PYTHON_ENGINES, engine_of_distribution
from matrix.engines.base import Engine
from matrix.engines.cuda_plan import CudaPlan, CudaRequirements
from matrix.engines.source_builds import SourceBuild
from matrix.machine.file_set import store_in_cache
from matrix.machine.gpu import Gpu
from matrix.provision.versions.cuda import plan_cuda
from matrix.provision.versions.hashes import hashes_for
from matrix.provision.versions.listed_packages import (
    ListedPackages,
    nearest_allowed_python,
    python_notes,
)
from matrix.provision.versions.python_and_numpy import (
    choose_python,
    has_wheel,
    is_numpy_1,
    numpy_range,
    numpy_requirement,
)
from matrix.requirements import (
    ANY_VERSION,
    CONDA_PREFIX,
    FIND_LINKS_PREFIX,
    WHEEL_PREFIX,
    conda_pin,
    exact_release,
    format_requirement,
    split_marker,
)
from matrix.spec.image_settings import PythonConfig
from matrix.spec.launchers import launcher_of
from matrix.spec.settings import Settings

_PIP_TO_UV_OPTIONS = {"--pre": "--prerelease=allow"}


@dataclass(frozen=True)
class InstallStep:
    """One call of the installer, which becomes one layer of an image."""

    # The module that the build imports to check this step. "sys" always imports, so it is used for
    # a step that has no runtime to check.
    module: str
    requirements: tuple[str, ...]
    wheel: str | None = None
    binary: str | None = None
    # The entries of `requirements` that are paths on this machine.
    paths: tuple[str, ...] = field(default=(), repr=False)

    @property
    def files(self) -> list[str]:
        return [*filter(None, [self.wheel]), *self.paths]

    def with_hashes(self, hashes: str | None) -> "InstallStep":
        """Returns this step with verification against `hashes`, the path of a constraints file."""
        if not hashes:
            return self
        words = (*self.requirements, "--constraints", hashes)
        return replace(self, requirements=words, paths=(*self.paths, hashes))

    def arguments(self, folder: str | None = None) -> list[str]:
        """Returns the installer's arguments. `folder` is where this step's files were copied to."""
        copied_paths = {path: f"{folder}/{Path(path).name}" for path in self.files if folder}
        words = [*filter(None, [self.wheel]), *self.requirements]
        # Require a wheel. Otherwise the installer could compile for an hour and then fail.
        binary = ["--only-binary", self.binary] if self.binary else []
        return [*binary, *(copied_paths.get(word, word) for word in words)]


@dataclass(frozen=True)
class InstallPlan:
    """Everything that is installed into the image or virtualenv of one environment."""

    base: str
    python: str | None
    python_source: str
    conda: tuple[str, ...]
    channels: tuple[str, ...]
    numpy: str | None
    installs: tuple[InstallStep, ...]
    indexes: tuple[str, ...]
    apt: tuple[str, ...]
    cuda: CudaPlan | None
    compiles: tuple[SourceBuild, ...]
    # Other distributions of the chosen runtimes. A dependency on them must not overwrite a runtime.
    excluded: tuple[str, ...] = ()
    # Notes on the choices that were made, which `matrix plan` prints.
    notes: tuple[str, ...] = field(default=(), repr=False)
    # Packages that are installed although no setting lists them.
    added: tuple[str, ...] = field(default=(), repr=False)
    # The release of each runtime, or None if the release is not known.
    releases: dict[str, str | None] = field(default_factory=dict, repr=False)
    # The constraints file that verifies NumPy. NumPy is installed first, in a separate layer that
    # other images share.
    numpy_hashes: str | None = field(default=None, repr=False)

    @property
    def numpy_layer(self) -> InstallStep:
        return InstallStep("numpy", (self.numpy,) if self.numpy else ()).with_hashes(
            self.numpy_hashes
        )

    @property
    def files(self) -> dict[str, Path]:
        """The local files that the installer reads, by file name."""
        layers = (*self.installs, self.numpy_layer)
        return {Path(path).name: Path(path) for layer in layers for path in layer.files}

    @property
    def toolchain(self) -> list[str]:
        return sorted({*self.apt, *(name for build in self.compiles for name in build.toolchain)})


def _required_runtimes(settings: Settings) -> list[Engine]:
    """Returns the runtimes that a setting requests, or that are needed but not in `packages`."""
    steps = settings.stages.steps.values() if settings.stages else ()
    # A step that is not FILE.py:FUNCTION is a built-in step, which needs an image library.
    reads_images = any(":" not in step for step in steps)

    def is_needed(engine: Engine) -> bool:
        # The packages listed for a program already include the runtime that it uses.
        user_provides_runtime = settings.command or (settings.application and settings.packages)
        runs_model = engine.is_chosen(settings) and not user_provides_runtime
        is_listed = settings.packages.keys() & engine.distributions
        return (runs_model or (reads_images and engine.reads_images)) and not is_listed

    return [e for e in PYTHON_ENGINES.values() if getattr(settings, e.name) or is_needed(e)]


def _cuda_requirements(
    settings: Settings, engine: Engine, cuda: CudaPlan | None
) -> CudaRequirements | None:
    return cuda.engine_requirements if cuda and engine.is_chosen(settings) else None


def _wheel_install(
    settings: Settings, engine: Engine, numpy: str, cuda: CudaPlan | None
) -> InstallStep:
    release = settings.release_of(engine.name)
    if release.wheel:
        return InstallStep(engine.module, (numpy,), wheel=release.wheel)
    cuda_requirements, package = (
        _cuda_requirements(settings, engine, cuda),
        engine.distribution(settings),
    )
    requirement = format_requirement(
        package, (cuda_requirements and cuda_requirements.range) or release.pinned or ANY_VERSION
    )
    options = engine.installer_options(settings, cuda)
    return InstallStep(engine.module, (requirement, numpy, *options), binary=package)


def _releases(
    settings: Settings, wheels: list[Engine], packages: dict[str, str], cuda: CudaPlan | None
) -> dict[str, str | None]:
    """Returns the release of each runtime that comes as a wheel, or None where it is not known."""
    releases = {engine.name: settings.release_of(engine.name).pinned for engine in wheels}
    for name, engine in PYTHON_ENGINES.items():
        for listed in packages.keys() & engine.distributions:
            releases[name] = None if CONDA_PREFIX in listed else exact_release(packages[listed])
    for engine in wheels:
        if (
            cuda_requirements := _cuda_requirements(settings, engine, cuda)
        ) and cuda_requirements.releases:
            # From a range, the installer takes the newest release that has a wheel for the Python.
            python = (settings.python or PythonConfig()).version
            with_wheel = [
                name for name in cuda_requirements.releases if has_wheel(engine.name, name, python)
            ]
            releases[engine.name] = (with_wheel or cuda_requirements.releases)[-1]
    return releases


def _pinning_requirement(install: InstallStep) -> str:
    """Returns the requirement that keeps an installed runtime at its release."""
    if not install.wheel:
        return install.requirements[0]
    name, release = [*Path(install.wheel).name.split("-"), ""][:2]
    return f"{canonicalize_name(name)}=={release}"


def _excluded_distributions(
    runtimes: list[Engine], installs: list[InstallStep], listed: set[str]
) -> tuple[str, ...]:
    """Returns the distributions of each runtime other than the chosen distribution.

    All distributions of a runtime install into the same folder, so they would overwrite each other.
    """
    chosen = listed | {
        re.split(r"[^\w.-]", _pinning_requirement(install))[0] for install in installs
    }
    return tuple(
        name
        for engine in PYTHON_ENGINES.values()
        if engine in runtimes or listed.intersection(engine.distributions)
        for name in engine.distributions
        if name not in chosen and not name.startswith(CONDA_PREFIX)
    )


def system_packages(settings: Settings) -> tuple[str, ...]:
    return tuple(sorted({*settings.apt, *launcher_of(settings).system_packages(settings)}))


def _conda_packages(settings: Settings, packages: dict[str, str], python: str | None) -> list[str]:
    listed = [
        name.removeprefix(CONDA_PREFIX) + conda_pin(constraint)
        for name, constraint in packages.items()
        if name.startswith(CONDA_PREFIX)
    ]
    uses_conda = listed or (settings.python and settings.python.source == "conda-forge")
    if uses_conda and (python or "conda:python" not in packages):
        return [f"python={python or load_catalogue()['default_python']}", *listed]
    return listed


def _choose_numpy(
    settings: Settings,
    releases: dict[str, str | None],
    compiled: list[Engine],
    constraint: str | None,
) -> str:
    python = (settings.python or PythonConfig()).version
    allowed = numpy_range(releases, constraint or settings.packages.get("conda:numpy"), python)
    for engine in compiled:
        # A release whose wheels need NumPy 1 does not compile against NumPy 2 either.
        engine_release = {engine.name: settings.release_of(engine.name).pinned}
        allowed = "<2" if numpy_range(engine_release, None, python) == "<2" else allowed
    return numpy_requirement(constraint, allowed)


def _notes(
    settings: Settings, wheels: list[Engine], cuda: CudaPlan | None, builds: list[SourceBuild]
) -> Iterator[str]:
    yield from cuda.notes if cuda else ()
    for engine in wheels:
        if (
            cuda_requirements := _cuda_requirements(settings, engine, cuda)
        ) and cuda_requirements.range:
            newest = engine.distribution(settings) + cuda_requirements.range
            yield (
                f"The CUDA version also determines the runtime: the newest {newest} is installed "
                "unless you pin a release."
            )
        yield from engine.install_notes(settings)
    yield from (note for build in builds for note in build.notes)


def _last_layer(
    listed: ListedPackages,
    names: list[str],
    installs: list[InstallStep],
    numpy: str,
    constraints: list[str],
) -> InstallStep | None:
    """Returns the step that installs the listed packages, except runtimes with a setting."""
    lines = [line for name in names for line in listed.lines(name)]
    lines += _undecided_numpy_lines(listed)
    options = [_PIP_TO_UV_OPTIONS.get(word, word) for word in listed.settings.pip_options]
    if {"--no-binary=numpy", "--no-binary=:all:"}.intersection(options):
        # In an image, an earlier layer has already installed the NumPy wheel.
        options.append("--reinstall-package=numpy")
    paths = [line for line in lines if line in listed.settings.wheels]
    if constraints:
        paths.append(str(store_in_cache("constraints.txt", "\n".join(constraints).encode()).path))
        options += ["--constraints", paths[-1]]
    if lines and listed.settings.user_work:
        # A sandbox discards bytecode, so every launch would compile its imports again.
        options.append("--compile-bytecode")
    if not (lines or options):
        return None
    # Repeat the runtimes and their options, so that a package's dependencies cannot replace them.
    runtime_pins = map(_pinning_requirement, installs)
    runtime_options = [
        word for install in installs for word in install.requirements if word[0] == "-"
    ]
    return InstallStep(
        "sys", (*lines, *runtime_pins, numpy, *runtime_options, *options), paths=tuple(paths)
    )


def _undecided_numpy_lines(listed: ListedPackages) -> Iterator[str]:
    """Yields the NumPy requirements whose markers only the installer can evaluate.

    These are the listed NumPy lines, and the NumPy range that each such runtime line needs.
    """
    for name, line in listed.undecided:
        constraint, marker = split_marker(line)
        engine = engine_of_distribution(name) if name in listed.packages else None
        if name == "numpy":
            yield format_requirement(name, line)
        elif engine and (
            needed := numpy_range({engine.name: exact_release(constraint)}, None, None)
        ):
            yield f"numpy{needed}; {marker}"


def plan_installation(settings: Settings, gpus: tuple[Gpu, ...]) -> InstallPlan:
    """Chooses everything to install, or raises a SettingsConflict.

    `gpus` are the GPUs that the environment can see.
    """
    python = settings.python or PythonConfig()
    requested_python, default_python = python.version, _default_python(settings)
    if not (requested_python or settings.interpreter):
        requested_python = nearest_allowed_python(settings, default_python)
    # The version for evaluating markers. None means that a virtualenv's Python is queried later, or
    # that the Python of a user's base image is unknown.
    from_conda = python.source == "conda-forge"
    assumed_python = requested_python or (
        default_python if from_conda else launcher_of(settings).base_python(settings)
    )
    plan = _plan_for(settings, gpus, requested_python, assumed_python)
    lines = (*settings.packages.values(), *settings.constraints.values())
    if plan.python not in (None, assumed_python) and any(";" in line for line in lines):
        # The runtime needs another Python, for which the markers may evaluate differently.
        plan = _plan_for(settings, gpus, plan.python, plan.python)
    return plan


def _plan_for(
    original: Settings,
    gpus: tuple[Gpu, ...],
    requested_python: str | None,
    assumed_python: str | None,
) -> InstallPlan:
    listed = ListedPackages(original, assumed_python)
    python = (original.python or PythonConfig()).model_copy(update={"version": requested_python})
    # These settings share the dict `listed.packages`, so they see what `adopt` adds below.
    settings = original.model_copy(update={"packages": listed.packages, "python": python})
    for engine in _required_runtimes(settings):
        if not (getattr(settings, engine.name) or engine.is_compiled(settings)):
            listed.adopt(engine.distribution(settings))
    runtimes = _required_runtimes(settings)
    listed.adopt("numpy")
    compiled = [engine for engine in runtimes if engine.is_compiled(settings)]
    wheels = [engine for engine in runtimes if engine not in compiled]
    launcher = launcher_of(settings)
    if compiled:
        launcher.check_can_compile(compiled[0].name)
    cuda = plan_cuda(settings, gpus, compiling=bool(compiled))
    # A runtime's setting overrides the runtime's line in a requirements file.
    replaced = {name for engine in runtimes for name in engine.distributions}
    packages = {k: v for k, v in sorted(settings.packages.items()) if k not in replaced}
    runtime_packages = {k: v for k, v in packages.items() if k in settings.runtime.distributions}
    if runtime_packages and settings.wants_cuda and not settings.command:
        settings.runtime.check_listed_packages(settings, runtime_packages)
    releases = _releases(settings, wheels, packages, cuda)
    pinned_numpy = (
        None if WHEEL_PREFIX in packages.get("numpy", "") else packages.pop("numpy", None)
    )
    numpy = _choose_numpy(settings, releases, compiled, pinned_numpy)
    cuda_image = cuda.runtime if cuda else None
    release = _python_release(settings, releases, numpy, bool(cuda_image))
    unlisted = [e.distribution(settings) for e in runtimes if not getattr(settings, e.name)]
    if Requirement(numpy) != Requirement(format_requirement("numpy", pinned_numpy or ANY_VERSION)):
        unlisted.append(numpy)
    elif original.packages.get("numpy", "").startswith(f"{pinned_numpy};"):
        # A single NumPy line is installed as it was written, with its marker.
        numpy = lines[0] if len(lines := listed.lines("numpy")) == 1 else numpy

    installs = [_wheel_install(settings, engine, numpy, cuda) for engine in wheels]
    names = [name for name in packages if not name.startswith(CONDA_PREFIX)]
    constraints = listed.constraints(replaced)
    last = _last_layer(listed, names, installs, numpy, constraints)
    excluded = _excluded_distributions(runtimes, installs, set(packages)) if names else ()
    installs += [last] if last else []
    words = [numpy, *(word for install in installs for word in install.requirements)]
    hashes = hashes_for(settings, assumed_python, words, constraints)
    # The installer does not verify installed packages, so every layer gets the hashes.
    installs = [install.with_hashes(hashes.write_constraints_file()) for install in installs]
    conda = _conda_packages(settings, packages, release)
    builds = [engine.source_build(settings, cuda) for engine in reversed(compiled)]
    base_image_python = release if python.source in (None, "system") and not conda else None
    if python.source is None and predates_default_base_image(base_image_python):
        # The official image of this Python has an older Debian, so a comparison of Python versions
        # would also compare Debian versions. To avoid that, this Python is installed from
        # conda-forge onto the default base image.
        base_image_python = None
    runtime_indexes = (settings.release_of(engine.name).index for engine in runtimes)
    indexes, index_notes = _usable_indexes(settings)
    plan = InstallPlan(
        base=cuda_image or settings.base or default_base_image(base_image_python),
        python=release,
        python_source=python.source or "any",
        conda=tuple(conda),
        channels=tuple(dict.fromkeys([*settings.channels, "conda-forge"])),
        numpy=numpy if installs or builds or pinned_numpy or settings.in_browser else None,
        installs=tuple(installs),
        indexes=(*filter(None, runtime_indexes), *indexes),
        apt=system_packages(settings),
        cuda=cuda if cuda and cuda.is_installed else None,
        compiles=tuple(builds),
        excluded=excluded,
        releases={e.name: settings.release_of(e.name).pinned for e in compiled} | releases,
        numpy_hashes=hashes.write_constraints_file(only="numpy"),
    )
    system = [name for name in plan.apt if name not in settings.apt]
    installed, system_notes = launcher.provide_system_packages(system)
    notes = (
        *_notes(settings, wheels, cuda, builds),
        *listed.notes,
        *python_notes(original, release),
        *index_notes,
        *(hashes.notes if plan.numpy else ()),
        *system_notes,
    )
    return replace(plan, notes=notes, added=(*unlisted, *installed))


def _usable_indexes(settings: Settings) -> tuple[list[str], list[str]]:
    """Returns the indexes to pass to the build, and a note on local indexes that it cannot read."""
    is_local = launcher_of(settings).shares_local_system(settings)
    inaccessible = [url for url in settings.indexes if "file://" in url and not is_local]
    # The installer skips a missing index, but fails on a missing --find-links location.
    usable = [
        url
        for url in settings.indexes
        if not (url in inaccessible and url.startswith(FIND_LINKS_PREFIX))
    ]
    folders = ", ".join(url.removeprefix(FIND_LINKS_PREFIX) for url in inaccessible)
    return usable, [f"The build cannot see this machine's {folders}."] if inaccessible else []


def _default_python(settings: Settings) -> str:
    from_conda = settings.python and settings.python.source == "conda-forge"
    return (
        str(load_catalogue()["default_python"])
        if from_conda
        else launcher_of(settings).default_python()
    )


def _python_release(
    settings: Settings, releases: dict[str, str | None], numpy: str, has_cuda_image: bool
) -> str | None:
    if settings.interpreter:
        return None
    python, default_python = settings.python or PythonConfig(), _default_python(settings)
    release = choose_python(releases, is_numpy_1(numpy), python.version, default_python)
    # Pin Python on a CUDA image. Otherwise Python would vary with the image's Ubuntu release.
    return release or (
        minor(default_python) if has_cuda_image and python.source != "system" else None
    )
