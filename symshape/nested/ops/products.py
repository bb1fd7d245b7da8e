"""Products. Each is an einsum, over the packed values if it can be, or else over buckets."""

from __future__ import annotations

import math
import string
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from symshape.errors import RaggedError, ShapeError
from symshape.nested.core.packing import Packing, canonical_dim, shapes_text
from symshape.nested.core.registry import name_of, rule, unsupported
from symshape.nested.core.rows import Rows, require_same
from symshape.nested.core.tensor import NestedTensor, unwrap, wrap
from symshape.nested.kernels.broadcasting import is_one, require_batch
from symshape.nested.kernels.buckets import Operand, by_length, kernel
from symshape.nested.kernels.precision import as_factor, repeated_items, widened
from symshape.nested.kernels.segments import Segments
from symshape.nested.ops.layers import ends_dense


@rule("bmm")
def _bmm(func: Any, first: Tensor, mat2: Tensor) -> Tensor:
    if first.dim() != 3 or mat2.dim() != 3:
        raise ShapeError(f"bmm cannot multiply {tuple(first.shape)} by {tuple(mat2.shape)}")
    return first @ mat2


@rule("baddbmm")
def _baddbmm(
    func: Any, x: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1
) -> Tensor:
    product = alpha * batch1.bmm(batch2)
    return product + beta * x if beta else product


@rule("tensordot inner")
def _tensordot(func: Any, first: Tensor, other: Tensor, dims: Any = ((-1,), (-1,))) -> Tensor:
    if isinstance(dims, int):
        dims = range(-dims, 0), range(dims)
    left = string.ascii_lowercase[: first.dim()]
    right = list(string.ascii_uppercase[: other.dim()])
    for own, theirs in zip(*dims, strict=True):
        right[canonical_dim(theirs, other.dim())] = left[canonical_dim(own, first.dim())]
    kept = [letter for letter in (*left, *right) if (letter in left) != (letter in right)]
    return _einsum(func, f"{left},{''.join(right)}->{''.join(kept)}", first, other)


@rule("matmul __matmul__ __rmatmul__")
def _matmul(func: Any, first: Tensor, other: Tensor) -> Tensor:
    if name_of(func) == "__rmatmul__":
        first, other = other, first
    if not first.dim() or not other.dim():
        raise ShapeError(f"cannot multiply {tuple(first.shape)} by {tuple(other.shape)}")
    shared = not isinstance(other, NestedTensor) and other.dim() <= 2
    if shared and isinstance(first, NestedTensor) and ends_dense(first):
        return wrap(unwrap(first) @ other, first._packing)
    # An einsum would broadcast a size of 1 here.
    inner = first.shape[-1], other.shape[-2 if other.dim() > 1 else 0]
    if is_one(inner[0]) != is_one(inner[1]):
        raise ShapeError(f"cannot multiply {tuple(first.shape)} by {tuple(other.shape)}")
    left, right = "i" * (first.dim() > 1), "k" * (other.dim() > 1)
    return _einsum(func, f"...{left}j,...j{right}->...{left}{right}", first, other)


