from pathlib import Path

import pytest

from matrix.errors import MatrixError
from matrix.investigate.candidate_causes import EnvironmentDifferences
from matrix.investigate.fixes import fix_for, security_warning_for
from matrix.investigate.mixed_environments import MixedEnvironment, resolve_mixed_environment
from matrix.investigate.releases import find_release, releases_between
from matrix.results.manifest import EnvironmentFingerprint
from matrix.spec.environment import make_environment
from matrix.spec.settings import Settings


def differences(a, b, seen_a=None, seen_b=None):
    pair = tuple(
        make_environment("e", {"model": "builtin:stem", "launcher": "docker"}, Path()).with_changes(
            "e", side
        )
        for side in (a, b)
    )
    seen = tuple(
        EnvironmentFingerprint(
            workload="w", environment="e", facts=facts or {}, loaded=["numpy", "onnxruntime"]
        )
        for facts in (seen_a, seen_b)
    )
    found = EnvironmentDifferences(pair, seen)
    return (
        found,
        lambda origin, *moved: (
            resolve_mixed_environment(
                MixedEnvironment(origin, frozenset(moved)), pair, found.candidates
            ).settings
        ),
    )


def test_settings_split_to_single_leaves_with_builds_last():
    found, hybrid = differences(
        {"opencv": "4.10.0"},
        {"opencv": "4.10.0", "opencv.flags.WITH_TBB": "ON", "env.A": "1", "env.B": "2"},
    )
    assert list(found.candidates) == ["env.A", "env.B", "opencv.flags.WITH_TBB"]
    assert found.without_build == {"env.A", "env.B"}
    assert hybrid(0, "env.B").env == {"B": "2"} and hybrid(1, "env.B").env == {"A": "1"}


def test_what_only_the_fingerprints_show_is_pinned_apart_from_its_image():
    old = {
        "ssbd": "off",
        "kernel": "6.1",
        "packages.numpy": "1.26.4",
        "packages.six": "1",
        "libc": "1",
    }
    new = {
        "ssbd": "on",
        "kernel": "5.10",
        "packages.numpy": "2.2.6",
        "packages.six": "2",
        "libc": "2",
        "env.OMP_NUM_THREADS": "1",
    }
    found, hybrid = differences({}, {"image": "theirs"}, old, new)
    assert list(found.candidates) == ["env.OMP_NUM_THREADS", "ssbd", "packages.numpy", "image"]
    assert (hybrid(0, "ssbd").ssbd, hybrid(0, "ssbd").image) == (True, None)
    assert (hybrid(1, "ssbd").ssbd, hybrid(1, "ssbd").overlay) == (False, {})
    image_alone = hybrid(0, "image")
    assert (image_alone.ssbd, image_alone.unset, image_alone.overlay) == (
        False,
        ("OMP_NUM_THREADS",),
        {"numpy": "1.26.4"},
    )
    assert [
        suspect.settings for suspect in found.untested_differences(installation_matters=False)
    ] == [
        ["kernel"],
        ["packages.six"],
    ]
    assert ["libc"] in [
        suspect.settings for suspect in found.untested_differences(installation_matters=True)
    ]


def test_a_package_that_was_never_loaded_is_untested():
    found, _ = differences({}, {"packages.six": "1.16.0"}, {}, {"packages.six": "1.16.0"})
    assert not found.candidates
    assert [(s.settings, s.reason) for s in found.untested] == [
        (["packages.six"], "the package was never loaded")
    ]


def test_a_setting_without_effect_cannot_be_cleared():
    facts = {"ssbd": "off", "ignored_flags.WITH_X": "no such flag"}
    found, _ = differences(
        {"opencv": "4.10.0"},
        {"opencv": "4.10.0", "ssbd": "off", "opencv.flags.WITH_X": "ON"},
        {"ssbd": "off"},
        facts,
    )
    assert [found.reason_for_no_effect(c) for c in found.candidates.values()] == [
        "the fingerprints show no effect of the setting",
        "CMake ignored the flag",
    ]


def test_a_quota_reaches_a_host_only_with_its_container():
    found, hybrid = differences({"launcher": "host"}, {"cpus": "0.5"})
    assert list(found.candidates) == ["launcher", "cpus"]
    assert hybrid(0, "cpus").cpus is None and hybrid(0, "cpus", "launcher").cpus == 0.5


@pytest.mark.parametrize(
    ("name", "value", "fix"),
    [
        ("cpus", None, "docker run without --cpus"),
        ("shm", "1g", "docker run --shm-size 1g"),
        ("seccomp", "unconfined", "docker run --security-opt seccomp=unconfined"),
        ("onnxruntime", "1.20.1", "pip install 'onnxruntime==1.20.1.*'"),
        ("env.A", "x; y", "export A='x; y'"),
        ("env.A", None, "unset A"),
        ("opencv.flags.WITH_TBB", "ON", "cmake -D WITH_TBB=ON"),
    ],
)
def test_fixes(name, value, fix):
    assert fix_for(name, value, Settings()) == fix
    assert bool(security_warning_for([name])) == (name == "seccomp")


def test_releases_are_found_as_people_name_them():
    releases = ["4.5.5.64", "4.6.0.66", "4.10.0.82", "4.10.0.84"]
    assert [find_release(releases, name) for name in ("4.6.0", "v4.10", "latest")] == [
        releases[1],
        releases[3],
        releases[3],
    ]
    assert releases_between(releases, releases[2], releases[0]) == releases[2::-1]
    with pytest.raises(MatrixError, match=r"no release 4\.1\."):
        find_release(releases, "4.1")


def test_a_containers_variables_never_reach_a_program_on_the_host():
    program = {"model": None, "program": "python -m app"}
    found, hybrid = differences(
        {**program, "launcher": "host"},
        {
            **program,
            "image": "mine",
            "env.DB_HOST": "production",
            "env.MODELS": "/models",
            "cpus": "1",
        },
        {},
        {"env.APP_ENV": "production"},
    )
    assert list(found.candidates) == [
        "launcher",
        "env.MODELS",
        "env.DB_HOST",
        "cpus",
        "env.APP_ENV",
    ]
    for on_host in (hybrid(0, "env.DB_HOST", "env.APP_ENV"), hybrid(1, "launcher")):
        assert (on_host.launcher, on_host.env) == ("host", {})
    assert hybrid(0, "launcher", "env.DB_HOST").env == {"DB_HOST": "production"}
