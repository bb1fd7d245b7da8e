"""How packed values divide into rows.

Real offsets are copied and interned, so equal lengths are one object however they were made, and
nobody can change them. Symbolic offsets cannot be read, so their checks become part of the graph.

Arithmetic on lengths is written once, for a `Vector`: an array where the lengths are known, so that
the host never waits for a device, and a tensor in a graph.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from functools import cached_property, wraps
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from symshape.bridge.internals import subclass
from symshape.bridge.ragged_node import RaggedNode, RaggedSize, refusing_numbers
from symshape.errors import InputError, RaggedError, SymshapeError, UnsupportedError
from symshape.ledger.ragged import RUN_BY_ROWS, RaggedDim

Result = TypeVar("Result")
# Integers or truth values: a numpy array or a tensor. Use only what the two have in common.
Vector = Any

# Long-lived rows may be paired with new ones in every batch, and must not keep all the results.
_MAX_REMEMBERED = 32

_numbers = itertools.count(1)
_known_lengths: WeakValueDictionary[bytes, Lengths] = WeakValueDictionary()
_known_rows: WeakValueDictionary[tuple[bytes, torch.device, Any], Rows] = WeakValueDictionary()
# By the id of their offsets, which come back from graphs and need not be read again.
_owners: WeakValueDictionary[int, Rows] = WeakValueDictionary()


class Lengths:
    """One vector of lengths, on the host. A shape keeps it alive, and so keeps its identity."""

    def __init__(self, offsets: bytes) -> None:
        self.key = offsets
        self.offsets = np.frombuffer(offsets, dtype=np.int64)
        self.each = np.diff(self.offsets)
        number = next(_numbers)
        # Far from the small numbers that torch gives to its own nested ints.
        self.name, self.identity = f"j{number}", 2**40 + number
        self.batch, self.total = len(self.each), int(self.offsets[-1])
        self.shortest = int(self.each.min()) if self.batch else 0
        self.longest = int(self.each.max()) if self.batch else 0

    def __str__(self) -> str:
        shown = ", ".join(map(str, self.each[:8]))
        return f"[{shown}, ...]" if self.batch > 8 else f"[{shown}]"

    def __reduce__(self) -> tuple[Any, ...]:
        return _intern_lengths, (self.key,)


def _intern_lengths(key: bytes) -> Lengths:
    lengths = _known_lengths.get(key)
    return _known_lengths.setdefault(key, Lengths(key)) if lengths is None else lengths


def remembered(compute: Callable[..., Result]) -> Callable[..., Result]:
    """Keeps a function of some `Rows` on the first of them, unless a tracer has to record it."""

    @wraps(compute)
    def recall(rows: Rows, *others: Any) -> Result:
        if rows.host is None or torch.compiler.is_compiling():
            return compute(rows, *others)
        # Other rows go by their identity: a reference to them could close a cycle.
        hosts = (other.host if isinstance(other, Rows) else other for other in others)
        key = (compute, subclass.active_fake_mode(), *hosts)
        if key not in rows.memory:
            if len(rows.memory) > _MAX_REMEMBERED:
                rows.memory.clear()
            # Autograd may later save these tensors, which it refuses to do with inference tensors.
            with torch.inference_mode(False):
                rows.memory[key] = compute(rows, *others)
        result: Result = rows.memory[key]
        return result

    return recall


class Rows:
    """Where each row lies in the packed values.

    Row `i` is `offsets[i]:offsets[i + 1]`. The offsets are int64, and never given to a user.
    """

    def __init__(self, offsets: Tensor, total: Any, host: Lengths | None) -> None:
        self.offsets = offsets
        self.host = host
        self.batch: int = offsets.shape[0] - 1
        self.memory: dict[Any, Any] = {}
        if total is not None:
            self.total = total

    @cached_property
    def total(self) -> Any:
        """The number of items in all rows. In a graph it depends on data, unless it was given."""
        return subclass.read_size(self.offsets[-1])

    @cached_property
    def size(self) -> torch.SymInt:
        """What goes in the ragged slot of a shape."""
        if self.host is None:
            return refusing_numbers(subclass.fresh_symbolic_nested_int(self.offsets))
        return RaggedSize(RaggedNode(RaggedDim(self.host), self.host.identity))

    @cached_property
    def single(self) -> bool:
        """Whether the longest row has one item, as in `x[:, :1]`. A graph has to be told."""
        return self.host is not None and self.host.longest == 1

    @property
    def each(self) -> Vector:
        """The lengths, on the host if they are known there."""
        return self.lengths() if self.host is None else self.host.each

    @property
    def ends(self) -> Vector:
        """The offsets, on the host if they are known there."""
        return self.offsets if self.host is None else self.host.offsets

    def resized(self, lengths: Vector, total: Any = None) -> Rows:
        """Rows of other lengths, on the same device."""
        return rows_from_lengths(lengths, total, self.offsets.device)

    @remembered
    def lengths(self) -> Tensor:
        return self.offsets.narrow(0, 1, self.batch) - self.offsets.narrow(0, 0, self.batch)

    @remembered
    def row_ids(self) -> Tensor:
        """For each item, the row that it is in."""
        return torch.repeat_interleave(self.lengths(), output_size=self.total)

    @remembered
    def positions(self) -> Tensor:
        """For each item, its place in its row."""
        return self.count_to(self.total) - self.spread(self.offsets)

    def spread(self, per_row: Vector) -> Tensor:
        """For each item, the entry of its row."""
        return on_device(per_row, self.offsets.device).index_select(0, self.row_ids())

    def counted_from(self, starts: Vector, step: Any = 1) -> Tensor:
        """For each item, the start that its row is given, plus `step` times its place."""
        # An item's place is its number, less that of the first in its row.
        given = on_device(starts, self.offsets.device)
        shifts = given.narrow(0, 0, self.batch) - self.offsets.narrow(0, 0, self.batch) * step
        return self.spread(shifts).add_(self.count_to(self.total), alpha=step)

    def numbers(self, count: Any = None) -> Vector:
        """0, 1, 2 and so on: `count` of them, or else one for each row."""
        count = self.batch if count is None else count
        return self.count_to(count) if self.host is None else np.arange(count)

    def count_to(self, end: Any) -> Tensor:
        return torch.arange(end, device=self.offsets.device)

    def longest(self) -> Any:
        if self.host is not None:
            return self.host.longest
        return subclass.read_size(torch.cat([self.offsets[:1], self.lengths()]).max())

    def require_length(self, least: Any, error: type[SymshapeError], need: str) -> None:
        """Raises `error` unless every row has at least `least` items."""
        if self.host is None:
            subclass.assert_in_graph((self.lengths() >= least).all(), need)
        elif self.host.batch and self.host.shortest < least:
            row = int(self.host.each.argmin())
            raise error(f"{need}, but row {row} has length {self.host.shortest}")


def on_host(numbers: Tensor) -> Any:
    with subclass.outside_tracing():
        return numbers.cpu().numpy()


def on_device(numbers: Vector, device: torch.device) -> Tensor:
    """CUDA stages the copy from the host by itself, so there is nothing to wait for."""
    if isinstance(numbers, Tensor):
        return numbers.to(device)
    return torch.from_numpy(np.array(numbers)).to(device, non_blocking=device.type == "cuda")


def alike(*vectors: Vector) -> Sequence[Vector]:
    """All as arrays, or else all as tensors."""
    tensors = [vector for vector in vectors if isinstance(vector, Tensor)]
    return [on_device(vector, tensors[0].device) for vector in vectors] if tensors else vectors


def joined(*vectors: Vector) -> Vector:
    parts: Any = alike(*vectors)
    return torch.cat(parts) if isinstance(parts[0], Tensor) else np.concatenate(parts)


def offsets_of(lengths: Vector) -> Vector:
    zero = lengths.new_zeros(1) if isinstance(lengths, Tensor) else np.zeros(1, np.int64)
    return joined(zero, lengths.cumsum(0))


def rows_from_offsets(offsets: Tensor, total: Any = None) -> Rows:
    """The rows for offsets that are known to be valid."""
    if (owner := _owners.get(id(offsets))) is not None and not subclass.is_in_graph(offsets):
        return owner
    if subclass.is_symbolic(offsets):
        return Rows(offsets, total, None)
    return rows_at(on_host(offsets), offsets.device)


def rows_at(offsets: Vector, device: torch.device, total: Any = None) -> Rows:
    """The rows on `device` for offsets that are known to be valid."""
    if isinstance(offsets, Tensor):
        return rows_from_offsets(offsets.to(device), total)
    key = offsets.astype(np.int64, copy=False).tobytes(), device, subclass.active_fake_mode()
    rows = _known_rows.get(key)
    if rows is None:
        host = _intern_lengths(key[0])
        with torch.inference_mode(False):
            private = on_device(host.offsets, device)
        if subclass.is_in_graph(private):
            return Rows(private, host.total, None)
        rows = _known_rows.setdefault(key, Rows(private, host.total, host))
        _owners[id(rows.offsets)] = rows
    return rows


def rows_from_lengths(
    lengths: Vector, total: Any = None, device: torch.device | None = None
) -> Rows:
    """The rows on `device`, which for a tensor of lengths is by default its own."""
    return rows_at(offsets_of(lengths), device or lengths.device, total)


def counting(count: Any, like: Tensor) -> Vector:
    """0, 1, 2 and so on, for arithmetic on the lengths of the values `like`."""
    if subclass.is_in_graph(like) or not isinstance(count, int):
        return torch.arange(count, device=like.device)
    return np.arange(count)


def rows_of_size(size: Any, device: torch.device, known: Iterable[Rows] = ()) -> Rows:
    """The rows that a ragged size stands for. In a graph, they must be among the `known` ones."""
    dim = getattr(size.node, "dim", None)
    if isinstance(dim, RaggedDim) and isinstance(dim._rows, Lengths):
        return rows_at(dim._rows.offsets * dim.coefficient, device)
    for rows in known:
        if subclass.same_symbol(rows.size, size):
            return rows
    raise UnsupportedError(
        f"inside a graph, the ragged size {size} works only with the tensor that it came from. "
        f"Use expand_as() or zeros_like(). {RUN_BY_ROWS}"
    )


def require(condition: Vector, error: type[SymshapeError], message: str) -> None:
    """Raises unless all of `condition` holds: now if it can be read, else when the graph runs."""
    if isinstance(condition, Tensor) and subclass.is_symbolic(condition):
        subclass.assert_in_graph(condition.all(), message)
    elif not condition.all():
        raise error(message)


def require_same(first: Rows, second: Rows) -> None:
    """Raises unless the two have equal lengths, row by row."""
    if first is second or first.offsets is second.offsets:
        return
    message = "the jagged operands have different row lengths"
    if first.host is None or second.host is None:
        subclass.assume_in_graph(first.batch == second.batch, lambda: message)
        subclass.assume_in_graph(first.total == second.total, lambda: message)
        subclass.assert_in_graph((first.offsets == second.offsets).all(), message)
    elif first.host is not second.host:
        raise RaggedError(
            f"{message}: {first.host.name} is {first.host} and {second.host.name} is "
            f"{second.host}. Combine tensors with equal offsets, or pad with to_padded_tensor()"
        )


def as_indices(numbers: Any, name: str, like: Tensor) -> Vector:
    """A user's offsets or lengths for the values `like`, as int64."""
    traced = subclass.is_in_graph(like)
    if not isinstance(numbers, Tensor):
        try:
            with nullcontext() if traced else subclass.outside_tracing():
                numbers = torch.tensor(numbers, dtype=None if len(numbers) else torch.int64)
        except (TypeError, ValueError, RuntimeError):
            raise InputError(f"{name} must be a tensor or a list of integers") from None
    if numbers.is_floating_point() or numbers.is_complex() or numbers.dtype == torch.bool:
        raise InputError(f"{name} must have an integer dtype, not {numbers.dtype}")
    if numbers.dim() != 1:
        raise InputError(f"{name} must have one dimension, but the shape is {tuple(numbers.shape)}")
    if traced or subclass.is_symbolic(numbers):
        return numbers.to(like.device, torch.int64)
    return on_host(numbers).astype(np.int64)


