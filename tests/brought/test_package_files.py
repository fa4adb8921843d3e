import pytest
from packaging.requirements import Requirement

from matrix.errors import MatrixError
from matrix.investigate.why_arguments import parse_why_argument
from matrix.results.run_setup import create_run, load_stored_spec
from matrix.workload.project_spec import is_project_file, render_project_spec
from tests.brought.samples import HASH, INDEX, PACKAGE_FILES, POETRY_PROJECT, PYLOCK, PYPROJECT

SAVED = {
    "clean": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "old mac": lambda text: text.replace("\n", "\r"),
    "pasted": lambda text: f"```text\nme@box:~/gate$ cat file\n{text}```\n",
    "logged": lambda text: "".join(f"2025-03-04T10:00:00.12Z {line}" for line in text.splitlines(True)),
    "quoted": lambda text: "".join(f"> {line}" for line in text.splitlines(True)),
    "compose": lambda text: "$ docker compose logs\n" + "".join(f"app-1  | {line}" for line in text.splitlines(True)),
}  # fmt: skip
WITH_CHOICES = [name for name in PACKAGE_FILES if name.endswith((".toml", ".lock"))]


def installed(item, **variables):
    """What the installer takes from the lines that it is given."""
    linux = {"sys_platform": "linux", "python_version": "3.11", "python_full_version": "3.11.9"}
    words = [word for layer in item.build.install_plan.installs for word in layer.requirements]
    found = [Requirement(word) for word in words if word[0].isalpha()]
    holding = (one for one in found if not one.marker or one.marker.evaluate(linux | variables))
    return {f"{one.name}{one.specifier}".removesuffix(".*") for one in holding}


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("name", PACKAGE_FILES)
def test_every_format_gives_the_same_packages(planned, name, saved):
    item = planned(f"packages: {name}", {name: SAVED[saved](PACKAGE_FILES[name])})
    assert installed(item) == {"onnxruntime==1.18.1", "tqdm==4.66.5", "numpy<2"}
    assert "These packages are installed in addition to the listed ones: numpy<2." in item.notes


@pytest.mark.parametrize("name", WITH_CHOICES)
def test_extras_and_groups_are_named_and_can_be_chosen(planned, refusal, name):
    files = {name: PACKAGE_FILES[name]}
    assert "dev, images)" in planned(f"packages: {name}", files).notes[0]
    chosen = installed(planned(f"packages: {name}[Images, dev]", files))
    assert {"pillow==10.4.0", "iniconfig==2.0.0", "tqdm==4.66.5"} < chosen
    assert "Did you mean 'images'" in refusal(f"packages: {name}[image]", files)


@pytest.mark.parametrize("name", PACKAGE_FILES)
def test_a_stored_spec_builds_the_same_without_the_file(load, planned, tmp_path, name):
    from matrix.provision.plan import resolve_environments

    first = planned(f"packages: {name}", {name: PACKAGE_FILES[name]})
    (tmp_path / "run").mkdir()
    run = create_run(tmp_path / "run", load(f"packages: {name}"), [])
    (tmp_path / name).unlink()
    assert resolve_environments(load_stored_spec(run).environments)[0].build.key == first.build.key


def test_a_project_is_never_its_own_package(settings):
    found = settings("packages: pyproject.toml[all]", {"pyproject.toml": PYPROJECT}).packages
    assert found.keys() == {"onnxruntime", "tqdm", "pillow"}


def test_a_lock_with_no_project_gives_every_package(settings):
    lock = 'version = 1\n[[package]]\nname = "onnxruntime"\nversion = "1.18.1"\n'
    assert settings("packages: old.lock", {"old.lock": lock}).packages == {"onnxruntime": "1.18.1"}


@pytest.mark.parametrize("name", ["uv.lock", "pylock.toml"])
def test_a_locks_own_index_is_kept(settings, name):
    assert settings(f"packages: {name}", {name: PACKAGE_FILES[name]}).indexes == (INDEX,)


