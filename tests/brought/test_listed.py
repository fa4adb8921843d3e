"""What listed packages come to in one environment, and what `plan` says of it."""

import functools
import http.server
import threading

import pytest
from onnx import TensorProto, helper

from matrix.investigate.candidate_causes import EnvironmentDifferences
from matrix.provision import network
from matrix.provision.overview import make_plan_overview
from matrix.provision.versions.markers import marker_variables
from matrix.requirements import conda_pin
from matrix.results.manifest import EnvironmentFingerprint
from matrix.share.pinning import pin_recorded_versions
from tests.brought.samples import REQUIREMENTS

BY_PYTHON = (
    "onnxruntime==1.16.3; python_version<'3.10'\nonnxruntime==1.20.1; python_version>='3.10'"
)
BY_PROCESSOR = "onnxruntime==1.17.1; platform_machine=='aarch64'\nonnxruntime==1.20.1; platform_machine!='aarch64'"
WINDOWS = """\
channels: [conda-forge]
dependencies:
  - libblas=3.9.0=23_win64_mkl
  - libzlib=1.3.1=h2466b09_1
  - mkl=2024.1.0=h66d3029_694
  - numpy=1.26.4=py311h0b4df5a_0
  - onnxruntime=1.18.1=py311h1a2b3c4_0_cpu
  - python=3.11.9=h631f459_0_cpython
  - pywin32=306=py311h12c1d0e_2
  - ucrt=10.0.22621.0=h57928b3_0
  - vc=14.3=h8a93ad2_20
  - pip: [pywinpty==2.0.13]
prefix: C:\\Users\\me\\miniforge3\\envs\\gate
"""
DEFAULTS = """\
channels: [defaults]
dependencies:
  - _libgcc_mutex=0.1=main
  - blas=1.0=mkl
  - ld_impl_linux-64=2.38=h1181459_1
  - numpy=1.26.4=py311h08b1b3b_0
  - numpy-base=1.26.4=py311hf175353_0
  - python=3.11.5=h955ad1f_0
variables: {OMP_NUM_THREADS: 2}
"""


@pytest.fixture
def recipe(planned):
    return lambda spec, text: (
        planned(f"{spec}\npackages: r.txt", {"r.txt": text}).build.install_plan
    )


@pytest.mark.parametrize(
    ("text", "there", "release"),
    [
        (REQUIREMENTS, {}, "1.18.1"),
        (REQUIREMENTS, {"sys_platform": "darwin"}, "1.19.2"),
        (BY_PROCESSOR, {}, "1.20.1"),
        (BY_PROCESSOR, {"platform_machine": "aarch64"}, "1.17.1"),
    ],
)
def test_markers_are_judged_for_the_target(recipe, target, text, there, release):
    target.update(there)
    assert recipe("", text).releases == {"onnxruntime": release}


def test_another_machines_processor_is_not_taken_from_this_one(settings, tmp_path):
    found = marker_variables(settings(f"machine: unix://{tmp_path}/none.sock"))
    assert found["sys_platform"] == "linux" and "platform_machine" not in found


def test_a_virtualenvs_python_is_asked(settings):
    import platform

    assert (
        marker_variables(settings("launcher: venv"))["python_full_version"]
        == platform.python_version()
    )


def test_markers_are_judged_for_the_environments_python(recipe):
    old, new = recipe("python: 3.9", BY_PYTHON), recipe("", BY_PYTHON)
    assert (old.releases["onnxruntime"], old.numpy) == ("1.16.3", "numpy<2")
    assert (new.releases["onnxruntime"], new.numpy) == ("1.20.1", "numpy")


def test_markers_follow_a_python_that_a_runtime_chose(recipe):
    found = recipe("", "opencv-python-headless==4.5.1.48\n" + BY_PYTHON.replace("1.20.1", "1.16.0"))
    assert (found.python, found.releases["onnxruntime"]) == ("3.9", "1.16.3")


