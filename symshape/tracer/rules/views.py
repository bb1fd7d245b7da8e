"""Operators that look at the same memory in another way."""

from collections.abc import Sequence
from math import prod
from typing import Any

import torch

from symshape import shapes
from symshape.errors import ShapeError, UnsupportedError
from symshape.ledger.functions import sym_ite, sym_max, sym_min, sym_sum
from symshape.shapes.sizes import (
    Condition,
    Shape,
    Size,
    example,
    follow,
    known,
    likely,
    require,
    simplified,
    with_size,
    wrap_dim,
)
from symshape.shapes.strides import view_strides
from symshape.tracer.ir.layouts import dense_in, format_order
from symshape.tracer.ir.meta import Alias, Meta, Same, Sharing
from symshape.tracer.rules.call import Call
from symshape.tracer.rules.registry import rule

_NO_END = 2**63 - 1  # how torch spells the open end of a slice


@rule("alias detach")
def alias(call: Call, x: Meta) -> Alias:
    return Alias(x)


@rule("contiguous")
def contiguous(call: Call, x: Meta, memory_format: Any = None) -> Alias:
    order = format_order(memory_format, x.rank)
    result = x.viewed(x.shape, order=order) if likely(dense_in(x, order)) else x.new(order=order)
    result.certain = True
    return Alias(result, Sharing.SELF_OR_COPY)


def _regrouped(x: Meta, shape: Shape, relied_on: list[Condition]) -> Meta | None:
    """The view of `x` in `shape`, if the example has one. It needs the conditions `relied_on`."""
    if x.row_major:
        return x.viewed(shape)

    def holds(condition: Condition) -> bool:
        if likely(condition) and not known(condition):
            relied_on.append(condition)
        return likely(condition)

    strides = view_strides(x.shape, x.strides, shape, known)
    if strides is None:
        strides = view_strides(x.shape, x.strides, shape, holds)
    return None if strides is None else x.viewed(shape, strides)


@rule("view _unsafe_view")
def view(call: Call, x: Meta, target: Shape) -> Alias:
    shape, relied_on = shapes.reshape(x.shape, target), list[Condition]()
    result = _regrouped(x, shape, relied_on)
    problem = "cannot view {} with the strides {} in the shape {}; use reshape, which may copy"
    if result is None:
        sizes = [example(size) for size in (*x.shape, *x.strides, *shape)]
        if x.certain and None not in sizes and not likely(x.numel == 0):
            raise ShapeError(problem.format(x, x.strides, shape))
        return Alias(x.viewed(shape, certain=False))
    for condition in relied_on if x.certain else ():
        require(condition, problem, x, x.strides, shape, unless=True)
    return Alias(result)


def has_view(x: Meta, shape: Shape) -> bool:
    """Whether the layout that is expected for the example can be viewed in `shape`."""
    return _regrouped(x, shape, []) is not None or likely(x.numel == 0)


@rule("reshape")
def reshape(call: Call, x: Meta, target: Shape) -> Alias:
    shape, relied_on = shapes.reshape(x.shape, target), list[Condition]()
    result = _regrouped(x, shape, relied_on)
    if result is not None and x.certain and not relied_on:
        return Alias(result)
    result = result or x.new(shape)
    result.certain = False
    return Alias(result, Sharing.VIEW_OR_COPY)


@rule("flatten.using_ints")
def flatten(call: Call, x: Meta, start_dim: int = 0, end_dim: int = -1) -> Alias | Same:
    first, last = wrap_dim(start_dim, x.rank), wrap_dim(end_dim, x.rank)
    require(first <= last, "cannot flatten from dimension {} back to {}", first, last)
    if first == last and x.rank:
        return Same()
    return reshape(
        call, x, (*x.shape[:first], prod(x.shape[first : last + 1]), *x.shape[last + 1 :])
    )


@rule("unflatten.int")
def unflatten(call: Call, x: Meta, dim: int, sizes: Shape) -> Alias:
    require(bool(x.rank and sizes), "cannot unflatten {} to the sizes {}", x, sizes)
    dim = wrap_dim(dim, x.rank)
    return view(call, x, with_size(x.shape, dim, *shapes.reshape([x.shape[dim]], sizes)))


