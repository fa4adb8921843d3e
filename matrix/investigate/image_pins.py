"""Follows a Dockerfile's install commands to the requirement that decides a version."""

import re
from collections.abc import Iterator
from pathlib import Path

from packaging.utils import canonicalize_name

from matrix.errors import MatrixError
from matrix.investigate.copied_files import CopiedFiles, copy_arguments, path_in_image
from matrix.investigate.pins import (
    PackagePin,
    package_name_pattern,
    pins_in_project,
    pins_in_requirements,
    strictest,
)
from matrix.requirements import ANY_VERSION, CONDA_PREFIX
from matrix.spec.deployments.base import SourceLocation
from matrix.spec.scripts.dockerfile_stages import DockerfileStage, DockerfileStages
from matrix.spec.scripts.dockerfile_syntax import DockerfileInstruction
from matrix.spec.scripts.script import ParsedScript, ScriptCommand

_INSTALLER = re.compile(
    r"(\w+=\S* |sudo |env |(poetry|uv) run )*(\S*/)?(python[\d.]* (-\w )*-m |\$\{\w+\} -m )?"
    r"(?P<tool>pip[\d.]*|uv pip|uv|poetry|conda|mamba|micromamba)( env)?( -\S+)* "
    r"(?P<action>install|sync|wheel|create|update|uninstall|remove)( |$)"
)
_REQUIREMENT = re.compile(r"(?:\S+::)?(\w[\w.-]*)\s*(?:\[[^]]*\])?\s*([<>=!~@;].*)?")
_REQUIREMENT_FILE_OPTIONS = (
    "-r",
    "--requirement",
    "--requirements",
    "-c",
    "--constraint",
    "--constraints",
)
# The value of these options may look like a package name.
_OPTIONS_WITH_VALUE = (
    *("-t", "--target", "--prefix", "--root", "--src", "-f", "--find-links", "-i", "--index-url"),
    *("--extra-index-url", "--no-binary", "--only-binary", "-w", "--wheel-dir", "--cache-dir"),
    *("--python", "-p", "-n", "--name", "--channel", "--file", "--trusted-host"),
)
_UPGRADE_OPTIONS = {
    "-U",
    "--upgrade",
    "--force-reinstall",
    "--reinstall",
    "-I",
    "--ignore-installed",
}
# Copying from a stage installs packages only if the path matches. A copied model installs nothing.
_PACKAGE_FOLDER = re.compile(
    r"env|-packages|conda|wheel|\.whl|\.local|/install|^/usr(/local)?(/lib(/python[\d.]*)?)?/?$|^/$"
)


def _arguments(words: list[str]) -> Iterator[tuple[str, str]]:
    """Yields (option, value) pairs. The option is empty for a positional argument."""
    rest = iter(words)
    for word in rest:
        if word in (*_REQUIREMENT_FILE_OPTIONS, *_OPTIONS_WITH_VALUE):
            yield word, next(rest, "")
        elif match := re.fullmatch(r"(--[\w-]+)=(.*)|(-[rc])(.+)", word):
            yield match[1] or match[3], match[2] or match[4] or ""
        elif not word.startswith("-"):
            yield "", word


def _line_of(word: str, package: str, step: DockerfileInstruction, command: ScriptCommand) -> int:
    """Returns the number of the line that has the word, or else of the command's first line."""
    lines = [(number, text) for number, text in step.lines + step.body if number >= command.line]
    named = [
        (number, text)
        for number, text in lines
        if package_name_pattern(package).search(text.partition(" #")[0])
    ]
    with_word = [(number, text) for number, text in named if word in text]
    return next(
        (matches[0][0] for matches in (named, with_word) if len(matches) == 1), command.line
    )


