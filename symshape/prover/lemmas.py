"""What each atom and each product means, as predicates that linear reasoning can use."""

from collections.abc import Iterator

from symshape.algebra.arithmetic import multiply, scale, shift, subtract
from symshape.algebra.logic import all_of, any_of, negate, nonnegative, zero
from symshape.algebra.nodes import (
    Algebra,
    Atom,
    Choice,
    Expr,
    Extremum,
    Group,
    Monomial,
    Predicate,
    Quotient,
)
from symshape.prover.interval import Interval
from symshape.prover.ranges import Ranges

_MAX_PRODUCT_DEGREE = 4


def margins(expr: Expr, interval: Interval) -> Iterator[Expr]:
    """Polynomials that are all non-negative just when `expr` is in `interval`."""
    low, high = interval.ends
    if low is not None:
        yield shift(expr, -low)
    if high is not None:
        yield shift(scale(expr, -1), high)


def atom_lemmas(atom: Atom, ranges: Ranges) -> Iterator[Expr | Predicate]:
    """Yields predicates that hold, and polynomials that are non-negative."""
    if isinstance(atom, Quotient):
        numerator, divisor = atom.children
        low, high = ranges.of(divisor)
        # The sign must be known from elsewhere: a division that is never reached says nothing.
        if low > 0 or high < 0:
            sign = 1 if low > 0 else -1
            # 0 <= a - b*(a // b) < b for positive b, and the mirror image for negative b
            remainder = scale(subtract(numerator, multiply(divisor, atom.expr)), sign)
            yield remainder
            yield shift(subtract(scale(divisor, sign), remainder), -1)
    elif isinstance(atom, Extremum):
        # max(a, b) is at least each operand, and at most one of them
        gaps = [scale(subtract(atom.expr, operand), atom.sign) for operand in atom.children]
        yield from gaps
        yield any_of(*[nonnegative(scale(gap, -1)) for gap in gaps])
    elif isinstance(atom, Choice):
        condition, then, otherwise = atom.children
        yield any_of(
            all_of(condition, zero(subtract(atom.expr, then))),
            all_of(negate(condition), zero(subtract(atom.expr, otherwise))),
        )
    elif isinstance(atom, Group):
        yield zero(subtract(atom.expr, atom.children[0]))


def product_lemmas(algebra: Algebra, monomial: Monomial, ranges: Ranges) -> Iterator[Expr]:
    """Non-negative polynomials that tie a product to its factors: `(x - low)*(y - low) >= 0`."""
    if not 2 <= len(monomial) <= _MAX_PRODUCT_DEGREE:
        return
    for position, serial in enumerate(monomial):
        factor = algebra.atoms[serial].expr
        rest = algebra.polynomial({monomial[:position] + monomial[position + 1 :]: 1})
        for first in margins(factor, ranges.of(factor)):
            for second in margins(rest, ranges.of(rest)):
                yield multiply(first, second)
