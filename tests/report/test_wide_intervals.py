"""An interval that says nothing about a gap is not shown as numbers."""

from matrix.report.words import format_ratio


def test_a_very_wide_interval_is_replaced_with_its_reason():
    assert format_ratio(4.59, 0.0074, 2856) == "4.59× (too few launches for an interval)"


def test_an_interval_that_shows_a_direction_or_a_size_is_kept():
    assert format_ratio(20, 1.5, 266) == "20.00× [1.50, 266]"
    assert format_ratio(0.72, 0.37, 1.4) == "0.72× [0.37, 1.40]"