def test_an_unknown_python_leaves_numpy_to_the_installer_too(recipe):
    found = recipe("base: mine", BY_PYTHON)
    assert found.python is None and found.releases == {"onnxruntime": None}
    assert 'numpy<2; python_version < "3.10"' in found.installs[-1].requirements


def test_typed_lines_keep_their_markers(planned):
    item = planned(f"packages: {BY_PYTHON.splitlines()[::-1]!r}")
    assert item.build.install_plan.releases == {"onnxruntime": "1.20.1"}


def test_a_runtime_whose_line_does_not_hold_is_added(planned):
    item = planned("packages: r.txt", {"r.txt": "onnxruntime==1.19.2; os_name=='nt'"})
    assert item.build.install_plan.installs[0].requirements[0] == "onnxruntime"
    assert item.notes == [
        "These packages are installed in addition to the listed ones: onnxruntime."
    ]


@pytest.mark.parametrize(
    ("needs", "spec", "python", "words"),
    [
        (">=3.12", "", "3.12", "Python 3.12 is chosen"),
        (">=3.8,<3.10", "", "3.9", "Python 3.9 is chosen"),
        ("==3.10.14", "", "3.10.14", "Python 3.10.14 is chosen"),
        (
            ">=3.12",
            "python: 3.10",
            "3.10",
            "require Python >=3.12, but the environment has Python 3.10",
        ),
    ],
)
def test_requires_python(planned, needs, spec, python, words):
    project = f'[project]\nrequires-python = "{needs}"\ndependencies = ["onnxruntime"]'
    item = planned(f"packages: pyproject.toml\n{spec}", {"pyproject.toml": project})
    assert item.build.install_plan.python == python and words in item.notes[0]


def test_constraints_hold_and_install_nothing(planned):
    files = {"r.txt": "-c c.txt\ntqdm", "c.txt": "onnxruntime==1.17.1\nsympy<1.13"}
    item = planned("packages: r.txt", files)
    found = item.build.install_plan
    assert (found.releases, found.numpy) == ({"onnxruntime": "1.17.1"}, "numpy<2")
    assert "sympy" not in item.dockerfile
    assert "sympy<1.13" in item.build.context.paths["constraints.txt"].read_text()
    assert (
        planned("packages: r.txt", {"c.txt": "onnxruntime==1.17.1\nsympy<1.12"}).build.key
        != item.build.key
    )


def test_a_setting_beats_a_constraint(planned):
    item = planned("constraints: c.txt\nonnxruntime: 1.20.1", {"c.txt": "onnxruntime==1.17.1"})
    assert "1.17.1" not in item.dockerfile and not item.build.install_plan.files
    assert item.notes == [
        "The constraint on onnxruntime is ignored, because another setting chooses the version of onnxruntime."
    ]


def test_a_local_wheel_is_copied_where_its_marker_holds(planned):
    wheels = [f"w/onnxruntime-1.20.1-cp311-cp311-linux_{cpu}.whl" for cpu in ("x86_64", "aarch64")]
    text = "".join(f"./{w}; platform_machine == '{w[39:-4]}'\n" for w in wheels)
    item = planned("packages: r.txt", {"r.txt": text, **dict.fromkeys(wheels, "")})
    assert list(item.build.context.paths) == [wheels[0][2:]]
    assert f'"/opt/matrix/wheels/{wheels[0][2:]}"' in item.dockerfile


@pytest.mark.parametrize(
    ("work", "kept"),
    [
        ("model: builtin:stem", "onnxruntime==1.18.1.*"),
        ("model: builtin:stem\ndevice: cuda", "onnxruntime-gpu==1.17.1.*"),
        ("program: python -m app", "onnxruntime-gpu==1.17.1.*"),
    ],
)
def test_of_two_runtimes_one_is_kept(planned, work, kept):
    files = {"r.txt": "onnxruntime==1.18.1\nonnxruntime-gpu==1.17.1"}
    item = planned("packages: r.txt", files, work=work)
    compiled = ("--compile-bytecode",) if "program" in work else ()
    assert item.build.install_plan.installs[-1].requirements == (kept, "numpy<2", *compiled)
    assert any(f"only {kept.partition('=')[0]} is installed" in note for note in item.notes)


