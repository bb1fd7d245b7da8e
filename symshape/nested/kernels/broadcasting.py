"""Broadcasts jagged and dense operands to one packing, so that a dense kernel can combine them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false, guard_or_true

from symshape.bridge.internals.subclass import same_symbol
from symshape.bridge.internals.wrappers import is_ragged as is_ragged
from symshape.errors import RaggedError, ShapeError
from symshape.ledger.ragged import RUN_BY_ROWS
from symshape.nested.core.packing import Packing
from symshape.nested.core.registry import unsupported
from symshape.nested.core.rows import Rows, require, require_same
from symshape.nested.core.tensor import NestedTensor, stored_as, unwrap
from symshape.nested.kernels.precision import repeated_items, repeating

_PLAIN = (int, float, bool, str, type(None))


def is_one(size: Any) -> bool:
    return not is_ragged(size) and guard_or_false(size == 1)


def same_size(first: Any, second: Any) -> bool:
    if is_ragged(first) != is_ragged(second):
        return False
    return same_symbol(first, second) or bool(first == second)


def align(operands: Sequence[Any]) -> tuple[list[Any], Packing]:
    """Each operand in a form that broadcasts against packed values, and their common packing."""
    if isinstance(head := operands[0], NestedTensor) and (packed := _alike(head, operands)):
        return packed, head._packing
    first: NestedTensor | None = None
    rank, uniform = 0, True
    for operand in operands:
        if isinstance(operand, NestedTensor):
            if first is None:
                first = operand
            elif operand._packing != first._packing or operand.dim() != first.dim():
                uniform = False
        if isinstance(operand, Tensor):
            rank = max(rank, operand.dim())
    if first is None:
        raise unsupported("a jagged tensor in this argument")
    packing, total = first._packing, first._values.shape[0]
    if not uniform or rank != first.dim():
        packing, total = _union(operands, rank)
    return [pack(operand, packing, rank, total) for operand in operands], packing


def _alike(first: NestedTensor, operands: Sequence[Any]) -> list[Any] | None:
    """The common case, done quickly: nothing but numbers, and tensors packed as the first is."""
    for operand in operands:
        if operand is first or type(operand) in _PLAIN:
            continue
        if not isinstance(operand, NestedTensor) or operand._packing != first._packing:
            return None
        if len(operand._shape) != len(first._shape):
            return None
    values = unwrap(first)
    return [values if x is first else x if type(x) in _PLAIN else unwrap(x) for x in operands]


def _union(operands: Sequence[Any], rank: int) -> tuple[Packing, Any]:
    """The packing that has the ragged dimensions of all operands, and its number of items."""
    jagged = [operand for operand in operands if isinstance(operand, NestedTensor)]
    packings = [x._packing.inserting(0, rank - x.dim()) for x in jagged]
    ragged: dict[int, Rows] = {}
    for packing in sorted(packings, key=lambda packing: -len(packing.rows)):
        for dim, rows in zip(packing.ragged_dims, packing.rows, strict=True):
            if dim not in ragged or (ragged[dim].single and not rows.single):
                ragged[dim] = rows
    if len(ragged) > 2:
        raise unsupported("a result with more than two ragged dimensions")
    union = Packing(tuple(ragged.values()), packings[0].batch_dim, tuple(ragged))
    for rows in union.rows:
        require_batch(rows.batch, union.batch)
    complete = [x for x in jagged if _covers(x._packing, union)]
    return union, complete[0]._values.shape[0] if complete else union.cells().total


def _covers(own: Packing, union: Packing) -> bool:
    """Whether a tensor with the packing `own` needs no broadcasting along a ragged dimension."""
    return sorted(rows.single for rows in own.rows) == sorted(rows.single for rows in union.rows)


def pack(operand: Any, packing: Packing, rank: int, total: Any = None) -> Any:
    """`operand`, to broadcast against the values of a tensor with this packing and rank."""
    if isinstance(operand, NestedTensor):
        if operand._packing is packing and operand.dim() == rank:
            return unwrap(operand)
        return _pack_jagged(operand, packing, rank, total)
    if isinstance(operand, Tensor):
        if operand.is_nested:
            raise unsupported("an operand from torch.nested", "Convert it with as_nested_tensor()")
        if operand.dim() < rank - max(packing.outer_dims):
            return operand
        return _pack_dense(operand, packing, rank, total)
    if is_ragged(operand):
        raise RaggedError(
            f"the ragged size {operand} stands for a length per row, not for one number. Use "
            "lengths(), shaped to broadcast along the batch, or mean() over that dimension. "
            f"{RUN_BY_ROWS}"
        )
    return operand


def _mismatch(operand: Tensor, packing: Packing, rank: int, cause: str) -> RaggedError:
    shape = packing.shape(["_"] * (rank - len(packing.outer_dims)))
    return RaggedError(
        f"cannot broadcast the shape {tuple(operand.shape)} to ({', '.join(map(str, shape))}): "
        f"{cause}"
    )


def require_batch(size: Any, batch: Any) -> None:
    if guard_or_true(size != batch):
        raise ShapeError(f"the operands have different batch sizes: {size} and {batch}")


def _pack_dense(operand: Tensor, packing: Packing, rank: int, total: Any) -> Tensor:
    if operand.dim() > rank:
        raise _mismatch(operand, packing, rank, "it has too many dimensions")
    full = operand[(None,) * (rank - operand.dim())]
    count = len(packing.outer_dims)
    block = full.movedim(packing.outer_dims, tuple(range(count)))
    batch, *lengths = block.shape[:count]
    if not is_one(batch):
        require_batch(batch, packing.batch)
    if all(map(is_one, lengths)):
        per_row = block.squeeze(tuple(range(1, count)))
        return per_row if is_one(batch) else repeated_items(per_row, packing.cells(total).row_ids())
    cause = (
        "along a ragged dimension, a dense operand needs size 1 or the length of every row. Use "
        "unsqueeze() for one value per row, table[x.positions()] for one per position, or "
        f"from_padded(). {RUN_BY_ROWS}"
    )
    mismatch = _mismatch(operand, packing, rank, cause)
    for length, rows in zip(lengths, packing.rows, strict=True):
        if is_ragged(length):
            raise mismatch
        if not is_one(length):
            require(rows.each == length, RaggedError, str(mismatch))
    places = zip(block.shape, packing.coordinates(total), strict=False)
    index = tuple(0 if is_one(size) else place for size, place in places)
    return repeating(block, lambda wide: wide[index])


def _is_first_of_each(own: Rows, other: Rows) -> bool:
    """Whether `own` has the lengths of `other[:, :1]`, and so broadcasts as a size of 1 does."""
    if not own.single or other.single:
        return False
    firsts = other.resized(other.each.clip(max=1), own.total)
    if own.host is None:
        require_same(own, firsts)
    return own.host is firsts.host


def _pack_jagged(operand: NestedTensor, packing: Packing, rank: int, total: Any) -> Tensor:
    added = rank - operand.dim()
    own = operand._packing.inserting(0, added)
    missing = [dim for dim in packing.ragged_dims if dim not in own.ragged_dims]
    if (
        added < 0
        or own.batch_dim != packing.batch_dim
        or not set(own.ragged_dims) <= set(packing.ragged_dims)
        or not all(dim < added or is_one(operand._shape[dim - added]) for dim in missing)
    ):
        cause = "the batch and ragged dimensions must line up, counted from the right"
        raise _mismatch(operand, packing, rank, cause)
    values = unwrap(operand)
    if added:
        values = values[(slice(None), *(None,) * added)]
    if len(packing.rows) == 1 and _is_first_of_each(own.rows[0], packing.rows[0]):
        return repeated_items(values, own.rows[0].offsets[packing.rows[0].row_ids()])
    for dim, rows in zip(own.ragged_dims, own.rows, strict=True):
        require_same(packing.rows[packing.ragged_dims.index(dim)], rows)
    if not missing:
        return stored_as(values, own, packing)
    require_batch(own.batch, packing.batch)
    row, *places = packing.coordinates(total)
    items = own.rows[0].offsets[row] + places[packing.ragged_dims.index(own.ragged_dims[0])]
    return repeated_items(values.squeeze(own.values_dim(missing[0])), items)


def require_same_rows(*operands: Any) -> None:
    """For a function that does not broadcast: `pack` alone would stretch `x[:, :1]`."""
    first, *others = (x._packing for x in operands if isinstance(x, NestedTensor))
    for other in others:
        if len(first.rows) == len(other.rows) == 1:
            require_same(first.rows[0], other.rows[0])


def pack_like(operand: Any, like: NestedTensor) -> Any:
    """`operand`, to broadcast against the values of `like`."""
    return pack(operand, like._packing, like.dim(), like._values.shape[0])
