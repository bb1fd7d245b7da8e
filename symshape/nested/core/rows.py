"""How packed values divide into rows.

Real offsets are copied and interned, so equal lengths are one object however they were made, and
nobody can change them. Symbolic offsets cannot be read, so their checks become part of the graph.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from functools import cached_property, wraps
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from symshape.bridge.internals import subclass
from symshape.bridge.ragged_node import RaggedNode, RaggedSize
from symshape.errors import InputError, RaggedError, SymshapeError, UnsupportedError
from symshape.ledger.ragged import RaggedDim

Result = TypeVar("Result")

# Long-lived rows may be paired with new ones in every batch, and must not keep all the results.
_MAX_REMEMBERED = 32

_numbers = itertools.count(1)
_known_lengths: WeakValueDictionary[bytes, Lengths] = WeakValueDictionary()
_known_rows: WeakValueDictionary[tuple[bytes, torch.device], Rows] = WeakValueDictionary()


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
        key = (compute, *(o.host if isinstance(o, Rows) else o for o in others))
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
            return subclass.fresh_symbolic_nested_int(self.offsets)
        return RaggedSize(RaggedNode(RaggedDim(self.host), self.host.identity))

    @cached_property
    def single(self) -> bool:
        """Whether the longest row has one item, as in `x[:, :1]`. A graph has to be told."""
        return self.host is not None and self.host.longest == 1

    @remembered
    def lengths(self) -> Tensor:
        return self.offsets[1:] - self.offsets[:-1]

    @remembered
    def row_ids(self) -> Tensor:
        """For each item, the row that it is in."""
        return torch.repeat_interleave(self.lengths(), output_size=self.total)

    @remembered
    def positions(self) -> Tensor:
        """For each item, its place in its row."""
        return self.count_to(self.total) - self.offsets[self.row_ids()]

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


def rows_from_offsets(offsets: Tensor, total: Any = None) -> Rows:
    """The rows for offsets that are known to be valid."""
    if subclass.is_symbolic(offsets):
        return Rows(offsets, total, None)
    key = offsets.cpu().numpy().tobytes()
    rows = _known_rows.get((key, offsets.device))
    if rows is None:
        host = _intern_lengths(key)
        with torch.inference_mode(False):
            private = torch.from_numpy(host.offsets.copy()).to(offsets.device)
        rows = _known_rows.setdefault((key, offsets.device), Rows(private, host.total, host))
    return rows


def rows_from_lengths(lengths: Tensor, total: Any = None) -> Rows:
    return rows_from_offsets(torch.cat([lengths.new_zeros(1), lengths.cumsum(0)]), total)


def rows_of_size(size: Any, device: torch.device, known: Iterable[Rows] = ()) -> Rows:
    """The rows that a ragged size stands for. In a graph, they must be among the `known` ones."""
    dim = getattr(size.node, "dim", None)
    if isinstance(dim, RaggedDim) and isinstance(dim._rows, Lengths):
        return rows_from_offsets(torch.from_numpy(dim._rows.offsets * dim.coefficient).to(device))
    for rows in known:
        if subclass.same_symbol(rows.size, size):
            return rows
    raise UnsupportedError(
        f"inside a graph, the ragged size {size} works only with the tensor that it came from. "
        "Use expand_as() or zeros_like()"
    )


def require(condition: Tensor, error: type[SymshapeError], message: str) -> None:
    """Raises unless all of `condition` holds: now if it can be read, else when the graph runs."""
    if subclass.is_symbolic(condition):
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


def as_indices(numbers: Any, name: str, device: torch.device) -> Tensor:
    """A user's offsets or lengths as an int64 vector."""
    if not isinstance(numbers, Tensor):
        try:
            numbers = torch.tensor(numbers, dtype=None if len(numbers) else torch.int64)
        except (TypeError, ValueError, RuntimeError):
            raise InputError(f"{name} must be a tensor or a list of integers") from None
    if numbers.is_floating_point() or numbers.is_complex() or numbers.dtype == torch.bool:
        raise InputError(f"{name} must have an integer dtype, not {numbers.dtype}")
    if numbers.dim() != 1:
        raise InputError(f"{name} must have one dimension, but the shape is {tuple(numbers.shape)}")
    indices: Tensor = numbers.to(device, torch.int64)
    return indices


def checked_rows(offsets: Tensor, total: Any) -> Rows:
    """The rows for a user's offsets, which must rise from 0 to `total`."""
    if subclass.is_symbolic(offsets):
        return Rows(_checked_copy(offsets, total), total, None)
    _check_offsets(offsets, total)
    return rows_from_offsets(offsets)


def _check_offsets(offsets: Tensor, total: int) -> None:
    numbers = offsets.cpu().numpy()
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
    _check_offsets(offsets, total)
    return offsets.clone(memory_format=torch.contiguous_format)


_checked_copy.register_fake(lambda offsets, total: offsets.new_empty(offsets.shape))
