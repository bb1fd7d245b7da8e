"""Runs any torch function that treats dimension 0 as a batch, on rows of equal length at a time.

No rule has to describe the result. Calls on tensors without data show which of its sizes depend on
the lengths, and what they are for each row. That makes this the way for the long tail of functions.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from symshape.bridge.internals.subclass import outside_tracing
from symshape.errors import ShapeError
from symshape.nested.core.packing import Packing
from symshape.nested.core.registry import function_at, name_of, path_of, unsupported
from symshape.nested.core.rows import Rows, on_device, rows_from_offsets, rows_of_size
from symshape.nested.core.tensor import NestedTensor, unwrap, wrap
from symshape.nested.kernels.broadcasting import is_one, is_ragged, require_batch
from symshape.nested.kernels.buckets import Operand, as_text, by_length, kernel
from symshape.nested.kernels.ordering import plan
from symshape.nested.kernels.precision import autocast_dtype
from symshape.nested.kernels.results import parts_of

# A size that is the same for all of these lengths is taken to be dense, and checked on each row.
_PROBES = (0, 1, 12, 5040, 10080)

Shapes = tuple[tuple[int, ...], ...]


def _encoded(value: Any, tensors: list[Any]) -> Any:
    """Arguments as literals, for a graph to hold as text, without tensors and ragged sizes."""
    if isinstance(value, Tensor) or is_ragged(value):
        tensors.append(value)
        return "length" if is_ragged(value) else "tensor", len(tensors) - 1
    if isinstance(value, slice):
        return "slice", _encoded((value.start, value.stop, value.step), tensors)
    if isinstance(value, (list, tuple)):
        return "tuple", tuple(_encoded(item, tensors) for item in value)
    if isinstance(value, dict):
        return "dict", _encoded(tuple(value.items()), tensors)
    if isinstance(value, torch.dtype):
        return "dtype", str(value).removeprefix("torch.")
    return "plain", value


def _decoded(encoded: Any, tensors: Sequence[Tensor]) -> Any:
    kind, value = encoded
    if kind == "tensor":
        return tensors[value]
    if kind == "length":
        return tensors[value].shape[1]
    if kind == "slice":
        return slice(*_decoded(value, tensors))
    if kind == "tuple":
        return tuple(_decoded(item, tensors) for item in value)
    if kind == "dict":
        return dict(_decoded(value, tensors))
    return getattr(torch, value) if kind == "dtype" else value


def _call(path: str, arguments: Any, tensors: Sequence[Tensor]) -> Any:
    args, kwargs = _decoded(arguments, tensors)
    return function_at(path)(*args, **kwargs)


@kernel
def _call_on_rows(
    *blocks: Tensor, path: str, arguments: Any, inputs: Any, outputs: Any
) -> list[Tensor]:
    """`inputs` and `outputs` tell where each tensor has its batch and ragged dimensions."""
    tensors = [t.movedim(tuple(range(len(d))), d) for t, d in zip(blocks, inputs, strict=True)]
    results = zip(parts_of(_call(path, arguments, tensors)), outputs, strict=True)
    return [result.movedim(dims, tuple(range(len(dims)))) for result, dims in results]


class _Survey(NamedTuple):
    """What a call gives, whatever the lengths."""

    kind: type
    # For each result, its shape with None for each ragged size.
    shapes: list[list[int | None]]
    working_length: int


def _without_data(call: str, batch: int, lengths: Sequence[int]) -> Any:
    """`call` describes each tensor by its dtype and shape, in which a string stands for a size."""
    path, arguments, described = ast.literal_eval(call)
    sizes = {"batch": batch} | {f"rows {axis}": length for axis, length in enumerate(lengths)}
    with outside_tracing():
        tensors = [
            torch.empty([sizes.get(s, s) for s in shape], dtype=_decoded(dtype, ()), device="meta")
            for dtype, shape in described
        ]
        return _call(path, arguments, tensors)


@lru_cache(4096)
def _shapes(call: str, batch: int, lengths: tuple[int, ...]) -> Shapes | str:
    """The shapes of the results, or why there are none."""
    try:
        return tuple(tuple(part.shape) for part in parts_of(_without_data(call, batch, lengths)))
    except Exception as error:  # meta kernels refuse with errors of every kind
        return str(error).partition("\n")[0]


@lru_cache(256)
def _survey(name: str, call: str, count: int) -> _Survey:
    trials = {length: _shapes(call, 2, (length,) * count) for length in _PROBES}
    longest = _PROBES[-1]
    last, wider = trials[longest], _shapes(call, 3, (longest,) * count)
    if isinstance(last, str):
        raise ShapeError(f"{name} does not work on the rows of these jagged tensors: {last}")
    if any(shape[:1] != (2,) for shape in last) or wider != tuple((3, *s[1:]) for s in last):
        raise unsupported(f"this use of {name}: the batch is not the first dimension of the result")
    worked = {
        length: shapes
        for length, shapes in trials.items()
        if not isinstance(shapes, str) and [*map(len, shapes)] == [*map(len, last)]
    }
    shapes = [
        [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*result, strict=True)]
        for result in zip(*worked.values(), strict=True)
    ]
    if any(shape.count(None) > 2 for shape in shapes):
        raise unsupported(f"this use of {name}: the result has more than two ragged dimensions")
    kind = type(_without_data(call, 2, (longest,) * count))
    return _Survey(kind, shapes, min(length for length in worked if length > 1))


def _ragged_sizes(name: str, call: str, survey: _Survey, lengths: list[int]) -> list[int]:
    """The ragged sizes of all results, for a row that has `lengths`."""
    shapes = _shapes(call, 2, tuple(lengths))
    if isinstance(shapes, str):
        # As for convolution, an empty row gives an empty row, although torch would refuse it.
        if not any(lengths) and all(None in shape for shape in survey.shapes):
            return [0] * sum(shape.count(None) for shape in survey.shapes)
        raise ShapeError(f"{name} does not work on a row of length {lengths}: {shapes}")
    pairs = [
        pair
        for shape, expected in zip(shapes, survey.shapes, strict=False)
        for pair in zip(shape, expected, strict=False)
    ]
    same_ranks = [*map(len, shapes)] == [*map(len, survey.shapes)]
    if not same_ranks or any(expected not in (None, size) for size, expected in pairs):
        raise ShapeError(
            f"{name} gives {[shape[1:] for shape in shapes]} for a row of length {lengths}, which "
            "does not go in one batch with what longer rows give. Use the rows of unbind()"
        )
    return [size for size, expected in pairs if expected is None]


def _length_table(name: str, call: str, all_rows: list[Rows], count: int) -> Any:
    """For each row of the batch, the `count` ragged sizes of its results."""
    survey, groups = _survey(name, call, len(all_rows)), plan(*all_rows)
    table = np.zeros((all_rows[0].batch, count), np.int64)
    for lengths, members in zip(groups.lengths, groups.members, strict=True):
        table[members] = _ragged_sizes(name, call, survey, lengths)
    return table


@torch.library.custom_op("symshape::result_lengths", mutates_args=())
def _result_lengths(name: str, call: str, offsets: list[Tensor], count: int) -> Tensor:
    table = _length_table(name, call, [*map(rows_from_offsets, offsets)], count)
    return on_device(table, offsets[0].device)


_result_lengths.register_fake(
    lambda name, call, offsets, count: offsets[0].new_empty(offsets[0].shape[0] - 1, count)
)


def _operand(name: str, tensor: Tensor, like: NestedTensor, weights: bool) -> Operand:
    batch = like._packing.batch
    if isinstance(tensor, NestedTensor):
        if tensor._packing.batch_dim or tensor.dim() != like.dim():
            raise unsupported(f"{name} unless jagged operands have one rank, and the batch first")
        require_batch(tensor._packing.batch, batch)
        return Operand(unwrap(tensor), tensor._packing.rows)
    if weights or tensor.dim() != like.dim():
        return Operand(tensor, shared=True)
    if not is_one(tensor.shape[0]):
        require_batch(tensor.shape[0], batch)
    return Operand(tensor.expand(batch, *tensor.shape[1:]))


def _ruler(size: Any, jagged: list[NestedTensor]) -> NestedTensor:
    """A tensor without elements whose dimension 1 is `size`, to carry each length to its row."""
    like = jagged[0]
    rows = rows_of_size(size, like.device, [rows for x in jagged for rows in x._packing.rows])
    return wrap(like._values.new_empty(rows.total, *[0] * (like.dim() - 2)), Packing((rows,)))


def _described(tensor: Tensor, operand: Operand, all_rows: list[Rows]) -> tuple[Any, list[Any]]:
    shape: list[Any] = list(tensor.shape)
    if not operand.shared:
        shape[0] = "batch"
    if isinstance(tensor, NestedTensor):
        for dim, rows in zip(tensor._packing.ragged_dims, operand.rows, strict=True):
            shape[dim] = f"rows {all_rows.index(rows)}"
    # Autocast reconciles dtypes, but not on tensors without data.
    mixed = autocast_dtype(tensor) is not None and tensor.is_floating_point()
    return _encoded(torch.float32 if mixed else tensor.dtype, []), shape


def by_rows(func: Any, *args: Any, weights: bool = False, **kwargs: Any) -> Any:
    """`func` of each row. The caller vouches that `func` does not mix the rows of a batch.

    A dense tensor of the jagged ones' rank has an entry for each row, unless `weights` is set.
    """
    name, path = name_of(func), path_of(func)
    tensors: list[Any] = []
    arguments = _encoded((args, kwargs), tensors)
    jagged = [tensor for tensor in tensors if isinstance(tensor, NestedTensor)]
    like = jagged[0]
    tensors = [_ruler(item, jagged) if is_ragged(item) else item for item in tensors]
    operands = [_operand(name, tensor, like, weights) for tensor in tensors]
    all_rows = list(dict.fromkeys(rows for operand in operands for rows in operand.rows))
    described = [_described(*pair, all_rows) for pair in zip(tensors, operands, strict=True)]
    call = as_text((path, arguments, described))
    survey = _survey(name, call, len(all_rows))
    outputs = [(0, *(d for d, size in enumerate(s) if size is None)) for s in survey.shapes]
    count = sum(len(dims) - 1 for dims in outputs)
    if all(rows.host is not None for rows in all_rows):
        table = _length_table(name, call, all_rows, count)
    else:
        table = _result_lengths(name, call, [rows.offsets for rows in all_rows], count)
    resized = (all_rows[0].resized(table[:, column]) for column in range(count))
    results = [tuple(next(resized) for _ in dims[1:]) for dims in outputs]
    inputs = [t._packing.outer_dims if isinstance(t, NestedTensor) else () for t in tensors]
    probe = dict.fromkeys(all_rows, survey.working_length)
    options = {"path": path, "arguments": arguments, "inputs": inputs, "outputs": outputs}
    packed = by_length(_call_on_rows, operands, results, probe, **options)
    parts = [
        wrap(values, Packing(rows, 0, dims[1:])) if rows else values
        for values, rows, dims in zip(packed, results, outputs, strict=True)
    ]
    return parts[0] if survey.kind is Tensor else survey.kind(parts)
