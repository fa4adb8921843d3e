"""A machine behind a shell, whatever its login shell and however old its tools."""

import os
import shlex
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import settings as property_settings
from hypothesis import strategies as st

from matrix.machine.shell import ShellMachine, sh_command


class BehindTcsh(ShellMachine):
    name = "far"
    timing_lock = None

    def _launch_command(self, script):
        return ["tcsh", "-fc", shlex.join(sh_command(script))]

    def _explain_unreachable(self, why):
        return None


@pytest.fixture(scope="module")
def tcsh(needs):
    needs(shutil.which("tcsh"), "tcsh")


@property_settings(max_examples=30)
@given(st.text("a1 \n\r\t!'\"\\$`%é李", min_size=1))
def test_any_script_passes_a_tcsh_login_unchanged(tcsh, text):
    assert BehindTcsh().command_output(["printf", "%s", text]) == text
    script = f"printf %s {shlex.quote(text)}"
    assert subprocess.check_output(BehindTcsh()._launch_command(script)) == text.encode()


@pytest.mark.parametrize(("release", "is_used"), [("0.9.7", False), ("0.10.0 (Homebrew)", True)])
def test_a_uv_that_is_too_old_is_not_used(tcsh, tmp_path, monkeypatch, release, is_used):
    for path in (tmp_path / "uv", tmp_path / "venvs/uv-from-0.10/bin/uv"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!/bin/sh\necho 'uv {release}'")
        path.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("MATRIX_CACHE", str(tmp_path))
    assert (BehindTcsh().uv == str(tmp_path / "uv")) == is_used
