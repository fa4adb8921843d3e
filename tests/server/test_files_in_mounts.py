"""The `files` of a container are never written into the user's own folders."""

import pytest

from matrix.errors import EnvironmentFailure
from matrix.launch.launchers.mounts import UserMounts
from matrix.spec.load import load_spec


def mounts_with_file(matrix, path):
    matrix.write("config/app.ini", "mine")
    text = f"""
image: app:1
program: {{run: app, allow_writes: true}}
mounts: {{/etc/app: ./config, /etc/app/cache: tmpfs}}
files: {{{path}: theirs}}
"""
    [environment] = load_spec(matrix.write("spec.yaml", text), lambda: "docker").environments
    return UserMounts(None, environment.settings)


def test_a_file_inside_a_writable_mount_is_refused(matrix):
    with pytest.raises(EnvironmentFailure, match=r"would overwrite your own /etc/app/app\.ini"):
        mounts_with_file(matrix, "/etc/app/app.ini")


@pytest.mark.parametrize("path", ["/etc/app.ini", "/etc/app/cache/app.ini"])
def test_a_file_outside_the_users_folder_is_accepted(matrix, path):
    assert [mount["Target"] for mount in mounts_with_file(matrix, path).mounts] == ["/etc/app"]