def checked_rows(offsets: Vector, device: torch.device, total: Any) -> Rows:
    """The rows for a user's offsets, which must rise from 0 to `total`."""
    if isinstance(offsets, Tensor):
        return rows_from_offsets(_checked_copy(offsets, total), total)
    _check_offsets(offsets, total)
    return rows_at(offsets, device)


def _check_offsets(numbers: Any, total: int) -> None:
    if not len(numbers):
        raise InputError("offsets cannot be empty: a batch of no rows has the offsets [0]")
    if numbers[0] != 0:
        raise InputError(f"offsets must start at 0, not at {numbers[0]}")
    for row in np.flatnonzero(numbers[1:] < numbers[:-1])[:1]:
        raise InputError(
            f"offsets must not decrease, but they fall from {numbers[row]} to {numbers[row + 1]} "
            f"at row {row}"
        )
    if numbers[-1] != total:
        raise InputError(f"offsets must end at the number of values, {total}, not at {numbers[-1]}")


# An operator, not an assertion: kernels that index by the copy cannot run before the check.
@torch.library.custom_op("symshape::checked_offsets", mutates_args=())
def _checked_copy(offsets: Tensor, total: int) -> Tensor:
    _check_offsets(on_host(offsets), total)
    return offsets.clone(memory_format=torch.contiguous_format)


_checked_copy.register_fake(lambda offsets, total: offsets.new_empty(offsets.shape))
