"""Finds where a setting is written in the user's files, and says how to change it there."""

import os
from collections.abc import Sequence
from pathlib import Path

from matrix.engines import PYTHON_ENGINES
from matrix.investigate.image_pins import find_pin_in_dockerfile
from matrix.investigate.pins import location_of
from matrix.measure.server_commands import OwnCommand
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


class _UserDockerfile:
    def __init__(self, dockerfile: DockerfileConfig) -> None:
        self.file = dockerfile_path(dockerfile)
        self._context = Path(dockerfile.context or self.file.parent)
        data = self.file.read_bytes() if self.file.is_file() else b""
        self._stages = DockerfileStages(
            data.decode(errors="replace"), restore_hidden_value(dockerfile.args)
        )
        self._stage = self._stages.target_stage(dockerfile.target)

    def locations_setting(self, variable: str) -> list[SourceLocation]:
        lines = self._stages.lines_that_set(variable, self._stage) if self._stage else []
        return [SourceLocation(self.file, line) for line in lines]

    def command_locations(self) -> list[SourceLocation]:
        """Returns the last CMD or ENTRYPOINT of the stage, if the stage has one."""
        instructions = self._stage.instructions if self._stage else []
        lines = [entry.line for entry in instructions if entry.name in ("CMD", "ENTRYPOINT")]
        return [SourceLocation(self.file, line) for line in lines[-1:]]

    def pin_location(self, package: str) -> SourceLocation | None:
        if not self._stage:
            return None
        return find_pin_in_dockerfile(package, self.file, self._context, self._stages, self._stage)


