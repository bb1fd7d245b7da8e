"""Checks on what the public shape rules are given, and undoing the work of one that fails."""

from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from typing import ParamSpec, TypeVar

from symshape.errors import InputError, ShapeError
from symshape.ledger.acceptance import plain_integer
from symshape.ledger.ledger import Ledger
from symshape.ledger.values import SymBool, SymInt
from symshape.shapes.sizes import Size

P = ParamSpec("P")
R = TypeVar("R")


def as_size(value: object, what: str) -> Size:
    """A symbolic or plain integer. NumPy's become Python's, which cannot overflow."""
    if type(value) is int or isinstance(value, (SymInt, SymBool)):
        return value  # type: ignore[return-value]  # a condition counts as 0 or 1
    return plain_integer(value, what)


def as_sequence(values: object, what: str) -> Sequence[object]:
    if not isinstance(values, (tuple, list)):
        raise InputError(
            f"{what} must be a tuple or a list, got {type(values).__name__} {values!r}"
        )
    return values


def as_sizes(values: object, what: str) -> tuple[Size, ...]:
    entry = "each entry of " + what
    return tuple([as_size(value, entry) for value in as_sequence(values, what)])


def as_shape(values: object) -> tuple[Size, ...]:
    """The sizes of an array that exists, so the symbolic ones are trusted not to be negative."""
    shape = as_sizes(values, "a shape")
    for size in shape:
        if type(size) is int and size < 0:
            raise ShapeError(f"the shape {shape} has a negative size")
    return shape


def atomic(rule: Callable[P, R]) -> Callable[P, R]:
    """Takes back the guards that `rule` recorded before it raised."""

    @wraps(rule)
    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        ledger = _first_ledger((*args, *kwargs.values()), depth=2)
        if ledger is None:
            return rule(*args, **kwargs)
        with ledger.transaction():
            return rule(*args, **kwargs)

    return run


def _first_ledger(values: Iterable[object], depth: int) -> Ledger | None:
    for value in values:
        if isinstance(value, SymInt):
            return value._ledger
        if depth and isinstance(value, (tuple, list)):
            ledger = _first_ledger(value, depth - 1)
            if ledger is not None:
                return ledger
    return None


def assumptions(assume: object) -> list[str]:
    texts = [assume] if isinstance(assume, str) else () if assume is None else assume
    if not isinstance(texts, (list, tuple)) or not all(isinstance(text, str) for text in texts):
        raise InputError(
            f'assume must be a list of conditions as text, such as "n <= 512"; got {assume!r}'
        )
    return list(texts)
