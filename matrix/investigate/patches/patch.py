"""Turns changes into a patch to the user's files. The files themselves are only read."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from matrix.investigate.patches.changes import (
    AddSiteCode,
    AddStartupCode,
    CannotPatch,
    DeploymentChange,
    FileChange,
    SetFlag,
    SetVariable,
    SourceChange,
)
from matrix.investigate.patches.drafts import Drafts
from matrix.investigate.patches.editor import SettingsEditor
from matrix.investigate.patches.python_script import code_that_sets_variable, edit_python
from matrix.investigate.patches.run_line import RunLineEditor
from matrix.investigate.patches.target import PatchTarget
from matrix.investigate.patches.unified_diff import FileDiff, file_diff

# These variables are read before a script's first line runs.
_READ_AT_PROCESS_START = re.compile(r"(MALLOC|LD|GLIBC|PYTHON|DYLD).*|WEB_CONCURRENCY")
_SITE_FOLDER = "python-startup"


@dataclass(frozen=True)
class Patch:
    """A unified diff, and whatever else a user must change because it is in no file."""

    # The diff's paths start from this folder.
    folder: Path
    # The new content of each changed file.
    contents: dict[Path, bytes]
    diffs: list[FileDiff]
    # The changed `docker run` line, which may hold credentials.
    run_line: str | None
    # The changes that no file of the user can hold.
    unplaced: list[DeploymentChange]
    notes: list[str]

    @property
    def diff(self) -> str:
        return "".join(diff.text for diff in self.diffs)

    @property
    def shown(self) -> str:
        """The diff for a report or a bundle, without any changed line that has a credential."""
        return "".join(diff.shown for diff in self.diffs)

    @property
    def holds_credentials(self) -> bool:
        return self.shown != self.diff

    def write(self, file: Path) -> None:
        """Writes the diff. If the diff holds a credential, only its owner can read the file."""
        file.unlink(missing_ok=True)
        file.touch(0o600 if self.holds_credentials else 0o666)
        file.write_bytes(self.diff.encode())

    def apply_command(self, file: Path) -> str:
        """Returns the command that applies the written diff, from the current folder."""
        is_here = self.folder == Path.cwd().resolve()
        words = ["git", *([] if is_here else ["-C", str(self.folder)]), "apply"]
        words += ["--unidiff-zero"] if any(diff.lacks_context for diff in self.diffs) else []
        file = file.resolve()
        is_inside = file.is_relative_to(self.folder)
        return shlex.join(
            [*words, (file.relative_to(self.folder) if is_inside else file).as_posix()]
        )


def _place(
    change: DeploymentChange, scripts: list[SettingsEditor], container: list[SettingsEditor]
) -> bool:
    """Writes a change where it takes effect. Returns False if no editor can hold the change."""
    editors = scripts + container
    if isinstance(change, SetFlag):
        return any(editor.set_flag(change) for editor in editors)
    setters = [editor for editor in editors if editor.sets_variable(change.name)]
    if editors:
        (setters + container + scripts)[0].set_variable(change.name, change.value)
    return bool(editors)


def _add_site_code(change: AddSiteCode, container: list[SettingsEditor], drafts: Drafts) -> None:
    for editor in container:
        if folder := editor.add_python_folder(_SITE_FOLDER):
            drafts.create(folder / "sitecustomize.py", change.code.strip("\n") + "\n")
            return
    raise CannotPatch("only a Compose file or a Dockerfile can add a file to the container.")


def make_patch(target: PatchTarget, changes: Sequence[FileChange]) -> Patch:
    """Returns the patch that makes all the changes. Raises CannotPatch if one is not safe."""
    drafts = Drafts()
    scripts, container = target.editors(drafts)
    in_sources: dict[Path, list[SourceChange]] = {}
    unplaced: list[DeploymentChange] = []
    variable_lines = []
    for change in changes:
        if isinstance(change, AddSiteCode):
            _add_site_code(change, container, drafts)
        elif not isinstance(change, DeploymentChange):
            in_sources.setdefault(change.file.resolve(), []).append(change)
        elif _place(change, scripts, container):
            continue
        elif (
            isinstance(change, SetVariable)
            and target.python_script
            and not _READ_AT_PROCESS_START.fullmatch(change.name)
        ):
            variable_lines.append(code_that_sets_variable(change.name, change.value))
        else:
            unplaced.append(change)
    if variable_lines and (script := target.python_script):
        startup = AddStartupCode(script, "\n".join(["import os", "", *variable_lines]))
        in_sources.setdefault(script.resolve(), []).insert(0, startup)
    for file, file_changes in in_sources.items():
        edit_python(drafts[file], file_changes)
    changed, folder = drafts.changed(), Path.cwd().resolve()
    if not all(draft.path.is_relative_to(folder) for draft in changed):
        folder = Path(os.path.commonpath([draft.path.parent for draft in changed]))
    deployment_files = {file.resolve() for file in target.deployment_files()}
    if target.dockerfile and any(draft.path not in deployment_files for draft in changed):
        drafts.notes.append("Build the image again after you apply the patch.")
    lines = (editor.line for editor in container if isinstance(editor, RunLineEditor))
    reference = target.deployment.reference if target.deployment else None
    return Patch(
        folder,
        {draft.path: draft.edited.encode() for draft in changed},
        [
            file_diff(
                draft.path.relative_to(folder).as_posix(),
                None if draft.is_new else draft.original,
                draft.edited,
            )
            for draft in changed
        ],
        next((line for line in lines if line != reference), None),
        unplaced,
        list(dict.fromkeys(drafts.notes)),
    )
