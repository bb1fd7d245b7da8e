"""The `torch.export.Dim` declarations under which no guard can fail.

A Dim is a range, or `a*Dim + b`. So it can say that a size lies in one arithmetic progression, or
is a linear function of one other size, and nothing else. Any other relation has to be met by
narrowing the ranges until every combination of them passes.
"""

from collections.abc import Mapping
from contextlib import suppress
from math import gcd, inf
from typing import NamedTuple

from symshape.algebra import logic
from symshape.algebra.arithmetic import scale, shift, subtract
from symshape.algebra.nodes import Predicate, Relation, Symbol
from symshape.explain.fixes import Fix
from symshape.ledger.entries import Role
from symshape.prover.knowledge.budget import OutOfBudget
from symshape.regions.implication import Judge
from symshape.regions.integer_sets import IntegerSet, Stretch, progression
from symshape.regions.patterns import tidy
from symshape.regions.projection import project
from symshape.regions.region import Region, Snapshot, conditions_for

_STATIC = "Dim.STATIC"
_MAX_SYMBOLS = 24
_LEAST_EXAMPLE = 2  # torch takes a Dim for a constant if its value in the example is less


class _Derived(NamedTuple):
    """`factor*root + offset`, as `equation` says."""

    root: Symbol
    factor: int
    offset: int
    equation: Predicate


def export_dims(snapshot: Snapshot) -> Fix | None:
    """A declaration for each symbol that has a hint. They cover the example."""
    hints, unbacked = snapshot.hints, snapshot.algebra.unbacked
    ragged = any(entry.role is Role.INVARIANT for entry in snapshot.entries)
    if ragged or "Dim" in hints or not 0 < len(hints) <= _MAX_SYMBOLS or min(hints.values()) < 0:
        return None
    symbols = [snapshot.symbols[name] for name in hints]
    conditions = [c for c in snapshot.conditions if not c.symbols & unbacked]
    region, judge = Region(symbols, conditions, hints, snapshot.solver), Judge(snapshot)
    derived, ranges = _derived(region, judge), dict[Symbol, Stretch]()
    for part in region.parts:
        ranges |= _ranges(part, {s: d for s, d in derived.items() if s in part.symbols}, judge)
    declarations = _declarations(ranges, derived)
    if not judge.implies(logic.junction(snapshot.algebra, True, conditions), declarations):
        return None
    everything = judge.implies(logic.junction(snapshot.algebra, True, declarations), conditions)
    lines = [
        f"{s.name} = {_dim(s.name, ranges[s], set(hints))}{_caveat(s.name, ranges[s], hints)}"
        for s in symbols
        if s in ranges
    ]
    for symbol, (root, factor, offset, _) in derived.items():
        fixed = ranges[root].size == 1
        lines.append(f"{symbol.name} = {_STATIC if fixed else _affine(factor, root.name, offset)}")
    effect = (
        "every accepted size" if everything else "a part of the accepted sizes: a Dim is a range"
    )
    return Fix("dim", tuple(lines), f"for torch.export, covers {effect}")


def _derived(region: Region, judge: Judge) -> dict[Symbol, _Derived]:
    derived: dict[Symbol, _Derived] = {}
    for relation in region.relations:
        equation = _straightened(relation, region, judge)
        if not (isinstance(equation, Relation) and equation.operator == "=="):
            continue
        expr = equation.expr
        if expr.depth or expr.degree > 1 or len(expr.children) != 2:
            continue
        terms = [(expr.algebra.atoms[monomial[0]], c) for monomial, c in expr.terms if monomial]
        for (root, factor), (symbol, sign) in (terms, terms[::-1]):
            assert isinstance(root, Symbol) and isinstance(symbol, Symbol)
            is_root = any(known.root is symbol for known in derived.values())
            free = not is_root and symbol not in derived and root not in derived
            if free and abs(sign) == 1 and factor * sign < 0:
                derived[symbol] = _Derived(root, abs(factor), -sign * expr.constant_term, equation)
    return derived


