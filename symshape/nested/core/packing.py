"""Where the dimensions of a jagged tensor are in its packed values.

Values always have the shape `(items, *dense)`. The batch dimension and the ragged ones, together
the *outer* dimensions, share dimension 0. The dense dimensions follow in their visible order.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from symshape.errors import ShapeError
from symshape.nested.core.rows import Rows, alike, remembered


class Packing(NamedTuple):
    """How a jagged tensor's dimensions lie in its packed values.

    With two ragged dimensions, each row holds a matrix, stored with the first as the slower.
    """

    rows: tuple[Rows, ...]
    batch_dim: int = 0
    ragged_dims: tuple[int, ...] = (1,)

    @property
    def outer_dims(self) -> tuple[int, ...]:
        return (self.batch_dim, *self.ragged_dims)

    @property
    def batch(self) -> int:
        return self.rows[0].batch

    def shape(self, dense: Sequence[Any]) -> tuple[Any, ...]:
        first = self.rows[0]
        if self.batch_dim == 0 and self.ragged_dims == (1,):
            return (first.batch, first.size, *dense)
        shape = list(dense)
        sizes = (first.batch, *(rows.size for rows in self.rows))
        for dim, size in sorted(zip(self.outer_dims, sizes, strict=True), key=lambda pair: pair[0]):
            shape.insert(dim, size)
        return tuple(shape)

    def values_dim(self, dim: int) -> int:
        """The dimension of the values that holds the dense dimension `dim`."""
        return dim + 1 - sum(outer < dim for outer in self.outer_dims)

    def moved(self, new_place: Callable[[int], int]) -> Packing:
        ragged_dims = tuple(map(new_place, self.ragged_dims))
        return Packing(self.rows, new_place(self.batch_dim), ragged_dims)

    def without(self, dims: Sequence[int]) -> Packing:
        """After the dense dimensions `dims` are removed."""
        return self.moved(lambda outer: outer - sum(dim < outer for dim in dims))

    def inserting(self, dim: int, count: int = 1) -> Packing:
        """After `count` dense dimensions are put in front of `dim`."""
        return self.moved(lambda outer: outer + count * (outer >= dim))

    def over(self, *rows: Rows) -> Packing:
        return Packing(rows, self.batch_dim, self.ragged_dims)

    def cells(self, total: Any = None) -> Rows:
        """How the values divide among the rows of the batch."""
        if len(self.rows) == 1:
            return self.rows[0]
        first, second = self.rows
        if first.host is None:
            return first.resized(first.lengths() * second.lengths(), total)
        return _matrix_cells(first, second)

    def coordinates(self, total: Any = None) -> tuple[Tensor, ...]:
        """For each item of the values: its row, then its place along each ragged dimension."""
        cells = self.cells(total)
        row, place = cells.row_ids(), cells.positions()
        if len(self.rows) == 1:
            return row, place
        width = self.rows[1].lengths()[row]
        return row, place // width, place % width


@remembered
def _matrix_cells(first: Rows, second: Rows) -> Rows:
    heights, widths = alike(first.each, second.each)
    return first.resized(heights * widths)


def canonical_dim(dim: Any, rank: int) -> int:
    if isinstance(dim, bool) or not hasattr(dim, "__index__"):
        raise ShapeError(f"a dimension must be an integer, not {dim!r}")
    if not -rank <= dim < rank:
        raise ShapeError(f"dimension {dim} is out of range: expected {-rank} to {rank - 1}")
    return int(dim) % rank


def canonical_dims(dims: Any, rank: int) -> list[int]:
    """One dimension or several, made non-negative, in the order given."""
    listed = dims if isinstance(dims, (list, tuple)) else [dims]
    result = [canonical_dim(dim, rank) for dim in listed]
    if len(set(result)) != len(result):
        raise ShapeError(f"a dimension appears twice in {dims}")
    return result


def shapes_text(tensors: Sequence[Tensor]) -> str:
    return ", ".join(str(tuple(tensor.shape)) for tensor in tensors)