def test_a_build_that_no_index_has_is_taken_from_its_url(settings):
    lock = PYLOCK.replace(f'index = "{INDEX}"\n', "").replace("4.66.5", "4.66.5+own")
    found = settings("packages: pylock.toml", {"pylock.toml": lock}).packages
    assert found["tqdm"].strip() == f"@ {INDEX}/tqdm-4.66.5+own-py3-none-any.whl"


def test_an_old_poetry_lock_gives_the_versions_and_its_project_the_names(planned, refusal):
    releases = [("onnxruntime", "1.17.1", "*"), ("numpy", "1.24.4", ">=3.8")]
    releases += [("numpy", "1.26.4", ">=3.9"), ("sympy", "1.12.1", "*")]
    lock = "".join(
        f'[[package]]\nname = "{n}"\nversion = "{v}"\npython-versions = "{p}"\n'
        for n, v, p in releases
    )
    files = {"poetry.lock": lock + '[metadata]\ncontent-hash = "0"\n'}
    assert "Put the project's pyproject.toml beside the lock" in refusal(
        "packages: poetry.lock", files
    )
    files["pyproject.toml"] = '[tool.poetry.dependencies]\nonnxruntime = "^1.16"\n'
    recipe = planned("packages: poetry.lock", files).build.install_plan
    assert (recipe.releases, recipe.numpy) == ({"onnxruntime": "1.17.1"}, "numpy==1.26.4")
    assert {"sympy==1.12.1.*", "onnxruntime==1.17.1.*"} < set(
        recipe.files["constraints.txt"].read_text().splitlines()
    )


def test_poetrys_ranges_and_sources(settings):
    more = 'a = "^1.2"\nb = "~0.3.1"\nc = {git = "git@example.invalid:team/c.git", tag = "v1"}\n'
    project = POETRY_PROJECT.replace("tqdm =", more + 'd = {path = "../d"}\ntqdm =')
    found = settings("packages: pyproject.toml", {"pyproject.toml": project})
    assert (found.packages["a"], found.packages["b"]) == ("<2.0,>=1.2", "<0.4.0,>=0.3.1")
    assert found.packages["c"].strip() == "@ git+ssh://git@example.invalid/team/c.git@v1"
    assert "d" not in found.packages
    assert found.constraints == {"python": "<4.0,>=3.9"}


def test_uvs_sources(planned):
    project = f"""[project]
dependencies = ["torch==2.5.1", "helper>=1", "inner"]
[tool.uv.sources]
torch = {{index = "cpu", marker = "os_name == 'nt'"}}
helper = {{git = "https://example.invalid/helper", rev = "abc"}}
inner = {{workspace = true}}
[[tool.uv.index]]
name = "cpu"
url = "{INDEX}"
explicit = true
"""
    item = planned("packages: pyproject.toml", {"pyproject.toml": project})
    found = item.environment.settings
    assert found.packages.keys() == {"torch", "helper"} and found.indexes == (INDEX,)
    assert found.packages["helper"].strip() == "@ git+https://example.invalid/helper@abc"
    assert "local projects and what they require (inner)" in item.notes[0]
    assert "markers on indexes, so the indexes are tried in order (torch)" in item.notes[0]


def test_dependencies_that_setuptools_reads_from_a_file(settings, refusal):
    project = '[project]\ndynamic = ["dependencies"]\n'
    assert "computes" in refusal("packages: pyproject.toml", {"pyproject.toml": project})
    project += '[tool.setuptools.dynamic]\ndependencies = {file = ["r.in"]}\n'
    files = {"pyproject.toml": project, "r.in": "a<2"}
    assert settings("packages: pyproject.toml", files).packages == {"a": "<2"}


