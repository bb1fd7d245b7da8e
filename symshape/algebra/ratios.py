"""Exact quotients of polynomials, for reading systems in which `n / 2` is not a float."""

from collections.abc import Sequence
from math import lcm
from typing import NamedTuple

from symshape.algebra.arithmetic import multiply, scale
from symshape.algebra.division import floordiv
from symshape.algebra.nodes import Expr


class Ratio(NamedTuple):
    """`numerator / denominator`. The denominator is not zero, and is positive if it is constant."""

    numerator: Expr
    denominator: Expr


def ratio(numerator: Expr, denominator: Expr) -> Ratio | Expr:
    """The exact quotient: a polynomial if the denominator is 1 or -1."""
    if denominator.value is not None and denominator.value < 0:
        numerator, denominator = scale(numerator, -1), scale(denominator, -1)
    return numerator if denominator.value == 1 else Ratio(numerator, denominator)


def over_common_denominator(ratios: Sequence[Ratio], *, positive: bool) -> tuple[list[Expr], Expr]:
    """The numerators over one denominator. A `positive` one keeps their order and their signs."""
    denominators = dict.fromkeys(part.denominator for part in ratios)
    common = ratios[0].numerator.algebra.integer(lcm(*[d.value or 1 for d in denominators]))
    symbolic = [d for d in denominators if d.value is None]
    factors = [multiply(d, d) if positive else d for d in symbolic]
    numerators = []
    for numerator, denominator in ratios:
        scaled = multiply(numerator, common)
        if denominator.value is not None:
            scaled = floordiv(scaled, denominator)
        for own, factor in zip(symbolic, factors, strict=True):
            if own is not denominator:
                scaled = multiply(scaled, factor)
            elif positive:
                scaled = multiply(scaled, own)
        numerators.append(scaled)
    for factor in factors:
        common = multiply(common, factor)
    return numerators, common
