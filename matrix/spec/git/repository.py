"""Reads a git repository with commands that change nothing and run none of the user's hooks."""

import contextlib
import functools
import os
import shutil
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from matrix.errors import MatrixError, did_you_mean
from matrix.file_caches import cached_for_run

SHORT_ID_LENGTH = 10
_FETCH_HISTORY = "This clone is shallow, so run `git fetch --unshallow --tags` first."
# Even a command that only reads could start a file monitor, or fetch a partial clone's objects.
_OPTIONS = (
    *("--no-optional-locks", "--literal-pathspecs", "-c", "core.fsmonitor=false"),
    *("-c", "protocol.allow=never", "-c", "core.quotePath=false"),
)
# A git hook that starts matrix sets these variables, which would select another repository.
_LOCATION_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
_CHUNK_BYTES = 2**20


def short_id(commit: str) -> str:
    return commit[:SHORT_ID_LENGTH]


@dataclass(frozen=True)
class TreeEntry:
    """A file, a symbolic link or a submodule of a commit."""

    path: str
    mode: str
    object_id: str

    @property
    def is_link(self) -> bool:
        return self.mode == "120000"

    @property
    def is_submodule(self) -> bool:
        return self.mode == "160000"


def _start_git(folder: Path, *arguments: str) -> subprocess.Popen[bytes]:
    if not (git := shutil.which("git")):
        raise MatrixError("the git command was not found. Install git, or add it to PATH.")
    variables = {k: v for k, v in os.environ.items() if k not in _LOCATION_VARIABLES}
    return subprocess.Popen(
        [git, *_OPTIONS, "-C", str(folder), *arguments],
        env=variables | {"GIT_NO_LAZY_FETCH": "1", "LC_ALL": "C"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )


@dataclass(frozen=True)
class Repository:
    """A git repository, identified by the top folder of its work tree."""

    root: Path

    def _output(self, *arguments: str, may_fail: bool = False) -> str:
        with _start_git(self.root, *arguments) as process:
            output, errors = process.communicate()
        if process.returncode and not may_fail:
            reason = errors.decode(errors="replace").strip().rpartition("\n")[2]
            raise MatrixError(f"git cannot read {self.root}: {reason}. Run `git fsck` there.")
        return "" if process.returncode else os.fsdecode(output)

    @property
    def is_shallow(self) -> bool:
        return self._output("rev-parse", "--is-shallow-repository").strip() == "true"

    @functools.cached_property
    def lfs_folder(self) -> Path:
        """The folder in which Git LFS keeps the large files that it has downloaded."""
        return self.root / self._output("rev-parse", "--git-common-dir").strip() / "lfs/objects"

    def find_commit(self, ref: str) -> str | None:
        """Returns the full id of the commit that a ref names, or None."""
        if not ref or ref.startswith(("-", "^")) or not ref.isprintable():
            return None
        found = self._output("rev-parse", "--verify", "--quiet", f"{ref}^{{commit}}", may_fail=True)
        return found.strip() or None

    def commit_of(self, ref: str) -> str:
        """Returns the full id of the commit that a ref names, or raises a MatrixError."""
        if commit := self.find_commit(ref):
            return commit
        if not ref or ref.startswith("-"):
            raise MatrixError(f"'{ref}' is not a ref. Name a commit, a tag or a branch.")
        names = self._output("for-each-ref", "--format=%(refname:short)").split()
        hint = _FETCH_HISTORY if self.is_shallow else did_you_mean(ref, names)
        raise MatrixError(
            f"the repository {self.root} has no commit, tag or branch '{ref}'. "
            + (hint or "Check the name, or run `git fetch --tags`.")
        )

    def is_ancestor(self, older: str, newer: str) -> bool:
        """Returns whether `newer` has `older` in its history. Both are full commit ids."""
        return self._output("merge-base", older, newer, may_fail=True).strip() == older

    def commits_between(self, good: str, bad: str) -> dict[str, list[str]]:
        """Returns the parents of each commit that `bad` has and `good` lacks, oldest first."""
        old, new = self.commit_of(good), self.commit_of(bad)
        if old == new:
            raise MatrixError(f"{good} and {bad} are the same commit. Name two commits.")
        lines = self._output("rev-list", "--topo-order", "--reverse", "--parents", new, f"^{old}")
        parents = {commit: rest for commit, *rest in map(str.split, lines.splitlines())}
        if not parents:
            raise MatrixError(
                f"{bad} is older than {good}. Write the older commit first: {bad}..{good}."
            )
        if not all(parents.values()) and self.is_shallow:
            raise MatrixError(f"commits between {good} and {bad} are missing. {_FETCH_HISTORY}")
        if not self._output("merge-base", old, new, may_fail=True):
            raise MatrixError(
                f"{good} and {bad} have no common ancestor. Name two commits of one history."
            )
        return parents

    def date_and_subject(self, commit: str) -> tuple[str, str]:
        """Returns a commit's date as YYYY-MM-DD, and the first line of its message."""
        text = self._output("rev-list", "-1", "--encoding=UTF-8", "--format=%cI %s", commit, "--")
        date, _, subject = text.partition("\n")[2].strip().partition(" ")
        return date[: len("YYYY-MM-DD")], subject

    def tree(self, commit: str) -> list[TreeEntry]:
        entries = []
        for line in filter(None, self._output("ls-tree", "-rz", "--full-tree", commit).split("\0")):
            details, _, path = line.partition("\t")
            mode, _, object_id = details.split()
            if {"", ".", "..", ".git"} & set(path.lower().replace("\\", "/").split("/")):
                raise MatrixError(f"commit {short_id(commit)} has the unsafe path {path!r}.")
            entries.append(TreeEntry(path, mode, object_id))
        return entries

    def untracked_paths(self) -> list[str]:
        """Returns what is not in the index, even if it is ignored. A folder ends with a slash."""
        listed = self._output("ls-files", "-z", "--others", "--directory")
        return list(filter(None, listed.split("\0")))

    def changed_paths(self, old: str, new: str) -> list[str]:
        listed = self._output("diff-tree", "-r", "-z", "--name-only", old, new)
        return list(filter(None, listed.split("\0")))

    def diff(self, old: str, new: str, path: str) -> str:
        """Returns the unified diff of one file."""
        return self._output(
            "diff-tree", "-r", "-p", "--no-ext-diff", "--no-textconv", old, new, "--", path
        )

    def read_file(self, commit: str, path: str) -> str:
        """Returns the text of a file at a commit, or an empty string if the commit lacks it."""
        return self._output("cat-file", "blob", f"{commit}:{path}", may_fail=True)

    @contextlib.contextmanager
    def object_reader(self) -> Iterator[Callable[[TreeEntry, IO[bytes]], None]]:
        """Yields a function that copies an entry's content, unfiltered, into an open file."""
        with _start_git(self.root, "cat-file", "--batch") as process:

            def copy(entry: TreeEntry, target: IO[bytes]) -> None:
                assert process.stdin and process.stdout
                process.stdin.write(f"{entry.object_id}\n".encode())
                process.stdin.flush()
                header = process.stdout.readline().split()
                left = int(header[2]) if header[2:] else -1
                while left > 0 and (chunk := process.stdout.read(min(left, _CHUNK_BYTES))):
                    left -= target.write(chunk)
                if left:
                    raise MatrixError(
                        f"the repository {self.root} lacks the content of {entry.path}. If it is "
                        "a partial clone, clone it again without --filter."
                    )
                process.stdout.readline()

            yield copy


@cached_for_run
def repository_of(folder: Path) -> Repository:
    """Returns the repository that holds a folder."""
    with _start_git(folder, "rev-parse", "--show-toplevel") as process:
        output, errors = process.communicate()
    if not process.returncode:
        return Repository(Path(os.fsdecode(output).removesuffix("\n")).resolve())
    reason = errors.decode(errors="replace").strip().partition("\n")[0].removeprefix("fatal: ")
    if reason.startswith("not a git repository"):
        raise MatrixError(
            f"{folder} is not in a git repository. Run matrix in your program's repository."
        )
    raise MatrixError(f"git cannot read {folder}: {reason}. Check that `git status` works there.")
