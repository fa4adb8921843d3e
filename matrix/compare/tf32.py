"""TF32: from Ampere on, a runtime may multiply fp32 with a 10-bit mantissa unless told not to."""

from matrix.compare.summary import Agreement
from matrix.engines import engine_in
from matrix.results.manifest import Description

# Its mantissa is fp16's, whose expected loss this is.
_LARGEST_LOSS = 0.01
_FIRST_GENERATION = 8


def _switch(side: Description) -> str | None:
    """How to turn it off, where it is on."""
    facts = side.facts
    generation, engine = facts.get("gpu.architecture", "").split(".")[0], engine_in(facts)
    is_able = generation.isdecimal() and int(generation) >= _FIRST_GENERATION
    if not is_able or not engine or facts.get("env.NVIDIA_TF32_OVERRIDE") == "0":
        return None
    return engine.tf32_switch(facts)


def with_tf32_named(agreed: Agreement, *sides: Description) -> Agreement:
    """Two sides that both use it can differ too, where their cuDNNs choose other algorithms."""
    switches = {side.environment: switch for side in sides if (switch := _switch(side))}
    error = agreed.relative_error
    if agreed.outputs != "differ" or not switches or error is None or error > _LARGEST_LOSS:
        return agreed
    where = "both sides use" if len(switches) > 1 else f"{next(iter(switches))} uses"
    detail = (
        f"{agreed.detail}. That is the size of TF32's rounding, which {where}; "
        f"{min(switches.values())} turns it off"
    )
    return agreed.model_copy(update={"detail": detail})