def test_an_export_from_another_system_loses_only_what_is_of_that_system(planned, target):
    item = planned("packages: e.yml", {"e.yml": WINDOWS})
    assert item.build.install_plan.conda == (
        *("python=3.11.9", "libblas[version='*',build='*mkl']", "mkl=2024.1.0", "numpy=1.26.4"),
        "onnxruntime[version='==1.18.1',build='*cpu*']",
    )
    assert "exported on win32" in item.notes[1] and "libzlib, pywin32, ucrt, vc" in item.notes[1]
    assert item.environment.settings.packages["pywinpty"].endswith('; sys_platform == "win32"')
    target["sys_platform"] = "win32"
    assert (
        "vc[version='==14.3',build='h8a93ad2_20']"
        in planned("packages: e.yml").build.install_plan.conda
    )


def test_an_export_from_the_defaults_channel(planned):
    item = planned("packages: e.yml", {"e.yml": DEFAULTS})
    assert item.build.install_plan.conda == (
        "python=3.11",
        "libblas[version='*',build='*mkl']",
        "numpy=1.26.4",
    )
    assert item.build.install_plan.channels == ("conda-forge",)
    assert item.environment.settings.env == {"OMP_NUM_THREADS": "2"}
    assert "defaults channel" in item.notes[0] and "numpy-base" in item.notes[0]


def test_selectors_and_spaces_in_conda_packages(planned):
    text = "dependencies:\n- sel(win): pywin32\n- sel(unix): zlib 1.3.1 h4ab18f5_1"
    conda = planned("packages: e.yml", {"e.yml": text}).build.install_plan.conda
    assert conda == ("python=3.11", "zlib[version='==1.3.1',build='h4ab18f5_1']")


def test_an_explicit_conda_list(settings):
    url = "https://example.invalid/conda-forge/linux-64/ca-certificates-2024.7.4-hbcca054_0.conda"
    found = settings("packages: e.txt", {"e.txt": f"@EXPLICIT\n{url}#0f\n"})
    assert found.packages == {"conda:ca-certificates": "=2024.7.4=hbcca054_0"}


@pytest.fixture
def foreseen(load, tmp_path, monkeypatch):
    """`plan`'s notes, with an index of the test's own that has three releases."""
    (page := tmp_path / "index/onnxruntime").mkdir(parents=True)
    files = (f"onnxruntime-{v}-py3-none-any.whl" for v in ("1.17.1", "1.20.1", "1.21.0"))
    (page / "index.html").write_text("".join(f'<a href="{name}">{name}</a>' for name in files))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=page.parent)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(network, "index_urls", lambda: ([url], []))
        yield (
            lambda text, **more: (
                make_plan_overview(load(f"launcher: venv\n{text}", **more), None)
                .environments[0]
                .notes
            )
        )
        server.shutdown()


def test_plan_says_when_a_release_does_not_exist(foreseen):
    missing = ["No index has onnxruntime 1.20.7. Nearest available release: 1.20.1 or 1.21.0."]
    assert foreseen("onnxruntime: 1.20.7") == foreseen("packages: [onnxruntime==1.20.7]") == missing
    assert foreseen("onnxruntime: 1.20") == []
    # An index that knows nothing of a package may only be away.
    assert foreseen("packages: {pillow: 10.4.0}") == []


@pytest.mark.parametrize(("ir_version", "notes"), [(9, 0), (10, 1)])
def test_plan_says_when_a_release_cannot_read_the_model(foreseen, ir_version, notes):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "m", [x], [y])
    files = {"m.onnx": helper.make_model(graph, ir_version=ir_version).SerializeToString()}
    assert foreseen("onnxruntime: 1.17.1", files=files, work="model: m.onnx") == notes * [
        "onnxruntime 1.17.1 reads ONNX models up to IR version 9, and m.onnx has 10. "
        "Use 1.18 or later, or export the model with ir_version=9."
    ]


