import subprocess

import pytest

from matrix.spec.git import export, repository, untracked
from matrix.workload import commit_imports


class Project:
    """A real git repository in the folder in which the `matrix` fixture runs."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        self.git("init", "-q", "-b", "main")

    def git(self, *arguments):
        author = ("-c", "user.name=Ann Author", "-c", "user.email=ann@example.com")
        command = ["git", *author, "-c", "protocol.file.allow=always", *map(str, arguments)]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        assert not done.returncode, done.stderr
        return done.stdout.strip()

    def write(self, files):
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)

    def commit(self, files, subject="Change something", tag=None):
        self.write(files)
        self.git("add", "-f", "--", *files)
        self.git("commit", "-q", "--allow-empty", "-m", subject)
        if tag:
            self.git("tag", tag)
        return self.git("rev-parse", "HEAD")

    def state(self):
        """Every file of the work tree and of .git, with its content."""
        paths = (path for path in self.folder.rglob("*") if path.is_file())
        return {path: path.read_bytes() for path in paths if "runs" not in path.parts}

    def another(self, folder):
        return Project(folder)


def forget_repositories():
    cached = (export.export_commit, repository.repository_of, untracked.untracked_files)
    for function in (*cached, commit_imports._work_tree_imports):
        function.cache_clear()


@pytest.fixture
def new_process():
    """A function after which matrix knows no more than a new process would."""
    return forget_repositories


@pytest.fixture
def project(matrix, monkeypatch, tmp_path_factory):
    monkeypatch.setenv("MATRIX_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.chdir(matrix.folder)
    forget_repositories()
    return Project(matrix.folder)
