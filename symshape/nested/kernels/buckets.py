"""Runs a dense kernel on rows of equal length at a time, with no padding.

`n` items have fewer than `sqrt(2 * n) + 1` distinct lengths, so the loop is short beside the work.
A graph cannot hold that loop, because it depends on data. There it is one operator, whose backward
pass runs the kernel again.
"""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from symshape.bridge.internals import subclass
from symshape.nested.core.packing import Packing
from symshape.nested.core.rows import Rows, rows_from_offsets
from symshape.nested.kernels.ordering import grouping, plan
from symshape.nested.kernels.precision import autocast_dtype
from symshape.nested.kernels.results import parts_of

Kernel = TypeVar("Kernel", bound=Callable[..., Any])
# For each ragged dimension of a tensor, which of the call's rows it has. None: no batch dimension.
Axes = tuple[int, ...] | None

_KERNELS: dict[str, Callable[..., Any]] = {}


def kernel(function: Kernel) -> Kernel:
    """Registers a function of blocks, each `(rows, *lengths, *dense)`, and of plain options."""
    _KERNELS[function.__name__] = function
    return function


class Operand(NamedTuple):
    """Packed values over `rows`. With no rows: an entry for each row of the batch, or shared."""

    values: Tensor
    rows: tuple[Rows, ...] = ()
    shared: bool = False


