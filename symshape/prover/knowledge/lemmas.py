"""What each atom means, as statements that linear reasoning can use."""

from collections.abc import Iterator

from symshape.algebra.arithmetic import add, affine, multiply, scale, shift, subtract
from symshape.algebra.logic import all_of, any_of, negate, nonnegative, relation, zero
from symshape.algebra.nodes import Atom, Choice, Expr, Extremum, Group, Predicate, Quotient
from symshape.prover.knowledge.interval import Interval
from symshape.prover.knowledge.ranges import Ranges
from symshape.prover.knowledge.rounding import ROUNDING_FUNCTIONS, rounding_margins

# A predicate that holds, or a polynomial that is not negative.
Statement = Expr | Predicate


def margins(expr: Expr, interval: Interval) -> Iterator[Expr]:
    """Polynomials that are all non-negative just when `expr` is in `interval`."""
    low, high = interval.ends
    if low is not None:
        yield shift(expr, -low)
    if high is not None:
        yield affine(expr, -1, high)


def within(expr: Expr, interval: Interval) -> list[Predicate]:
    """Conditions that together say that `expr` is in `interval`."""
    if interval.point is not None:
        return [zero(shift(expr, -interval.point))]
    return [nonnegative(margin) for margin in margins(expr, interval)]


def atom_lemmas(atom: Atom, ranges: Ranges) -> Iterator[Statement]:
    if isinstance(atom, Quotient):
        yield from _quotient_lemmas(atom, ranges)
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
        yield subtract(atom.expr, atom.children[0])
        yield subtract(atom.children[0], atom.expr)
    elif atom.function in ROUNDING_FUNCTIONS:
        yield from rounding_margins(atom, ranges.of)
    else:
        yield from _call_lemmas(atom, ranges)


def _remainder_margins(atom: Quotient, sign: int) -> tuple[Expr, Expr]:
    """`0 <= a - b*(a // b) < b` for positive `b`, and the mirror image for negative `b`."""
    numerator, divisor = atom.children
    remainder = scale(subtract(numerator, multiply(divisor, atom.expr)), sign)
    return remainder, shift(subtract(scale(divisor, sign), remainder), -1)


def _quotient_lemmas(atom: Quotient, ranges: Ranges) -> Iterator[Statement]:
    divisor = atom.children[1]
    low, high = ranges.of(divisor)
    if low > 0 or high < 0:
        yield from _remainder_margins(atom, 1 if low > 0 else -1)
        return
    # A division that is never reached may have a divisor of 0, and then says nothing.
    cases = [
        all_of(relation(operator, divisor), *map(nonnegative, _remainder_margins(atom, sign)))
        for operator, sign in ((">", 1), ("<", -1))
    ]
    yield any_of(zero(divisor), *cases)


def _call_lemmas(atom: Atom, ranges: Ranges) -> Iterator[Statement]:
    operands = [child for child in atom.children if isinstance(child, Expr)]
    natural = [operand for operand in operands if ranges.of(operand).low >= 0]
    if atom.function == "&":
        yield from (subtract(operand, atom.expr) for operand in natural)
    elif atom.function in ("|", "^") and len(natural) == 2:
        yield subtract(add(natural[0], natural[1]), atom.expr)
        if atom.function == "|":
            yield from (subtract(atom.expr, operand) for operand in natural)
    elif atom.function == "natural_power" and len(natural) == 2 and ranges.of(natural[0]).low >= 2:
        yield shift(subtract(atom.expr, natural[1]), -1)  # 2**n > n
