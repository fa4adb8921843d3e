"""Exposes the runner's protocol.py, which is the only part of the runner that matrix imports."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    # The package is named `runner` in a checkout, and `matrix.runner` once installed.
    from runner.protocol import *  # noqa: F403
else:
    from matrix.runner.protocol import *  # noqa: F403