@rule("permute")
def permute(call: Call, x: Meta, dims: Sequence[int]) -> Alias:
    shape, dims = shapes.permute(x.shape, dims), [wrap_dim(dim, x.rank) for dim in dims]
    if x.dense:
        return Alias(x.viewed(shape, order=[dims.index(dim) for dim in x.order]))
    return Alias(x.viewed(shape, [x.strides[dim] for dim in dims]))


@rule("transpose.int swapaxes swapdims")
def transpose(call: Call, x: Meta, first: int, second: int) -> Alias:
    first, second = wrap_dim(first, x.rank), wrap_dim(second, x.rank)
    return permute(call, x, [{first: second, second: first}.get(d, d) for d in range(x.rank)])


@rule("t")
def matrix_transpose(call: Call, x: Meta) -> Alias:
    require(x.rank <= 2, "t() needs at most 2 dimensions, got {}", x)
    return transpose(call, x, 0, -1)


@rule("numpy_T")
def reverse_dims(call: Call, x: Meta) -> Alias:
    return permute(call, x, [*reversed(range(x.rank))])


@rule("mT")
def batch_transpose(call: Call, x: Meta) -> Any:
    return transpose(call, x, -2, -1) if x.rank >= 2 else NotImplemented


@rule("unsqueeze")
def unsqueeze(call: Call, x: Meta, dim: int) -> Alias:
    dim = wrap_dim(dim, x.rank + 1)
    shape = (*x.shape[:dim], 1, *x.shape[dim:])
    if x.row_major:
        return Alias(x.viewed(shape))
    stride = x.shape[dim] * x.strides[dim] if dim < x.rank else 1
    return Alias(x.viewed(shape, (*x.strides[:dim], stride, *x.strides[dim:])))


@rule("squeeze squeeze.dim squeeze.dims")
def squeeze(call: Call, x: Meta, dims: int | Sequence[int] | None = None) -> Alias:
    dims = range(x.rank) if dims is None else [dims] if isinstance(dims, int) else dims
    named = {wrap_dim(dim, x.rank) for dim in dims}
    kept = [dim for dim, size in enumerate(x.shape) if not (dim in named and bool(size == 1))]
    strides = None if x.row_major else [x.strides[dim] for dim in kept]
    gone = [dim for dim in range(x.rank) if dim not in kept]
    return Alias(x.viewed(shapes.squeeze(x.shape, gone), strides))


@rule("expand broadcast_to")
def expand(call: Call, x: Meta, target: Shape, implicit: bool = False) -> Alias:
    shape = shapes.expand(x.shape, target)
    added = len(shape) - x.rank
    kept = [known(old == new) for old, new in zip(x.shape, shape[added:], strict=True)]
    if all(kept) and x.row_major and all(known(size == 1) for size in shape[:added]):
        return Alias(x.viewed(shape))
    strides = [stride if keep else 0 for stride, keep in zip(x.strides, kept, strict=True)]
    return Alias(x.viewed(shape, [0] * added + strides))


def _window(x: Meta, dim: int, first: Size, length: Size, step: Size = 1) -> Alias:
    if known(length == x.shape[dim]) and known(first == 0) and known(step == 1):
        return Alias(x)
    strides = with_size(x.strides, dim, x.strides[dim] * step)
    return Alias(x.viewed(with_size(x.shape, dim, length), strides, shift=first * x.strides[dim]))


def _axis(x: Meta, dim: int) -> int:
    require(x.rank >= 1, "cannot index or split a tensor with no dimensions")
    return wrap_dim(dim, x.rank)


def _from_start(index: Size, size: Size) -> Size:
    negative = follow(index < 0)
    return simplified(sym_ite(index < 0 if negative is None else negative, index + size, index))


@rule("slice.Tensor")
def slice_(
    call: Call,
    x: Meta,
    dim: int = 0,
    start: Size | None = None,
    end: Size | None = None,
    step: Size = 1,
) -> Alias:
    dim = _axis(x, dim)
    require(step > 0, "the step of a slice must be positive, got {}", step)
    end = None if type(end) is int and end >= _NO_END else end
    return _window(x, dim, *shapes.slice_extent(x.shape[dim], start, end, step), step)


