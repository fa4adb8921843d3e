"""Parses numbers and units of time, as tools print them and as people type them."""

import re
from collections.abc import Mapping

from matrix.errors import MatrixError

_MS_PER = {
    **dict.fromkeys(("seconds", "secs", "sec", "s"), 1e3),
    **dict.fromkeys(("milliseconds", "msec", "ms"), 1.0),
    **dict.fromkeys(("microseconds", "usec", "us", "µs", "μs"), 1e-3),
    **dict.fromkeys(("nanoseconds", "nsec", "ns"), 1e-6),
}
# Match in ASCII mode, because `s` also matches some Unicode letters when case is ignored.
UNIT = f"(?a:{'|'.join(_MS_PER)})"
_EXPONENT = r"(?:[eE][-+]?\d\d?)?"
NUMBER = rf"\d{{1,12}}(?:\.\d{{1,20}})?{_EXPONENT}"
_THOUSANDS = r"[1-9]\d{0,2}(?:(?:,\d{3}){1,3}\.|(?:\.\d{3}){1,3},)\d{1,20}"
_MILLIONS = r"[1-9]\d{0,2}(?:,\d{3}){2,3}"
HAND_WRITTEN_NUMBER = rf"(?:{_THOUSANDS}|\d{{1,12}}(?:[.,]\d{{1,20}})?{_EXPONENT})"
# A space can be a thousands separator only inside a table cell.
CELL_NUMBER = (
    rf"(?:{_MILLIONS}|[1-9]\d{{0,2}}(?: \d{{3}}){{1,3}}(?:[.,]\d{{1,20}})?|{HAND_WRITTEN_NUMBER})"
)
_UNIT_IN_HEADING = re.compile(rf"(?:[(\[_/]|\bin |\btime |^)({UNIT})(?![^\W_])", re.IGNORECASE)


def to_ms(number: str | float, unit: str) -> float:
    return float(number) * _MS_PER[unit.casefold()]


def unit_from_heading(heading: str) -> str:
    """Returns the unit in a heading such as `time (us)` or `time_ms`, or an empty string."""
    return next(reversed(_UNIT_IN_HEADING.findall(heading)), "")


def parse_number_column(numbers: Mapping[int, str], place: str) -> dict[int, float]:
    """Parses the numbers of one column, keyed by line number. Decimal commas are accepted."""
    if any(re.fullmatch(rf"{_MILLIONS}|.*,.*\..*", text) for text in numbers.values()):
        # One unambiguous number shows that the whole column uses commas for thousands.
        grouped_integer = re.compile(r"[1-9]\d{0,2}(,\d{3})+")
        numbers = {
            n: t.replace(",", "") if grouped_integer.fullmatch(t) else t for n, t in numbers.items()
        }
    commas = {line: text for line, text in numbers.items() if "," in text and "." not in text}
    if commas and all(re.fullmatch(r"[1-9]\d{0,2},\d{3}", text) for text in commas.values()):
        line, text = next(iter(commas.items()))
        raise MatrixError(
            f"{place}:{line}: {text} may be a decimal or thousands. Write the number with a "
            "point, or "
            "without the comma."
        )
    return {
        line: float(re.sub(r" |[.,](?=.*[.,])", "", text).replace(",", "."))
        for line, text in numbers.items()
    }
