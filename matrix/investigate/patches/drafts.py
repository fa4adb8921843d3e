"""Holds the edited text of the user's files in memory. Nothing here writes to a file."""

import difflib
import re
from pathlib import Path

from matrix.errors import MatrixError
from matrix.investigate.patches.changes import CannotPatch
from matrix.spec.document import decode_text, read_limited

_BOM = "\ufeff"


def split_lines(text: str) -> list[str]:
    """Returns the lines with their endings. As in a diff, only a line feed ends a line."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def line_start(text: str, position: int) -> int:
    return text.rfind("\n", 0, position) + 1


def next_line_start(text: str, position: int) -> int:
    return text.index("\n", position) + 1


def offset_of_line(text: str, line: int) -> int:
    return sum(map(len, split_lines(text)[: line - 1]))


def splice(text: str, start: int, end: int, replacement: str = "") -> str:
    return text[:start] + replacement + text[end:]


class FileDraft:
    """One file's text. `text` always has LF line endings, a final newline and no BOM."""

    def __init__(self, path: Path, is_new: bool = False) -> None:
        self.path, self.is_new = path, is_new
        try:
            data = b"" if is_new else read_limited(path)
            self._clean = decode_text(data, path).replace("\r\n", "\n").removesuffix("\n") + "\n"
        except MatrixError as error:
            raise CannotPatch(str(error)) from error
        if "\r" in self._clean:
            raise CannotPatch(f"{path} has lines that end with CR alone, which a diff cannot edit.")
        self.original = data.decode()
        self.text = self._clean

    @property
    def edited(self) -> str:
        """The edited text, with the BOM, the line endings and the last line of the original."""
        if self.text == self._clean:
            return self.original
        if self.is_new:
            return self.text
        body = self.original.removeprefix(_BOM)
        newline = "\r\n" if 2 * body.count("\r\n") > body.count("\n") else "\n"
        has_final_newline = body.endswith("\n")
        kept = split_lines(body if has_final_newline else body + newline)
        lines = split_lines(self.text)
        matcher = difflib.SequenceMatcher(None, split_lines(self._clean), lines, autojunk=False)
        result = [line[:-1] + newline for line in lines]
        for old, new, size in matcher.get_matching_blocks():
            result[new : new + size] = kept[old : old + size]
        text = "".join(result) if has_final_newline else "".join(result).removesuffix(newline)
        return _BOM + text if self.original.startswith(_BOM) else text


class Drafts:
    """The drafts of all files that one patch changes."""

    def __init__(self) -> None:
        self._drafts: dict[Path, FileDraft] = {}
        # Side effects of the changes that the user should know of.
        self.notes: list[str] = []

    def __getitem__(self, path: Path) -> FileDraft:
        # git refuses to patch a file through a symbolic link.
        path = path.resolve()
        if path not in self._drafts:
            self._drafts[path] = FileDraft(path)
        return self._drafts[path]

    def create(self, path: Path, text: str) -> None:
        path = path.resolve()
        if path.parent.exists():
            raise CannotPatch(f"{path.parent} exists already, and its files are left alone.")
        self._drafts[path] = FileDraft(path, is_new=True)
        self._drafts[path].text = text

    def changed(self) -> list[FileDraft]:
        drafts = (draft for _, draft in sorted(self._drafts.items()))
        return [draft for draft in drafts if draft.edited != draft.original]
