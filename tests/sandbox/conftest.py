"""Each kind of sandbox, reached by really taking the better ones away from a Python."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

# As on Ubuntu 24.04: no privileges, and no user namespace that could give some.
NO_NAMESPACES = [
    *("unshare", "--map-root-user", "sh", "-c"),
    'echo 0 >/proc/sys/user/max_user_namespaces && exec setpriv --bounding-set=-all --inh-caps=-all "$@"',
    "sh",
]
NO_LANDLOCK = """\
import os, sys
sys.path.insert(0, {root!r})
from runner.sandbox import seccomp, syscalls
syscalls.call_libc("prctl", 38, 1, 0, 0, 0)
seccomp._install(seccomp._for_call(444, seccomp._return_errno(38)))
os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
"""
# Root without the right to mount, who must use a user namespace like any other user.
UNPRIVILEGED = ["setpriv", "--bounding-set=-sys_admin", "--inh-caps=-sys_admin"]


@pytest.fixture
def interpreters(needs, tmp_path_factory):
    needs(sys.platform == "linux" and shutil.which("setpriv"), "Linux with util-linux")
    script = tmp_path_factory.mktemp("bare") / "python_without_landlock"
    script.write_text(
        f"#!{sys.executable}\n" + NO_LANDLOCK.format(root=str(Path(__file__).parents[2]))
    )
    script.chmod(0o755)
    return {
        "namespaces": [sys.executable],
        "user namespace": [*UNPRIVILEGED * (os.geteuid() == 0), sys.executable],
        "landlock": [*NO_NAMESPACES, sys.executable],
        "none": [*NO_NAMESPACES, str(script)],
    }


@pytest.fixture
def elsewhere(monkeypatch, tmp_path_factory):
    """A home folder, and a folder outside it. Each has one file."""
    with (
        tempfile.TemporaryDirectory(dir="/var/tmp") as home,
        tempfile.TemporaryDirectory(dir="/var/tmp") as other,
    ):
        for folder in (home, other):
            Path(folder, "kept.txt").write_text("mine")
        monkeypatch.setenv("MATRIX_CACHE", str(tmp_path_factory.getbasetemp() / "sandbox"))
        monkeypatch.setenv("HOME", home)
        yield Path(home), Path(other)
