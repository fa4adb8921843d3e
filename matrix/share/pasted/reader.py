"""What a piece of text from a ticket says: one sample of layer times, or some facts."""

import re
from dataclasses import dataclass, field

_OPERATOR = re.compile(r"(?:^|[/!])([A-Z][A-Za-z]*)(?:_\d+|__\d+|_output_\d+)?$")


@dataclass
class Pasted:
    # What was recognised, such as `layer list`.
    kinds: list[str] = field(default_factory=list)
    ms: dict[str, float] = field(default_factory=dict)
    operators: dict[str, str] = field(default_factory=dict)
    total_ms: float | None = None
    # No layer was left out, so one that is absent took no time.
    complete: bool = False
    # For a trace table, how often each function was called.
    calls: dict[str, int] = field(default_factory=dict)
    facts: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def operator_in(name: str) -> str:
    """Exporters name a node after its operator: `Slice_19`, `/model.0/conv/Conv`."""
    found = _OPERATOR.search(name)
    return found[1] if found else ""
