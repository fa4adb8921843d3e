"""Reads and writes Kubernetes' quantities, such as `500m`, `1e3`, `512M` and `512Mi`."""

import math
import re
from fractions import Fraction

from matrix.spec.deployments.kubernetes.fields import ManifestField

_BINARY_UNITS: dict[str, int] = {
    f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", start=1)
}
_POWERS_OF_TEN = dict(zip([*"num", "", *"kMGTPE"], range(-9, 19, 3), strict=True))
_QUANTITY = re.compile(
    r"\+?(?P<number>[0-9]{1,20}(\.[0-9]{0,20})?|\.[0-9]{1,20})"
    r"(?:[eE](?P<exponent>[-+]?[0-9]{1,2})|(?P<unit>[KMGTPE]i|[numkMGTPE]?))"
)


def read_quantity(field: ManifestField) -> Fraction:
    """Returns a field's quantity, or zero if the field is missing."""
    if not (match := _QUANTITY.fullmatch(field.text.strip() or "0")):
        raise field.error(
            f"'{field.text[:40]}' is not a quantity. Write a number of CPUs as 2 or 500m, and a "
            "size as 512Mi or 2Gi."
        )
    number, unit = Fraction(match["number"]), match["unit"]
    if unit in _BINARY_UNITS:
        return number * _BINARY_UNITS[unit]
    return number * Fraction(10) ** int(match["exponent"] or _POWERS_OF_TEN[unit])


def in_millicores(cpus: Fraction) -> int:
    return math.ceil(cpus * 1000)


def format_cpus(cpus: float) -> str:
    millicores = round(cpus * 1000)
    return f"{millicores}m" if millicores % 1000 else str(millicores // 1000)


def format_bytes(count: int) -> str:
    """Returns the shortest quantity for a number of bytes."""
    units = _BINARY_UNITS | {
        unit: 10**power for unit, power in _POWERS_OF_TEN.items() if power >= 0
    }
    spellings = (f"{count // size}{unit}" for unit, size in units.items() if count % size == 0)
    return min(spellings, key=len)
