"""The Scope line says what a frame is, and why a program has none."""

from types import SimpleNamespace

import pytest

from matrix.compare.scope import _program_scope
from matrix.protocol import FrameLead


@pytest.mark.parametrize(
    ("lead", "frames", "expected"),
    [
        (FrameLead("function", "app:step"), 60, "from one call of app:step to the next"),
        (FrameLead("function", "app:main"), 1, "app:main was called only once"),
        (FrameLead("run"), 1, "because no model or repeated function was found"),
    ],
)
def test_the_scope_explains_the_unit_of_work(lead, frames, expected):
    start = SimpleNamespace(free=SimpleNamespace(frame_lead=lead, processes=1))
    launch = SimpleNamespace(start=start, frames=frames, has_ended=True)
    assert expected in _program_scope([launch], [])
