"""The functions of ours that a traced graph calls. Stored graphs refer to them by name."""

import copy
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from symshape.errors import GuardError


@torch.fx.node.has_side_effect
def require(holds: bool, condition: str, consequence: str = "") -> None:
    """A runtime assert."""
    if not holds:
        problem = f"the trace does not cover this data: {condition} is false"
        raise GuardError(f"{problem}: {consequence}" if consequence else problem)


def is_contiguous(tensor: torch.Tensor, **options: Any) -> bool:
    return tensor.is_contiguous(**options)


def is_integer(number: Any) -> Any:
    return number.is_integer()


@torch.fx.node.has_side_effect
def manual_seed(seed: int) -> None:
    torch.manual_seed(seed)


def get_rng_state() -> torch.Tensor:
    return torch.get_rng_state()


@torch.fx.node.has_side_effect
def set_rng_state(state: torch.Tensor) -> None:
    torch.set_rng_state(state)


GENERATOR_FUNCTIONS = (manual_seed, get_rng_state, set_rng_state)


def apply_function(apply: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Runs a custom autograd function as the program did, so that its backward is used."""
    return apply(*args, **kwargs)


def without_grad(op: Any, /, *args: Any, **kwargs: Any) -> Any:
    with torch.no_grad():
        return op(*args, **kwargs)


def attend_with(kernels: Sequence[str], /, *args: Any, **kwargs: Any) -> Any:
    """Attention inside the program's own `sdpa_kernel`."""
    with sdpa_kernel([getattr(SDPBackend, name) for name in kernels], set_priority=True):
        return torch.ops.aten.scaled_dot_product_attention.default(*args, **kwargs)


def deep_copy(tensor: torch.Tensor) -> torch.Tensor:
    """A copy of all the storage, with the same strides and offset."""
    return copy.deepcopy(tensor.detach())


class _KeepHistory(torch.autograd.Function):
    """The new values with the old history."""

    @staticmethod
    def forward(ctx: Any, old: torch.Tensor, new: torch.Tensor) -> torch.Tensor:
        return new.clone()

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        return gradient, None


def keep_history(old: torch.Tensor, new: torch.Tensor) -> Any:
    """The values of `new`, whose gradient goes to `old`: a write that autograd did not see."""
    return _KeepHistory.apply(old, new) if old.requires_grad else new


def on_copies(op: Any, written: Sequence[int | str], /, *args: Any, **kwargs: Any) -> Any:
    """Runs an operator on copies of the arguments that it writes to, given by position or name.

    Returns the copies, and then the operator's own results.
    """
    copies: list[torch.Tensor] = []

    def copied(value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            return [copied(item) for item in value]
        if value is not None:
            copies.append(value := value.clone())
        return value

    given: dict[Any, Any] = dict(enumerate(args)) | kwargs
    given |= {key: copied(given[key]) for key in written}
    result = op(*[given.pop(position) for position in range(len(args))], **given)
    return *copies, *(result if isinstance(result, (list, tuple)) else [result])


def choose(holds: bool, then: Any, otherwise: Any) -> Any:
    """One of two tensors, by a condition on sizes. The other may be None."""
    return then if holds else otherwise


def unless_skipped(holds: bool, copy: Any, original: Any) -> Any:
    """A `choose` that can go if no write can tell the two apart. No finished graph has one."""
    return choose(holds, copy, original)


# What `when` calls by name, since a graph can pass only an operator as a value.
BY_NAME: dict[str, Callable[..., Any]] = {
    function.__name__: function
    for function in (
        *(operator.getitem, operator.eq, require, is_contiguous, choose, unless_skipped),
        *(without_grad, attend_with, deep_copy, *GENERATOR_FUNCTIONS),
    )
}


@torch.fx.node.has_side_effect
def when(holds: bool, call: Any, /, *args: Any, **kwargs: Any) -> Any:
    """What an operator gives if a condition on sizes holds. Otherwise it does not run: None."""
    return BY_NAME.get(call, call)(*args, **kwargs) if holds else None
