from matrix.errors import MatrixError


class Conflict(MatrixError):
    """Settings that cannot work together. The message gives the nearest that can."""

    def __init__(self, reason: str, nearest: str) -> None:
        super().__init__(f"{reason}. Nearest that works: {nearest}.")
