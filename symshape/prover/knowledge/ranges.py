"""Interval analysis: a range for every integer node, from the ranges of its parts."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, MutableMapping
from itertools import groupby
from math import inf

from symshape.algebra.arithmetic import MAX_POWER_BITS, primitive_form
from symshape.algebra.blocks import Block, WideTerms
from symshape.algebra.nodes import (
    Algebra,
    Atom,
    Expr,
    IntCall,
    Monomial,
    Node,
    Quotient,
    Symbol,
    Term,
    fold,
)
from symshape.algebra.remainders import with_remainders
from symshape.prover.knowledge.interval import EVERYTHING, End, Interval
from symshape.prover.knowledge.rounding import ROUNDING_FUNCTIONS, integer_operands, rounding_range
from symshape.prover.knowledge.tables import forked


def product_range(monomial: Monomial, factor_range: Callable[[int], Interval]) -> Interval:
    result = None
    for serial, repeats in groupby(monomial):
        factor = factor_range(serial).power(len(list(repeats)))
        result = factor if result is None else result.times(factor).widened()
    return result or Interval(1, 1)


_OF_TWO = {"//": Interval.floordiv, "%": Interval.mod, "select": Interval.join}
# Of more atoms than this, only the deep ones keep their ranges when a fact is learned.
_MAX_KEPT_ATOMS, _SHALLOW = 128, 3
_MAX_LEVEL = 24  # no memory holds the bit sets of so many symbols


class Ranges:
    """The interval of each integer node under one set of facts, worked out once."""

    def __init__(self, algebra: Algebra, known: Mapping[Expr, Interval]) -> None:
        self._algebra, self._known = algebra, known
        self._tied = 0  # the symbols of the known forms that are more than one atom
        self._atoms: dict[int, Interval] = {}  # by serial
        self._polynomials: dict[Expr, Interval] = {}
        # By level and start, so that a symbol's new range finds the blocks that it outdates.
        self._blocks: MutableMapping[tuple[int, int], dict[Block, Interval]] = {}

    def narrowed(self, known: Mapping[Expr, Interval], form: Expr) -> Ranges:
        """The analysis once `form` has a new range. Only atoms that may contain it are redone."""
        ranges = Ranges(self._algebra, known)
        ranges._tied = self._tied if form.atom else self._tied | form.symbols
        atoms, newest = self._algebra.atoms, form.children[-1].serial
        least_depth = _SHALLOW if len(self._atoms) > _MAX_KEPT_ATOMS else 0
        ranges._atoms = {
            serial: interval
            for serial, interval in self._atoms.items()
            if (serial < newest or not atoms[serial].symbols & form.symbols)
            and atoms[serial].depth >= least_depth
        }
        if self._blocks and isinstance(symbol := form.atom, Symbol):
            ranges._blocks = forked(self._blocks)
            for level in range(1, _MAX_LEVEL):
                ranges._blocks[level, symbol.position >> level << level] = {}
        elif self._blocks:
            ranges._blocks = self._blocks
        return ranges

    def of(self, expr: Expr) -> Interval:
        interval = self._polynomials.get(expr)
        if interval is None:
            interval = self._polynomials[expr] = self._polynomial(expr)
        return interval

    def of_atom(self, serial: int) -> Interval:
        interval = self._atoms.get(serial)
        if interval is None:
            atom = self._algebra.atoms[serial]
            if atom.depth > 1:
                return fold(atom, self._visit, {}, self._unvisited_parts)
            return self._visit(atom)
        return interval

    def of_column(self, monomial: Monomial) -> Interval:
        if len(monomial) == 1:
            return self.of_atom(monomial[0])
        interval = product_range(monomial, self.of_atom)
        if not (self._tied and monomial):
            return interval
        return self._met_with_fact(interval, self._algebra.ordered(((monomial, 1),)))

    def _met_with_fact(self, interval: Interval, form: Expr) -> Interval:
        known = self._known.get(form)
        return interval if known is None else interval.meet(known)

    def _polynomial(self, expr: Expr) -> Interval:
        if expr.value is not None:
            return Interval(expr.value, expr.value)
        if expr.degree == 1 and len(expr.children) == 1:
            return self.of_atom(expr.children[0].serial).affine(
                expr.terms[0][1], expr.constant_term
            )
        has_quotients = expr.depth and Quotient in map(type, expr.children)
        if not has_quotients and expr.symbols & self._tied != expr.symbols:
            return self._sum(expr.terms)
        form, factor, offset = primitive_form(expr)
        if form is not expr:
            return self.of(form).affine(factor, offset)
        interval = self._met_with_fact(self._sum(form.terms), form)
        view = with_remainders(form)
        return interval if view is form else interval.meet(self._sum(view.terms))

    def of_block(self, block: Block) -> Interval:
        if not block.level:
            return self.of_atom(self._algebra.symbols[block.start].serial)
        known = self._blocks.setdefault((block.level, block.start), {})
        if (interval := known.get(block)) is None:
            left, p, right, q = block.halves
            ours, theirs = self.of_block(left).affine(p), self.of_block(right).affine(q)
            total = ours.plus(theirs)
            interval = known[block] = ours if total == ours else total  # most are alike, and shared
        return interval

    def _sum(self, terms: Iterable[Term]) -> Interval:
        if type(terms) is WideTerms:
            return self.of_block(terms.block).affine(terms.factor, terms.constant)
        # The hottest loop of wide problems, so it does without `Interval.plus`.
        low: int | None = 0
        high: int | None = 0
        cached = self._atoms.get
        for monomial, coefficient in terms:
            if len(monomial) == 1:
                least, greatest = cached(monomial[0]) or self.of_atom(monomial[0])
            else:
                least, greatest = self.of_column(monomial) if monomial else (1, 1)
            if coefficient < 0:
                least, greatest = greatest, least
            if low is not None:
                low = low + coefficient * least if type(least) is int else None
            if high is not None:
                high = high + coefficient * greatest if type(greatest) is int else None
            elif low is None:
                break
        return Interval.between(low, high)

    def _unvisited_parts(self, atom: Node) -> list[Atom]:
        operands = [child for child in atom.children if isinstance(child, Expr)]
        if isinstance(atom, IntCall) and atom.function in ROUNDING_FUNCTIONS:
            operands = integer_operands(atom)
        views = [with_remainders(primitive_form(e)[0]) for e in operands if e.depth]
        return [
            part
            for expr in operands + views
            for part in expr.children
            if part.depth and part.serial not in self._atoms
        ]

    def _visit(self, atom: Node) -> Interval:
        assert isinstance(atom, Atom)
        interval = self._met_with_fact(self._by_definition(atom), atom.expr)
        self._atoms[atom.serial] = interval
        return interval

    def _by_definition(self, atom: Atom) -> Interval:
        if isinstance(atom, Symbol):
            return Interval.between(atom.low, atom.high)
        parts = [self.of(child) for child in atom.children if isinstance(child, Expr)]
        if atom.function in _OF_TWO:
            return _OF_TWO[atom.function](*parts)
        if atom.function in ("max", "min", "group"):  # a group has one part
            pick = max if atom.function == "max" else min
            return Interval(pick(part.low for part in parts), pick(part.high for part in parts))
        if atom.function in ROUNDING_FUNCTIONS:
            return rounding_range(atom, self.of)
        return _of_call(atom.function, parts)


def _of_call(function: str, parts: list[Interval]) -> Interval:
    if function == "natural_power" and parts[0].low >= 0:
        base, exponent = parts
        low = _power(base.low, max(exponent.low, 0)) if base.low else 0
        return Interval(1 if low == inf else low, _power(max(base.high, 1), max(exponent.high, 0)))
    if function == "&" and (masks := [part.high for part in parts if part.low >= 0]):
        return Interval(0, min(masks))
    if function in ("|", "^") and parts[0].low >= 0 and parts[1].low >= 0:
        high = max(parts[0].high, parts[1].high)
        return Interval(0, (1 << high.bit_length()) - 1 if isinstance(high, int) else inf)
    return EVERYTHING


def _power(base: End, exponent: End) -> End:
    if isinstance(base, float) or isinstance(exponent, float):
        return inf
    return base**exponent if base.bit_length() * exponent <= MAX_POWER_BITS else inf