class _Recipe(NamedTuple):
    """Everything about a call but its tensors, as literals, so that a graph can hold it as text."""

    kernel: str
    operands: tuple[Axes, ...]
    results: tuple[tuple[int, ...], ...]
    options: dict[str, Any]
    # Lengths, one for each of the rows, on which the kernel is sure to work.
    probe: tuple[int, ...]

    def on_blocks(self, blocks: Sequence[Tensor]) -> Sequence[Tensor]:
        return parts_of(_KERNELS[self.kernel](*blocks, **self.options))

    def dense_parts(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Results without items, from a made-up row: they show dense shapes and dtypes."""
        blocks = [
            tensor
            if axes is None
            else tensor.new_ones(1, *(self.probe[axis] for axis in axes), *tensor.shape[1:])
            + tensor[:0].sum().to(tensor.dtype)
            for tensor, axes in zip(tensors, self.operands, strict=True)
        ]
        results = zip(self.on_blocks(blocks), self.results, strict=True)
        return [result.flatten(0, len(axes))[:0] for result, axes in results]

    def run(self, tensors: Sequence[Tensor], all_rows: Sequence[Rows]) -> list[Tensor]:
        groups = plan(*all_rows)
        # Where no result has items there is nothing to compute, and many kernels would refuse.
        wanted = [
            any(all(lengths[axis] for axis in axes) for axes in self.results)
            for lengths in groups.lengths
        ]
        if not any(wanted):
            return self.dense_parts(tensors)
        # Each step's tensors are let go after the next, so that two copies are alive at a time.
        joined = [
            torch.cat([block.flatten(0, len(axes)) for block in blocks])
            for axes, *blocks in zip(
                self.results, *self._on_groups(tensors, all_rows, wanted), strict=True
            )
        ]
        return [
            grouping(all_rows[0], axes, *all_rows[1:]).undo(result)
            for result, axes in zip(joined, self.results, strict=True)
        ]

    def _on_groups(
        self, tensors: Sequence[Tensor], all_rows: Sequence[Rows], wanted: Sequence[bool]
    ) -> list[Sequence[Tensor]]:
        columns = [
            _blocks(tensor, axes, all_rows)
            for tensor, axes in zip(tensors, self.operands, strict=True)
        ]
        return [self.on_blocks(blocks) for blocks in compress(zip(*columns, strict=True), wanted)]


def _blocks(tensor: Tensor, axes: Axes, all_rows: Sequence[Rows]) -> list[Tensor]:
    groups = plan(*all_rows)
    if axes is None:
        return [tensor] * len(groups.members)
    shapes = [
        (len(members), *(lengths[axis] for axis in axes))
        for lengths, members in zip(groups.lengths, groups.members, strict=True)
    ]
    grouped = grouping(all_rows[0], axes, *all_rows[1:]).apply(tensor)
    # One split, because the backward pass of each separate slice would be as large as the whole.
    parts = grouped.split([math.prod(shape) for shape in shapes])
    return [part.unflatten(0, shape) for part, shape in zip(parts, shapes, strict=True)]


def _literal(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return tuple(map(_literal, value))
    if isinstance(value, dict):
        return {name: _literal(item) for name, item in value.items()}
    if isinstance(value, torch.SymInt):
        return int(value)
    return float(value) if isinstance(value, torch.SymFloat) else value


def as_text(value: Any) -> str:
    """For `ast.literal_eval`. A literal has no name for infinity, but 1e999 overflows to it."""
    return re.sub(r"(?<![\w'])inf\b", "1e999", repr(_literal(value)))


def by_length(
    function: Callable[..., Any],
    operands: Sequence[Operand],
    results: Sequence[tuple[Rows, ...]],
    probe: dict[Rows, int] | None = None,
    **options: Any,
) -> list[Tensor]:
    """The packed results of a `kernel`, which have the ragged dimensions that `results` lists."""
    listed = [*(operand.rows for operand in operands), *results]
    all_rows = list(dict.fromkeys(rows for group in listed for rows in group))
    axes = [tuple(map(all_rows.index, group)) for group in listed]
    call = _Recipe(
        function.__name__,
        tuple(None if operand.shared else axes[i] for i, operand in enumerate(operands)),
        tuple(axes[len(operands) :]),
        _literal(options),
        tuple(int((probe or {}).get(rows, 2)) for rows in all_rows),
    )
    tensors = [operand.values for operand in operands]
    if all_rows[0].host is not None:
        return call.run(tensors, all_rows)
    totals = {operand.rows: operand.values.shape[0] for operand in operands if operand.rows}
    totals[()] = all_rows[0].batch
    for group in results:
        if group not in totals:
            totals[group] = Packing(group).cells().total
    offsets, sizes = [rows.offsets for rows in all_rows], [totals[group] for group in results]
    packed: list[Tensor] = _operator(
        as_text(call), tensors, offsets, sizes, autocast_dtype(tensors[0])
    )
    return packed


def _autocast(tensors: list[Tensor], dtype: torch.dtype | None) -> torch.autocast:
    return torch.autocast(tensors[0].device.type, dtype, enabled=dtype is not None)


@torch.library.custom_op("symshape::by_length", mutates_args=())
def _operator(
    call: str,
    tensors: list[Tensor],
    offsets: list[Tensor],
    sizes: list[int],
    autocast: torch.dtype | None,
) -> list[Tensor]:
    with _autocast(tensors, autocast):
        results = _Recipe(*ast.literal_eval(call)).run(tensors, [*map(rows_from_offsets, offsets)])
    return [result.contiguous() for result in results]


@_operator.register_fake
def _operator_shapes(
    call: str, tensors: list[Tensor], offsets: Any, sizes: list[int], autocast: torch.dtype | None
) -> list[Tensor]:
    with _autocast(tensors, autocast):
        parts = _Recipe(*ast.literal_eval(call)).dense_parts(tensors)
    return [part.new_empty(size, *part.shape[1:]) for part, size in zip(parts, sizes, strict=True)]


@torch.library.custom_op("symshape::by_length_backward", mutates_args=())
def _operator_backward(
    call: str,
    tensors: list[Tensor],
    offsets: list[Tensor],
    gradients: list[Tensor],
    wanted: list[int],
    autocast: torch.dtype | None,
) -> list[Tensor]:
    with subclass.autograd_inside_operator(), torch.enable_grad():
        leaves = [t.detach().requires_grad_(i in wanted) for i, t in enumerate(tensors)]
        with _autocast(tensors, autocast):
            results = _Recipe(*ast.literal_eval(call)).run(
                leaves, [*map(rows_from_offsets, offsets)]
            )
        pairs = [pair for pair in zip(results, gradients, strict=True) if pair[0].requires_grad]
        if not pairs:
            return [tensors[i].new_zeros(tensors[i].shape) for i in wanted]
        outputs, seeds = zip(*pairs, strict=True)
        inputs = [leaves[i] for i in wanted]
        found = torch.autograd.grad(outputs, inputs, seeds, materialize_grads=True)
    # Copies: autograd may hand back a view of a seed, and an operator must not return its input.
    return [gradient.detach().clone(memory_format=torch.contiguous_format) for gradient in found]


@_operator_backward.register_fake
def _gradient_shapes(
    call: str, tensors: list[Tensor], offsets: Any, gradients: Any, wanted: list[int], autocast: Any
) -> list[Tensor]:
    return [tensors[i].new_empty(tensors[i].shape) for i in wanted]


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    ctx.call, tensors, offsets, _, ctx.autocast = inputs
    ctx.count = len(tensors)
    ctx.wanted = [i for i, tensor in enumerate(tensors) if tensor.requires_grad]
    ctx.save_for_backward(*tensors, *offsets)


def _differentiate(ctx: Any, gradients: list[Tensor]) -> tuple[Any, ...]:
    saved = list(ctx.saved_tensors)
    tensors, offsets = saved[: ctx.count], saved[ctx.count :]
    found = _operator_backward(ctx.call, tensors, offsets, gradients, ctx.wanted, ctx.autocast)
    by_index = dict(zip(ctx.wanted, found, strict=True))
    return None, [by_index.get(i) for i in range(ctx.count)], [None] * len(offsets), None, None


_operator.register_autograd(_differentiate, setup_context=_save)
