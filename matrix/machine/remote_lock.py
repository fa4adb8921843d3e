"""Another machine's timing lock, held by a shell there for as long as it hears from us."""

import contextlib
import threading
from collections.abc import Callable, Iterable

from matrix.errors import EnvironmentFailure
from matrix.machine.local import waiting_for
from matrix.progress import Progress

FOLDER = "/tmp/repro-matrix"
# The same file that matrix locks when it runs there itself. A holder may remove it on leaving.
SCRIPT = f"""
umask 0; mkdir -p {FOLDER}; lock={FOLDER}/timing.lock
until exec 9>>$lock && {{ flock -n 9 || {{ echo waiting; flock 9; }}; }} && [ /dev/fd/9 -ef $lock ]
do command -v flock >/dev/null || exit 1; done
echo held
while timeout 45 head -c 1 | grep -q .; do :; done
"""
_HEARTBEAT_SECONDS = 10


def hold(
    machine: str, output: Iterable[bytes], write: Callable[[bytes], object], progress: Progress
) -> threading.Event:
    """Returns once SCRIPT has the lock. Setting the event stops the heartbeat."""
    for piece in output:
        if b"waiting" in piece:
            progress.note(waiting_for(machine))
        if b"held" in piece:
            break
    else:
        raise EnvironmentFailure(
            f"{machine} cannot be locked for timing. It needs Linux with flock."
        )
    released = threading.Event()

    def beat() -> None:
        with contextlib.suppress(OSError, ValueError):
            while not released.wait(_HEARTBEAT_SECONDS):
                write(b".")

    threading.Thread(target=beat, daemon=True).start()
    return released
