"""The arguments of one call, taken apart into rows."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from symshape.errors import InputError
from symshape.nested import NestedTensor
from symshape.tracer.calls.signature import Parameters
from symshape.tracer.calls.trees import Tree, contents, has_parts, is_structure

Dim = tuple[int, int]  # the position of a leaf, and one of its dimensions


class ByRow:
    """An argument of which each row gets its own part. `by_row` makes it."""

    def __init__(self, parts: Tensor | Sequence[Tensor]) -> None:
        self.parts = parts


def by_row(rows: Tensor | Iterable[Any]) -> Any:
    """Marks an argument of an unpadded model, so that row `i` gets `rows[i]` as a batch of one.

    It takes a dense batch, such as labels, or a list of tensors of any sizes, such as images.
    """
    if isinstance(rows, Tensor):
        if not rows.dim():
            raise InputError("by_row needs a tensor with a batch dimension, but got a scalar")
        return rows if _is_jagged(rows) else ByRow(rows)
    parts: list[Any] = list(rows) if isinstance(rows, Iterable) else [rows]
    for row, part in enumerate(parts):
        try:
            parts[row] = torch.as_tensor(part)
        except (RuntimeError, TypeError, ValueError):
            kind = type(part).__name__
            raise InputError(f"by_row takes tensors or numbers, but row {row} is {kind}") from None
    return ByRow(parts)


def _is_jagged(value: Any) -> bool:
    return isinstance(value, NestedTensor) or (isinstance(value, Tensor) and value.is_nested)


def _is_by_row(value: Any) -> bool:
    return type(value) is ByRow or _is_jagged(value)


def _opens(value: Any) -> bool:
    if _is_by_row(value) or not has_parts(type(value)) or isinstance(value, Tensor):
        return False
    return is_structure(value) or any(map(_is_by_row, contents(value)))


def _rows_of(value: Any) -> tuple[list[Tensor], Sequence[int]]:
    """Each row as a dense batch of one, and the dimensions that are ragged."""
    if isinstance(value, NestedTensor):
        batch, ragged = value._packing.batch_dim, value._packing.ragged_dims
        return [row.unsqueeze(batch).contiguous() for row in value.unbind(batch)], ragged
    rows = value.parts if type(value) is ByRow else value
    parts = rows.unbind() if isinstance(rows, Tensor) else rows
    shape = value.shape if getattr(value, "layout", None) == torch.jagged else ()
    dims = [dim for dim, size in enumerate(shape) if isinstance(size, torch.SymInt)]
    return [row.unsqueeze(0).contiguous() for row in parts], dims


class Batch:
    """The arguments of one call. `columns` has the rows of each leaf that is taken by row."""

    def __init__(
        self,
        parameters: Parameters,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> None:
        self.leaves: list[Any] = []
        self.tree = Tree.of(parameters.by_name(args, kwargs), self.leaves, _opens)
        self._positional = len(args)
        self.columns: dict[int, list[Tensor]] = {}
        self.ragged: set[Dim] = set()
        taken: dict[int, tuple[list[Tensor], Sequence[int]]] = {}  # one may be given twice
        for position, leaf in enumerate(self.leaves):
            if _is_by_row(leaf):
                taken[id(leaf)] = rows, dims = taken.get(id(leaf)) or _rows_of(leaf)
                self.columns[position] = rows
                self.ragged |= {(position, dim) for dim in dims}
        counts = {len(rows): position for position, rows in self.columns.items()}
        if len(counts) > 1:
            texts = [f"{self.name(position)} has {count}" for count, position in counts.items()]
            raise InputError(f"the arguments differ in their number of rows: {', '.join(texts)}")
        if 0 in counts:
            raise InputError("the batch has no rows, so the form of the result is not known")
        self.count = next(iter(counts), 0)

    def name(self, position: int) -> str:
        first, *others = list(self.tree.paths())[position]
        return f"{first.name}{''.join(map(str, others))}"

    def groups(self) -> list[list[int]]:
        """The rows that are alike in all sizes, the largest first."""
        found: dict[Any, list[int]] = {}
        for row, tensors in enumerate(zip(*self.columns.values(), strict=True)):
            key = tuple([(x.shape, x.dtype, x.device, x.requires_grad) for x in tensors])
            found.setdefault(key, []).append(row)
        return sorted(found.values(), key=lambda rows: -sum(x.numel() for x in self.row(rows[0])))

    def row(self, row: int) -> list[Tensor]:
        return [rows[row] for rows in self.columns.values()]

    def arguments(self, tensors: Iterable[Tensor]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """`args` and `kwargs`, with one of the `tensors` for each column."""
        leaves = list(self.leaves)
        for position, tensor in zip(self.columns, tensors, strict=True):
            leaves[position] = tensor
        named = list(self.tree.build(iter(leaves)).items())
        count = self._positional
        return tuple([value for _, value in named[:count]]), dict(named[count:])

    def describe(self, row: int) -> str:
        shapes = [f"{self.name(at)} of {tuple(x[row].shape)}" for at, x in self.columns.items()]
        return f"row {row} ({', '.join(shapes)})"
