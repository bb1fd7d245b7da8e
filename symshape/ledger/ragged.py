"""Ragged dimensions. One stands for a whole vector of lengths, so it is not an integer at all."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn, Protocol

from symshape.errors import InputError, RaggedError
from symshape.ledger.acceptance import plain_integer
from symshape.ledger.entries import Role
from symshape.ledger.ledger import Ledger
from symshape.ledger.values import SymBool, SymInt

Size = int | SymInt

RUN_BY_ROWS = "To run a model that needs the number on each row, unmodified, use ss.unpadded(model)"


class RowSummary(Protocol):
    """The identity of a vector of lengths, and its dense summary: symbols or plain ints."""

    @property
    def name(self) -> str: ...
    @property
    def batch(self) -> Size: ...
    @property
    def total(self) -> Size: ...
    @property
    def shortest(self) -> Size: ...
    @property
    def longest(self) -> Size: ...


class SymbolicRows(NamedTuple):
    """The companions of a ragged dimension of an environment."""

    name: str
    batch: SymInt
    total: SymInt
    shortest: SymInt
    longest: SymInt


def declare_rows(
    ledger: Ledger,
    name: str,
    lengths: Sequence[int] | None,
    batch: SymInt | None,
    low: int,
    high: int | None,
) -> SymbolicRows:
    """Declares the companion symbols of a ragged dimension, and the facts between them."""
    if low < 0:
        raise InputError(f"the rows of {name} cannot have a negative length: min={low}")
    hints: dict[str, int] = {}
    if lengths is not None:
        rows = [plain_integer(length, f"a length of {name}") for length in lengths]
        hints = {"batch": len(rows), "total": sum(rows)}
        hints |= {"shortest": min(rows, default=0), "longest": max(rows, default=0)}

    def companion(role: str, low: int, high: int | None) -> SymInt:
        return SymInt(ledger, ledger.declare(f"{name}_{role}", hints.get(role), low, high))

    ledger.reserve(name)
    shortest = companion("shortest", low, high)
    longest = companion("longest", low, high)
    total = companion("total", 0, None)
    batch = companion("batch", 0, None) if batch is None else batch
    if hints and batch.hint not in (None, hints["batch"]):
        raise InputError(f"{name} has {hints['batch']} lengths, but a batch of {batch.hint}")
    # An empty batch has shortest == longest == 0, which keeps all of these true.
    for fact in (
        shortest <= longest,
        longest <= total,
        total >= longest + (batch - 1) * shortest,
        total <= shortest + (batch - 1) * longest,
        total >= batch * shortest,
        total <= batch * longest,
    ):
        ledger.assume(fact._node, Role.INVARIANT)
    return SymbolicRows(name, batch, total, shortest, longest)


def _known(condition: bool | SymBool) -> bool:
    if isinstance(condition, bool):
        return condition
    return condition._ledger.prover.decide(condition._node) is True


def _refuse(action: str) -> Callable[..., NoReturn]:
    def method(self: RaggedDim, *operands: object) -> NoReturn:
        raise RaggedError(
            f"cannot {action} the ragged dimension {self}: it stands for a length per row, not for "
            "one number. Use its .total, .longest, .shortest or .batch, or the lengths() or "
            f"positions() of the jagged tensor. {RUN_BY_ROWS}"
        )

    return method


def no_one_answer(size: object, symbol: str, other: object) -> RaggedError:
    return RaggedError(
        f"{size} {symbol} {other} is not known to have one answer for every row. Compare its "
        f".shortest or .longest, or the lengths() of the jagged tensor. {RUN_BY_ROWS}"
    )


def _comparison(symbol: str) -> Callable[[RaggedDim, Any], bool]:
    def method(self: RaggedDim, other: object) -> bool:
        answer = None
        if isinstance(other, (RaggedDim, int, SymInt)):
            answer = self._at_least(other, 1 if symbol in (">", "<=") else 0)
        if answer is None:
            raise no_one_answer(self, symbol, other)
        return answer if symbol in (">", ">=") else not answer

    return method


class RaggedDim:
    """A dimension with a length for each row. It has no hint and no range, and never guards."""

    __slots__ = ("_coefficient", "_rows")

    def __init__(self, rows: RowSummary, coefficient: int = 1) -> None:
        self._rows, self._coefficient = rows, coefficient

    @property
    def name(self) -> str:
        return self._rows.name

    @property
    def coefficient(self) -> int:
        """The factor on every length: 3 for `3 * j`."""
        return self._coefficient

    @property
    def batch(self) -> Size:
        """The number of rows."""
        return self._rows.batch

    @property
    def total(self) -> Size:
        """The sum over all rows."""
        return self._coefficient * self._rows.total

    @property
    def shortest(self) -> Size:
        """The size of the shortest row; 0 for an empty batch."""
        return self._coefficient * self._rows.shortest

    @property
    def longest(self) -> Size:
        """The size of the longest row; 0 for an empty batch."""
        return self._coefficient * self._rows.longest

    def __repr__(self) -> str:
        return self.name if self._coefficient == 1 else f"{self._coefficient}*{self.name}"

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, RaggedDim)
            and self._rows is other._rows
            and self._coefficient == other._coefficient
        )

    def __hash__(self) -> int:
        return hash((self.name, self._coefficient))

    def __deepcopy__(self, memo: object) -> RaggedDim:
        return self

    def __mul__(self, factor: int) -> RaggedDim:
        if not isinstance(factor, int) or factor < 1:
            raise RaggedError(
                f"the ragged dimension {self} can be scaled only by a positive int, not by "
                f"{factor!r}. For a count of elements, multiply its .total. {RUN_BY_ROWS}"
            )
        return RaggedDim(self._rows, self._coefficient * factor)

    __rmul__ = __mul__

    def _at_least(self, other: RaggedDim | Size, margin: int) -> bool | None:
        """Whether `self >= other + margin` in every row (True) or in none (False), if known."""
        least: Size
        most: Size
        if not isinstance(other, RaggedDim):
            least, most = self.shortest - other, self.longest - other
        elif other._rows is self._rows:
            lead = self._coefficient - other._coefficient
            least, most = lead * self._rows.shortest, lead * self._rows.longest
            if lead < 0:
                least, most = most, least
        else:
            least, most = self.shortest - other.longest, self.longest - other.shortest
        return True if _known(least >= margin) else False if _known(most < margin) else None

    __lt__, __le__ = _comparison("<"), _comparison("<=")
    __gt__, __ge__ = _comparison(">"), _comparison(">=")

    def __bool__(self) -> bool:
        return self > 0

    __int__ = __index__ = __float__ = _refuse("take the value of")
    __add__ = __radd__ = _refuse("add to")
    __sub__ = __rsub__ = _refuse("subtract with")
    __floordiv__ = __rfloordiv__ = __truediv__ = __rtruediv__ = _refuse("divide with")
    __mod__ = __rmod__ = __divmod__ = __rdivmod__ = _refuse("take a remainder with")
    __pow__ = __rpow__ = __neg__ = __abs__ = __invert__ = _refuse("do arithmetic on")
    __lshift__ = __rlshift__ = __rshift__ = __rrshift__ = _refuse("do arithmetic on")
    __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = _refuse("do arithmetic on")
    _refuse_as_number = _refuse("compute with")
