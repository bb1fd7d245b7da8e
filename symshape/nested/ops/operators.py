"""Torch's lower spellings: `torch.ops.aten` overloads, and the operators on lists of tensors."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from symshape.bridge.internals import subclass
from symshape.nested.core.aliasing import mutate
from symshape.nested.core.packing import canonical_dim
from symshape.nested.core.registry import RULES, rule, unsupported
from symshape.nested.core.tensor import NestedTensor, read_values, unwrap
from symshape.nested.kernels.broadcasting import pack_like
from symshape.nested.ops.pointwise import elementwise, in_place

aten = torch.ops.aten


def _slice(x: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Tensor:
    return x[(*[slice(None)] * canonical_dim(dim, x.dim()), slice(start, end, step))]


def _embedding(
    weight: Tensor,
    indices: Tensor,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    padding = None if padding_idx < 0 else padding_idx
    return F.embedding(indices, weight, padding, None, 2.0, scale_grad_by_freq, sparse)


def _widening(function: Any) -> Any:
    return lambda x, dim, half_to_float: function(x, dim, torch.float32 if half_to_float else None)


# Operators for which torch generates no function that has a rule, with their schemas' arguments.
_WRITTEN_OUT: dict[str, Any] = {
    "slice": _slice,
    "index": lambda x, indices: x[tuple(slice(None) if i is None else i for i in indices)],
    "embedding": _embedding,
    "einsum": lambda equation, tensors, path=None: torch.einsum(equation, *tensors),
    "_softmax": _widening(torch.softmax),
    "_log_softmax": _widening(torch.log_softmax),
    "_unsafe_view": torch.reshape,
    "split": torch.split,
    "unflatten": torch.unflatten,
}


def _same_as(function: Any) -> Any:
    return lambda op, *args, **kwargs: function(*args, **kwargs)


def _register_overloads() -> None:
    """A function that torch generates from an operator's schemas takes the same arguments."""
    generated = {name: f for name, f in subclass.generated_functions() if f in RULES}
    del generated["detach"]  # autograd calls it, and needs the kernel
    for name, function in (generated | _WRITTEN_OUT).items():
        packet: Any = getattr(aten, name, None)
        if hasattr(packet, "overloads"):
            for op in (packet, *(getattr(packet, kind) for kind in packet.overloads())):
                RULES.setdefault(op, _same_as(function))


def _entry(argument: Any, index: int) -> Any:
    return argument[index] if isinstance(argument, (list, tuple)) else argument


def _for_each(func: Any, *args: Any, **kwargs: Any) -> Any:
    """A `_foreach_` operator on one entry of its lists at a time."""
    name, count = func.__name__, len(next(a for a in args if isinstance(a, (list, tuple))))
    if any(isinstance(a, (list, tuple)) and len(a) != count for a in args):
        raise unsupported(f"{name} on lists of different lengths", "Give lists of one length")
    # These take a tensor with a number for each entry.
    if name.startswith("_foreach_addc") and isinstance(args[-1], Tensor):
        args = (*args[:-1], args[-1].tolist())

    def on_one(*operands: Any) -> Any:
        pairs = zip(args, operands, strict=True)
        results = func(*([x] if isinstance(a, (list, tuple)) else x for a, x in pairs), **kwargs)
        return results and results[0]

    def run(*operands: Any) -> Any:
        if not any(isinstance(operand, NestedTensor) for operand in operands):
            return on_one(*operands)
        if name in ("_foreach_norm", "_foreach_max", "_foreach_powsum"):
            return on_one(unwrap(operands[0]), *operands[1:])
        return (in_place if name.endswith("_") else elementwise)(on_one, *operands)

    results = tuple(run(*(_entry(a, index) for a in args)) for index in range(count))
    return args[0] if name.endswith("_") else results


@rule(*subclass.fused_steps)
def _fused_step(func: Any, *args: Any, **kwargs: Any) -> None:
    """An optimizer's step. It writes to several lists, whose entries it takes to be contiguous."""
    written = []

    def stand_in(x: Any, like: Any) -> Any:
        if not isinstance(x, NestedTensor):
            return x
        if not isinstance(like, NestedTensor) or like._packing.outer_dims != x._packing.outer_dims:
            raise unsupported(f"{func.__name__} on tensors that are ragged in different ways")
        pack_like(x, like)  # raises if the rows differ
        written.append((x, read_values(x).contiguous()))
        return written[-1][1]

    lists = [[*map(stand_in, a, args[0])] if isinstance(a, (list, tuple)) else a for a in args]
    func(*lists, **kwargs)
    for x, changed in written:
        mutate(x, lambda values, changed=changed: values.copy_(changed))  # type: ignore[misc]


rule(*subclass.foreach_functions)(_for_each)
_register_overloads()
