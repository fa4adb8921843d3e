import pytest

GRID = "matrix:\n  threads: [1, 2]\n  ssbd: [on, off]\n"


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("", "default"),
        ("matrix: {threads: 2}", "default"),
        ("matrix: {threads: [1, 1, 2]}", "threads=1 threads=2"),
        ("matrix: {threads: [null, 2]}", "default threads=2"),
        (GRID, "threads=1,ssbd=on threads=1,ssbd=off threads=2,ssbd=on threads=2,ssbd=off"),
        (GRID + "  exclude: [{threads: 1}]", "ssbd=on ssbd=off"),
        (
            GRID + "  exclude: [{threads: 1, ssbd: on}]",
            "threads=1,ssbd=off threads=2,ssbd=on threads=2,ssbd=off",
        ),
        ("matrix: {threads: [1], include: [{threads: 8}]}", "threads=1 threads=8"),
        (
            "matrix: {threads: [1, 2], include: [{threads: 2, cpus: 1}]}",
            "threads=1 threads=2,cpus=1",
        ),
        ("matrix: {threads: [1, 2], include: [{cpus: 1}]}", "threads=1 threads=2"),
        ("matrix: {include: [{threads: 1}, {cpus: 2}]}", "threads=1 cpus=2"),
        ("environments: {a: , b: }", "a b"),
        (
            "matrix: {threads: [1, 2]}\nenvironments: {a: {}, b: {threads: 4}}",
            "a,threads=1 a,threads=2 b",
        ),
        (
            "matrix: {opencv: [{ref: 4.x, flags: {A: OFF}}, {ref: 4.x, flags: {A: ON}}]}",
            "opencv.flags.A=OFF opencv.flags.A=ON",
        ),
        (
            "matrix: {env.API_TOKEN: [first-one, other-one]}",
            "env.API_TOKEN=<hidden> env.API_TOKEN=<hidden>#2",
        ),
    ],
)
def test_names(load, text, names):
    assert [environment.name for environment in load(text).environments] == names.split()


def test_an_entry_beats_the_matrix_which_beats_the_top(load):
    spec = load(
        "env: {A: top, B: top, C: top, D: top}\n"
        "matrix: {env: [{B: matrix, C: matrix}]}\n"
        "environments: {one: {env: {C: own, D: null}}, bare: {env: null}}"
    )
    assert spec.environment("one").settings.env == {"A": "top", "B": "matrix", "C": "own"}
    assert spec.environment("bare").settings.env == {}


def test_a_version_keeps_inherited_flags(settings):
    opencv = settings("opencv: {version: 4.9.0, flags: {A: 1}}\nmatrix: {opencv: [4.10.0]}").opencv
    assert (opencv.version, opencv.flags) == ("4.10.0", {"A": "1"})


@pytest.mark.parametrize(
    ("baseline", "name"),
    [
        ("null", "threads=1,ssbd=on"),
        ("{threads: 2}", "threads=2,ssbd=on"),
        ("Threads=2,ssbd=OFF", "threads=2,ssbd=off"),
    ],
)
def test_baseline(load, baseline, name):
    assert load(f"{GRID}baseline: {baseline}").baseline == name


@pytest.mark.parametrize("own", ["launcher: host", "image: mine"])
def test_an_environment_used_as_it_is_ignores_versions_but_keeps_the_engine(load, own):
    spec = load(f"opencv: 4.10.0\nenvironments: {{built: , own: {{{own}}}}}")
    built, own = spec.environments
    assert (own.ignored, own.settings.opencv) == (("opencv",), None)
    assert (built.settings.engine, own.settings.engine) == ("opencv", "opencv")


def test_a_host_collapses_the_axes_that_it_ignores(load):
    spec = load("matrix: {launcher: [docker, host], cpus: [1, 2]}")
    assert [item.settings.cpus for item in spec.environments] == [1, 2, None]


def test_without_a_daemon_docker_settings_are_refused_by_name(settings, refusal):
    assert settings("", launcher="venv").launcher == "venv"
    for setting in ("cpus: 1", "base: debian:12", "apt: [git]", "image: mine"):
        message = refusal(setting, launcher="venv")
        assert message.startswith(f"spec.yaml:1: {setting.split(':')[0]}: ")
        assert "needs Docker" in message


@pytest.mark.parametrize(
    ("models", "expected"),
    [
        (
            "[builtin:stem, hf:Owner/Repo/onnx/model.onnx]",
            {"stem": "builtin:stem", "Repo": "hf:Owner/Repo/onnx/model.onnx"},
        ),
        ("{a: {model: builtin:focus, inputs: zeros}}", {"a": "builtin:focus"}),
    ],
)
def test_workloads(load, models, expected):
    spec = load(f"models: {models}", model=None)
    first = spec.environments[0]
    assert {
        name: spec.environment_for_workload(first, name).settings.model for name in spec.workloads
    } == expected
