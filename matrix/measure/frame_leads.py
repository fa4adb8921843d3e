"""Makes all environments divide a program's run into frames in the same way."""

from collections.abc import Sequence

from matrix.protocol import FrameLead


def common_lead(leads: Sequence[str | None]) -> str | None:
    """Returns the lead that all launches must use, or None if their leads can be compared.

    Two environments may call different models, such as two formats of one model.
    """
    parsed = [FrameLead.parse(lead) for lead in leads]
    kinds = {lead.kind for lead in parsed}
    if kinds == {"model", "children"}:
        return str(FrameLead("children", parsed[0].name))
    if len(kinds) > 1 or (kinds == {"function"} and len(set(parsed)) > 1):
        return str(FrameLead("run"))
    return None
