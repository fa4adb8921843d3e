"""A cause in the terms of the user's own files: where it is written, and how to change it."""

import os
from collections.abc import Sequence
from pathlib import Path

from matrix.engines import PYTHON_ENGINES
from matrix.investigate.image_pins import find_pin_in_dockerfile
from matrix.investigate.pins import location_of
from matrix.provision.building.user_dockerfile import dockerfile_path
from matrix.requirements import format_requirements
from matrix.secrets import restore_hidden_value
from matrix.spec.annotated_string import is_from_a_file
from matrix.spec.container_settings import VISIBLE_DEVICES
from matrix.spec.deployments.base import SourceLocation, deployment_of
from matrix.spec.environment import Environment
from matrix.spec.flat_settings import top_level_setting
from matrix.spec.image_settings import DockerfileConfig
from matrix.spec.scripts.dockerfile_stages import DockerfileStages
from matrix.spec.settings import SETTINGS
from matrix.spec.traits import SettingTrait


class _OwnImage:
    def __init__(self, dockerfile: DockerfileConfig) -> None:
        self.file = dockerfile_path(dockerfile)
        self._context = Path(dockerfile.context or self.file.parent)
        data = self.file.read_bytes() if self.file.is_file() else b""
        self._stages = DockerfileStages(
            data.decode(errors="replace"), restore_hidden_value(dockerfile.args)
        )
        self._stage = self._stages.target_stage(dockerfile.target)

    def sets(self, variable: str) -> list[SourceLocation]:
        lines = self._stages.lines_that_set(variable, self._stage) if self._stage else []
        return [SourceLocation(self.file, line) for line in lines]

    def pins(self, package: str) -> SourceLocation | None:
        if not self._stage:
            return None
        return find_pin_in_dockerfile(package, self.file, self._context, self._stages, self._stage)


class SettingOrigins:
    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self._deployment = deployment_of(environment.leaves)
        own = environment.settings.dockerfile
        self._image = _OwnImage(own) if own else None

    def _named(self, places: Sequence[SourceLocation]) -> str:
        def named(place: SourceLocation) -> str:
            if place.file is None:
                assert self._deployment
                return self._deployment.title
            try:
                file = os.path.relpath(place.file, self._environment.folder)
            except ValueError:
                # It is on another drive.
                file = str(place.file)
            return f"{file}:{place.line}" if place.line else file

        return " and ".join(dict.fromkeys(map(named, places)))

    def _is_deployed(self, leaf: str) -> bool:
        return bool(self._deployment and leaf in self._deployment.leaves)

    def _is_overridden(self, leaf: str) -> bool:
        """A setting beside the deployment beats it, so the deployment's line has no effect."""
        assert self._deployment
        return bool(self._environment.leaves.get(leaf) != self._deployment.leaves[leaf])

    def _term(self, leaf: str) -> str:
        assert self._deployment
        setting, _, entry = leaf.partition(".")
        return (
            entry if setting == "env" else f"{self._deployment.original_key(leaf)} {entry}".strip()
        )

    def _in_deployment(self, leaf: str) -> list[SourceLocation]:
        assert self._deployment
        return self._deployment.places.get(leaf) or [SourceLocation(None)]

    def _package(self, leaf: str) -> str | None:
        setting, _, name = leaf.partition(".")
        engine = PYTHON_ENGINES.get(leaf)
        if engine and not engine.is_compiled(self._environment.settings):
            return engine.distribution(self._environment.settings)
        return name if setting in ("packages", "overlay") else None

    def _pinned_at(self, package: str) -> str | None:
        leaf = self._environment.leaves.get(f"packages.{package}")
        if leaf and is_from_a_file(leaf) and getattr(leaf, "place", ""):
            return self._named([location_of(package, leaf)])
        # The spec installs these over whatever the image has.
        if leaf or f"overlay.{package}" in self._environment.leaves:
            return None
        place = self._image.pins(package) if self._image else None
        return self._named([place]) if place else None

    def origin(self, leaf: str, value: str | None) -> str:
        """A setting with the value that it has here."""
        package, name = self._package(leaf), leaf.removeprefix("env.")
        if package:
            place = self._pinned_at(package)
            return f"{package} {value or 'at its newest'}" + (f", from {place}" if place else "")
        if value is None:
            return f"no {name}"
        if self._is_deployed(leaf) and not self._is_overridden(leaf):
            place = self._named(self._in_deployment(leaf)[:1])
            if self._term(leaf) == VISIBLE_DEVICES:
                value = self._environment.leaves.get(f"env.{VISIBLE_DEVICES}", value)
            return f"{self._term(leaf)}={value}, set in {place}"
        is_inherited = (
            leaf not in self._environment.leaves and self._environment.settings.uses_user_image
        )
        return f"{name}={value}" + (", set by the image" if is_inherited and name != leaf else "")

    def _package_fix(self, package: str, version: str) -> str | None:
        pinned = " and ".join(format_requirements(package, version)).removesuffix(".*")
        if place := self._pinned_at(package):
            return f"Install {pinned} in {place}"
        if not self._image or f"overlay.{package}" in self._environment.leaves:
            return None
        return f"Add `RUN pip install '{pinned}'` to {self._image.file.name}"

    def _image_fix(self, variable: str, value: str | None) -> str | None:
        if self._image and (places := self._image.sets(variable)):
            if value is None:
                # With only the last one gone, an earlier one would give it a value.
                return f"Remove ENV {variable} from {self._named(places)}"
            return f"Set ENV {variable}={value} in {self._named(places[:1])}"
        if value is None:
            return (
                f"Remove {variable} from the image or its entrypoint, or `unset {variable}` there"
            )
        return f"Add `ENV {variable}={value}` to {self._image.file.name}" if self._image else None

    def _deployment_fix(self, leaf: str, value: str | None, is_unset: bool) -> str:
        term, places = self._term(leaf), self._in_deployment(leaf)
        if term == VISIBLE_DEVICES and leaf == "gpus":
            # Without the variable, the image's own would choose the GPUs.
            ids = (value or "none").strip("[]").removeprefix("device=")
            is_count = (value or "").isdecimal() and int(ids)
            value, is_unset = ",".join(map(str, range(int(ids)))) if is_count else ids, False
        if not is_unset:
            return f"Set {term} to {value} in {self._named(places[:1])}"
        if self._image and top_level_setting(leaf) == "env":
            places = places + self._image.sets(term)
        return f"Remove {term} from {self._named(places)}"

    def fix(self, leaf: str, value: str | None) -> str | None:
        """How to give a setting this value. None where no file of the user's has a say in it."""
        if package := self._package(leaf):
            return self._package_fix(package, value) if value else None
        if SETTINGS.has_trait(leaf, SettingTrait.LOCATION):
            return None
        is_variable, is_unset = top_level_setting(leaf) == "env", value in (None, "unlimited")
        if self._is_deployed(leaf):
            is_overridden = self._is_overridden(leaf)
            return None if is_overridden else self._deployment_fix(leaf, value, is_unset)
        if is_variable and self._environment.settings.uses_user_image:
            has_own = leaf in self._environment.leaves
            if not has_own and (fix := self._image_fix(leaf.removeprefix("env."), value)):
                return fix
        can_deploy = is_variable or (
            SETTINGS.has_trait(leaf, SettingTrait.CONTAINER) and leaf != "seccomp"
        )
        if self._deployment and can_deploy and not is_unset:
            return f"Set {self._term(leaf)} to {value} in {self._deployment.title}"
        return None
