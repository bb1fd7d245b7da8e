"""Contractions and distances. torch's versions branch on each size that happens to be 1."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch

from symshape import shapes
from symshape.shapes.sizes import Size, follow, require, with_size, wrap_dim
from symshape.tracer.ir.meta import Meta
from symshape.tracer.rules.call import Call
from symshape.tracer.rules.registry import rule
from symshape.tracer.rules.views import permute


def _labels(term: str, count: int) -> list[str | int]:
    """A letter for each dimension. Those under `...` count back from -1, as broadcasting does."""
    before, dots, after = term.partition("...")
    return [*before, *range(-count if dots else 0, 0), *after]


@rule("einsum")
def einsum(call: Call, equation: str, operands: Sequence[Meta], **options: Any) -> Any:
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    terms = given.split(",")
    letters = "".join([*terms, wanted]).replace("...", "")
    if len(terms) != len(operands) or not (letters.isalpha() or not letters):
        return NotImplemented
    if len({(x.dtype, x.device) for x in operands}) > 1:
        return NotImplemented  # the dtype of the result depends on the path
    sizes: dict[str | int, Size] = {}
    for term, x in zip(terms, operands, strict=True):
        labels = _labels(term, x.rank - len(term.replace("...", "")))
        require(len(labels) == x.rank, "the subscripts {!r} do not fit {}", term, x)
        own: dict[str | int, Size] = {}
        for label, size in zip(labels, x.shape, strict=True):
            require(own.setdefault(label, size) == size, "{!r} has no diagonal in {}", term, x)
            (sizes[label],) = shapes.broadcast([sizes.get(label, 1)], [size])
    if not arrow:
        counts = Counter(letters)
        wanted = "..." + "".join(sorted(letter for letter in counts if counts[letter] == 1))
    result = _labels(wanted, sum(isinstance(label, int) for label in sizes))
    fits = len(set(result)) == len(result) and set(result) <= sizes.keys()
    require(fits, "the result of {!r} repeats or invents a subscript", equation)
    if len(operands) == 1:
        if len(result) == len(labels):
            return permute(call, x, [labels.index(label) for label in result])
        if len(result) == len(sizes) or not x.dtype.is_floating_point:
            return NotImplemented  # a diagonal is a view, and a sum of integers may promote
    return operands[0].new([sizes[label] for label in result], certain=False)


@rule("tensordot")
def tensordot(call: Call, a: Meta, b: Meta, left: Sequence[int], right: Sequence[int]) -> Any:
    if len(left) != len(right) or not (a.rank and b.rank):
        return NotImplemented
    call.require_alike(a, b)
    left, right = [wrap_dim(d, a.rank) for d in left], [wrap_dim(d, b.rank) for d in right]
    for i, j in zip(left, right, strict=True):
        shapes.broadcast([a.shape[i]], [b.shape[j]])
    kept = [
        n for x, dims in ((a, left), (b, right)) for d, n in enumerate(x.shape) if d not in dims
    ]
    return a.new(kept) if a.dtype.is_floating_point else NotImplemented


@rule("bilinear")
def bilinear(call: Call, a: Meta, b: Meta, weight: Meta, bias: Meta | None = None) -> Any:
    if follow(weight.numel == 0):
        return NotImplemented
    call.require_alike(a, b, weight)
    problem = "cannot apply the bilinear weight {} to {} and {}"
    require(a.rank == b.rank >= 1 and weight.rank == 3, problem, weight, a, b)
    for size, other in zip(
        (*a.shape, b.shape[-1]), (*b.shape[:-1], *weight.shape[1:]), strict=True
    ):
        require(size == other, problem, weight, a, b)
    if bias is not None:
        require(bias.shape[0] == weight.shape[0], "the bias {} does not fit {}", bias, weight)
    dtype = torch.promote_types(a.dtype, bias.dtype) if bias else a.dtype
    return a.new((*a.shape[:-1], weight.shape[0]), dtype, certain=False)


@rule("cdist")
def pairwise_distances(call: Call, a: Meta, b: Meta, *options: Any) -> Meta:
    call.require_alike(a, b)
    problem = "cannot take the distances between the rows of {} and {}"
    require(min(a.rank, b.rank) >= 2 and a.dtype.is_floating_point, problem, a, b)
    require(a.shape[-1] == b.shape[-1], problem, a, b)
    return a.new((*shapes.broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-2]))


@rule("cosine_similarity pairwise_distance")
def distance_along(call: Call, a: Meta, b: Meta, *options: Any) -> Any:
    shape, named = shapes.broadcast(a.shape, b.shape), call.named
    dim = wrap_dim(named.get("dim", 1 if "cosine" in call.op.__name__ else -1), len(shape))
    kept = [1] if named.get("keepdim") and shape else []
    return a.new(with_size(shape, dim, *kept), call.probe().dtype, certain=False)


@rule("outer ger")
def outer(call: Call, a: Meta, b: Meta) -> Meta:
    require(a.rank == b.rank == 1, "outer needs two vectors, got {} and {}", a, b)
    return a.new((*a.shape, *b.shape), call.probe().dtype, certain=False)
