"""What counts as a script that reproduces a gap."""

import pytest

from matrix.investigate.repro_check import check_times


@pytest.mark.parametrize(
    ("ratio", "candidate_ms", "reproduces"),
    [
        (2, [19, 21, 20], True),
        (2, [9, 21, 20], True),
        (2, [10, 30, 10], False),
        (2, [12, 12, 12], False),
        (2, [5, 5, 5], False),
        (0.5, [5, 5, 5], True),
        (0.5, [20, 20, 20], False),
        (1.04, [10.25] * 3, False),
    ],
)
def test_the_script_must_show_half_of_the_gap(ratio, candidate_ms, reproduces):
    times = {"baseline": iter([10] * 3), "candidate": iter(candidate_ms)}
    check = check_times(lambda side: f"opencv 4.8.0: {next(times[side])} ms", ratio, 0.03)
    assert (check.reproduces, check.reason is None) == (reproduces, reproduces)
    assert check.baseline == "opencv 4.8.0: 10 ms"
