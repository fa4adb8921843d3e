"""Reads and sets PyTorch's TF32 switches.

PyTorch 2.9 added new switches, and the old switches cannot be read once a new switch is set.
"""

from __future__ import annotations

from typing import Any

import torch


def _precision_backends() -> list[Any]:
    """Returns the backends that have an `fp32_precision` switch. Releases before 2.9 have none."""
    cudnn = torch.backends.cudnn
    return [torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn] if hasattr(cudnn, "conv") else []


def allowed() -> list[bool]:
    """Returns, for each kind of operator, whether TF32 is allowed."""
    if backends := _precision_backends():
        return [backend.fp32_precision == "tf32" for backend in backends]
    return [torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32]


def allow(is_allowed: bool) -> None:
    # Set the old and the new switches: PyTorch reads the old switches, and fails if the two sets
    # disagree.
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = is_allowed
    for backend in _precision_backends():
        backend.fp32_precision = "tf32" if is_allowed else "ieee"
