"""Operations that reorder dimensions. They move no item, so each is a view."""

from __future__ import annotations

from typing import Any

import torch

from symshape.errors import ShapeError
from symshape.nested.core.aliasing import derive
from symshape.nested.core.packing import canonical_dim, canonical_dims
from symshape.nested.core.registry import name_of, rule, unsupported
from symshape.nested.core.tensor import NestedTensor
from symshape.nested.kernels.arguments import listed


def _permuted(x: NestedTensor, order: list[int]) -> Any:
    packing = x._packing
    inner = [0, *(packing.values_dim(dim) for dim in order if dim not in packing.outer_dims)]
    return derive(x, lambda values: values.permute(inner), packing.moved(order.index))


@rule("permute")
def _permute(func: Any, x: NestedTensor, *args: Any, **kwargs: Any) -> Any:
    order = canonical_dims(listed(args, kwargs), x.dim())
    if len(order) != x.dim():
        raise ShapeError(f"permute needs {x.dim()} dimensions, not {len(order)}")
    return _permuted(x, order)


@rule("transpose swapaxes swapdims")
def _transpose(func: Any, x: NestedTensor, dim0: int, dim1: int) -> Any:
    order = list(range(x.dim()))
    first, second = canonical_dim(dim0, x.dim()), canonical_dim(dim1, x.dim())
    order[first], order[second] = second, first
    return _permuted(x, order)


# Newer releases of Dynamo record these attributes as their operators.
@rule("mT mH adjoint", torch.ops.aten.mT, torch.ops.aten.mH)
def _matrix_transpose(func: Any, x: NestedTensor) -> Any:
    flipped = _transpose(func, x, -2, -1)
    return flipped if name_of(func) == "mT" else flipped.conj()


@rule("T t", torch.ops.aten.numpy_T)
def _reverse_dims(func: Any, x: NestedTensor) -> Any:
    if x.dim() != 2:
        raise unsupported(f"{name_of(func)} with more than two dimensions", "Use mT or permute()")
    return _permuted(x, [1, 0])


@rule("movedim moveaxis")
def _movedim(func: Any, x: NestedTensor, source: Any, destination: Any) -> Any:
    sources, places = canonical_dims(source, x.dim()), canonical_dims(destination, x.dim())
    if len(sources) != len(places):
        raise ShapeError("movedim needs as many destinations as sources")
    order = [dim for dim in range(x.dim()) if dim not in sources]
    for place, dim in sorted(zip(places, sources, strict=True)):
        order.insert(place, dim)
    return _permuted(x, order)
