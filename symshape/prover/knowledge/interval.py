"""Sets of consecutive integers. An open end is an infinite float; every other end is an int."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import inf
from typing import NamedTuple

End = int | float

_LARGEST_BITS = 1 << 13
_LARGEST = 1 << _LARGEST_BITS


def _plus(a: End, b: End) -> End:
    # A huge int would overflow on its way to a float, so the two never meet in an operator.
    if isinstance(a, float):
        return a
    return b if isinstance(b, float) else a + b


def _times(a: End, b: End) -> End:
    if a == 0 or b == 0:
        return 0
    if isinstance(a, float) or isinstance(b, float):
        return inf if (a > 0) == (b > 0) else -inf
    return a * b


def _floor_over(a: End, positive: End) -> End:
    if isinstance(a, float):
        return a
    if isinstance(positive, float):
        return 0 if a >= 0 else -1
    return a // positive


def _end_power(end: End, degree: int) -> End:
    if isinstance(end, int) and (abs(end).bit_length() - 1) * degree > _LARGEST_BITS:
        return (_LARGEST + 1) * (-1 if end < 0 and degree % 2 else 1)
    return end**degree


class Interval(NamedTuple):
    """The integers from `low` to `high`, both included."""

    low: End
    high: End

    @staticmethod
    def between(low: int | None, high: int | None) -> Interval:
        return _of_ends((-inf if low is None else low, inf if high is None else high))

    @property
    def ends(self) -> tuple[int | None, int | None]:
        low, high = self
        return (None if isinstance(low, float) else low, None if isinstance(high, float) else high)

    @property
    def point(self) -> int | None:
        return self.low if self.low == self.high and isinstance(self.low, int) else None

    @property
    def empty(self) -> bool:
        return self.low > self.high

    def nearest(self, value: int) -> int:
        return int(self.low if self.low > value else self.high if self.high < value else value)

    def meet(self, other: Interval) -> Interval:
        if self.low >= other.low and self.high <= other.high:
            return self
        return Interval(max(self.low, other.low), min(self.high, other.high))

    def join(self, other: Interval) -> Interval:
        return Interval(min(self.low, other.low), max(self.high, other.high))

    def plus(self, other: Interval) -> Interval:
        return Interval(_plus(self.low, other.low), _plus(self.high, other.high))

    def times(self, other: Interval) -> Interval:
        if self.low >= 0 and other.low >= 0:
            return Interval(_times(self.low, other.low), _times(self.high, other.high))
        corners = [_times(a, b) for a in self for b in other]
        return Interval(min(corners), max(corners))

    def affine(self, factor: int, offset: int = 0) -> Interval:
        """The values of `factor*x + offset` for `x` in here."""
        if factor == 1 and not offset:
            return self
        if not factor:
            return Interval(offset, offset)
        low, high = self if factor > 0 else (-self.high, -self.low)
        size = abs(factor)
        low = low * size + offset if type(low) is int else low
        return _of_ends((low, high * size + offset if type(high) is int else high))

    def preimage(self, factor: int, offset: int = 0) -> Interval:
        """The integers `x` for which `factor*x + offset` is in here."""
        sign = 1 if factor > 0 else -1
        low, high = self.affine(sign, -sign * offset)
        return Interval(-_floor_over(-low, abs(factor)), _floor_over(high, abs(factor)))

    def power(self, degree: int) -> Interval:
        if degree == 1:
            return self
        base = self
        if degree % 2 == 0:
            # An even power depends on the magnitude, which is least at the point nearest to 0.
            base = Interval(max(self.low, -self.high, 0), max(self.high, -self.low))
        return Interval(*[_end_power(end, degree) for end in base]).widened()

    def widened(self) -> Interval:
        """With ends of a bounded length: repeated squaring would otherwise fill the memory."""
        low, high = self
        if -_LARGEST <= low <= _LARGEST and (high == inf or -_LARGEST <= high <= _LARGEST):
            return self
        return Interval(
            -inf if low < -_LARGEST else min(low, _LARGEST),
            inf if high > _LARGEST else max(high, -_LARGEST),
        )

    def floordiv(self, divisor: Interval) -> Interval:
        """The values of `x // d` for every `d` in `divisor` but 0."""
        if 0 < divisor.low == divisor.high:
            return Interval(_floor_over(self.low, divisor.low), _floor_over(self.high, divisor.low))
        result = NOTHING
        for sign in (1, -1) if divisor.low < 0 else (1,):  # x // -d == -x // d
            numerator, positive = self.affine(sign), divisor.affine(sign).meet(Interval(1, inf))
            if not positive.empty:
                corners = [_floor_over(x, d) for x in numerator for d in positive]
                result = result.join(Interval(min(corners), max(corners)))
        return EVERYTHING if result.empty else result

    def mod(self, divisor: Interval) -> Interval:
        """The values of `x % d` for every `d` in `divisor` but 0: it has the sign of `d`."""
        result = Interval(min(_plus(divisor.low, 1), 0), max(_plus(divisor.high, -1), 0))
        if self.low >= 0 and divisor.low >= 0:
            return result.meet(Interval(0, self.high))
        return result


# For the hottest callers: a named tuple's own constructor is a Python function.
_of_ends: Callable[[tuple[End, End]], Interval] = partial(tuple.__new__, Interval)

EVERYTHING = Interval(-inf, inf)
NOTHING = Interval(inf, -inf)
NATURALS = Interval(0, inf)
ZERO = Interval(0, 0)
