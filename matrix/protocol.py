"""The runner's protocol.py, which is the only part of the runner that matrix imports."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    # The folder has this name in the checkout, and the other one when it is installed.
    from runner.protocol import *  # noqa: F403
else:
    from matrix.runner.protocol import *  # noqa: F403
