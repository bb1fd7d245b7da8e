"""A torch function's arguments in one form, so that a rule can change one and pass them on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from symshape.nested.core.registry import function_named, name_of, unsupported
from symshape.nested.core.rows import Rows
from symshape.nested.core.tensor import NestedTensor
from symshape.nested.kernels.buckets import Operand, by_length, kernel


def by_name(func: Any, names: str, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """The arguments after the tensor, whose positional order is `names`."""
    if len(args) > len(names.split()):
        raise unsupported(f"this form of {name_of(func)}", "Pass its options by keyword")
    return dict(zip(names.split(), args, strict=False)) | kwargs


def listed(args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    """Sizes or dimensions, given one by one, as a sequence, or by keyword."""
    given = [*args, *kwargs.values()]
    return list(given[0]) if len(given) == 1 and isinstance(given[0], (list, tuple)) else given


@kernel
def _call_named(block: Tensor, name: str, arguments: dict[str, Any]) -> Any:
    return function_named(name)(block, **arguments)


def call_by_length(
    name: str,
    operand: Operand,
    results: Sequence[tuple[Rows, ...]],
    arguments: dict[str, Any],
    least_length: int = 2,
) -> list[Tensor]:
    """`torch.<name>` on blocks of `operand`. See `block_dim`."""
    if any(isinstance(value, Tensor) for value in arguments.values()):
        raise unsupported(f"{name} along a ragged dimension with a tensor as an option")
    probe = dict.fromkeys(operand.rows, least_length)
    return by_length(_call_named, [operand], results, probe, name=name, arguments=arguments)


def block_dim(x: NestedTensor, dim: int) -> int:
    """Where a dimension of `x` is in a block, whose shape is `(rows, *lengths, *dense)`."""
    packing = x._packing
    if dim in packing.outer_dims:
        return packing.outer_dims.index(dim)
    return packing.values_dim(dim) + len(packing.rows)
