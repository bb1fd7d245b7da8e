"""Bounds for a float that is rounded to an integer, such as `int(n * 0.1)`.

Such a float is not a ratio of integers, but it is close to one. In a sum of constant multiples of
integers, the standard error analysis gives each term a factor of `1 + e`, where `e` is about
`2**-53` for each operation on the way. That is enough for a claim with any room in it.
"""

from collections.abc import Callable, Iterator
from fractions import Fraction
from math import ceil, floor
from typing import NamedTuple

from symshape.algebra.arithmetic import add, linear_combination, multiply, scale, shift, subtract
from symshape.algebra.calls import constant_value
from symshape.algebra.nodes import Atom, Expr, Node, RealCall
from symshape.prover.knowledge.interval import EVERYTHING, Interval

ROUNDING_FUNCTIONS = ("floor", "ceil", "trunc", "round")

# With so few operations, and constants within a factor of `_SCALE` of 1, nothing underflows. What
# overflows stays infinite or NaN, and then the rounding has no value.
_MAX_OPERATIONS = 10
_SCALE = 2**32
_RELATIVE_ERROR = Fraction(1, 2**40)
_LARGEST_SAFE_DIVISOR = 2**1000

RangeOf = Callable[[Expr], Interval]
Terms = list[tuple[Expr, Fraction]]


class _Enclosure(NamedTuple):
    """The numbers from `low / unit` to `high / unit`, for a positive `unit`."""

    low: Expr
    high: Expr
    unit: Expr


def rounding_margins(atom: Atom, range_of: RangeOf) -> Iterator[Expr]:
    """Polynomials that are not negative, and that tie `atom` to the integers in its float."""
    if found := _around_integer(atom, range_of):
        scaled = multiply(atom.expr, found.unit)
        yield subtract(scaled, found.low)
        yield subtract(found.high, scaled)


def rounding_range(atom: Atom, range_of: RangeOf) -> Interval:
    found = _around_integer(atom, range_of)
    if found is None:
        return EVERYTHING
    low, high, unit = map(range_of, found)
    return Interval(-low.affine(-1).floordiv(unit).high, high.floordiv(unit).high)


def integer_operands(atom: Atom) -> list[Expr]:
    """Those whose ranges the functions above ask for."""
    return [node for node in _parts(atom.children[0]) if isinstance(node, Expr)]


def _around_integer(atom: Atom, range_of: RangeOf) -> _Enclosure | None:
    found = _around_float(atom.children[0], range_of)
    if found is None:
        return None
    (low, high, unit), function = found, atom.function
    if function == "round":
        return _Enclosure(subtract(scale(low, 2), unit), add(scale(high, 2), unit), scale(unit, 2))
    if function == "floor" or (function == "trunc" and range_of(found.high).high > 0):
        low = subtract(low, shift(unit, -1))
    if function == "ceil" or (function == "trunc" and range_of(found.low).low < 0):
        high = add(high, shift(unit, -1))
    return _Enclosure(low, high, unit)


def _around_float(root: Node, range_of: RangeOf) -> _Enclosure | None:
    if not _parts(root):
        return None
    algebra = root.algebra
    terms, divisor = _terms(root), algebra.integer(1)
    if terms is None and root.function == "/":
        a, b = root.children
        if isinstance(a, Expr) and isinstance(b, Expr) and range_of(b).low > 0:
            terms, divisor = [(a, Fraction(1))], b
    if terms is None:
        return None
    may_vanish = range_of(divisor).high > _LARGEST_SAFE_DIVISOR
    lows, highs = [], []
    for expr, factor in terms:
        least, greatest = range_of(expr)
        if least < 0 < greatest:
            return None
        error = abs(factor) * _RELATIVE_ERROR
        below = 0 if may_vanish else floor((factor - error) * _SCALE)
        above = ceil((factor + error) * _SCALE)
        lows.append((expr, below if least >= 0 else above))
        highs.append((expr, above if least >= 0 else below))
    low, high = linear_combination(algebra, lows), linear_combination(algebra, highs)
    return _Enclosure(low, high, scale(divisor, _SCALE))


def _parts(root: Node) -> list[Node]:
    """The float's operations and their operands; none at all if there are too many."""
    parts, operations = [root], 0
    for part in parts:
        if isinstance(part, RealCall):
            parts += part.children
            operations += 1
        if operations > _MAX_OPERATIONS:
            return []
    return parts


def _terms(node: Node) -> Terms | None:
    """The value that `node` would have without rounding, as a sum of multiples of integers."""
    if (value := _moderate_constant(node)) is not None:
        return [(node.algebra.integer(1), value)]
    if isinstance(node, Expr):
        return [(node, Fraction(1))]
    if not isinstance(node, RealCall):
        return None
    function, first, last = node.function, node.children[0], node.children[-1]
    if function in ("float", "neg"):
        return _scaled(_terms(first), Fraction(1 if function == "float" else -1))
    if function in ("+", "-"):
        left, right = _terms(first), _scaled(_terms(last), Fraction(1 if function == "+" else -1))
        return None if left is None or right is None else left + right
    if function in ("*", "/") and (factor := _moderate_constant(last)):
        return _scaled(_terms(first), factor if function == "*" else 1 / factor)
    if function == "*" and (factor := _moderate_constant(first)):
        return _scaled(_terms(last), factor)
    return None


def _scaled(terms: Terms | None, factor: Fraction) -> Terms | None:
    return terms and [(expr, factor * own) for expr, own in terms]


def _moderate_constant(node: Node) -> Fraction | None:
    value = constant_value(node)
    return Fraction(value) if value is not None and 1 / _SCALE <= abs(value) <= _SCALE else None
