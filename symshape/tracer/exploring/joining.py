"""One formula for a size that several paths have each worked out under their own guards."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from math import gcd
from operator import or_
from typing import TypeVar

from symshape.algebra import logic
from symshape.algebra.arithmetic import (
    add,
    coefficient_of,
    extremum,
    multiply,
    scale,
    shift,
    subtract,
)
from symshape.algebra.division import floordiv, mod
from symshape.algebra.evaluation import Evaluator
from symshape.algebra.nodes import Expr, Monomial, Predicate, Quotient, Relation, Symbol
from symshape.tracer.exploring.decisions import Cell

L = TypeVar("L")

_MAX_DIVISOR = 256
_ROUND = 2**16 * 3**4 * 5**2 * 7**2  # a multiple of the usual strides


def joined(tree: Cell[L], values: Mapping[L, Expr], proves: Callable[[L, Predicate], bool]) -> Expr:
    """A size that equals each of `values` on its path. `proves` asks what is known on a path."""
    is_plain = len(set(values.values())) == 1 and len(next(iter(values.values())).terms) < 3
    if not is_plain and any(value.degree > 1 for value in values.values()):
        # An area joins as its sides do, so that later views still see the product.
        symbols = reduce(or_, (value.symbols for value in values.values()))
        for symbol in next(iter(values.values())).algebra.symbols_in(symbols):
            splits = {path: _factor_out(value, symbol) for path, value in values.items()}
            pairs = {path: pair for path, pair in splits.items() if pair}
            if symbols != symbol.symbols and len(pairs) == len(values):
                sides = ({path: pair[side] for path, pair in pairs.items()} for side in (0, 1))
                return multiply(*[joined(tree, side, proves) for side in sides])

    def fits(formula: Expr, paths: list[L]) -> bool:
        return all(proves(path, logic.zero(subtract(formula, values[path]))) for path in paths)

    def join(test: Predicate, *sides: tuple[Expr, list[L]]) -> tuple[Expr, list[L]]:
        (then, first), (otherwise, second) = sides
        paths = first + second
        if then is otherwise or fits(then, second):
            return then, paths
        if fits(otherwise, first):
            return otherwise, paths
        if indicator := _indicator(test):
            formula = add(otherwise, multiply(subtract(then, otherwise), indicator))
            if formula.degree <= max(then.degree, otherwise.degree, 1):
                return formula, paths
        # A pad of `d - x % d`, or none where that is `d`, is the same modulo `d`.
        remainders = _remainders_in(test.expr) if isinstance(test, Relation) else ()
        divisors = [test.algebra.integer(divisor) for _, divisor in remainders]
        guesses = [mod(side, divisor) for divisor in divisors for side in (then, otherwise)]
        guesses += [extremum(sign, [then, otherwise]) for sign in (1, -1)]
        found = next((formula for formula in guesses if fits(formula, paths)), None)
        return found or logic.choose(test, then, otherwise), paths

    def plainest(formula: Expr) -> Expr:
        quotient = _as_one_quotient(formula)
        return quotient if quotient and fits(quotient, list(values)) else formula

    distinct = dict.fromkeys(values.values())
    if len(distinct) > 1 and all(value.value is not None for value in distinct):  # as pins give
        tests = reduce(or_, (cell.test.symbols for cell in tree.cells() if cell.test))
        distinct = {symbol.expr: None for symbol in next(iter(distinct)).algebra.symbols_in(tests)}
    for formula in sorted(distinct, key=lambda formula: (formula.depth, len(formula.terms))):
        if fits(formula, [path for path, value in values.items() if value is not formula]):
            return plainest(formula)
    result = tree.fold(lambda path: (values[path], [path]) if path in values else None, join)
    assert result is not None
    return plainest(result[0])


def _as_one_quotient(formula: Expr) -> Expr | None:
    """The `(n + k) // d` that agrees with a longer formula of `n` at a few points, if any does."""
    algebra = formula.algebra
    symbols = algebra.symbols_in(formula.symbols)
    if len(symbols) != 1 or formula.degree > 1 or len(formula.children) < 2:
        return None
    (symbol,) = symbols

    def at(value: int) -> int:
        return int(Evaluator({symbol.name: value})(formula) or 0)

    start = at(_ROUND)
    if (rise := at(2 * _ROUND) - start) <= 0 or _ROUND % rise:
        return None
    divisor = _ROUND // rise
    jump = bisect_right(range(divisor), start, key=lambda step: at(_ROUND + step))
    offset = (start + 1) * divisor - _ROUND - jump
    return floordiv(shift(symbol.expr, offset), algebra.integer(divisor))


def _indicator(test: Predicate) -> Expr | None:
    """1 where a test of a remainder holds and 0 elsewhere, without a case distinction.

    So the sizes of a padded tensor join to a rounded-up quotient. The identity is: `x % d == 0`
    iff `x // d - (x - 1) // d` is 1.
    """
    for x, divisor in _remainders_in(test.expr) if isinstance(test, Relation) else ():
        modulus = test.algebra.integer(divisor)
        for residue in {0, 1, divisor - 1}:
            rest = shift(mod(x, modulus), -residue)
            forms = [logic.zero(rest)]
            if residue in (0, divisor - 1):  # an end of the range, as in `x % d > 0`
                forms.append(logic.relation(">=" if residue else "<=", rest))
            if test in forms or logic.negate(test) in forms:
                top = shift(x, divisor - residue)
                divides = subtract(floordiv(top, modulus), floordiv(shift(top, -1), modulus))
                return divides if test in forms else shift(scale(divides, -1), 1)
    return None


def _remainders_in(expr: Expr) -> Iterator[tuple[Expr, int]]:
    """Each `x` and `d` for which `expr` may be `x % d`, up to its sign and a constant."""
    for atom in expr.children:
        coefficient = coefficient_of(expr, (atom.serial,))
        if isinstance(atom, Quotient) and 1 < (divisor := abs(coefficient)) <= _MAX_DIVISOR:
            rest = scale(add(expr, atom.expr, -coefficient), -1 if coefficient > 0 else 1)
            for offset in range(divisor):
                x = shift(rest, offset - rest.constant_term)
                if floordiv(x, expr.algebra.integer(divisor)) is atom.expr:
                    yield x, divisor


def _factor_out(value: Expr, symbol: Symbol) -> tuple[Expr, Expr] | None:
    """A factor with just `symbol`, and one without it, if `value` is such a product."""
    algebra, rows = value.algebra, defaultdict[Monomial, dict[Monomial, int]](dict)
    for monomial, coefficient in value.terms:
        own = tuple(s for s in monomial if algebra.atoms[s].symbols & symbol.symbols)
        if any(algebra.atoms[serial].symbols != symbol.symbols for serial in own):
            return None
        rows[tuple(s for s in monomial if s not in own)][own] = coefficient
    if not rows:
        return None
    row = algebra.polynomial(next(iter(rows.values())))
    divisor = gcd(*[c for _, c in row.terms]) * (1 if row.terms[0][1] > 0 else -1)
    factor = algebra.polynomial({monomial: c // divisor for monomial, c in row.terms})
    leading, weight = factor.terms[0]
    rest = algebra.polynomial({other: row.get(leading, 0) // weight for other, row in rows.items()})
    return (factor, rest) if multiply(factor, rest) is value else None
