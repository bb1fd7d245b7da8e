"""What is known, as plain data. Facts never change: learning makes new ones."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from symshape.algebra.nodes import Expr, Predicate, Symbol
from symshape.prover.interval import Interval


class Contradiction(Exception):
    """The facts cannot all hold. The environment turns this into an error for the user."""


@dataclass(frozen=True)
class Facts:
    # Inequalities and equalities, as the range of a primitive form.
    ranges: Mapping[Expr, Interval] = field(default_factory=dict)
    # Solved equalities. No replacement mentions a replaced symbol.
    replacements: Mapping[Symbol, Expr] = field(default_factory=dict)
    # The bit set of replaced symbols.
    replaced: int = 0
    # Symbols of our own making, oldest first: q with (a, b) stands for the exact quotient a / b.
    # `n % 8 == 0` is kept by replacing n with 8*q, so congruences need no rules of their own.
    quotients: Mapping[Symbol, tuple[Expr, Expr]] = field(default_factory=dict)
    # Everything else: disequalities, disjunctions and tests on floats.
    clauses: tuple[Predicate, ...] = ()
