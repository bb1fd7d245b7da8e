"""The axes along which an operator treats each place alike.

A rule gets an operation and an axis of its result. It yields each *joining*: the axis along which
to concatenate the rows of each operand, so that one call gives the rows of the result,
concatenated along that axis. An operand without an axis must be the same for all those rows.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import torch

from symshape.algebra.arithmetic import multiply
from symshape.algebra.nodes import Expr
from symshape.bridge.internals.tracing import OpOverload
from symshape.unpadding.attention import PACKED_ON, RowSizes, attend_packed, attend_with_dropout
from symshape.unpadding.operations import RowOperation, RowValue, Varies, overloads, parts_of

aten = torch.ops.aten

Axes = Sequence[tuple[RowValue, int | None]]


class Joining(NamedTuple):
    """The axis of some operands. `instead` is the call to make, if that is another."""

    axes: Axes
    instead: RowOperation | None = None


Rule = Callable[[RowOperation, int], Iterable[Joining]]
_RULES: dict[Any, Rule] = {}


def rule(names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        _RULES.update(dict.fromkeys(overloads(names), function))
        return function

    return register


def joinings(operation: RowOperation, axis: int) -> Iterable[Joining]:
    target = operation.target
    if target in _RULES:
        return _RULES[target](operation, axis)
    is_aten = isinstance(target, OpOverload) and target.namespace == "aten"
    return _pointwise(operation, axis) if is_aten and torch.Tag.pointwise in target.tags else ()


def _shape(value: RowValue) -> tuple[Expr, ...]:
    assert value.shape is not None
    return value.shape


def _tensors(*arguments: Any) -> list[RowValue]:
    return [x for x in parts_of(arguments) if isinstance(x, RowValue) and x.shape is not None]


def _broadcast(operation: RowOperation, axis: int, tensors: Iterable[RowValue]) -> Axes | None:
    """For operands that line up with the result from the right."""
    shape, axes = operation.shapes[0], list[tuple[RowValue, int | None]]()
    for x in tensors:
        own = axis + len(_shape(x)) - len(shape)
        size = _shape(x)[own] if own >= 0 else None
        if size is shape[axis] and (size.value != 1 or x.varies is Varies.BY_ROW):
            axes.append((x, own))
        elif size is None or size.value == 1:
            axes.append((x, None))
        else:
            return None
    return axes


@rule(
    "to.dtype to.device to.dtype_layout _to_copy contiguous clone detach alias dropout gelu silu "
    "where.self where.ScalarSelf where.ScalarOther where.Scalar masked_fill.Tensor min.other "
    "max.other softplus mish elu selu celu leaky_relu relu6 hardtanh hardswish hardsigmoid "
    "log_sigmoid __and__.Tensor __or__.Tensor floor_divide div.Tensor_mode rsub.Scalar copy "
    "rand_like randn_like real imag polar complex"
)
def _pointwise(operation: RowOperation, axis: int) -> Iterator[Joining]:
    if axes := _broadcast(operation, axis, _tensors(operation.args, [*operation.kwargs.values()])):
        yield Joining(axes)


@rule("reshape")
def _reshape(operation: RowOperation, axis: int) -> Iterator[Joining]:
    """Blocks stay in order if as many elements lead up to the axis on both sides."""
    x, shape = operation.args[0], operation.shapes[0]
    one = shape[0].algebra.integer(1)
    instead = replace(operation, args=[x, [*shape[:axis], -1, *shape[axis + 1 :]]])
    for own in range(len(x.shape)):
        if reduce(multiply, x.shape[:own], one) is reduce(multiply, shape[:axis], one):
            yield Joining([(x, own)], instead)


@rule("expand")
def _expand(operation: RowOperation, axis: int) -> Iterator[Joining]:
    x, shape = operation.args[0], operation.shapes[0]
    if axes := _broadcast(operation, axis, [x]):
        yield Joining(axes, replace(operation, args=[x, [*shape[:axis], -1, *shape[axis + 1 :]]]))


@rule("repeat")
def _repeat(operation: RowOperation, axis: int) -> Iterator[Joining]:
    x, counts = operation.args
    if counts[axis] == 1 and (own := axis + len(x.shape) - len(counts)) >= 0:
        yield Joining([(x, own)])


@rule("transpose.int permute t mT numpy_T movedim.int movedim.intlist swapaxes swapdims")
def _permutation(operation: RowOperation, axis: int) -> Iterator[Joining]:
    x, *others = operation.args
    numbered = torch.empty([2 + dim for dim in range(len(x.shape))], device="meta")
    yield Joining([(x, operation.target(numbered, *others, **operation.kwargs).shape[axis] - 2)])


@rule(
    "softmax.int log_softmax.int _softmax _log_softmax cumsum cumprod glu flip roll "
    "slice.Tensor narrow select.int cat split.Tensor split_with_sizes chunk unbind.int "
    "sum.dim_IntList mean.dim prod.dim_int amax amin max.dim min.dim argmax argmin any.dim all.dim "
    "var.correction var.dim std.correction std.dim var_mean.correction logsumexp "
    "linalg_vector_norm topk sort argsort slice_scatter gather repeat_interleave.self_int"
)
def _along_others(operation: RowOperation, axis: int) -> Iterator[Joining]:
    """It works along `dim`, which it keeps or drops. Its tensors have one rank."""
    given = operation.given
    tensors, dims = _tensors([*given.values()]), given.get("dim", given.get("dims"))
    rank = len(_shape(tensors[0]))
    if dims is None or dims == [] or not rank:
        return
    touched = {dim % rank for dim in parts_of(dims)}
    others = [dim for dim in range(rank) if dim not in touched]
    own = axis if len(operation.shapes[0]) == rank else others[axis]
    size = operation.shapes[0][axis]
    if own in others and all(len(_shape(x)) == rank and _shape(x)[own] is size for x in tensors):
        yield Joining([(x, own) for x in tensors])


@rule("stack")
def _stack(operation: RowOperation, axis: int) -> Iterator[Joining]:
    if axis != (new := operation.given["dim"] % len(operation.shapes[0])):
        yield Joining([(x, axis - (axis > new)) for x in operation.args[0]])


@rule("index_select")
def _index_select(operation: RowOperation, axis: int) -> Iterator[Joining]:
    x, dim, index = operation.args
    if axis != dim % len(x.shape):
        yield Joining([(x, axis), (index, None)])
    elif index.shape:
        yield Joining([(x, None), (index, 0)])


@rule("embedding index.Tensor")
def _lookup(operation: RowOperation, axis: int) -> Iterator[Joining]:
    table, *indices = parts_of(operation.args[:2])
    if len(indices) == 1 and not operation.given.get("scale_grad_by_freq"):
        (index,) = indices
        if axis < len(index.shape) and operation.shapes[0] == (*index.shape, *table.shape[1:]):
            yield Joining([(table, None), (index, axis)])


def _trailing(count: Callable[[dict[str, Any]], int]) -> Rule:
    """For an operator that works within the last dimensions of its first operand."""

    def join(operation: RowOperation, axis: int) -> Iterator[Joining]:
        x, *others = _tensors(operation.args, [*operation.kwargs.values()])
        if axis < len(_shape(x)) - count(operation.given):
            yield Joining([(x, axis), *[(other, None) for other in others]])

    return join


rule("view_as_real one_hot")(_trailing(lambda given: 0))
rule("linear view_as_complex")(_trailing(lambda given: 1))
rule("layer_norm rms_norm")(_trailing(lambda given: len(given["normalized_shape"])))
rule("pad constant_pad_nd")(_trailing(lambda given: len(given["pad"]) // 2))
rule("tril triu")(_trailing(lambda given: 2))
rule("avg_pool1d max_pool1d adaptive_avg_pool1d")(_trailing(lambda given: 1))
rule("avg_pool2d max_pool2d adaptive_avg_pool2d")(_trailing(lambda given: 2))
rule("pixel_shuffle pixel_unshuffle")(_trailing(lambda given: 3))
rule(
    "conv1d conv2d conv3d conv1d.padding conv2d.padding conv3d.padding conv_transpose1d "
    "conv_transpose2d.input convolution"
)(_trailing(lambda given: len(given["weight"].shape) - 1))


@rule(
    "group_norm upsample_nearest1d.vec upsample_nearest2d.vec upsample_linear1d.vec "
    "upsample_bilinear2d.vec upsample_bicubic2d.vec"
)
def _by_sample(operation: RowOperation, axis: int) -> Iterable[Joining]:
    return _trailing(lambda given: len(given["input"].shape) - 1)(operation, axis)


@rule("batch_norm")
def _batch_norm(operation: RowOperation, axis: int) -> Iterable[Joining]:
    is_pointwise = axis != 1 and not operation.given["training"]
    return _trailing(lambda given: 0)(operation, axis) if is_pointwise else ()


@rule("matmul mm bmm addmm baddbmm")
def _product(operation: RowOperation, axis: int) -> Iterator[Joining]:
    *added, left, right = _tensors(operation.args)
    rank = len(operation.shapes[0])
    if min(len(_shape(left)), len(_shape(right))) < 2:
        return
    factors: Axes | None
    if axis == rank - 2:
        factors = [(left, len(_shape(left)) - 2), (right, None)]
    elif axis == rank - 1:
        factors = [(left, None), (right, len(_shape(right)) - 1)]
    else:
        factors = _broadcast(operation, axis, [left, right])
    if factors and (terms := _broadcast(operation, axis, added)) is not None:
        yield Joining([*factors, *terms])


@rule("einsum")
def _einsum(operation: RowOperation, axis: int) -> Iterator[Joining]:
    equation, tensors = operation.args[:2]
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    if not arrow or "." in equation:
        return
    label, size, axes = output[axis], operation.shapes[0][axis], []
    for x, labels in zip(tensors, inputs.split(","), strict=True):
        own = labels.index(label) if label in labels else None
        if own is not None and (labels.count(label) > 1 or x.shape[own] is not size):
            return
        axes.append((x, own))
    yield Joining(axes)


@rule("scaled_dot_product_attention")
def _attention(operation: RowOperation, axis: int) -> Iterator[Joining]:
    given, shape = operation.given, operation.shapes[0]
    inputs = query, key, _ = [given.pop(name) for name in ("query", "key", "value")]
    mask = _tensors(given.pop("attn_mask"))
    if len(shape) != 4 or any(len(x.shape) != 4 or x.shape[0] is not shape[0] for x in inputs):
        return
    if axis == 0 and (masks := _broadcast(operation, 0, mask)) is not None:
        is_lean = operation.device == "cpu" and given["dropout_p"] != 0 and not mask
        instead = RowOperation(attend_with_dropout, inputs, given) if is_lean else None
        yield Joining([*[(x, 0) for x in inputs], *masks], instead)
    elif axis == 2 and not mask and shape[0].value == 1 and operation.device in PACKED_ON:
        args = [*inputs, RowSizes(query.shape[2]), RowSizes(key.shape[2])]
        yield Joining([(x, 2) for x in inputs], RowOperation(attend_packed, args, given))