def _straightened(relation: Predicate, region: Region, judge: Judge) -> Predicate:
    """Where `n` is odd, `m == n // 2` is `n == 2*m + 1`: the line through two accepted points."""
    symbols = relation.algebra.symbols_in(relation.symbols)
    is_equation = isinstance(relation, Relation) and relation.operator == "=="
    if not (is_equation and relation.depth and len(symbols) == 2):
        return relation
    part, hints = region.part_with(symbols[0]), region.hints
    a, b = (shift(symbol.expr, -hints[symbol.name]) for symbol in symbols)
    other = part.also(logic.negate(logic.zero(a))).find(hints)
    if not other:
        return relation
    run, rise = (other[symbol.name] - hints[symbol.name] for symbol in symbols)
    line = logic.zero(subtract(scale(a, rise), scale(b, run)))
    return line if judge.implies(line, part.conditions) else relation


def _declarations(
    ranges: dict[Symbol, Stretch], derived: dict[Symbol, _Derived]
) -> list[Predicate]:
    within = [c for symbol, stretch in ranges.items() for c in conditions_for(symbol, stretch)]
    return [*within, *[known.equation for known in derived.values()]]


def _ranges(part: Region, derived: dict[Symbol, _Derived], judge: Judge) -> dict[Symbol, Stretch]:
    roots, hints = [symbol for symbol in part.symbols if symbol not in derived], part.hints
    accepted = {root: project(part, root).sure for root in roots}
    widest = {root: _progression_through(accepted[root], hints[root.name]) for root in roots}
    if not part.symbols:
        return widest
    passes = logic.junction(part.symbols[0].algebra, True, part.conditions)
    if len(roots) == 1 or judge.implies(passes, _declarations(widest, derived)):
        return widest
    # Start from the example, and let each symbol in turn grow as far as the others' ranges allow.
    ranges = {root: Stretch(hints[root.name], hints[root.name]) for root in roots}
    for root in roots:
        del ranges[root]
        failing = [*_declarations(ranges, derived), logic.negate(passes)]
        risky = project(Region(part.symbols, failing, hints, part.solver), root).possible
        try:
            safe = tidy(accepted[root].without(risky))
        except OutOfBudget:
            safe = IntegerSet()
        ranges[root] = _progression_through(safe, hints[root.name])
    return ranges


def _progression_through(values: IntegerSet, hint: int) -> Stretch:
    """A long progression of natural numbers within `values`; at worst the hint alone."""
    options = [Stretch(hint, hint)]
    if hint not in values:
        return options[0]
    own = values.stretches[values.position(hint)]
    neighbours = values.previous_member(hint - 1), values.next_member(hint + 1)
    steps = {abs(neighbour - hint) for neighbour in neighbours if neighbour is not None}
    steps |= {gcd(own.period, residue - hint) for residue in own.residues}
    for step in sorted(steps):
        with suppress(OutOfBudget):
            whole = progression(0, inf, step, hint)
            gaps = IntegerSet([whole]).without(values)
            below, above = gaps.previous_member(hint), gaps.next_member(hint)
            ends = 0 if below is None else below + 1, inf if above is None else above - 1
            if ends[1] >= _LEAST_EXAMPLE * step + hint % step:
                options.append(whole.between(*ends))
    return max(options, key=lambda option: option.size)


def _dim(name: str, stretch: Stretch, taken: set[str]) -> str:
    if stretch.size == 1:
        return _STATIC
    step, (offset,) = stretch.period, stretch.residues
    root = name if step == 1 else f"{name}_{step}"
    while step > 1 and root in taken:
        root += "_"
    upper = "" if stretch.high == inf else f", max={stretch.high // step}"
    return _affine(step, f'Dim("{root}", min={stretch.low // step}{upper})', offset)


def _caveat(name: str, stretch: Stretch, hints: Mapping[str, int]) -> str:
    least = _LEAST_EXAMPLE * stretch.period + hints[name] % stretch.period
    if stretch.size == 1 or hints[name] >= least:
        return ""
    return f"  # export at {name}={least}: torch fixes a Dim that is 0 or 1 in the example"


def _affine(factor: int, text: str, offset: int) -> str:
    scaled = text if factor == 1 else f"{factor} * {text}"
    return f"{scaled} {'+' if offset > 0 else '-'} {abs(offset)}" if offset else scaled
