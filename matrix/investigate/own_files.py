"""A cause in the terms of the user's own files: where it is written, and how to change it."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from matrix.engines import PYTHON_ENGINES
from matrix.provision.building.own_dockerfile import dockerfile_path
from matrix.requirements import requirements
from matrix.spec.deployments.base import deployment_of
from matrix.spec.environment import Environment
from matrix.spec.leaves import setting_of
from matrix.spec.noted import is_from_a_file
from matrix.spec.settings import SETTINGS
from matrix.spec.traits import Trait

_LISTS_PACKAGES = r"[\w./-]+\.(?:txt|in|toml|ya?ml)\b"


def _text(path: Path) -> str:
    return path.read_text("utf-8-sig", errors="replace") if path.is_file() else ""


def _find(pattern: str, files: Iterable[Path], folder: Path) -> str | None:
    """FILE:LINE of the last line that has it, in the first file that does."""
    for path in files:
        lines = enumerate(_text(path).splitlines(), start=1)
        if found := [n for n, line in lines if re.search(pattern, re.sub(r"(^|\s)#.*", "", line))]:
            return f"{os.path.relpath(path, folder)}:{found[-1]}"
    return None


class OwnFiles:
    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self._deployment = deployment_of(environment.leaves)
        own = environment.settings.dockerfile
        self._dockerfile = [dockerfile_path(own)] if own else []
        self._context = Path(own.context or self._dockerfile[0].parent) if own else Path()

    def _is_deployed(self, leaf: str) -> bool:
        return bool(self._deployment and leaf in self._deployment.leaves)

    def _term(self, leaf: str) -> str:
        assert self._deployment
        setting, _, entry = leaf.partition(".")
        term = self._deployment.terms.get(leaf) or self._deployment.terms.get(setting, setting)
        return entry if setting == "env" else f"{term} {entry}".strip()

    def _in_deployment(self, leaf: str) -> str:
        assert self._deployment
        word = re.escape(re.split(r"[ ]|(?<=resources\.limits)\.", self._term(leaf))[-1])
        pattern = rf"(?<![\w$\{{-]){word}(?![\w-])"
        found = _find(pattern, self._deployment.files, self._environment.folder)
        return found or self._deployment.title

    def _in_image(self, variable: str) -> str | None:
        pattern = rf"(?i:^\s*ENV\s+){re.escape(variable)}\s|(?<![\w$]){re.escape(variable)}="
        return _find(pattern, self._dockerfile, self._environment.folder)

    def _package(self, leaf: str) -> str | None:
        setting, _, name = leaf.partition(".")
        engine = PYTHON_ENGINES.get(leaf)
        if engine and not engine.is_compiled(self._environment.settings):
            return engine.distribution(self._environment.settings)
        return name if setting in ("packages", "overlay") else None

    def _pinned_at(self, package: str) -> str | None:
        leaf = self._environment.leaves.get(f"packages.{package}")
        place = getattr(leaf, "place", "")
        if re.search(r":\d+$", place) and is_from_a_file(leaf):
            return os.path.relpath(place, self._environment.folder)
        named = (
            word for path in self._dockerfile for word in re.findall(_LISTS_PACKAGES, _text(path))
        )
        lists = [
            self._context / own for word in named for own in (word.lstrip("/"), Path(word).name)
        ]
        spelt = "[-_.]".join(map(re.escape, package.split("-")))
        pattern = rf"(?i)(?<![\w-]){spelt}(?![\w-])"
        return _find(pattern, [*self._dockerfile, *lists], self._environment.folder)

    def origin(self, leaf: str, value: str | None) -> str:
        """A setting with the value that it has here."""
        package, name = self._package(leaf), leaf.removeprefix("env.")
        if package:
            place = self._pinned_at(package)
            return f"{package} {value or 'at its newest'}" + (f", from {place}" if place else "")
        if value is None:
            return f"no {name}"
        if self._is_deployed(leaf):
            return f"{self._term(leaf)}={value}, set in {self._in_deployment(leaf)}"
        is_inherited = leaf not in self._environment.leaves and self._environment.settings.own_image
        return f"{name}={value}" + (", set by the image" if is_inherited and name != leaf else "")

    def _package_fix(self, package: str, version: str) -> str | None:
        pinned = " and ".join(requirements(package, version)).removesuffix(".*")
        if place := self._pinned_at(package):
            return f"Install {pinned} in {place}"
        return (
            f"Add `RUN pip install '{pinned}'` to {self._dockerfile[0].name}"
            if self._dockerfile
            else None
        )

    def _image_fix(self, variable: str, value: str | None) -> str | None:
        if place := self._in_image(variable):
            if value is None:
                return f"Remove ENV {variable} from {place}"
            return f"Set ENV {variable}={value} in {place}"
        if value is None:
            return (
                f"Remove {variable} from the image or its entrypoint, or `unset {variable}` there"
            )
        return (
            f"Add `ENV {variable}={value}` to {self._dockerfile[0].name}"
            if self._dockerfile
            else None
        )

    def fix(self, leaf: str, value: str | None) -> str | None:
        """How to give a setting this value. None where no file of the user's has a say in it."""
        if package := self._package(leaf):
            return self._package_fix(package, value) if value else None
        if SETTINGS.has(leaf, Trait.PLACE):
            return None
        is_variable, is_unset = setting_of(leaf) == "env", value in (None, "unlimited")
        if self._is_deployed(leaf):
            term, place = self._term(leaf), self._in_deployment(leaf)
            return (
                f"Remove {term} from {place}" if is_unset else f"Set {term} to {value} in {place}"
            )
        if is_variable and self._environment.settings.own_image:
            has_own = leaf in self._environment.leaves
            if not has_own and (fix := self._image_fix(leaf.removeprefix("env."), value)):
                return fix
        can_deploy = is_variable or (SETTINGS.has(leaf, Trait.CONTAINER) and leaf != "seccomp")
        if self._deployment and can_deploy and not is_unset:
            return f"Set {self._term(leaf)} to {value} in {self._deployment.title}"
        return None
