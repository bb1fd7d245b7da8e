"""Result shapes of the operations that rearrange, cut or stretch single dimensions."""

import math
from collections.abc import Sequence
from typing import Any

from symshape.errors import InputError
from symshape.ledger.functions import sym_sum
from symshape.shapes.arguments import as_sequence, as_shape, as_size, as_sizes, atomic
from symshape.shapes.sizes import Shape, Size, require, simplified_shape, with_size, wrap_dim


def _positions(dims: object, rank: int) -> list[int]:
    return [wrap_dim(int(dim), rank) for dim in as_sizes(dims, "the dimensions")]


def permute(shape: Shape, dims: Sequence[int]) -> tuple[Size, ...]:
    """The sizes in the order of `dims`."""
    shape = as_shape(shape)
    order = _positions(dims, len(shape))
    require(sorted(order) == list(range(len(shape))), "{} does not permute {}", dims, shape)
    return tuple([shape[dim] for dim in order])


@atomic
def squeeze(shape: Shape, dims: Sequence[int] | None = None) -> tuple[Size, ...]:
    """Without `dims`, which must be 1. By default without each size that is 1, which branches."""
    shape = as_shape(shape)
    if dims is None:
        return simplified_shape([size for size in shape if size != 1])
    gone = _positions(dims, len(shape))
    for dim in gone:
        require(bool(shape) and shape[dim] == 1, "cannot squeeze dimension {} of {}", dim, shape)
    return simplified_shape([size for dim, size in enumerate(shape) if dim not in gone])


@atomic
def pad(shape: Shape, margins: Sequence[Sequence[Size]]) -> tuple[Size, ...]:
    """`margins` has a pair, before and after, for each of the last dimensions. One may cut off."""
    shape = as_shape(shape)
    pairs = [as_sizes(pair, "a pair of margins") for pair in as_sequence(margins, "the margins")]
    problem, kept = "cannot pad {} by {}", len(shape) - len(pairs)
    require(kept >= 0 and all(len(pair) == 2 for pair in pairs), problem, shape, margins)
    sizes = [
        size + before + after for size, (before, after) in zip(shape[kept:], pairs, strict=True)
    ]
    for size in sizes:
        require(size >= 0, problem, shape, margins)
    return simplified_shape((*shape[:kept], *sizes))


@atomic
def split(shape: Shape, parts: int | Sequence[Size], dim: int = 0) -> list[tuple[Size, ...]]:
    """The shapes of parts with the given sizes along `dim`, or of so many equal ones."""
    shape, problem = as_shape(shape), "cannot split dimension {} of {} into {}"
    require(bool(shape), problem, dim, shape, parts)
    dim = wrap_dim(int(as_size(dim, "the dimension")), len(shape))
    if isinstance(parts, (tuple, list)):
        sizes = as_sizes(parts, "the parts")
        for size in sizes:
            require(size >= 0, problem, dim, shape, parts)
        require(sym_sum(sizes) == shape[dim], problem, dim, shape, parts)
    else:
        count = int(as_size(parts, "the number of parts"))
        require(count >= 1 and shape[dim] % count == 0, problem, dim, shape, parts)
        sizes = (shape[dim] // count,) * count
    return [simplified_shape(with_size(shape, dim, size)) for size in sizes]


def resize(shape: Shape, scales: Sequence[float]) -> tuple[Size, ...]:
    """The last dimensions times `scales`, as Python multiplies them, rounded down."""
    shape, factors = as_shape(shape), as_sequence(scales, "the scales")
    if not all(isinstance(factor, (int, float)) for factor in factors):
        raise InputError(f"resize takes plain numbers as scales, got {scales}")
    kept = len(shape) - len(scales)
    fits = kept >= 0 and all(0 < scale < math.inf for scale in scales)
    require(fits, "cannot resize {} by {}", shape, scales)
    return simplified_shape((*shape[:kept], *map(_scaled, shape[kept:], scales)))


def _scaled(size: Any, scale: float) -> Any:
    numerator, denominator = scale.as_integer_ratio()
    # A scale such as 2 or 0.75 has so few bits that its product with any real size is exact.
    if numerator // (numerator & -numerator) < 2**10:
        return size * numerator // denominator
    return math.trunc(size * scale)
