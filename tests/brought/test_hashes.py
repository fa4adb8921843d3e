"""Hashes are verified by the real installer, for the releases that they are of."""

import hashlib
import uuid
from pathlib import Path

import pytest
from packaging.markers import Marker

from matrix.errors import EnvironmentFailure
from matrix.progress import Progress
from matrix.provision.build import provision
from matrix.provision.plan import resolve_environments
from matrix.results.run_setup import create_run, load_stored_spec
from matrix.spec.package_files.hashes import locked_wheels_marker
from tests.brought.test_real_install import write_wheel
from tests.systems import private_index

WRONG = "sha256:" + "0" * 64
WHEEL = "own-1.0-py3-none-any.whl"
FORMATS = {
    "r.txt": "own==1.0 \\\r\n    --hash=sha256:" + "1" * 64 + " \\\r\n    --hash=HASH\r\n",
    "c/r.txt": "-c ../constraints.txt\nown",
    "environment.yml": "dependencies:\n- pip:\n  - -r r.txt",
    "uv.lock": 'version = 1\nrequires-python = ">=3.9"\n[[package]]\nname = "p"\nversion = "0"\nsource = { virtual = "." }\ndependencies = [{ name = "own" }]\n'
    f'[[package]]\nname = "own"\nversion = "1.0"\nsource = {{ registry = "https://pypi.org/simple" }}\nwheels = [{{ url = "https://example.invalid/{WHEEL}", hash = "HASH" }}]\n',
    "poetry.lock": f'[[package]]\nname = "own"\nversion = "1.0"\ngroups = ["main"]\nfiles = [{{file = "{WHEEL}", hash = "HASH"}}]\n[metadata]\ncontent-hash = "0"\n',
    "old/poetry.lock": f'[[package]]\nname = "own"\nversion = "1.0"\n[metadata]\ncontent-hash = "0"\n[metadata.files]\nown = [{{file = "{WHEEL}", hash = "HASH"}}]\n',
    "pylock.toml": f'lock-version = "1.0"\ncreated-by = "t"\n[[packages]]\nname = "own"\nversion = "1.0"\nwheels = [{{url = "https://example.invalid/{WHEEL}", hashes = {{sha256 = "DIGITS"}}}}]\n',
}  # fmt: skip
BESIDE = {
    "constraints.txt": "own==1.0 --hash=HASH",
    "old/pyproject.toml": '[tool.poetry]\nname = "p"\n[tool.poetry.dependencies]\nown = "*"\n',
}


def files_with(digest):
    return {
        name: text.replace("HASH", digest).replace("DIGITS", digest[7:])
        for name, text in (FORMATS | BESIDE).items()
    }


def hash_of(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


@pytest.fixture
def links(tmp_path):
    """The start of a spec that installs from a folder, and the hash of own 1.0 there."""
    for name, version in [("own", "1.0"), ("own", "2.0"), ("numpy", "2.0")]:
        write_wheel(tmp_path / "links", name, version)
    start = (
        f"launcher: venv\npip_options: --no-index\nindexes: links+{(tmp_path / 'links').as_uri()}\n"
    )
    return start, hash_of((tmp_path / "links" / WHEEL).read_bytes())


def built(spec):
    return list(provision(resolve_environments(spec.environments), Progress()).values())


def assert_refused(result, name, digest):
    assert isinstance(result, EnvironmentFailure), "it was installed"
    assert f"the file for {name}" in str(result) and "matches none of its listed hashes" in str(
        result
    )
    assert digest in str(result)


@pytest.mark.parametrize("name", [name for name in FORMATS if name != "environment.yml"])
def test_a_wrong_hash_fails_a_virtualenv_and_the_right_one_does_not(load, links, name):
    start, right = links
    [result] = built(load(f"{start}packages: {name}", files_with(right), work="command: run"))
    assert " + own==1.0" in result.log
    # The installer's cache now has the wheel.
    [result] = built(load(f"{start}packages: {name}", files_with(WRONG), work="command: run"))
    assert_refused(result, "own==1.0", right)


def test_the_pip_lines_of_a_conda_environment_keep_theirs(settings):
    found = settings("packages: environment.yml", files_with(WRONG)).hashes
    assert [line.endswith(WRONG) for line in found["environment.yml"]] == [True]


def test_a_release_that_the_matrix_varies_has_no_hash_and_the_plan_says_so(load, links):
    start, right = links
    text = f"{start}packages: r.txt\nenvironments: {{locked: {{}}, newer: {{packages.own: ==2.0}}, unchecked: {{hashes: null}}}}"
    spec = load(text, files_with(WRONG), work="command: run")
    locked, newer, unchecked = built(spec)
    assert_refused(locked, "own==1.0", right)
    assert " + own==2.0" in newer.log and " + own==1.0" in unchecked.log
    notes = [" ".join(item.notes) for item in resolve_environments(spec.environments)]
    assert (
        "the installed release: numpy." in notes[0]
        and "the installed release: numpy, own." in notes[1]
    )


def test_an_overlay_is_verified(load, links, monkeypatch, tmp_path):
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path / "links"))
    monkeypatch.setenv("UV_OFFLINE", "1")
    [result] = built(load("launcher: host\noverlay: r.txt", files_with(WRONG)))
    assert_refused(result, "own==1.0", links[1])