@rule(torch.linalg.vecdot)
def _vecdot(func: Any, first: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    return (first.conj() * other).sum(dim)


def _parse(equation: str, operands: Sequence[Tensor]) -> tuple[list[str], str]:
    """A letter for every dimension of each operand, and of the result."""
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    terms = inputs.split(",")
    if len(terms) != len(operands):
        raise ShapeError(f"{equation!r} does not have {len(operands)} operands")
    spare = "".join(letter for letter in string.ascii_letters if letter not in equation)
    hidden = [
        x.dim() - len(term.replace("...", "")) for term, x in zip(terms, operands, strict=True)
    ]
    spare = spare[: max(hidden)]
    if not arrow:
        once = [letter for letter in inputs if letter.isalpha() and inputs.count(letter) == 1]
        output = "..." + "".join(sorted(once))
    terms = [t.replace("...", spare[len(spare) - n :]) for t, n in zip(terms, hidden, strict=True)]
    output = output.replace("...", spare)
    fits = all(len(term) == x.dim() for term, x in zip(terms, operands, strict=True))
    if not fits or len(set(output)) < len(output) or not set(output) <= set("".join(terms)):
        raise ShapeError(f"{equation!r} does not fit the shapes {shapes_text(operands)}")
    return terms, output


def _outer_letters(terms: list[str], operands: Sequence[Tensor]) -> tuple[str, dict[str, Rows]]:
    """The letter of the batch, and the rows for each ragged letter."""
    batch_letters, ragged = set(), dict[str, Rows]()
    for term, x in zip(terms, operands, strict=True):
        if isinstance(x, NestedTensor):
            batch_letters.add(term[x._packing.batch_dim])
            for dim, rows in zip(x._packing.ragged_dims, x._packing.rows, strict=True):
                require_same(ragged.setdefault(term[dim], rows), rows)
                require_batch(rows.batch, next(iter(ragged.values())).batch)
    if len(batch_letters) > 1 or batch_letters & set(ragged):
        raise RaggedError("in a product, the batch dimensions of jagged operands must line up")
    return batch_letters.pop(), ragged


def _operand(term: str, x: Tensor, batch: str, ragged: dict[str, Rows]) -> tuple[str, str, Operand]:
    """The outer letters, the dense letters and the values of an operand."""
    outer, values, dense = "", x, term
    if isinstance(x, NestedTensor):
        outer, values = "".join(term[dim] for dim in x._packing.outer_dims), unwrap(x)
        dense = "".join(letter for d, letter in enumerate(term) if d not in x._packing.outer_dims)
    elif batch in term and not is_one(x.shape[term.index(batch)]):
        require_batch(x.shape[term.index(batch)], next(iter(ragged.values())).batch)
        outer, values, dense = batch, x.movedim(term.index(batch), 0), term.replace(batch, "", 1)
    for place in reversed(range(len(dense))):
        if dense[place] == batch or dense[place] in ragged:
            if not is_one(values.shape[place + bool(outer)]):
                raise RaggedError(
                    f"in a product, the shape {tuple(x.shape)} has a dense size against a ragged "
                    "one. Make it jagged, with from_padded()"
                )
            values, dense = values.squeeze(place + bool(outer)), dense[:place] + dense[place + 1 :]
    return outer, dense, Operand(values, tuple(ragged[letter] for letter in outer[1:]), not outer)


@kernel
def _einsum_of_blocks(*blocks: Tensor, equation: str) -> Tensor:
    return torch.einsum(equation, *blocks)


@rule("einsum")
def _einsum(func: Any, equation: str, *operands: Any) -> Tensor:
    if isinstance(operands[0], (list, tuple)):
        operands = tuple(operands[0])
    terms, output = _parse(equation, operands)
    if any(sum(letter in term for term in terms) > 1 for letter in {*"".join(terms)} - {*output}):
        # Left to autocast, a bucket of length 1 would be a plain product, and keep its dtype.
        operands = tuple(map(as_factor, operands))
    batch, ragged = _outer_letters(terms, operands)
    parts = [_operand(term, x, batch, ragged) for term, x in zip(terms, operands, strict=True)]
    kept = "".join(letter for letter in output if letter in ragged)
    dense = "".join(letter for letter in output if letter != batch and letter not in ragged)
    if len(kept) > 2 or (kept and batch not in output):
        raise unsupported(f"{equation!r}: it sums over the batch alone, or is ragged three times")
    rows = tuple(ragged[letter] for letter in kept)
    values = _over_items(parts, batch, kept, dense)
    if values is None:
        inputs = ",".join(outer + letters for outer, letters, _ in parts)
        tensors, equation = [operand for *_, operand in parts], f"{inputs}->{batch}{kept}{dense}"
        (values,) = by_length(_einsum_of_blocks, tensors, [rows], equation=equation)
    if kept:
        return wrap(values, Packing(rows, output.index(batch), tuple(map(output.index, kept))))
    return (
        values.movedim(0, output.index(batch))
        if batch in output
        else values.sum(0, dtype=values.dtype)
    )


def _over_items(
    parts: list[tuple[str, str, Operand]], batch: str, kept: str, dense: str
) -> Tensor | None:
    """The product item by item, if that needs no tensor wider than a jagged operand."""
    jagged = [(outer, operand) for outer, _, operand in parts if operand.rows]
    outer, first = jagged[0]
    if any(other != outer for other, _ in jagged) or len(set(outer)) < len(outer):
        return None
    widest = max(math.prod(operand.values.shape[1:]) for _, operand in jagged)
    cells = Packing(first.rows).cells(first.values.shape[0])
    sizes: dict[str, Any] = {}
    for own_outer, letters, operand in parts:
        shape = operand.values.shape[bool(own_outer) :]
        sizes |= {letter: size for letter, size in zip(letters, shape, strict=True) if size != 1}
        if own_outer == batch and math.prod(shape) > widest:
            return None
    if kept != outer[1:] and (kept or math.prod(sizes.get(d, 1) for d in dense) > widest):
        return None
    tensors = [
        repeated_items(operand.values, cells.row_ids()) if own_outer == batch else operand.values
        for own_outer, _, operand in parts
    ]
    inputs = ",".join(own_outer[:1] + letters for own_outer, letters, _ in parts)
    values = torch.einsum(f"{inputs}->{batch}{dense}", *tensors)
    return values if kept else Segments.of_rows(cells).sum(widened(values)).to(values.dtype)