class SettingOrigins:
    """Looks up one environment's settings in its Dockerfile, deployment and package files."""

    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self._deployment = deployment_of(environment.flat_settings)
        dockerfile = environment.settings.dockerfile
        self._image = _UserDockerfile(dockerfile) if dockerfile else None

    def _format_locations(self, locations: Sequence[SourceLocation]) -> str:
        def named(location: SourceLocation) -> str:
            if location.file is None:
                assert self._deployment
                return self._deployment.title
            commit = self._environment.commit
            path = commit.export.work_tree_path(location.file) if commit else location.file
            try:
                file = os.path.relpath(path, self._environment.folder)
            except ValueError:
                # On Windows, a file on another drive has no relative path.
                file = str(path)
            return f"{file}:{location.line}" if location.line else file

        return " and ".join(dict.fromkeys(map(named, locations)))

    def _is_deployed(self, key: str) -> bool:
        return bool(self._deployment and key in self._deployment.flat_settings)

    def _is_overridden(self, key: str) -> bool:
        """Returns whether the spec overrides the deployment's value, which then has no effect."""
        assert self._deployment
        return bool(self._environment.flat_settings.get(key) != self._deployment.flat_settings[key])

    def _name_in_deployment(self, key: str) -> str:
        assert self._deployment
        return self._deployment.term_for(key)

    def _written(self, key: str, value: str | None) -> str | None:
        assert self._deployment
        return self._deployment.written_value(key, None if value == "unlimited" else value)

    def _deployment_locations(self, key: str) -> list[SourceLocation]:
        assert self._deployment
        return self._deployment.locations.get(key) or [self._deployment.location]

    def _package(self, key: str) -> str | None:
        setting, _, name = key.partition(".")
        engine = PYTHON_ENGINES.get(key)
        if engine and not engine.is_compiled(self._environment.settings):
            return engine.distribution(self._environment.settings)
        return name if setting in ("packages", "overlay") else None

    def _pinned_at(self, package: str) -> str | None:
        requirement = self._environment.flat_settings.get(f"packages.{package}")
        if requirement and is_from_a_file(requirement) and getattr(requirement, "place", ""):
            return self._format_locations([location_of(package, requirement)])
        # The spec installs these packages over the versions in the image.
        if requirement or f"overlay.{package}" in self._environment.flat_settings:
            return None
        location = self._image.pin_location(package) if self._image else None
        return self._format_locations([location]) if location else None

    def _command_source(self) -> str | None:
        """Returns where the server's command is written, or None if the user gave the command."""
        if not isinstance(self._environment.flat_settings.get("server"), OwnCommand):
            return None
        if self._deployment and self._deployment.command:
            return self._format_locations(self._deployment_locations("server")[:1])
        locations = self._image.command_locations() if self._image else []
        return self._format_locations(locations) or "the image"

    def origin(self, key: str, value: str | None) -> str:
        """Returns text that gives the setting's value and where the value is set."""
        package, name = self._package(key), key.removeprefix("env.")
        if package:
            location = self._pinned_at(package)
            return f"{package} {value or 'at its newest'}" + (
                f", from {location}" if location else ""
            )
        if value is None:
            return f"no {name}"
        if key == "server":
            source = self._command_source()
            return f"the command `{value}`" + (f", set in {source}" if source else "")
        if self._is_deployed(key) and not self._is_overridden(key):
            location = self._format_locations(self._deployment_locations(key)[:1])
            if self._name_in_deployment(key) == VISIBLE_DEVICES:
                value = self._environment.flat_settings.get(f"env.{VISIBLE_DEVICES}", value)
            shown = value if top_level_setting(key) == "env" else self._written(key, value) or value
            return f"{self._name_in_deployment(key)}={shown}, set in {location}"
        is_inherited = (
            key not in self._environment.flat_settings
            and self._environment.settings.uses_user_image
        )
        return f"{name}={value}" + (", set by the image" if is_inherited and name != key else "")

    def _package_fix(self, package: str, version: str) -> str | None:
        pinned = " and ".join(format_requirements(package, version)).removesuffix(".*")
        if location := self._pinned_at(package):
            return f"Install {pinned} in {location}"
        if not self._image or f"overlay.{package}" in self._environment.flat_settings:
            return None
        return f"Add `RUN pip install '{pinned}'` to {self._image.file.name}"

    def _image_fix(self, variable: str, value: str | None) -> str | None:
        if self._image and (locations := self._image.locations_setting(variable)):
            if value is None:
                # If only the last ENV line were removed, an earlier line would set the variable.
                return f"Remove ENV {variable} from {self._format_locations(locations)}"
            return f"Set ENV {variable}={value} in {self._format_locations(locations[:1])}"
        if value is None:
            return (
                f"Remove {variable} from the image or its entrypoint, or `unset {variable}` there"
            )
        return f"Add `ENV {variable}={value}` to {self._image.file.name}" if self._image else None

    def _deployment_fix(self, key: str, value: str | None, is_unset: bool) -> str:
        term, locations = self._name_in_deployment(key), self._deployment_locations(key)
        if term == VISIBLE_DEVICES and key == "gpus":
            # Without the variable, the image's value would choose the GPUs.
            ids = (value or "none").strip("[]").removeprefix("device=")
            is_count = (value or "").isdecimal() and int(ids)
            value, is_unset = ",".join(map(str, range(int(ids)))) if is_count else ids, False
        written = self._written(key, None if is_unset else value)
        assert self._deployment
        remarks = "".join(f"; {remark}" for remark in self._deployment.fix_remarks.get(key, ()))
        if written is not None:
            return f"Set {term} to {written} in {self._format_locations(locations[:1])}{remarks}"
        if self._image and top_level_setting(key) == "env":
            locations = locations + self._image.locations_setting(term)
        return f"Remove {term} from {self._format_locations(locations)}{remarks}"

    def fix(self, key: str, value: str | None) -> str | None:
        """Returns how to give a setting this value, or None if no file of the user controls it."""
        if package := self._package(key):
            return self._package_fix(package, value) if value else None
        if key == "server" and value:
            source = self._command_source()
            return f"Start the server with `{value}`" + (f" in {source}" if source else "")
        if SETTINGS.has_trait(key, SettingTrait.LOCATION):
            return None
        is_variable, is_unset = top_level_setting(key) == "env", value in (None, "unlimited")
        if self._is_deployed(key):
            is_overridden = self._is_overridden(key)
            return None if is_overridden else self._deployment_fix(key, value, is_unset)
        if is_variable and self._environment.settings.uses_user_image:
            is_in_spec = key in self._environment.flat_settings
            if not is_in_spec and (fix := self._image_fix(key.removeprefix("env."), value)):
                return fix
        can_deploy = is_variable or SETTINGS.has_trait(key, SettingTrait.CONTAINER)
        if self._deployment and can_deploy and self._deployment.can_express(key) and not is_unset:
            return self._deployment_fix(key, value, is_unset)
        return None