@pytest.mark.parametrize(
    ("line", "given"),
    [
        ("git+https://h.invalid/team/x.git#egg=helper", "helper @ git+https://h.invalid/team/x.git#egg=helper"),
        ("-e git+https://h.invalid/x@v1#egg=x", "x @ git+https://h.invalid/x@v1#egg=x"),
        ("git+https://h.invalid/team/CLIP.git@v1", "git+https://h.invalid/team/CLIP.git@v1"),
        ("https://h.invalid/team/x/archive/v-1.0.zip", "https://h.invalid/team/x/archive/v-1.0.zip"),
        ("https://h.invalid/a_b-1.0-py3-none-any.whl", "a-b @ https://h.invalid/a_b-1.0-py3-none-any.whl"),
        ("a[x] @ https://h.invalid/a.zip ; os_name=='nt'", 'a[x] @ https://h.invalid/a.zip ; os_name == "nt"'),
        ("a>=1,\\\n<2  # why \\", "a<2,>=1"),
        ("git+https://h.invalid/x.git@main  # why", "git+https://h.invalid/x.git@main"),
        ("git+ssh://git@h.invalid/x.git # why", "git+ssh://git@h.invalid/x.git"),
        ("x@git+https://h.invalid/x.git # why", "x @ git+https://h.invalid/x.git"),
        ("ruamel.yaml", "ruamel-yaml"),
        ("discord.py==2.3", "discord-py==2.3"),
    ],
)  # fmt: skip
def test_a_line_reaches_the_installer_as_pip_means_it(planned, line, given):
    recipe = planned("packages: r.txt", {"r.txt": line}).build.install_plan
    assert recipe.installs[-1].requirements[0].replace(" @", "@") == given.replace(" @", "@")
    assert ("git" in recipe.apt) == ("git+" in line)


def test_options(planned, monkeypatch):
    monkeypatch.setenv("FEED_TOKEN", "s3cr3t-value")
    text = f"""\
--extra-index-url 'https://me:${{FEED_TOKEN}}@example.invalid/simple' --pre
-f https://example.invalid/wheels.html
--no-binary=a,b
--trusted-host example.invalid
-e .
a==1 --hash {HASH}
"""
    item = planned("packages: r.txt", {"r.txt": text})
    assert item.build.install_plan.indexes == (
        "https://me:s3cr3t-value@example.invalid/simple",
        "links+https://example.invalid/wheels.html",
    )
    assert '"--prerelease=allow", "--no-binary=a", "--no-binary=b"' in item.dockerfile
    assert "s3cr3t" not in item.dockerfile + "".join(item.notes)
    assert item.notes[0] == (
        "Left out of r.txt: --trusted-host; local projects and what they require (-e .)."
    )


@pytest.mark.parametrize(
    ("text", "start"),
    [
        ("a\n--extra-index-url not-a-url", "r.txt:2: indexes:"),
        ("a\n\n--no-such-thing", "r.txt:3: this line cannot be read"),
        ("a \\\n >=1\n-i 'x", "r.txt:3: this line cannot be read"),
        ("-i https://${NOT_SET_HERE}@h.invalid", "r.txt:1: ${NOT_SET_HERE} is not set"),
        ("-r https://example.invalid/r.txt", "r.txt:1: https://example.invalid/r.txt is not fetched"),
        ("a\n--no-binary a;b", "r.txt:2: pip_options:"),
    ],
)  # fmt: skip
def test_an_error_names_the_line_of_the_file(refusal, text, start):
    assert refusal("packages: r.txt", {"r.txt": text}).startswith(start)


@pytest.mark.parametrize("name", ["uv.lock", "setup.py", "Pipfile", "Pipfile.lock", "setup.cfg"])
@pytest.mark.parametrize(
    "place",
    ["packages: {}", "overlay: [{}]", "constraints: {}", "packages.{}: latest", "apt: {}"],
)
def test_a_name_that_looks_like_a_file_is_never_a_package(refusal, name, place):
    assert name in refusal(place.format(name))
    assert name in refusal(place.format(name), {name: '{"default": {}}'})


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("r.txt", "base.txt"),
        ("e.yml", "dependencies: [base.txt]"),
        ("e.yml", "dependencies: [{pip: [base.txt]}]"),
        ("pyproject.toml", '[project]\ndependencies = ["base.txt"]'),
    ],
)
def test_nor_is_it_within_a_file(refusal, name, text):
    assert "looks like a file" in refusal(f"packages: {name}", {name: text})


