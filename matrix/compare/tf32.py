"""TF32: from Ampere on, onnxruntime multiplies fp32 with a 10-bit mantissa unless told not to."""

from matrix.compare.summary import Agreement
from matrix.results.manifest import Description

# Its mantissa is fp16's, whose expected loss this is.
_LARGEST_LOSS = 0.01
_FIRST_GENERATION = 8


def _switch(side: Description) -> str | None:
    """How to turn it off, where it is on."""
    facts = side.facts
    provider, generation = (
        facts.get("provider", ""),
        facts.get("gpu.architecture", "").split(".")[0],
    )
    is_able = generation.isdecimal() and int(generation) >= _FIRST_GENERATION
    if not is_able or facts.get("env.NVIDIA_TF32_OVERRIDE") == "0":
        return None
    is_on_cuda = provider.startswith("CUDAExecutionProvider")
    if is_on_cuda and facts.get("provider.use_tf32") == "0":
        return None
    if is_on_cuda and "provider.use_tf32" in facts:
        return "options: {use_tf32: 0}"
    on_gpu = is_on_cuda or provider.startswith("TensorrtExecutionProvider")
    return "env: {NVIDIA_TF32_OVERRIDE: 0}" if on_gpu else None


def with_tf32_named(agreed: Agreement, *sides: Description) -> Agreement:
    """Two sides that both use it can differ too, where their cuDNNs choose other algorithms."""
    switches = {side.environment: switch for side in sides if (switch := _switch(side))}
    error = agreed.relative_error
    if agreed.outputs != "differ" or not switches or error is None or error > _LARGEST_LOSS:
        return agreed
    where = "both sides use" if len(switches) > 1 else f"{next(iter(switches))} uses"
    detail = (
        f"{agreed.detail}. That is the size of TF32's rounding, which {where}; "
        f"`{min(switches.values())}` turns it off"
    )
    return agreed.model_copy(update={"detail": detail})
