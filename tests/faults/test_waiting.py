"""A run that waits for the timing lock says which run holds it."""

import subprocess
import sys

from matrix.machine.cache_and_lock import local_timing_lock
from matrix.progress import Progress

HOLDER = """
import sys
from matrix.machine.cache_and_lock import local_timing_lock
from matrix.progress import Progress
with local_timing_lock(Progress()):
    print(flush=True)
    sys.stdin.read()
"""


def test_the_message_names_the_holder_but_not_its_arguments(tmp_path, monkeypatch):
    monkeypatch.setenv("MATRIX_LOCK", str(tmp_path / "timing.lock"))
    (tmp_path / "victim").write_text("kept")
    (tmp_path / "timing.holder").symlink_to(tmp_path / "victim")
    command = [sys.executable, "-c", HOLDER, "bisect", "TOKEN=gooseberry"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as holder:
        holder.stdout.readline()
        said, progress = [], Progress()
        progress.note = lambda text: (said.append(text), holder.stdin.close())
        with local_timing_lock(progress):
            pass
    assert said[0].startswith(f"Waiting: matrix bisect (process {holder.pid}, in {tmp_path}) has")
    assert " s. " in said[0] and "gooseberry" not in said[0]
    assert (tmp_path / "victim").read_text() == "kept"
