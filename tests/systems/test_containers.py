"""What differs between daemons: the processor, the clock, and how files are taken in."""

import io
import json
import tarfile
import time

import pytest

from matrix.launch.launchers.docker import emulated_platform
from matrix.launch.launchers.volumes import strip_tar_padding
from matrix.machine.daemon import DockerDaemon
from matrix.machine.file_set import COMPLETE_MARKER, file_set_of, pack_as_tar


@pytest.fixture(scope="module")
def foreign(docker, base_image):
    """The base under another processor's name. It runs, as it would under a silent emulator."""
    name, layers = "foreign:s390x", base_image.attrs["RootFS"]["Layers"]
    config = {"architecture": "s390x", "os": "linux", "config": base_image.attrs["Config"]}
    files = {
        "config.json": {**config, "rootfs": {"type": "layers", "diff_ids": layers}},
        # The daemon has these layers already, and so does not look for them here.
        "manifest.json": [
            {"Config": "config.json", "RepoTags": [name], "Layers": ["config.json"] * len(layers)}
        ],
    }
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as archive:
        for path, content in files.items():
            member, text = tarfile.TarInfo(path), json.dumps(content).encode()
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text))
    docker.images.load(data.getvalue())
    yield name
    docker.images.remove(name, force=True)


def test_an_image_for_another_processor_is_called_emulated(one_launch, foreign, base_image):
    assert emulated_platform(DockerDaemon(), base_image.id) is None
    _, summary = one_launch(
        f"{{launcher: docker, image: '{foreign}', interpreter: python3, command: 'true'}}"
    )
    assert any(f"s390x on {DockerDaemon().architecture}" in warning for warning in summary.warnings)


def test_a_missing_emulator_is_named(one_launch, foreign, tmp_path):
    (tmp_path / "bin").mkdir(mode=0o755)
    (tmp_path / "bin/python").write_bytes(b"\x7fELF\x02\x02\x01".ljust(64, b"\0"))
    (tmp_path / "bin/python").chmod(0o755)
    _, summary = one_launch(
        f"launcher: docker\nimage: {foreign}\nmounts: {{/other: {tmp_path}/bin}}\n"
        "interpreter: /other/python\ncommand: 'true'"
    )
    assert "for another processor (s390x on" in summary.environments[0].error


@pytest.mark.parametrize("ahead", [-7200, pytest.param(7200, marks=pytest.mark.slow)])
def test_a_clock_that_differs_from_the_daemons(one_launch, base_image, monkeypatch, ahead):
    true_time = time.time
    monkeypatch.setattr(time, "time", lambda: true_time() + ahead)
    _, summary = one_launch(
        f"launcher: docker\nimage: {base_image.tags[0]}\n"
        "interpreter: [sh, -c, 'exit 9']\ncommand: 'true'"
    )
    assert "stopped with code 9" in summary.environments[0].error


def test_nothing_follows_the_end_mark_of_files_on_their_way_in(tmp_path):
    (tmp_path / "model").write_bytes(b"weights")
    with pack_as_tar(file_set_of(tmp_path / "model")) as archive:
        data = strip_tar_padding(archive).read()
    with tarfile.open(fileobj=io.BytesIO(data)) as listed:
        assert listed.getnames() == ["model", COMPLETE_MARKER]
    assert data[-1536:].startswith(COMPLETE_MARKER.encode()) and data[-1024:] == bytes(1024)
