"""Another machine's timing lock, held by a shell there for as long as it hears from us."""

import contextlib
import threading
from collections.abc import Callable, Iterable

from matrix.errors import EnvironmentFailure
from matrix.machine.lock_holder import HOLDER_FILE, waiting_message
from matrix.progress import Progress

LOCK_FOLDER = "/tmp/repro-matrix"
# The same file that matrix locks when it runs there itself. A holder may remove it on leaving.
LOCK_SCRIPT = f"""
umask 0; mkdir -p {LOCK_FOLDER}; lock={LOCK_FOLDER}/timing.lock; note={LOCK_FOLDER}/{HOLDER_FILE}
holder() {{ [ -f $note ] && [ ! -h $note ] && head -c 300 $note | head -n 1; }}
await() {{ echo "waiting $(holder)"; flock 9; }}
until exec 9>>$lock && {{ flock -n 9 || await; }} && [ /dev/fd/9 -ef $lock ]
do command -v flock >/dev/null || exit 1; done
rm -f $note; (set -C; echo "$(date +%s) a matrix run that was started elsewhere" >$note) 2>/dev/null
echo held
while timeout 45 head -c 1 | grep -q .; do :; done
rm -f $note
"""
_HEARTBEAT_SECONDS = 10


def acquire_remote_lock(
    machine: str, output: Iterable[bytes], write: Callable[[bytes], object], progress: Progress
) -> threading.Event:
    """Returns once SCRIPT has the lock. Setting the event stops the heartbeat."""
    for chunk in output:
        lines = chunk.decode(errors="replace").splitlines()
        for line in (line for line in lines if line.startswith("waiting ")):
            progress.note(waiting_message(machine, line.removeprefix("waiting ")))
        if "held" in lines:
            break
    else:
        raise EnvironmentFailure(
            f"{machine} cannot be locked for timing. It needs Linux with flock."
        )
    released = threading.Event()

    def send_heartbeats() -> None:
        with contextlib.suppress(OSError, ValueError):
            while not released.wait(_HEARTBEAT_SECONDS):
                write(b".")

    threading.Thread(target=send_heartbeats, daemon=True).start()
    return released
