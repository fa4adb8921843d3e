"""`git: REF` runs that commit's files and requirements, and leaves the repository alone."""

import hashlib
import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from matrix.errors import MatrixError
from matrix.investigate.why import why_spec
from matrix.provision.plan import resolve_environments
from matrix.results.run_setup import create_run, load_stored_spec
from matrix.spec.document import as_document
from matrix.spec.load import parse_spec
from matrix.workload.commit_imports import commit_import_folders

APP = {"app.py": "print(1)"}
PYPROJECT = '[project]\nname = "tool"\nversion = "1.2"\n[project.scripts]\nrun-tool = "tool:main"'


def spec_of(document, launcher="venv"):
    document = as_document({"program": "python app.py", **document}, "")
    return parse_spec(document, Path("spec.yaml"), lambda: launcher)


def at(ref, launcher="venv", **settings):
    return spec_of({"git": ref, **settings}, launcher).environments[0]


def folder_at(ref):
    return Path(at(ref).settings.program.folder)


def test_an_axis_is_named_by_refs_shares_builds_and_is_stored_by_commit(project):
    first = project.commit({**APP, "requirements.txt": "six==1.15.0"}, tag="v1")
    project.commit({"app.py": "print(2)"}, tag="v2")
    last = project.commit({"requirements.txt": "six==1.16.0"})
    spec = spec_of({"matrix": {"git": ["v1", "v2", "main"]}})
    assert [own.name for own in spec.environments] == ["git=v1", "git=v2", "git=main"]
    builds = [own.build for own in resolve_environments(spec.environments)]
    assert builds[0] is builds[1] is not builds[2]
    run = create_run(project.folder / "runs/one", spec, [])
    project.commit({"requirements.txt": "six==1.17.0"})
    stored = load_stored_spec(run).environments
    assert (stored[0].settings.git, stored[2].settings.git) == (first, last)
    assert [own.settings for own in stored] == [own.settings for own in spec.environments]
    assert "1.16.0" in stored[2].settings.packages["six"]


def test_the_commit_wins_over_the_work_tree_and_untracked_files_are_added(project):
    attributes = {".gitattributes": "app.py export-ignore filter=spy", ".gitignore": "*.onnx"}
    project.commit({**APP, **attributes, "was_tracked": "old"}, tag="v1")
    project.git("rm", "-q", "was_tracked")
    project.commit({"later.py": ""})
    project.write({"app.py": "edited", "was_tracked": "new", "m/det.onnx": "m", "in.png": "i"})
    project.write({".venv/pyvenv.cfg": "", "requirements.txt": "six", "fast.so": ""})
    (project.folder / "results").mkdir()
    for key in ("filter.spy.smudge", "filter.spy.clean", "core.fsmonitor"):
        project.git("config", key, f"touch {project.folder}/ran")
    before = project.state()
    environment = at("v1")
    folder = Path(environment.settings.program.folder)
    found = {name: (folder / name).read_text() for name in ("app.py", "was_tracked", "m/det.onnx")}
    assert found == {"app.py": "print(1)", "was_tracked": "old", "m/det.onnx": "m"}
    assert (folder / "results").is_dir() and (folder / "in.png").is_file()
    assert not (folder / "later.py").exists() and not (folder / ".venv").exists()
    assert environment.settings.launcher == "host"
    assert "the work tree's fast.so" in resolve_environments([environment])[0].notes[0]
    assert project.state() == before


def test_an_export_that_a_program_changed_is_written_again(project, new_process):
    project.commit(APP)
    (folder_at("HEAD") / "app.py").write_text("changed")
    new_process()
    assert (folder_at("HEAD") / "app.py").read_text() == "print(1)"


