"""A real daemon and registry, with credential helpers that are missing or locked."""

import json
import os
import shutil
import uuid

import pytest

from matrix.errors import EnvironmentFailure
from matrix.machine.daemon import DockerDaemon
from matrix.machine.daemon_pull import pull_image
from matrix.progress import Progress
from matrix.provision.building.build_log import BuildLog
from matrix.provision.building.user_dockerfile import build_user_dockerfile
from matrix.spec.image_settings import DockerfileConfig
from tests.end_to_end import servers
from tests.systems import daemons


@pytest.fixture(scope="module")
def registry(needs, docker):
    """It has `small:1`, and `holed:1` whose layer is lost."""
    needs(shutil.which("docker-registry"), "docker-registry")
    with servers.folder_outside_tmp() as folder, servers.registry(folder) as address:
        for name in ("holed", "small"):
            (folder / "content").mkdir(exist_ok=True)
            (folder / "content/data").write_bytes(os.urandom(2**20))
            archive = shutil.make_archive(folder / name, "tar", folder / "content")
            tag = f"to-publish:{uuid.uuid4().hex}"
            docker.api.import_image_from_file(archive, *tag.split(":"))
            daemons.publish(docker.images.get(tag), address, f"{name}:1")
            docker.api.remove_image(tag)
            for blob in folder.glob("blobs/**/data") if name == "holed" else ():
                if blob.stat().st_size > 2**19:
                    blob.unlink()
        yield address


@pytest.fixture(params=["missing", "locked", "garbled"])
def helper(request, tmp_path, monkeypatch):
    name = request.param
    scripts = {"locked": "echo 'the keychain is locked'; exit 1", "garbled": "echo hello"}
    if name in scripts:
        (tmp_path / f"docker-credential-{name}").write_text(f"#!/bin/sh\n{scripts[name]}\n")
        (tmp_path / f"docker-credential-{name}").chmod(0o755)
    config = {"credsStore": name, "credHelpers": {"registry.example": name}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    return f"docker-credential-{name}"


@pytest.mark.filterwarnings("error::UserWarning")
def test_what_needs_no_login_is_pulled_and_built(helper, registry, docker, tmp_path):
    daemon, said = DockerDaemon(), []
    pull_image(daemon, f"{registry}/small:1", said.append)
    assert any(line.endswith("of 1 MB") for line in said)
    (tmp_path / "Dockerfile").write_text(f"FROM {registry}/small:1\n")
    built = build_user_dockerfile(
        daemon, DockerfileConfig.model_construct(path=str(tmp_path)), BuildLog("", Progress())
    )
    for image in (built, f"{registry}/small:1"):
        docker.api.remove_image(image)


def test_a_refusal_names_the_helper(helper, docker, tmp_path):
    with servers.folder_outside_tmp() as folder:
        port = servers.free_port()
        (folder / "users").touch()
        (folder / "registry.yml").write_text(
            f"version: 0.1\nstorage: {{inmemory: {{}}}}\nhttp: {{addr: '127.0.0.1:{port}'}}\n"
            f"auth: {{htpasswd: {{realm: test, path: {folder}/users}}}}\n"
        )
        serve = ["docker-registry", "serve", folder / "registry.yml"]
        image, named = f"127.0.0.1:{port}/private:1", f"No login was sent, since {helper}"
        (tmp_path / "Dockerfile").write_text(f"FROM {image}\n")
        dockerfile = DockerfileConfig.model_construct(path=str(tmp_path))
        with servers.serving(serve, folder / "log", lambda: servers.listens(port)):
            with pytest.raises(EnvironmentFailure, match=named):
                pull_image(DockerDaemon(), image)
            with pytest.raises(EnvironmentFailure, match=named):
                build_user_dockerfile(DockerDaemon(), dockerfile, BuildLog("", Progress()))


def test_a_base_image_that_cannot_be_pulled_is_named(docker, tmp_path):
    image = f"127.0.0.1:{servers.free_port()}/small:1"
    (tmp_path / "Dockerfile").write_text(f"from {image} AS base\n")
    dockerfile = DockerfileConfig.model_construct(path=str(tmp_path))
    with pytest.raises(EnvironmentFailure, match=f"The base image {image} is not on this machine"):
        build_user_dockerfile(DockerDaemon(), dockerfile, BuildLog("", Progress()))


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("{registry}/small:2", "not found.*Check the name and the tag"),
        ("{registry}/holed:1", "could not pull .*(unknown blob|not found)"),
        ("127.0.0.1:{closed}/small:1", "connection refused.*cannot reach the registry"),
    ],
)
def test_a_failed_pull_keeps_its_cause(registry, name, said):
    with pytest.raises(EnvironmentFailure, match=said):
        pull_image(DockerDaemon(), name.format(registry=registry, closed=servers.free_port()))
