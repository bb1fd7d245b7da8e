"""The functions of ours that a traced graph calls."""

from typing import Any

import torch

from symshape.errors import GuardError


@torch.fx.node.has_side_effect
def require(holds: bool, condition: str) -> None:
    """A runtime assert."""
    if not holds:
        raise GuardError(f"the trace does not cover this data: {condition} is false")


def is_contiguous(tensor: torch.Tensor, **options: Any) -> bool:
    return tensor.is_contiguous(**options)


def is_integer(number: Any) -> Any:
    return number.is_integer()


def apply_function(apply: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Runs a custom autograd function as the program did, so that its backward is used."""
    return apply(*args, **kwargs)