def test_links_submodules_and_large_files_are_the_commits(project, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside")
    library = project.another(outside / "library")
    library.commit({"lib.py": "old"})
    project.git("submodule", "add", "-q", library.folder, "library")
    (outside / "data").write_text("outside")
    os.symlink(os.path.relpath(outside / "data"), "leaves")
    os.symlink(project.folder / "app.py", "absolute")
    project.git("add", "leaves", "absolute")
    name = hashlib.sha256(b"weights").hexdigest()
    project.write({f".git/lfs/objects/{name[:2]}/{name[2:4]}/{name}": "weights"})
    pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize 7\n".format
    project.commit({**APP, "here.bin": pointer(name), "absent.bin": pointer("0" * 64)})
    project.write({"app.py": "edited", "library/lib.py": "edited"})
    names = ("leaves", "absolute", "library/lib.py", "here.bin")
    texts = [(folder_at("HEAD") / name).read_text() for name in names]
    assert texts == ["outside", "print(1)", "old", "weights"]
    assert "has not downloaded absent.bin" in resolve_environments([at("HEAD")])[0].notes[0]


def test_a_subfolder_and_absolute_paths_lead_to_the_commit(project, monkeypatch):
    project.commit({"ocr/app.py": "old", "ocr/in.txt": "old", "requirements.txt": "six"})
    project.write({"ocr/app.py": "edited", "ocr/in.txt": "edited"})
    monkeypatch.chdir("ocr")
    line = f"python {project.folder}/ocr/app.py --in={project.folder}/ocr/in.txt"
    settings = at("HEAD", program=line).settings
    assert Path(settings.program.folder).name == "ocr" and "six" in settings.packages
    paths = (word.removeprefix("--in=") for word in settings.program.run[1:])
    assert [Path(path).read_text() for path in paths] == ["old", "old"]


def test_the_dockerfile_is_used_with_a_daemon_and_the_requirements_without(project):
    project.commit({**APP, "Dockerfile": "FROM old", "requirements.txt": "six"})
    project.write({"Dockerfile": "FROM edited"})
    assert Path(at("HEAD", "docker").settings.dockerfile.path).read_text() == "FROM old"
    assert "six" in at("HEAD", "venv").settings.packages
    in_image = at("HEAD", "docker", image="mine").settings
    assert in_image.program.use_folder and not in_image.dockerfile


def test_a_compose_file_mounts_the_commit_and_not_the_work_tree(project):
    project.commit(APP)
    project.write({"compose.yaml": "services: {a: {image: mine, volumes: ['.:/app']}}"})
    settings = at("HEAD", "docker", compose="compose.yaml").settings
    assert settings.mounts == {"/app": settings.program.folder} != {"/app": str(project.folder)}


def run_with_imports(environment, *words):
    python = environment.settings.python_command
    path = os.pathsep.join(commit_import_folders(environment, python, None))
    options = {"cwd": environment.settings.program.folder, "env": {"PYTHONPATH": path}}
    return subprocess.run([*python, *words], capture_output=True, text=True, **options)


def test_an_editable_install_does_not_lead_to_the_work_tree(project):
    project.commit({"app.py": "import tool", "lib/tool.py": "print('old')"}, tag="v1")
    project.commit({"lib/tool.py": "print('new')", "lib/added.py": ""})
    venv.create(".venv", symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": ".venv"}))
    (packages / "tool.pth").write_text(str(project.folder / "lib"))
    environment = at("v1")
    assert environment.settings.interpreter == (str(project.folder / ".venv/bin/python"),)
    assert run_with_imports(environment, "app.py").stdout == "old\n"
    assert "No module named 'added'" in run_with_imports(environment, "-c", "import added").stderr


def test_a_console_script_of_a_src_layout_runs_with_its_metadata(project):
    code = "from importlib.metadata import version\ndef main(): print(version('tool'))"
    project.commit({"pyproject.toml": PYPROJECT, "src/tool/__init__.py": code})
    project.write({".venv/pyvenv.cfg": "", ".venv/bin/run-tool": "the work tree's"})
    environment = at("HEAD", program=".venv/bin/run-tool", interpreter=sys.executable)
    assert run_with_imports(environment, *environment.settings.program.run[1:]).stdout == "1.2\n"


@pytest.mark.parametrize(
    ("ref", "message"),
    [
        ("v1.O", "no commit, tag or branch 'v1.O'. Did you mean 'v1.0'"),
        ("--output=x", "is not a ref"),
        ("", "is not a ref"),
        ("HEAD:app.py", "no commit, tag or branch"),
    ],
)
def test_a_bad_ref_is_refused(project, ref, message):
    project.commit(APP, tag="v1.0")
    with pytest.raises(MatrixError, match=message):
        why_spec("git:HEAD", f"git:{ref}", {"program": "python app.py"}, lambda: "venv")


def test_a_missing_repository_or_git_is_named(project, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("plain"))
    with pytest.raises(MatrixError, match="is not in a git repository"):
        at("HEAD")
    monkeypatch.setenv("PATH", "")
    with pytest.raises(MatrixError, match="Install git"):
        at("HEAD")


def test_a_script_that_was_committed_later_is_named_with_the_commit(project):
    first = project.commit({"other.py": ""})
    project.commit(APP)
    with pytest.raises(MatrixError, match=f"program: {first[:10]}:app.py does not exist"):
        at(first)
