import subprocess
import sys

import pytest

LOST_IN_A_FINALIZER = """
import signal
from matrix import interrupts

class Connection:
    def __del__(self):
        signal.raise_signal(signal.{name})

signal.signal(signal.SIGINT, signal.default_int_handler)
interrupts.install_stop_handlers()
interrupts.raise_if_stop_requested()
Connection()
print("dropped")
try:
    interrupts.raise_if_stop_requested()
except KeyboardInterrupt:
    print("stopped")
"""


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_that_lands_in_a_finalizer_still_stops_the_run(name):
    command = [sys.executable, "-c", LOST_IN_A_FINALIZER.format(name=name)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["dropped", "stopped"]
