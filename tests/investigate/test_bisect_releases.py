"""Which releases a bisection looks for, and where."""

import shutil

import pytest

from matrix.investigate import releases
from matrix.investigate.fixes import fix_for
from matrix.spec.environment import make_environment

INDEX = "https://example.com/simple"


@pytest.fixture
def environment(tmp_path):
    usual = {"launcher": "docker", "model": "builtin:stem"}
    return lambda leaves: make_environment("e", {**usual, **leaves}, tmp_path)


@pytest.mark.parametrize(
    ("package", "leaves", "wanted"),
    [
        ("onnxruntime", {"onnxruntime.variant": "openvino"}, ("onnxruntime-openvino", ())),
        ("onnxruntime", {"device": "openvino"}, ("onnxruntime-openvino", ())),
        ("onnxruntime", {"device": "cuda"}, ("onnxruntime-gpu", ())),
        ("onnxruntime", {"onnxruntime.index": INDEX}, ("onnxruntime", (INDEX,))),
        ("opencv", {"opencv.contrib": "on"}, ("opencv-contrib-python-headless", ())),
    ],
)
def test_the_wheel_that_would_be_installed_is_listed_and_advised(
    environment, monkeypatch, package, leaves, wanted
):
    asked = []
    monkeypatch.setattr(releases, "list_releases", lambda *where: asked.append(where) or ["1", "2"])
    releases.PackageReleases(environment(leaves), package, "1", "2")
    assert asked == [wanted]
    assert (
        fix_for(package, "1.2.3.4", environment(leaves).settings)
        == f"pip install {wanted[0]}==1.2.3.4"
    )


def test_a_browser_engine_is_looked_up_on_npm(environment, needs):
    needs(shutil.which("npm"), "npm")
    found = releases.PackageReleases(
        environment({"engine": "onnxruntime-web"}), "onnxruntime-web", "1.20.1", "1.22.0"
    )
    assert found.in_range == ["1.20.1", "1.21.0", "1.21.1", "1.22.0"]
    assert found.environment_at("1.21.0").settings.onnxruntime_web == "1.21.0"
