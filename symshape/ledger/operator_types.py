"""What a type checker is told about the operators of symbolic values, which functions make."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, overload

if TYPE_CHECKING:
    from symshape.ledger.values import Symbolic, SymBool, SymFloat, SymInt

Result = TypeVar("Result", covariant=True)


class Gives(Protocol[Result]):
    """An operator whose result has one type, as that of `<` and of `/` has."""

    def __get__(self, value: Symbolic, owner: Any) -> Callable[[Symbolic | float], Result]: ...


class _IntegerArithmetic(Protocol):
    """An arithmetic operator of an integer."""

    @overload
    def __call__(self, other: SymInt | SymBool | int, /) -> SymInt: ...
    @overload
    def __call__(self, other: SymFloat | float, /) -> SymFloat: ...


class Arithmetic(Protocol):
    """An operator that gives a float if either side is one."""

    @overload
    def __get__(self, value: SymFloat, owner: Any) -> Callable[[Symbolic | float], SymFloat]: ...
    @overload
    def __get__(self, value: SymInt | SymBool, owner: Any) -> _IntegerArithmetic: ...


class _Logic(Protocol):
    """A bitwise operator of a condition."""

    @overload
    def __call__(self, other: SymBool | bool, /) -> SymBool: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, other: SymInt | int, /) -> SymInt: ...


class Bitwise(Protocol):
    """An operator that gives a condition if both sides are."""

    @overload
    def __get__(self, value: SymBool, owner: Any) -> _Logic: ...
    @overload
    def __get__(self, value: SymInt, owner: Any) -> Callable[[SymInt | SymBool | int], SymInt]: ...


class Signed(Protocol):
    """An operator of one number that keeps its type, as `-` does."""

    @overload
    def __get__(self, value: SymFloat, owner: Any) -> Callable[[], SymFloat]: ...
    @overload
    def __get__(self, value: SymInt | SymBool, owner: Any) -> Callable[[], SymInt]: ...