@rule("narrow")
def narrow(call: Call, x: Meta, dim: int, start: Size, length: Size) -> Alias:
    dim = _axis(x, dim)
    first = _from_start(start, x.shape[dim])
    for condition in (first >= 0, length >= 0, first + length <= x.shape[dim]):
        require(condition, "cannot take {} from {} in dimension {} of {}", length, start, dim, x)
    return _window(x, dim, first, simplified(length))


@rule("select.int")
def select(call: Call, x: Meta, dim: int, index: Size) -> Alias:
    dim = _axis(x, dim)
    for condition in (index < x.shape[dim], index >= -x.shape[dim]):
        require(condition, "the index {} is out of range for dimension {} of {}", index, dim, x)
    strides = None if x.row_major and dim == 0 else with_size(x.strides, dim)
    shift = _from_start(index, x.shape[dim]) * x.strides[dim]
    return Alias(x.viewed(with_size(x.shape, dim), strides, shift=shift))


@rule("unbind.int")
def unbind(call: Call, x: Meta, dim: int = 0) -> list[Alias]:
    return [select(call, x, dim, index) for index in range(x.shape[_axis(x, dim)])]


@rule("split_with_sizes split.sizes")
def split_with_sizes(call: Call, x: Meta, sizes: Shape, dim: int = 0) -> list[Alias]:
    dim = _axis(x, dim)
    sizes = [shape[dim] for shape in shapes.split(x.shape, sizes, dim)]
    parts = []
    first: Size = 0
    for size in sizes:
        parts.append(_window(x, dim, first, size))
        first = first + size
    return parts


@rule("split.Tensor")
def split(call: Call, x: Meta, length: Size, dim: int = 0) -> list[Alias]:
    dim = _axis(x, dim)
    size = x.shape[dim]
    if follow(size == 0) and not known(length >= 1):
        return [Alias(x)]
    require(length >= 1, "cannot split {} into parts of size {}", x, length)
    count = _part_count(size, length)
    last = simplified(size - (count - 1) * length)
    return [_window(x, dim, i * length, length if i < count - 1 else last) for i in range(count)]


