"""Checks that a trace leaves to its graph, and that a domain has to settle or call unknown."""

from collections.abc import Mapping, Sequence
from operator import getitem
from typing import Any

import torch

from symshape.bridge.internals.tracing import OpOverload
from symshape.errors import UnsupportedError
from symshape.shapes.sizes import follow, known
from symshape.shapes.strides import is_dense
from symshape.tracer.fakes.fake import FakeTensor, tracks_grad
from symshape.tracer.fakes.mode import FakeMode
from symshape.tracer.fakes.subclasses import tensors_in
from symshape.tracer.ir.effects import written_arguments
from symshape.tracer.ir.info import info_of
from symshape.tracer.ir.meta import Meta, Sharing
from symshape.tracer.rules.views import has_view

aten = torch.ops.aten

_FILLS = (aten.fill_, aten.zero_)


def require_certainty(
    mode: FakeMode, op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any
) -> None:
    if (
        op is aten.view.default
        and not result._meta.certain
        and not has_view(mode.meta_of(args[0]), result._meta.shape)
    ):
        raise UnsupportedError("cannot tell whether the tensor's strides allow this view")
    for target in written_arguments(op, args, kwargs):
        meta, memory = mode.meta_of(target), mode.memory_of(target)
        if mode.tracked and tracks_grad(target) and (memory.is_real or _is_one_of_several(target)):
            raise UnsupportedError(
                "autograd may forbid this write to a leaf, or to one of several views"
            )
        if op.overloadpacket not in _FILLS and _repeats_elements(meta):
            raise UnsupportedError("it writes to a tensor whose elements share an address")
        for other in tensors_in([*args, *kwargs.values()]):
            if mode.memory_of(other) is memory and _overlap_partly(meta, mode.meta_of(other)):
                raise UnsupportedError("it writes to memory that overlaps what it reads")


def _is_one_of_several(tensor: torch.Tensor) -> bool:
    node = tensor._source if type(tensor) is FakeTensor else None
    while node is not None and info_of(node).sharing is Sharing.VIEW:
        if node.target is getitem:
            return True
        node = next((n for n in node.all_input_nodes if n.name == info_of(node).alias), None)
    return False


def _repeats_elements(meta: Meta) -> bool:
    steps = zip(meta.shape, () if meta.dense else meta.strides, strict=False)
    return any(known(stride == 0) and follow(size > 1) for size, stride in steps)


def _overlap_partly(a: Meta, b: Meta) -> bool:
    """Eager looks for that only between tensors that have no gaps."""
    apart = (a.offset + a.numel <= b.offset) | (b.offset + b.numel <= a.offset)
    if a is b or known(apart):
        return False
    is_same = a.rank == b.rank and all(
        known(x == y)
        for x, y in zip(
            (a.offset, *a.shape, *a.strides), (b.offset, *b.shape, *b.strides), strict=True
        )
    )
    are_dense = (
        m.dense or is_dense(m.shape, m.strides, m.order, lambda c: bool(follow(c))) for m in (a, b)
    )
    return not is_same and all(are_dense) and not follow(apart)