class _PinTracer:
    def __init__(self, package: str, file: Path, context: Path, stages: DockerfileStages) -> None:
        self._package, self._file, self._context, self._stages = package, file, context, stages
        self._pin_by_stage: dict[int, PackagePin | None] = {}

    def pin(self, stage: DockerfileStage) -> PackagePin | None:
        """Returns the requirement that decides the package's version at the end of a stage."""
        if id(stage) in self._pin_by_stage:
            return self._pin_by_stage[id(stage)]
        self._pin_by_stage[id(stage)] = pin = None
        script, files = ParsedScript(), CopiedFiles(self._context)
        for step in stage.instructions:
            if step.name in ("COPY", "ADD"):
                files.copy(step, script)
                origin, paths = copy_arguments(step, script)
                other = self._stages.stage_named(origin)
                if other and any(map(_PACKAGE_FOLDER.search, paths[:-1])):
                    pin = self.pin(other) or pin
            script.commands.clear()
            self._stages.apply(step, script)
            for command in script.commands:
                pin = self._pin_after(command, step, files.with_mounts(step, script), pin)
        self._pin_by_stage[id(stage)] = pin
        return pin

    def _pin_after(
        self,
        command: ScriptCommand,
        step: DockerfileInstruction,
        files: CopiedFiles,
        earlier: PackagePin | None,
    ) -> PackagePin | None:
        installer = _INSTALLER.match(" ".join(word.replace(" ", "_") for word in command.words))
        if not installer:
            return earlier
        words = command.words[len(installer[0].split()) :]
        pins = [
            PackagePin(
                SourceLocation(self._file, _line_of(word, self._package, step, command)),
                requirement,
            )
            for option, word in _arguments(words)
            if not option and (requirement := self._requirement_in(word))
        ]
        if installer["action"] in ("uninstall", "remove"):
            return None if pins else earlier
        is_certain = not command.is_conditional
        for name, is_project in self._requirement_files(
            installer["tool"], installer["action"], words
        ):
            file_pins = self._pins_in_file(
                files.source_of(path_in_image(command.folder, name)), is_project
            )
            # A requirements file that cannot be read may install another release.
            is_certain = is_certain and (file_pins is not None or is_project)
            pins += file_pins or []
        if not pins:
            is_replaced = not is_certain and not command.is_conditional
            return (
                PackagePin(SourceLocation(self._file), ANY_VERSION)
                if earlier and is_replaced
                else earlier
            )
        pin = strictest(pins)
        if earlier and pin.is_met_by(earlier) and not _UPGRADE_OPTIONS.intersection(words):
            return earlier
        # A strictness of 2 is an exact release or a URL. If the pin is not certain to decide the
        # version, the result names only the file and no line.
        is_decided = is_certain or (pin.strictness == 2 and not command.is_conditional)
        return pin if is_decided else PackagePin(SourceLocation(pin.location.file), pin.requirement)

    def _requirement_in(self, word: str) -> str | None:
        match = _REQUIREMENT.fullmatch(word)
        if match and canonicalize_name(match[1]) == self._package.removeprefix(CONDA_PREFIX):
            return match[2] or ANY_VERSION
        return None

    @staticmethod
    def _requirement_files(tool: str, action: str, words: list[str]) -> Iterator[tuple[str, bool]]:
        """Yields the files that an installer reads, and whether each has a non-pip format."""
        if tool in ("uv", "poetry"):
            yield from ((name, True) for name in ("pyproject.toml", f"{tool}.lock"))
            return
        for option, word in _arguments(words):
            if "pip" not in tool:
                if option in ("-f", "--file"):
                    yield word, True
            elif option in _REQUIREMENT_FILE_OPTIONS or (not option and action == "sync"):
                yield word, word.endswith(".toml")
            elif not option and word.startswith((".", "/")):
                yield f"{word.partition('[')[0]}/pyproject.toml", True

    def _pins_in_file(self, path: Path | None, is_project: bool) -> list[PackagePin] | None:
        read = pins_in_project if is_project else pins_in_requirements
        try:
            return list(read(self._package, path)) if path else None
        except MatrixError:
            return None


def find_pin_in_dockerfile(
    package: str, file: Path, context: Path, stages: DockerfileStages, stage: DockerfileStage
) -> SourceLocation | None:
    pin = _PinTracer(package, file, context, stages).pin(stage)
    return pin.location if pin else None