def test_each_layer_of_an_image_gets_them_before_it_installs(planned):
    text = f"numpy==1.26.4 --hash={WRONG}\nonnxruntime==1.20.1 --hash={WRONG}\nsix==1.16.0 --hash={WRONG}"
    item = planned("packages: r.txt\nonnxruntime: 1.21.0", {"r.txt": text})
    installs = [
        line
        for line in item.dockerfile.splitlines()
        if '"runtime"' in line or '"excluding"' in line
    ]
    assert len(installs) == 3 and all("hashes.txt" in line for line in installs)
    given = {name: path.read_text() for name, path in item.build.context.paths.items()}
    assert given["numpy-hashes.txt"] == f"numpy==1.26.4 --hash={WRONG}"
    assert "six==1.16.0" in given["hashes.txt"] and "onnxruntime" not in given["hashes.txt"]
    assert any(note.endswith("the installed release: onnxruntime.") for note in item.notes)


@pytest.mark.parametrize("setting", ["packages", pytest.param("overlay", marks=pytest.mark.slow)])
def test_a_wrong_hash_fails_an_image_and_the_right_one_does_not(load, docker, monkeypatch, setting):
    with private_index.serving() as (port, name):
        import requests

        index = f"http://{private_index.LOGIN}@127.0.0.1:{port}"
        right = hash_of(requests.get(f"{index}/{name}-1-py3-none-any.whl").content)
        text = f"indexes: {index}\nmatrix: {{{setting}: [right.txt, wrong.txt]}}"
        files = {"right.txt": f"{name}==1 --hash={right}", "wrong.txt": f"{name}==1 --hash={WRONG}"}
        good, bad = built(
            load(
                text, files, work="command: run" if setting == "packages" else "model: builtin:stem"
            )
        )
    docker.api.remove_image(good.image)
    assert_refused(bad, f"{name}==1", right)


@pytest.mark.parametrize("line", [f"links/{WHEEL}", f"own @ file:links/{WHEEL}"])
def test_a_local_wheel_is_verified_at_its_line(settings, refusal, links, line):
    assert settings("packages: r.txt", {"r.txt": f"{line} --hash={links[1]}"}).wheels
    said = refusal("packages: r.txt", {"r.txt": f"six\n{line} --hash={WRONG}"})
    assert said.startswith(f"r.txt:2: {WHEEL} does not match its hash")


def test_a_url_is_verified(load, links, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    with private_index.serving() as (port, name):
        url = f"http://{private_index.LOGIN}@127.0.0.1:{port}/{name}-1-py3-none-any.whl"
        text = links[0].replace("pip_options: --no-index\n", "") + "packages: r.txt"
        [result] = built(load(text, {"r.txt": f"{url} --hash={WRONG}"}, work="command: run"))
    assert_refused(result, f"{name} @ ", "sha256:")


@pytest.mark.parametrize(
    ("line", "said"),
    [
        (f"own>=1 --hash={WRONG}", "a hash needs one exact version"),
        (f"own==1.* --hash={WRONG}", "a hash needs one exact version"),
        (f"own @ git+https://example.invalid/own --hash={WRONG}", "or an archive's URL"),
        (f"https://example.invalid/archive/v1.zip --hash={WRONG}", "needs the package's name"),
        (f"own==1 --hash={WRONG[:-1]}", "may have been cut short"),
        (f"--hash={WRONG}", "belongs to no requirement"),
    ],
)
def test_a_hash_that_cannot_be_verified_is_refused(refusal, line, said):
    found = refusal("packages: r.txt", {"r.txt": f"six==1\n{line}"})
    assert found.startswith("r.txt:2: ") and said in found


@pytest.mark.parametrize(
    ("tags", "holds"),
    [
        (["py2.py3-none-any"], True),
        (["cp311-cp311-manylinux_2_17_x86_64.manylinux2014_x86_64", "cp312-cp312-win_amd64"], True),
        (["cp37-abi3-manylinux1_x86_64"], True),
        (["py3-none-linux_x86_64"], True),
        (["cp312-cp312-manylinux_2_28_x86_64", "cp311-cp311-win_amd64"], False),
        (["cp311-cp311-manylinux_2_28_aarch64", "cp311-cp311-macosx_11_0_universal2"], False),
        (["cp311-cp311-musllinux_1_2_x86_64", "pp311-pypy311_pp73-manylinux_2_28_x86_64"], False),
    ],
)
def test_a_locks_hashes_hold_where_it_has_a_wheel(tags, holds):
    marker = locked_wheels_marker(["a-1.tar.gz", *(f"a-1-{tag}.whl" for tag in tags)])
    here = {"python_version": "3.11", "sys_platform": "linux", "platform_machine": "x86_64"}
    assert (marker == "" or bool(marker and Marker(marker).evaluate(here))) == holds


def test_hashes_are_stored_once_and_are_no_difference(load, tmp_path):
    def listing(release):
        digests = (f" --hash=sha256:{uuid.uuid4().hex * 2}" for _ in range(1000))
        return f"own=={release}{''.join(digests)}"

    text = "matrix: {packages: [a.txt, b.txt], threads: [1, 2, 3, 4]}"
    spec = load(text, {"a.txt": listing("1.0.0"), "b.txt": listing("2.0.0")})
    assert spec.environments[0].name == "packages.own=1.0.0,threads=1"
    (tmp_path / "run").mkdir()
    run = create_run(tmp_path / "run", spec, [])
    assert "hash" not in Path(run.folder, "run.json").read_text().replace(str(tmp_path), "")
    assert Path(run.folder, "spec.yaml").read_text().count("--hash") == 2000
    stored = load_stored_spec(run).environments
    assert [e.settings.hashes for e in stored] == [e.settings.hashes for e in spec.environments]
