"""Holds the timing lock of a remote machine through a shell script that runs there.

The script releases the lock when its input closes or when the heartbeats from this process stop.
"""

import contextlib
import threading
from collections.abc import Callable, Iterable

from matrix.errors import EnvironmentFailure
from matrix.machine.lock_holder import HOLDER_FILE, waiting_message
from matrix.progress import Progress

LOCK_FOLDER = "/tmp/repro-matrix"
# The script locks the same file as a matrix process on that machine does. A holder may delete the
# file on release, so the script checks that the file it has locked is still in place.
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
    """Waits until LOCK_SCRIPT holds the lock, and then starts to send heartbeats.

    `output` and `write` are the script's streams. Set the returned event to stop the heartbeats.
    """
    for chunk in output:
        lines = chunk.decode(errors="replace").splitlines()
        for line in (line for line in lines if line.startswith("waiting ")):
            progress.note(waiting_message(machine, line.removeprefix("waiting ")))
        if "held" in lines:
            break
    else:
        raise EnvironmentFailure(
            f"{machine} cannot be locked for timing. The machine needs Linux with flock."
        )
    released = threading.Event()

    def send_heartbeats() -> None:
        with contextlib.suppress(OSError, ValueError):
            while not released.wait(_HEARTBEAT_SECONDS):
                write(b".")

    threading.Thread(target=send_heartbeats, daemon=True).start()
    return released