@pytest.mark.parametrize("name", [*PACKAGE_FILES, "pyproject.toml[images]"])
def test_why_and_init_take_each_format(load, tmp_path, monkeypatch, name):
    load("", PACKAGE_FILES)
    monkeypatch.chdir(tmp_path)
    assert parse_why_argument(name).settings == {"launcher": "venv", "packages": name}
    assert is_project_file(name)
    text = render_project_spec(name, "builtin:stem", [], tmp_path)
    assert "tqdm" in load(text, work="").environments[0].settings.packages


def test_why_takes_no_missing_file_for_anything_else(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(MatrixError, match="is not a file or folder"):
        parse_why_argument("uv.lock:dev")


@pytest.mark.parametrize(("word", "setting"), [("shm_size", "shm"), ("mem_limit", "memory")])
def test_a_word_of_compose_suggests_its_setting(refusal, word, setting):
    assert f"Did you mean '{setting}'?" in refusal(f"{word}: 256mb")


def test_nor_is_any_file_that_lies_beside_the_spec(refusal):
    assert "deps is not in a known format of package file" in refusal(
        "packages: deps", {"deps": "a"}
    )


def test_what_only_one_system_has_is_left_out_elsewhere(planned):
    text = "onnxruntime==1.20.1\npywin32==306\npyobjc-framework-Cocoa\npkg_resources==0.0.0\n"
    item = planned("packages: r.txt", {"r.txt": text})
    assert installed(item) == {"onnxruntime==1.20.1", "numpy"}
    assert "pywin32==306" in installed(item, sys_platform="win32")
    assert "pyobjc-framework-cocoa" in installed(item, sys_platform="darwin")
    assert "anywhere but on Windows (pywin32)" in item.notes[0]


@pytest.mark.parametrize("built", ["C:/b/a_1700000000000/work", "b/a_1700000000000/work/a-1-py3-none-any.whl"])  # fmt: skip
def test_a_freeze_of_a_conda_environment_names_what_to_use(refusal, built):
    assert "conda env export" in refusal("packages: r.txt", {"r.txt": f"a @ file:///{built}"})


@pytest.mark.parametrize(
    "rows",
    [
        "  Name   Version  Build    Channel\n──────\n  numpy  1.26.4   py311_0  conda-forge",
        "numpy=1.26.4=py311_0",
        "https://example.invalid/conda-forge/linux-64/numpy-1.26.4-py311_0.conda",
    ],
)
def test_micromambas_lists(settings, rows):
    text = f'List of packages in environment: "/opt/gate"\n\n{rows}\n'
    assert settings("packages: c.txt", {"c.txt": text}).packages == {
        "conda:numpy": "=1.26.4=py311_0"
    }


def test_a_verbose_pip_list_has_a_location_for_every_package(settings):
    text = "Package Version Location Installer\n------- ------- -------- ---\na       1.2.3   /lib     pip"
    assert settings("packages: p.txt", {"p.txt": text}).packages == {"a": "1.2.3"}


def test_a_project_file_with_only_tools_says_so(refusal):
    assert "no [project]" in refusal("packages: pyproject.toml", {"pyproject.toml": "[tool.ruff]"})


def test_a_file_past_the_limit_is_refused(refusal, monkeypatch):
    monkeypatch.setattr("matrix.spec.package_files.listing.MAX_LINES", 2)
    assert refusal("packages: r.txt", {"r.txt": "a\n--pre\nb"}).startswith("r.txt:3: more than")


def test_an_included_file_may_be_named_as_on_windows(settings):
    files = {"r.txt": r"-r .\sub\base.txt", "sub/base.txt": "a<2"}
    assert settings("packages: r.txt", files).packages == {"a": "<2"}
