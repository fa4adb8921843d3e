"""Reads the facts of PyTorch that affect a model's speed on a device."""

from __future__ import annotations

import torch

from . import torch_tf32


def device_facts(device_type: str) -> dict[str, str]:
    facts = {
        "runtime": f"torch {torch.__version__}",
        "provider": device_type.upper(),
        "provider.simd": torch.backends.cpu.get_cpu_capability()
        if hasattr(torch.backends, "cpu")
        else "unknown",
    }
    if device_type == "cuda":
        facts["provider.cuda"] = str(torch.version.cuda)
        facts["provider.cudnn"] = str(torch.backends.cudnn.version())
        facts["provider.tf32"] = "on" if any(torch_tf32.allowed()) else "off"
    return facts
