"""The functions of ours that a traced graph calls."""

import torch

from symshape.errors import GuardError


@torch.fx.node.has_side_effect
def require(holds: bool, condition: str) -> None:
    """A runtime assert."""
    if not holds:
        raise GuardError(f"the trace does not cover this data: {condition} is false")
