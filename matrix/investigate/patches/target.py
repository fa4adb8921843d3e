"""Finds the files of the user that control an environment."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from matrix.investigate.copied_files import CopiedFiles, path_in_image
from matrix.investigate.patches.compose import ComposeEditor
from matrix.investigate.patches.dockerfile import DockerfileEditor
from matrix.investigate.patches.drafts import Drafts, FileDraft
from matrix.investigate.patches.editor import SettingsEditor
from matrix.investigate.patches.manifest import ManifestEditor
from matrix.investigate.patches.run_line import RunLineEditor
from matrix.investigate.patches.shell_script import ShellScriptEditor
from matrix.provision.building.user_dockerfile import dockerfile_path
from matrix.spec.deployments.base import Deployment, deployment_of
from matrix.spec.environment import Environment
from matrix.spec.image_settings import DockerfileConfig
from matrix.spec.scripts import dockerfile
from matrix.spec.scripts.script import ParsedScript, ScriptSyntaxError
from matrix.workload.program_folder import script_path

_SHELL_SHEBANG = re.compile(rb"#!\s*\S*/(env\s+(-S\s+)?)?(ba|da|a|k|z)?sh(\s|$)")
# The editor for each kind of deployment. An existing container has nothing to edit.
DEPLOYMENT_EDITORS: dict[str, Callable[[Drafts, Deployment], SettingsEditor]] = {
    "compose": ComposeEditor,
    "kubernetes": ManifestEditor,
    "docker_run": lambda _, deployment: RunLineEditor(deployment.reference),
}


def _context_of(config: DockerfileConfig) -> Path:
    return Path(config.context or dockerfile_path(config).parent)


@dataclass
class PatchTarget:
    """The files that a patch may change for one environment."""

    deployment: Deployment | None = None
    dockerfile: DockerfileConfig | None = None
    # The folder of the program on this machine.
    program_folder: Path | None = None
    # The shell scripts that start the program, the innermost first.
    shell_scripts: list[Path] = field(default_factory=list)
    # The Python file that runs first. It gets the variables that no other file can hold.
    python_script: Path | None = None

    @classmethod
    def of(cls, environment: Environment) -> "PatchTarget":
        settings, program = environment.settings, environment.settings.program
        target = cls(deployment_of(environment.flat_settings), settings.dockerfile)
        if settings.application:
            target.program_folder = Path(settings.application.folder)
        if program:
            script = Path(script_path(program))
            target.python_script = script if script.is_file() else None
        server_command = settings.server.run if settings.server else ()
        target._add_shell_scripts(server_command or target._command())
        return target

    def _command(self) -> list[str]:
        words = list(self.deployment.command) if self.deployment else []
        return (self._image.command_words() if self._image else []) + words

    @property
    def _image(self) -> DockerfileEditor | None:
        config = self.dockerfile
        return DockerfileEditor(FileDraft(dockerfile_path(config)), config) if config else None

    def _add_shell_scripts(self, command: Sequence[str]) -> None:
        """Adds the shell scripts of the user that a command names."""
        for word in " ".join(command).split():
            file = self.source_of(word) or self.source_of(f"/usr/local/bin/{word}")
            if file and file not in self.shell_scripts:
                with file.open("rb") as script:
                    first_line = script.readline(200).rstrip()
                if file.suffix == ".sh" or _SHELL_SHEBANG.match(first_line):
                    self.shell_scripts.insert(0, file)

    def source_of(self, path: str) -> Path | None:
        """Returns the user's file that the program sees at a path, or None if there is none.

        A relative path starts from the program's working folder.
        """
        copies, script = CopiedFiles(Path()), ParsedScript()
        if self._image and self.dockerfile:
            copies = CopiedFiles(_context_of(self.dockerfile))
            for step in self._image.instructions():
                try:
                    if step.name in ("COPY", "ADD"):
                        copies.copy(step, script)
                    elif step.name != "RUN":
                        dockerfile.apply_instruction(step, script, {})
                except ScriptSyntaxError:
                    continue
        settings = self.deployment.flat_settings if self.deployment else {}
        inside = path_in_image(settings.get("workdir", script.folder), path)
        for key in sorted(settings, reverse=True):
            mount = key.removeprefix("mounts.")
            if self.deployment and mount != key and f"{inside}/".startswith(f"{mount}/"):
                file = self.deployment.folder / settings[key] / inside[len(mount) + 1 :]
                return file if os.path.isfile(file) else None
        if copied := copies.source_of(inside):
            return copied
        if self.program_folder and os.path.isfile(file := self.program_folder / path):
            return file if file.resolve().is_relative_to(self.program_folder.resolve()) else None
        return None

    def deployment_files(self) -> list[Path]:
        """Returns the Compose files or the manifest."""
        if not self.deployment:
            return []
        place = self.deployment.location
        return [*self.deployment.files, *([place.file] if place and place.file else [])]

    def folders(self) -> list[Path]:
        """Returns the folders that a copy needs in order to be built and run."""
        folders = [file.parent for file in self.deployment_files()]
        if self.dockerfile:
            folders += [_context_of(self.dockerfile), dockerfile_path(self.dockerfile).parent]
        return folders + ([self.program_folder] if self.program_folder else [])

    def editors(self, drafts: Drafts) -> tuple[list[SettingsEditor], list[SettingsEditor]]:
        """Returns the editors of the shell scripts, and those of the deployment and the image."""
        container: list[SettingsEditor] = []
        if self.deployment and (create := DEPLOYMENT_EDITORS.get(self.deployment.format)):
            container.append(create(drafts, self.deployment))
        if config := self.dockerfile:
            container.append(DockerfileEditor(drafts[dockerfile_path(config)], config))
        return [ShellScriptEditor(drafts[file]) for file in self.shell_scripts], container
