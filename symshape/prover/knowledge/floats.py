"""Turns float arithmetic into integer arithmetic, where the two provably agree.

A float holds `n / 2**k` exactly while `abs(n) < 2**53`. The quotient of two such integers may be
rounded, but never to or past an integer, so its floor and its ceiling are those of the true ratio.
"""

from math import isfinite
from typing import NamedTuple

from symshape.algebra import logic
from symshape.algebra.arithmetic import add, multiply, scale, subtract
from symshape.algebra.division import floordiv
from symshape.algebra.nodes import (
    Expr,
    IntCall,
    Node,
    Predicate,
    RealCall,
    RealConstant,
    RealTest,
    fold,
)
from symshape.prover.knowledge.ranges import Ranges

_LIMIT = 2**53
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}


class _Fraction(NamedTuple):
    """The float nearest to `numerator / denominator`."""

    numerator: Expr
    denominator: Expr

    @property
    def exact(self) -> bool:
        value = self.denominator.value
        return value is not None and value > 0 and not value & (value - 1)

    def floor(self) -> Expr:
        return floordiv(self.numerator, self.denominator)

    def ceiling(self) -> Expr:
        return scale(floordiv(scale(self.numerator, -1), self.denominator), -1)


def integer_rounding(atom: IntCall, ranges: Ranges) -> Expr | None:
    """`floor`, `ceil` or `trunc` of a float, as integer division."""
    if atom.function not in ("floor", "ceil", "trunc"):
        return None
    fraction = _fraction(atom.children[0], ranges)
    if fraction is None:
        return None
    if atom.function != "trunc":
        return fraction.floor() if atom.function == "floor" else fraction.ceiling()
    sign = ranges.of(fraction.numerator).times(ranges.of(fraction.denominator))
    if sign.low >= 0 or sign.high <= 0:
        return fraction.floor() if sign.low >= 0 else fraction.ceiling()
    return logic.choose(logic.nonnegative(fraction.floor()), fraction.floor(), fraction.ceiling())


def integer_test(test: RealTest, ranges: Ranges) -> Predicate | None:
    """A test on floats, as a predicate on integers."""
    if test.function == "is_integer":
        value = _fraction(test.children[0], ranges)
        result = value and logic.zero(subtract(value.floor(), value.ceiling()))
    else:
        left, right = test.children
        result = _comparison(test.function, left, right, ranges) or _comparison(
            _MIRRORED[test.function], right, left, ranges
        )
    return result if result is None or test.expected else logic.negate(result)


def _comparison(operator: str, left: Node, right: Node, ranges: Ranges) -> Predicate | None:
    b = _fraction(right, ranges)
    if b is None or not b.exact:
        return None
    if isinstance(left, RealCall) and left.function == "float":
        left = left.children[0]  # rounding a large integer cannot take it past a small number
    a = _Fraction(left, left.algebra.integer(1)) if isinstance(left, Expr) else None
    a = a or _fraction(left, ranges)
    if a is None:
        return None
    if a.exact:
        gap = subtract(multiply(a.numerator, b.denominator), multiply(b.numerator, a.denominator))
        return logic.relation(operator, gap)
    if b.denominator.value != 1:
        return None
    # For an integer k, x >= k iff floor(x) >= k, and x <= k iff ceil(x) <= k.
    at_least = logic.nonnegative(subtract(a.floor(), b.numerator))
    at_most = logic.nonnegative(subtract(b.numerator, a.ceiling()))
    holds = {">=": at_least, "<=": at_most, "==": logic.all_of(at_least, at_most)}
    opposite = {"<": ">=", ">": "<=", "!=": "=="}
    return holds.get(operator) or logic.negate(holds[opposite[operator]])


def _fraction(root: Node, ranges: Ranges) -> _Fraction | None:
    results: dict[Node, _Fraction | None] = {}

    def visit(node: Node) -> _Fraction | None:
        fraction = _combined(node, [results[child] for child in _operands(node)])
        if fraction is None:
            return None
        low, high = ranges.of(fraction.numerator).join(ranges.of(fraction.denominator))
        return fraction if low > -_LIMIT and high < _LIMIT else None

    return fold(root, visit, results, _operands)


def _operands(node: Node) -> tuple[Node, ...]:
    return node.children if isinstance(node, RealCall) else ()


def _combined(node: Node, parts: list[_Fraction | None]) -> _Fraction | None:
    integer = node.algebra.integer
    if isinstance(node, Expr):
        return _Fraction(node, integer(1))
    if isinstance(node, RealConstant) and isfinite(node.value):
        return _Fraction(*map(integer, node.value.as_integer_ratio()))
    exact = [part for part in parts if part is not None and part.exact]
    if not isinstance(node, RealCall) or not exact or len(exact) != len(parts):
        return None
    (a, b), (c, d) = exact[0], exact[-1]
    if node.function in ("float", "neg"):
        return _Fraction(scale(a, -1 if node.function == "neg" else 1), b)
    if node.function == "*":
        return _Fraction(multiply(a, c), multiply(b, d))
    if node.function == "/" and c.value != 0:
        return _Fraction(multiply(a, d), multiply(b, c))
    if node.function in ("+", "-"):
        sign = 1 if node.function == "+" else -1
        return _Fraction(add(multiply(a, d), multiply(c, b), sign), multiply(b, d))
    return None
