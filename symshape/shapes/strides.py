"""Strides: of dense arrays, and of views that regroup dimensions."""

from collections.abc import Callable, Sequence

from symshape.ledger.functions import sym_max
from symshape.shapes.sizes import Condition, Shape, Size, simplified

Test = Callable[[Condition], bool]


def dense_strides(shape: Shape, order: Sequence[int] | None = None) -> tuple[Size, ...]:
    """Strides with no gaps. `order` lists the dimensions from the outermost; row-major if None."""
    strides: list[Size] = [1] * len(shape)
    step: Size = 1
    for dim in reversed(range(len(shape)) if order is None else order):
        strides[dim] = step
        step = step * simplified(sym_max(shape[dim], 1))
    return tuple(strides)


def extent(shape: Sequence[int], strides: Sequence[int]) -> int:
    """How many elements of storage a tensor spans, from its offset on."""
    if 0 in shape:
        return 0
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def channels_last_order(rank: int) -> tuple[int, ...]:
    return (0, *range(2, rank), 1)


def stride_order(strides: Sequence[int]) -> list[int]:
    """The dimensions from the outermost to the innermost. Ties stay in row-major order."""
    return sorted(range(len(strides)), key=lambda dim: -strides[dim])


def is_dense(shape: Shape, strides: Shape, order: Sequence[int], holds: Test) -> bool:
    """Whether the elements lie without gaps in `order`, as far as `holds` can tell."""
    expected = dense_strides(shape, order)
    return all(
        holds((size == 1) | (stride == step))
        for size, stride, step in zip(shape, strides, expected, strict=True)
    ) or any(holds(size == 0) for size in shape)


def view_strides(
    shape: Shape, strides: Shape, target: Shape, holds: Test
) -> tuple[Size, ...] | None:
    """Strides that show the same elements in the shape `target`; None if that needs a copy.

    Neighbouring dimensions form a run when the outer one steps over exactly the inner one. A run
    can be cut anywhere, so a view exists just when the target's dimensions never straddle two runs.
    """
    runs: list[tuple[Size, Size]] = []  # element count and step, innermost first
    for size, stride in zip(reversed(shape), reversed(strides), strict=True):
        if runs and holds(stride == runs[-1][0] * runs[-1][1]):
            runs[-1] = (runs[-1][0] * size, runs[-1][1])
        elif not holds(size == 1):
            runs.append((size, stride))
    result: list[Size] = []
    count, step = runs.pop(0) if runs else (1, 1)
    covered: Size = 1
    for size in reversed(target):
        if runs and holds(covered == count) and not holds(size == 1):
            (count, step), covered = runs.pop(0), 1
        result.append(covered * step)
        covered = covered * size
    return None if runs else tuple(reversed(result))