def _part_count(size: Size, length: Size) -> int:
    """`ceil(size / length)`, at least 1, guarded by two comparisons with no division in them."""
    count = example(sym_max((size + length - 1) // length, 1))
    if count is None:
        return int(sym_max((size + length - 1) // length, 1))
    require(size <= count * length, "", unless=True)
    require(count == 1 or size > (count - 1) * length, "", unless=True)
    return int(count)


@rule("chunk")
def chunk(call: Call, x: Meta, chunks: int, dim: int = 0) -> list[Alias]:
    require(chunks >= 1, "the number of chunks must be positive, got {}", chunks)
    size = x.shape[_axis(x, dim)]
    if follow(size == 0):
        return [Alias(x)] * chunks
    return split(call, x, simplified((size + chunks - 1) // chunks), dim)


@rule("tensor_split.sections")
def split_evenly(call: Call, x: Meta, sections: Size, dim: int = 0) -> list[Alias]:
    dim, count = _axis(x, dim), int(sections)
    require(count >= 1, "the number of sections must be positive, got {}", count)
    # The first `size % count` parts have one element more.
    sizes = [(x.shape[dim] + count - 1 - i) // count for i in range(count)]
    return [
        _window(x, dim, simplified(sym_sum(sizes[:i])), simplified(size))
        for i, size in enumerate(sizes)
    ]


@rule("tensor_split.indices")
def split_at(call: Call, x: Meta, indices: Shape, dim: int = 0) -> list[Alias]:
    bounds = zip([None, *indices], [*indices, None], strict=True)
    return [slice_(call, x, dim, start, end) for start, end in bounds]


@rule("view_as reshape_as expand_as")
def shaped_like(call: Call, x: Meta, other: Meta) -> Any:
    name = call.op.overloadpacket.__name__
    return {"view_as": view, "reshape_as": reshape, "expand_as": expand}[name](call, x, other.shape)


@rule("broadcast_tensors")
def broadcast_tensors(call: Call, tensors: Sequence[Meta]) -> list[Alias | Same]:
    shape = shapes.broadcast(*[x.shape for x in tensors])
    return [expand(call, x, shape)._replace(source=i) for i, x in enumerate(tensors)]


@rule("diagonal")
def diagonal(call: Call, x: Meta, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Alias:
    rows, columns = wrap_dim(dim1, x.rank), wrap_dim(dim2, x.rank)
    require(rows != columns, "a diagonal needs two different dimensions, got {}", (dim1, dim2))
    down, across = max(-offset, 0), max(offset, 0)
    length = simplified(sym_max(sym_min(x.shape[rows] - down, x.shape[columns] - across), 0))
    kept = [dim for dim in range(x.rank) if dim not in (rows, columns)]
    return Alias(
        x.viewed(
            [*(x.shape[dim] for dim in kept), length],
            [*(x.strides[dim] for dim in kept), x.strides[rows] + x.strides[columns]],
            shift=down * x.strides[rows] + across * x.strides[columns],
        )
    )


@rule("unfold")
def unfold(call: Call, x: Meta, dim: int, length: int, step: int) -> Any:
    if not x.rank:
        return NotImplemented
    dim, problem = wrap_dim(dim, x.rank), "cannot unfold {} into windows of {} with the step {}"
    for condition in (step >= 1, length >= 0, length <= x.shape[dim]):
        require(condition, problem, x, length, step)
    shape = with_size(x.shape, dim, simplified((x.shape[dim] - length) // step + 1))
    strides = with_size(x.strides, dim, x.strides[dim] * step)
    return Alias(x.viewed((*shape, length), (*strides, x.strides[dim])))


@rule("as_strided")
def as_strided(
    call: Call, x: Meta, shape: Shape, strides: Shape, offset: Size | None = None
) -> Alias:
    require(len(shape) == len(strides), "there are {} sizes but {} strides", shape, strides)
    for size in shape:
        require(size >= 0, "a size cannot be negative, got {}", shape)
    result = x.viewed(shape, strides, shift=0 if offset is None else offset - x.offset)
    # No guard knows the memory around a tensor, so a view that stays within it must go on doing so.
    if likely(inside := _last_address(result) <= _last_address(x)):
        follow(inside)
    elif call.ledger.needs_certainty and not follow(inside) and not follow(result.numel == 0):
        raise UnsupportedError("cannot tell whether as_strided stays within the tensor's memory")
    return Alias(result)


def _last_address(x: Meta) -> Size:
    return x.offset + sym_sum([(n - 1) * step for n, step in zip(x.shape, x.strides, strict=True)])


@rule("view.dtype")
def view_as_dtype(call: Call, x: Meta, dtype: torch.dtype) -> Alias:
    old, new, shape = x.dtype.itemsize, dtype.itemsize, x.shape
    if old != new:
        require(x.rank >= 1, "cannot view {} as {}", x, dtype)
        require(shape[-1] * old % new == 0, "cannot view {} as {}", x, dtype)
        if x.certain:
            is_packed = x.strides[-1] == 1
            require(is_packed, "cannot view {} as {}: it has gaps", x, dtype, unless=shape[-1] <= 1)
        shape = (*shape[:-1], simplified(shape[-1] * old // new))
    return Alias(Meta(shape, dtype, x.device, order=x.order, certain=False))


@rule("slice_scatter select_scatter diagonal_scatter")
def scatter_into_view(call: Call, x: Meta, source: Meta, *args: Any) -> Any:
    name = call.op.overloadpacket.__name__
    view: Any = {"slice_scatter": slice_, "select_scatter": select}.get(name, diagonal)
    shape, problem = view(call, x, *args).meta.shape, "cannot put {} into a part of the shape {}"
    require(source.rank == len(shape), problem, source, shape)
    for size, expected in zip(source.shape, shape, strict=True):
        require(size == expected, problem, source, shape)
    return x.new(order=x.order, certain=False)
