"""Puts the results of all rows together, in the structure that the model gives for one."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from symshape.errors import UnsupportedError
from symshape.tracer.calls.constants import fingerprint
from symshape.tracer.calls.trees import Tree
from symshape.unpadding.packing import jagged


@dataclass(eq=False)
class Column:
    """One leaf for some rows: a piece for each, or one in which they lie along an `axis`.

    `ragged` has the dimensions that are known to vary. It is None if that is not known.
    """

    pieces: list[Any]
    ragged: Collection[int] | None = None
    axis: int | None = None
    lengths: Sequence[int] = ()  # of each row, along that axis

    def rows(self) -> Sequence[Any]:
        if self.axis is None:
            return self.pieces
        return self.pieces[0].split_with_sizes(self.lengths, self.axis)  # type: ignore[no-any-return]


class PartialResult(NamedTuple):
    """The result for some `rows`. A leaf that is no `Column` is the same for each."""

    rows: Sequence[int]
    tree: Tree
    leaves: Sequence[Any]


class Assembler:
    """A maker of results. It remembers which dimensions have varied, as in some batches none do."""

    def __init__(self) -> None:
        self._varied: dict[tuple[Any, ...], set[int]] = {}

    def result(self, parts: Sequence[PartialResult], lengths: Collection[int] | None) -> Any:
        """`lengths` are the ragged sizes of the arguments, or None if the rows differ in them."""
        first = parts[0]
        for part in parts:
            if part.tree != first.tree:
                raise _unlike(first.rows[0], part.rows[0], "structures")
        made: dict[Any, Any] = {}  # a tensor may stand in two places
        leaves = []
        for position, found in enumerate(zip(*[part.leaves for part in parts], strict=True)):
            if (key := tuple(map(id, found))) not in made:
                made[key] = self._leaf((position, len(first.leaves)), parts, found, lengths)
            leaves.append(made[key])
        return _with_tuples(first.tree).build(iter(leaves))

    def _leaf(
        self,
        place: Any,
        parts: Sequence[PartialResult],
        found: Sequence[Any],
        lengths: Collection[int] | None,
    ) -> Any:
        if not any(isinstance(leaf, (Column, Tensor)) for leaf in found) and all(
            leaf is found[0] or fingerprint(leaf) == fingerprint(found[0]) for leaf in found
        ):
            return found[0]
        columns = [
            leaf if isinstance(leaf, Column) else Column([leaf] * len(part.rows))
            for leaf, part in zip(found, parts, strict=True)
        ]
        if len(columns) == 1 and (whole := _without_a_copy(columns[0])) is not None:
            self._varied[(*place, columns[0].pieces[0].dim())] = set(columns[0].ragged or ())
            return whole
        placed = {
            row: value
            for part, column in zip(parts, columns, strict=True)
            for row, value in zip(part.rows, column.rows(), strict=True)
        }
        rows = [placed[row] for row in range(len(placed))]
        if not all(isinstance(value, Tensor) for value in rows):
            are_numbers = all(type(value) in (bool, int, float) for value in rows)
            exact = torch.float64 if float in map(type, rows) else None
            return torch.tensor(rows, dtype=exact) if are_numbers else rows
        for row, value in enumerate(rows):
            if (value.dim(), value.dtype) != (rows[0].dim(), rows[0].dtype):
                raise _unlike(0, row, "ranks or dtypes")
        shape = rows[0].shape
        known = [column.ragged for column in columns if column.ragged is not None]
        ragged = {d for d, n in enumerate(shape) if any(x.shape[d] != n for x in rows)}.union(
            *known
        )
        if (key := (*place, len(shape))) not in self._varied and lengths is not None and not known:
            return _stacked(rows, [d for d, n in enumerate(shape) if n in lengths and (d or n > 1)])
        self._varied.setdefault(key, set()).update(ragged)
        return _stacked(rows, sorted(self._varied[key]))


def _with_tuples(tree: Tree) -> Tree:
    """A `torch.Size` cannot hold a tensor of sizes."""
    children = tuple((key, _with_tuples(child)) for key, child in tree.children)
    return replace(tree, cls=tuple if tree.cls is torch.Size else tree.cls, children=children)


def _unlike(first: int, second: int, what: str) -> UnsupportedError:
    return UnsupportedError(
        f"the results for rows {first} and {second} have different {what}, so they make no batch. "
        "Call the model in a function that gives them one form, and pass that to unpadded"
    )


def _without_a_copy(column: Column) -> Tensor | None:
    axis, (values, *_) = column.axis, column.pieces
    if axis is None or column.ragged is None:
        return None
    if not column.ragged:
        return values.contiguous() if axis == 0 and column.lengths[0] == 1 else None
    if set(column.ragged) != {axis}:
        return None
    if axis and values.shape[0] == 1:
        return jagged(values.squeeze(0).movedim(axis - 1, 0), [column.lengths], [axis])
    return jagged(values.movedim(axis, 0), [column.lengths], [axis + 1])


def _stacked(rows: list[Tensor], ragged: list[int]) -> Any:
    """A leading size of 1 is the batch dimension. Any other result gets a new one."""
    if rows[0].shape[:1] == (1,) and 0 not in ragged:
        rows, ragged = [row.squeeze(0) for row in rows], [dim - 1 for dim in ragged]
    if not ragged:
        return torch.stack(rows)
    if len(ragged) > 2:  # a jagged tensor has no third
        return rows
    front = list(range(len(ragged)))
    values = torch.cat([row.movedim(ragged, front).flatten(0, front[-1]) for row in rows])
    lengths = [[row.shape[dim] for row in rows] for dim in ragged]
    return jagged(values, lengths, [dim + 1 for dim in ragged])
