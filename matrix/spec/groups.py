"""The bases of every part of a spec."""

from typing import ClassVar

from pydantic import BaseModel, ConfigDict


class Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)


class Group(Strict):
    """A setting with parts. A bare value, as in `opencv: 4.10.0`, gives the `head` part."""

    head: ClassVar[str] = "version"
