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

    Its coefficients have no common factor, and the first is positive. `halves` has the left
    block and its factor, and then the right block and its factor.
    """

    __slots__ = ("halves", "length", "level", "start")

    def __init__(self, start: int, halves: tuple[Any, ...] = ()) -> None:
        self.halves, self.level, self.start, self.length = halves, 0, start, 1
        if halves:
            left, _, right, _ = halves
            self.level = (start ^ right.start).bit_length()
            if start & (1 << self.level) - 1:
                self.start = start >> self.level << self.level
            self.length = left.length + right.length

    def bits(self) -> int:
        """The bit set of its symbols, from `start` on."""
        return sum([x.bits() << x.start - self.start for x in self.halves[::2]]) or 1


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
    left, right = _halves(x, p)
    if x.level > y.level:
        if y.start >> x.level - 1 & 1:
            return _joined(table, left, plus(table, right, b))
        return _joined(table, plus(table, left, b), right)
    if (key := (x, p, y, q, plus)) not in table:
        others = _halves(y, q)
        table[key] = _joined(table, plus(table, left, others[0]), plus(table, right, others[1]))
    result: Multiple | None = table[key]
    return result


def _halves(block: Block, factor: int) -> tuple[Multiple, Multiple]:
    left, p, right, q = block.halves
    return (left, p * factor), (right, q * factor)


def _joined(table: Interned, left: Multiple | None, right: Multiple | None) -> Multiple | None:
    if left is None or right is None:
        return left or right
    (x, p), (y, q) = left, right
    factor = gcd(p, q) if p > 0 else -gcd(p, q)
    block: Block | None = table.get(halves := (x, p // factor, y, q // factor))
    return block or table.setdefault(halves, Block(x.start, halves)), factor


def coefficient(block: Block, position: int) -> int:
    factor = 1
    while block.level:
        block, factor = _halves(block, factor)[position >> block.level - 1 & 1]
    return factor if block.start == position else 0


def leaves(block: Block, factor: int) -> Iterator[tuple[int, int]]:
    """The position and the coefficient of each symbol, in order."""
    pending = [(block, factor)]
    while pending:
        block, factor = pending.pop()
        while block.level:
            block, p, right, q = block.halves
            pending.append((right, q * factor))
            factor *= p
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
            left, p, right, q = block.halves
            if index < left.length:
                block, factor = left, factor * p
            else:
                block, factor, index = right, factor * q, index - left.length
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