def test_plan_says_what_no_dependency_may_bring(foreseen):
    (note,) = foreseen("packages: r.txt", files={"r.txt": "onnxruntime<1.19\nnumpy<2\ntqdm"})
    assert note.startswith(
        "These packages are not installed, even if another package requires them: onnxruntime-gpu"
    )


def test_numpy_is_not_called_added_where_it_was_asked_for(planned):
    assert planned("packages: r.txt", {"r.txt": "onnxruntime==1.18.1\nnumpy<2"}).notes == []


@pytest.mark.parametrize(
    ("written", "strict"),
    [
        ("=1.26", "=1.26"),
        ("=1.26.*", " 1.26.*"),
        (">=1.*,<2", " >=1,<2"),
        ("=1.2*|1.1", " 1.2.*|==1.1"),
    ],
)
def test_condas_loose_forms_reach_the_solver_in_strict_ones(written, strict):
    assert conda_pin(written) == strict


def test_a_replay_keeps_the_build_that_was_asked_for():
    seen = EnvironmentFingerprint(
        workload="", environment="", facts={"packages.conda:libblas": "3.9.0=2_mkl"}
    )
    leaves, _ = pin_recorded_versions(
        {"launcher": "venv", "packages.conda:libblas": "=*=*mkl"}, seen, lock=True
    )
    assert leaves["packages.conda:libblas"] == "3.9.0=*mkl"


def test_a_wheel_that_no_line_names_is_noted(planned):
    (note,) = planned("wheels: [a-1-py3-none-any.whl]", {"a-1-py3-none-any.whl": ""}).notes
    assert note.startswith("These wheels are not installed")


def test_explain_suspects_the_releases_that_two_locks_gave_and_not_their_wording(load):
    files = {
        "a.txt": f"{BY_PYTHON}\ncolorama; os_name=='nt'\ntqdm==4.66.5; os_name!='nt'",
        "b.txt": "onnxruntime==1.21.0\ncolorama; sys_platform=='win32'\ntqdm==4.66.5",
    }
    pair = load("environments: {a: {packages: a.txt}, b: {packages: b.txt}}", files).environments
    facts = ({"packages.onnxruntime": v, "packages.tqdm": "4.66.5"} for v in ("1.20.1", "1.21.0"))
    seen = tuple(EnvironmentFingerprint(workload="", environment="", facts=own) for own in facts)
    found = EnvironmentDifferences(tuple(pair), seen).candidates
    assert {name: one.values for name, one in found.items()} == {
        "packages.onnxruntime": ("1.20.1", "1.21.0")
    }


@pytest.mark.parametrize("constraints", ["'git+https://h.invalid/x.git'", "{'conda:mkl': 2024}"])
def test_a_constraint_that_the_installer_cannot_take_is_refused(planned, constraints):
    assert (
        "needs the name of a pip package" in planned(f"constraints: {constraints}").build.conflict
    )


@pytest.mark.parametrize(
    ("line", "platform", "is_noted"),
    [
        ("onnxruntime_directml", "linux", True),
        ("onnxruntime-silicon", "linux", True),
        ("onnxruntime-silicon", "darwin", False),
        ("onnxruntime-silicon; sys_platform == 'darwin'", "linux", False),
    ],
)
def test_plan_says_when_a_runtime_is_for_another_system(
    foreseen, target, monkeypatch, line, platform, is_noted
):
    target["sys_platform"] = platform
    monkeypatch.setattr("matrix.provision.preflight.marker_variables", lambda _: target)
    notes = foreseen("packages: r.txt", files={"r.txt": line})
    assert any("has wheels only for" in note for note in notes) == is_noted


def test_only_an_image_is_given_debian_packages(planned):
    files = {"r.txt": "opencv-python==4.10.0.84"}
    assert (
        "These packages are installed in addition to the listed ones: onnxruntime, libgl1, libglib2.0-0."
        in planned("packages: r.txt", files).notes
    )
    notes = planned("packages: r.txt\nlauncher: venv", files).notes
    assert "These packages are installed in addition to the listed ones: onnxruntime." in notes
    assert any("libgl1, libglib2.0-0. A virtualenv cannot install" in note for note in notes)
