from collections.abc import Mapping, Sequence

from matrix.errors import MatrixError

# For each setting that could end a conflict, the values to try, the nearest first.
Remedies = Mapping[str, Sequence[str]]


class Conflict(MatrixError):
    """Settings that cannot work together. `otherwise` is the advice where no remedy works."""

    def __init__(self, reason: str, remedies: Remedies | None = None, otherwise: str = "") -> None:
        super().__init__(reason)
        self.remedies = remedies or {}
        self.otherwise = otherwise
