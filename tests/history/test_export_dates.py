"""Tools that trust a file's size and date must see that a commit has changed the file."""

from matrix.spec.git.commit_settings import commit_files


def test_two_versions_of_one_size_have_different_dates(project):
    # With equal dates, BuildKit would copy the first version into the second commit's image.
    commits = [project.commit({"app.py": f"THREADS = {count}"}) for count in (1, 8)]
    exports = (commit_files({"git": commit}, project.folder).export for commit in commits)
    old, new = ((export.folder / "app.py").stat() for export in exports)
    assert old.st_size == new.st_size
    assert old.st_mtime != new.st_mtime
