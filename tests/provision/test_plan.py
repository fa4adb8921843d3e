import base64
import json
import sys
import time

import pytest

from matrix.errors import MatrixError
from matrix.progress import Progress
from matrix.provision import network
from matrix.provision.build import provision
from matrix.provision.building.build_log import BuildLog
from matrix.provision.building.virtualenv import Virtualenv
from matrix.provision.plan import resolve_environments


@pytest.mark.parametrize("launcher", ["docker", "venv"])
@pytest.mark.parametrize(
    ("axes", "builds"),
    [
        ("threads: [1, 2], env.A: [1, 2], ssbd: [on, off], streams: [1, 2]", 1),
        ("packages: [[a, b], [b, a]]", 1),
        ("onnxruntime: [1.20.1, 1.21.0], threads: [1, 2]", 2),
        ("indexes: ['https://a:1@example.com', 'https://a:2@example.com']", 1),
        ("indexes: [https://example.com, https://example.org]", 2),
    ],
)
def test_only_what_is_installed_makes_another_build(plans, launcher, axes, builds):
    planned = plans(f"launcher: {launcher}\nmatrix: {{{axes}}}")
    assert len({item.build.key for item in planned}) == builds


def test_a_wheel_is_cached_by_content(plans, tmp_path):
    for folder, content in zip("abc", "112", strict=True):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "x.whl").write_text(content)
    a, b, c = plans("matrix: {onnxruntime.wheel: [a/x.whl, b/x.whl, c/x.whl]}")
    assert a.build.key == b.build.key != c.build.key


def test_two_releases_share_every_layer_but_the_last(plans):
    old, new = (p.dockerfile.splitlines() for p in plans("matrix: {onnxruntime: [1.20.1, 1.21.0]}"))
    assert old[:-1] == new[:-1]
    assert '"onnxruntime==1.21.0.*"' in new[-1]


def test_users_text_stays_one_argument(plans):
    text = 'a"; touch x #\\ {{ 7 * 7 }} | é\u2028RUN id'
    (planned,) = plans(f"opencv: {{flags: {{A: {json.dumps(text)}}}}}")
    lines = planned.dockerfile.splitlines()
    commands = [json.loads(line[4:]) for line in lines if line.startswith("RUN ")]
    assert [words[-1] for words in commands if words[2] == "compile"] == [f"A={text}"]


def test_credentials_reach_the_installer_but_no_file(plans, monkeypatch, tmp_path):
    monkeypatch.setenv("PIP_INDEX_URL", "https://me:machine-word@example.com/simple")
    monkeypatch.setenv("HTTPS_PROXY", "http://me:proxy-word@example.com")
    (planned,) = plans("indexes: https://me:spec-word@example.org\nenv: {HF_TOKEN: env-word}")
    context = planned.build.context
    context.write(tmp_path / "out")
    written = planned.dockerfile + "".join(
        p.read_text("latin-1") for p in (tmp_path / "out").iterdir()
    )
    assert not [kind for kind in ("machine", "proxy", "spec", "env") if f"{kind}-word" in written]
    arguments = network.build_arguments(context.indexes)
    script = base64.b64decode(arguments["ftp_proxy"].removeprefix("matrix:")).decode()
    assert "export UV_DEFAULT_INDEX=https://me:machine-word@example.com/simple" in script
    assert "export UV_INDEX=https://me:spec-word@example.org" in script
    assert arguments["https_proxy"] == "http://me:proxy-word@example.com"


def test_the_company_ca_is_sent_and_changes_no_tag(build, monkeypatch, tmp_path):
    before = build("").key
    (tmp_path / "company.pem").write_text("certificate")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "company.pem"))
    after = build("")
    after.context.write(tmp_path / "out")
    assert (after.key, (tmp_path / "out/ca.pem").read_text()) == (before, "certificate")


def test_a_broken_pip_configuration_is_named(monkeypatch, tmp_path):
    (tmp_path / "pip.conf").write_text("index-url = https://example.com")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    network._pip_configuration.cache_clear()
    with pytest.raises(MatrixError, match=r"pip\.conf: not a pip configuration"):
        network.index_urls()


def test_a_failure_belongs_to_its_own_environment(plans):
    planned = plans(
        "environments:\n"
        "  fine: {launcher: host}\n"
        "  impossible: {cuda: 12.7}\n"
        "  lost: {launcher: host, interpreter: no-such-python, overlay: [a]}"
    )
    results = provision(planned, Progress())
    assert results["fine"].python == (sys.executable,)
    assert "no image for CUDA 12.7" in str(results["impossible"])
    assert "no-such-python" in str(results["lost"])


def test_a_failed_build_gives_its_cause_without_credentials():
    log = BuildLog("a", Progress())
    log.add("Step 1\n\x1b[91m  × No solution\n  ╰─▶ not at https://me:word@example.com\nexit\n")
    failure = log.failure("code 1")
    assert str(failure) == "the build failed: No solution not at https://example.com"
    assert "word" not in failure.log


def test_a_thousand_environments_are_planned_within_a_second(plans):
    releases, counts = [f"1.{n}.0" for n in range(15, 25)], list(range(1, 101))
    began = time.process_time()
    planned = plans(f"matrix: {{onnxruntime: {releases}, threads: {counts}}}")
    assert time.process_time() - began < 1
    assert (len(planned), len({item.build.key for item in planned})) == (1000, 10)


def test_the_step_that_failed_gives_the_cause_and_not_an_earlier_one():
    log = BuildLog("e", Progress())
    log.add("Step 1/2 : RUN compile\nstubs.TypeResolutionError: ignored\n")
    log.add("Step 2/2 : RUN use_opencv\nE: Held packages were changed\n")
    assert str(log.failure("code 100")) == "the build failed: E: Held packages were changed"


def test_a_host_without_an_interpreter_does_not_get_anothers(load):
    spec = load("launcher: host\nenvironments: {named: {interpreter: other-python}, own: {}}")
    built = provision(resolve_environments(spec.environments), Progress())
    assert (built["named"].python, built["own"].python) == (("other-python",), (sys.executable,))


def test_an_overlay_comes_from_the_specs_indexes(load, monkeypatch, plain_machine):
    asked = []
    monkeypatch.setattr(BuildLog, "run", lambda _, call: asked.append(call.variables))
    monkeypatch.setattr(Virtualenv, "build", lambda *_: None)
    spec = load("launcher: venv\noverlay: own-package\nindexes: https://example.com/simple")
    provision(resolve_environments(spec.environments), Progress())
    installing = [variables for variables in asked if variables]
    assert [variables["UV_INDEX"] for variables in installing] == ["https://example.com/simple"]
