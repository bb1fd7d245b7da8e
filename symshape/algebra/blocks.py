"""Wide sums of symbols, as trees that share their parts.

Offsets are running sums, and N of them written out have N*N/2 terms. So a wide sum is a binary
trie over the positions of its symbols. Its blocks are interned and have no constant factor, which
leaves one tree for each sum: scaling it costs nothing, and adding two stops where they agree.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from math import gcd
from typing import Any, overload

# A sum of more symbols than this is wide.
MAX_NARROW = 64


class Block:
    """A sum of symbols among the `2**level` from position `start` on. Level 0 is one symbol.

    Its coefficients have no common factor, and the first is positive.
    """

    __slots__ = ("bits", "halves", "length", "level", "start")

    def __init__(self, start: int, halves: tuple[Multiple, ...] = ()) -> None:
        self.halves, self.level, self.start, self.length, self.bits = halves, 0, start, 1, 1
        if halves:
            (left, _), (right, _) = halves
            self.level = (left.start ^ right.start).bit_length()
            self.start = start >> self.level << self.level
            self.length = left.length + right.length
            self.bits = (
                left.bits << left.start - self.start | right.bits << right.start - self.start
            )


Multiple = tuple[Block, int]
Interned = dict[Hashable, Any]


def single(table: Interned, position: int) -> Block:
    block: Block | None = table.get(position)
    return block or table.setdefault(position, Block(position))


def total(table: Interned, parts: Sequence[Multiple]) -> Multiple | None:
    """The sum of multiples of single symbols that are in order."""
    if len(parts) < 2:
        return parts[0] if parts else None
    bit = (parts[0][0].start ^ parts[-1][0].start).bit_length() - 1
    middle = next(at for at, (block, _) in enumerate(parts) if block.start >> bit & 1)
    return _joined(table, total(table, parts[:middle]), total(table, parts[middle:]))


def plus(table: Interned, a: Multiple | None, b: Multiple | None) -> Multiple | None:
    """None stands for 0."""
    if a is None or b is None:
        return a or b
    if a[0].level < b[0].level:
        a, b = b, a
    (x, p), (y, q) = a, b
    if x is y:
        return (x, p + q) if p + q else None
    if (x.start ^ y.start) >> x.level:
        return _joined(table, a, b) if x.start < y.start else _joined(table, b, a)
    key = x, p, y, q, plus
    if key not in table:
        left, right = _halves(x, p)
        if x.level == y.level:
            others: Any = _halves(y, q)
        else:
            others = (None, b) if y.start >> x.level - 1 & 1 else (b, None)
        table[key] = _joined(table, plus(table, left, others[0]), plus(table, right, others[1]))
    result: Multiple | None = table[key]
    return result


def _halves(block: Block, factor: int) -> tuple[Multiple, ...]:
    return block.halves if factor == 1 else tuple([(x, c * factor) for x, c in block.halves])


def _joined(table: Interned, left: Multiple | None, right: Multiple | None) -> Multiple | None:
    if left is None or right is None:
        return left or right
    factor = gcd(left[1], right[1]) * (1 if left[1] > 0 else -1)
    if factor != 1:
        left, right = (left[0], left[1] // factor), (right[0], right[1] // factor)
    block: Block | None = table.get(halves := (left, right))
    return block or table.setdefault(halves, Block(left[0].start, halves)), factor


def leaves(block: Block, factor: int) -> Iterator[tuple[int, int]]:
    """The position and the coefficient of each symbol, in order."""
    pending = [(block, factor)]
    while pending:
        block, factor = pending.pop()
        while block.level:
            (block, left_factor), (right, right_factor) = block.halves
            pending.append((right, right_factor * factor))
            factor *= left_factor
        yield block.start, factor


class _View(Sequence[Any]):
    """An item for each symbol of `factor*block`, made when it is asked for."""

    __slots__ = ("_symbols", "block", "factor")

    def __init__(self, symbols: Sequence[Any], block: Block, factor: int = 1) -> None:
        self._symbols, self.block, self.factor = symbols, block, factor

    def _item(self, position: int, coefficient: int) -> Any:
        raise NotImplementedError

    def __len__(self) -> int:
        return self.block.length

    def __iter__(self) -> Iterator[Any]:
        return (self._item(*leaf) for leaf in leaves(self.block, self.factor))

    @overload
    def __getitem__(self, index: int) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[Any, ...]: ...
    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return tuple(self)[index]
        return self._at(range(len(self))[index])

    def _at(self, index: int) -> Any:
        block, factor = self.block, self.factor
        while block.level:
            before = block.halves[0][0].length
            block, own = block.halves[index >= before]
            index, factor = index - before * (index >= before), factor * own
        return self._item(block.start, factor)


class WideAtoms(_View):
    """The children of a wide sum."""

    __slots__ = ()

    def _item(self, position: int, coefficient: int) -> Any:
        return self._symbols[position]


class WideTerms(_View):
    """The terms of `factor*block + constant`."""

    __slots__ = ("constant",)

    def __init__(self, symbols: Sequence[Any], multiple: Multiple, constant: int) -> None:
        super().__init__(symbols, *multiple)
        self.constant = constant

    def _item(self, position: int, coefficient: int) -> Any:
        return (self._symbols[position].serial,), coefficient

    def __len__(self) -> int:
        return self.block.length + bool(self.constant)

    def __iter__(self) -> Iterator[Any]:
        yield from super().__iter__()
        if self.constant:
            yield (), self.constant

    def _at(self, index: int) -> Any:
        return ((), self.constant) if index == self.block.length else super()._at(index)
