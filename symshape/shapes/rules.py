"""Result shapes of the common array operations. A rule guards only on what its result needs."""

from collections.abc import Sequence
from functools import reduce
from math import prod
from operator import or_

from symshape.errors import ShapeError
from symshape.ledger.functions import sym_ite, sym_max, sym_min, sym_sum
from symshape.shapes.arguments import as_sequence, as_shape, as_size, as_sizes, atomic
from symshape.shapes.sizes import (
    Shape,
    Size,
    decide,
    follow,
    known,
    likely,
    require,
    simplified,
    simplified_shape,
    with_size,
    wrap_dim,
)


@atomic
def broadcast(*shapes: Shape, exact: bool = False) -> tuple[Size, ...]:
    """The shape that all of `shapes` broadcast to.

    With `exact` it takes no side: it requires only that the sizes fit in some way.
    """
    shapes = tuple([as_shape(shape) for shape in shapes])
    result: list[Size] = [1] * max(map(len, shapes), default=0)
    join = _broadcast_either_way if exact else _broadcast_sizes
    for shape in shapes:
        for dim in range(-len(shape), 0):
            result[dim] = join(result[dim], shape[dim], shapes)
    return simplified_shape(result)


def _broadcast_either_way(a: Size, b: Size, shapes: Sequence[Shape]) -> Size:
    if type(a) is int and a == 1:
        return b
    ways = [(a == b, a), (b == 1, a), (a == 1, b)]
    if not any(known(condition) for condition, _ in ways):
        possible = [condition for condition, _ in ways if decide(condition) is None]
        for way in possible[:0:-1]:  # one that implies another adds nothing
            others = [other for other in possible if other is not way]
            possible = others if known(reduce(or_, others, way == 0)) else possible
        require(reduce(or_, possible, False), "cannot broadcast {}", shapes)
    for condition, result in ways:
        if known(condition):
            return result
    if known(a != 1) or known(b != 1):
        return a if known(a != 1) else b
    return sym_max(a, b) if known(a >= 1) and known(b >= 1) else sym_ite(a == 1, b, a)


def _broadcast_sizes(a: Size, b: Size, shapes: Sequence[Shape]) -> Size:
    # Each way to fit, with its result. Sizes that depend on data are expected to be equal.
    ways = ((a == b, a), (a == 1, b), (b == 1, a))
    for test in (known, likely, lambda condition: decide(condition) is None):
        for condition, result in ways:
            if test(condition):
                if test is not known:
                    fits = (a == b) | (a == 1) | (b == 1)
                    require(condition, "cannot broadcast {}", shapes, unless=fits)
                return result
    raise ShapeError(f"cannot broadcast {shapes}: the sizes {a} and {b} differ")


@atomic
def expand(shape: Shape, target: Shape) -> tuple[Size, ...]:
    """`shape` broadcast to `target`, in which -1 keeps a size."""
    shape, target = as_shape(shape), as_sizes(target, "the target")
    problem = "cannot expand the shape {} to {}"
    added = len(target) - len(shape)
    require(added >= 0, problem, shape, target)
    result = list(target)
    for dim, wanted in enumerate(target):
        size = shape[dim - added] if dim >= added else 1
        if dim >= added and follow(wanted == -1):
            result[dim] = size
        elif known(size == 1) or (likely(size == 1) and not likely(size == wanted)):
            require((size == 1) & (wanted >= 0), problem, shape, target, unless=size == wanted)
        else:
            require(size == wanted, problem, shape, target, unless=size == 1)
    return simplified_shape(result)


@atomic
def reshape(shape: Shape, target: Shape) -> tuple[Size, ...]:
    """`target`, with its -1 worked out, if it has as many elements as `shape`."""
    shape, target = as_shape(shape), as_sizes(target, "the target")
    problem = "cannot reshape {} to {}"
    inferred = [dim for dim, size in enumerate(target) if follow(size == -1)]
    require(len(inferred) <= 1, problem + ": only one size may be -1", shape, target)
    given = [size for dim, size in enumerate(target) if dim not in inferred]
    for size in given:
        require(size >= 0, problem, shape, target)
    total, part = _without_shared_factors(shape, given)
    if not inferred:
        require(total == part, problem, shape, target)
        return simplified_shape(target)
    for size in given:
        require(size >= 1, problem + ": -1 beside a 0 could be any size", shape, target)
    require(total % part == 0, problem, shape, target)
    return simplified_shape(with_size(target, inferred[0], total // part))


def _without_shared_factors(shape: Shape, target: Shape) -> tuple[Size, Size]:
    """The two element counts, less the positive sizes in both, so that guards stay short."""
    left, right = list(simplified_shape(shape)), []
    for size in simplified_shape(target):
        twin = next((i for i, other in enumerate(left) if known(other == size)), None)
        if twin is not None and known(size >= 1):
            del left[twin]
        else:
            right.append(size)
    return prod(left), prod(right)


@atomic
def slice_extent(
    size: Size, start: Size | None = None, stop: Size | None = None, step: Size | None = None
) -> tuple[Size, Size]:
    """The first index and the length of `[start:stop:step]`, with Python's clamping."""
    (size,) = as_shape((size,))
    step = 1 if step is None else as_size(step, "the step of a slice")
    backwards = follow(step < 0)
    require(step < 0 if backwards else step > 0, "a slice cannot have the step {}", step)
    low, high = (-1, size - 1) if backwards else (0, size)

    def position(index: Size | None, *, upper: bool) -> Size:
        """Clamped at its own end only. Past the other end the slice is empty in any case."""
        if index is None:
            return high if upper else low
        index = as_size(index, "an end of a slice")
        negative = follow(index < 0)
        from_end = index + size if upper else sym_max(index + size, low)
        from_start = sym_min(index, high) if upper else index
        return simplified(
            sym_ite(index < 0 if negative is None else negative, from_end, from_start)
        )

    first, last = position(start, upper=bool(backwards)), position(stop, upper=not backwards)
    span, stride = (first - last, -step) if backwards else (last - first, step)
    first = simplified(sym_max(first, low) if backwards else sym_min(first, high))
    return first, simplified((sym_max(span, 0) + stride - 1) // stride)


@atomic
def concatenate(shapes: Sequence[Shape], dim: int = 0) -> tuple[Size, ...]:
    """The shape of arrays joined along `dim`."""
    shapes = [as_shape(shape) for shape in as_sequence(shapes, "the shapes to concatenate")]
    dim = int(as_size(dim, "the dimension"))
    problem = "cannot concatenate {} along dimension {}"
    require(bool(shapes and shapes[0]), problem, shapes, dim)
    first, position = shapes[0], wrap_dim(dim, len(shapes[0]))
    for shape in shapes[1:]:
        require(len(shape) == len(first), problem + ": the ranks differ", shapes, dim)
        for other, size in enumerate(shape):
            if other != position:
                require(size == first[other], problem, shapes, dim)
    return simplified_shape(with_size(first, position, sym_sum(s[position] for s in shapes)))


@atomic
def matmul(a: Shape, b: Shape) -> tuple[Size, ...]:
    """The shape of `a @ b`: vectors, matrices, or batches of matrices that broadcast."""
    a, b = as_shape(a), as_shape(b)
    problem = "cannot multiply the shapes {} and {}"
    require(bool(a and b), problem, a, b)
    require(a[-1] == b[-2 if len(b) > 1 else 0], problem, a, b)
    columns = b[-1:] if len(b) > 1 else ()
    return simplified_shape((*broadcast(a[:-2], b[:-2]), *a[-2:-1], *columns))
