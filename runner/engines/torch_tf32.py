"""PyTorch's switches for TF32. From 2.9 on, the old ones cannot be read once a new one is set."""

from __future__ import annotations

from typing import Any

import torch


def _by_operator() -> list[Any]:
    """What has an `fp32_precision`. Earlier releases have nothing."""
    cudnn = torch.backends.cudnn
    return [torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn] if hasattr(cudnn, "conv") else []


def allowed() -> list[bool]:
    """For each kind of operator, whether it may use TF32."""
    if kinds := _by_operator():
        return [kind.fp32_precision == "tf32" for kind in kinds]
    return [torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32]


def allow(is_allowed: bool) -> None:
    # Both are set: PyTorch's own code reads the old ones, and fails if the two disagree.
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = is_allowed
    for kind in _by_operator():
        kind.fp32_precision = "tf32" if is_allowed else "ieee"
