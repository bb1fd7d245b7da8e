"""Operators that can be made to change nothing, so that they may run where a path skips them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch.fx.immutable_collections import immutable_list

from symshape.algebra import logic
from symshape.algebra.nodes import Predicate
from symshape.shapes.sizes import expr_of
from symshape.tracer.ir.meta import Meta
from symshape.tracer.merging.segments import SLOT, Output, Source, Step

aten = torch.ops.aten

_NEAREST = frozenset(
    getattr(aten, name.format(rank)).vec
    for name in ("upsample_nearest{}d", "_upsample_nearest_exact{}d")
    for rank in (1, 2, 3)
)
_POWERS_OF_TWO = (1, 2, 4, 8, 16, 32)


def _whole_slice(
    meta: Meta, dim: int = 0, start: Any = None, end: Any = None, step: Any = None
) -> Any:
    sizes = zip((start, end, step), (0, meta.shape[dim], 1), strict=True)
    return [size for given, size in sizes if given is SLOT]


def _whole_length(meta: Meta, dim: int, start: Any, length: Any) -> Any:
    return 0, meta.shape[dim]


def _no_padding(meta: Meta, pad: Any, *options: Any) -> Any:
    # The other modes refuse an empty tensor.
    is_constant = all(option == "constant" or type(option) is not str for option in options)
    return [0] * (len(pad) + options.count(SLOT)) if meta.dense and is_constant else None


def _same_size(meta: Meta, size: Any, factors: Any) -> Any:
    return meta.shape[2:] if size and meta.row_major else None


def _already_contiguous(meta: Meta, memory_format: Any = torch.contiguous_format) -> Any:
    return () if meta.row_major and memory_format is torch.contiguous_format else None


# Each takes the tensor and the form of the other arguments, and gives the operands for that form.
_VIEWS: dict[Any, Callable[..., Any]] = {
    aten.slice.Tensor: _whole_slice,
    aten.narrow.default: _whole_length,
    aten.alias.default: lambda meta: (),
}
_COPIES: dict[Any, Callable[..., Any]] = {
    aten.pad.default: _no_padding,
    aten.constant_pad_nd.default: _no_padding,
    aten.contiguous.default: _already_contiguous,
    **dict.fromkeys(_NEAREST, _same_size),
}


def may_copy(step: Step) -> bool:
    return step.target in _COPIES


def has_identity(step: Step) -> bool:
    return step.target in _VIEWS or step.target in _COPIES


def as_identity(step: Step, source: Source, proves: Callable[[Predicate], bool]) -> Step | None:
    """A step of the same form that gives the values and the layout of `source`, if there is one."""
    meta, algebra, (args, kwargs) = source.meta, step.condition.algebra, step.form
    if not (meta and has_identity(step)) or (
        may_copy(step) and not (type(meta.offset) is int and meta.offset == 0)
    ):
        return None
    sizes = (_VIEWS | _COPIES)[step.target](meta, *args[1:], **kwargs)
    if sizes is None or len(sizes) + 1 != len(step.operands):
        return None
    lengths = meta.shape[1:] if step.target in _NEAREST else ()  # it refuses an empty tensor
    if not all(proves(logic.relation(">", expr_of(length, algebra))) for length in lengths):
        return None
    info, alias = step.outputs[()]
    operands = [source, *[expr_of(size, algebra) for size in sizes]]
    outputs = {(): Output(info._replace(tensor=meta), alias)}
    return replace(step, operands=operands, condition=algebra.true, outputs=outputs)  # type: ignore[arg-type]


def prefer_sizes(step: Step) -> None:
    """Scaling by a power of two picks the same neighbours as resizing to the result's size does."""
    if step.target in _NEAREST and step.info.tensor:
        tensor, size, factors = step.form[0]
        if size is None and all(factor in _POWERS_OF_TWO for factor in factors):
            sizes = step.info.tensor.shape[2:]
            step.form = (tensor, immutable_list([SLOT] * len(sizes)), None), {}
            step.operands += [expr_of(size, step.condition.algebra) for size in sizes]
