"""The `torch.export.Dim` declarations under which no guard can fail.

A Dim is a range, or `a*Dim + b`. So it can say that a size lies in one arithmetic progression, or
is a linear function of one other size, and nothing else. Any other relation has to be met by
narrowing the ranges until every combination of them passes.
"""

from collections.abc import Mapping
from math import inf
from typing import NamedTuple

from symshape.algebra import logic
from symshape.algebra.arithmetic import scale, shift, subtract
from symshape.algebra.nodes import Predicate, Relation, Symbol
from symshape.explain.fixes import Fix
from symshape.explain.report.ranges import LEAST_EXAMPLE, balanced_ranges, unsettled, within
from symshape.ledger.entries import Role
from symshape.regions.implication import Judge
from symshape.regions.integer_sets import Stretch
from symshape.regions.region import Region, Snapshot

_STATIC = "Dim.STATIC"
_MAX_SYMBOLS = 24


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
    if not all(name.isidentifier() for name in hints):
        return None
    symbols = [snapshot.symbols[name] for name in hints]
    conditions = [c for c in snapshot.conditions if not c.symbols & unbacked]
    region, judge = Region(symbols, conditions, hints, snapshot.solver), Judge(snapshot)
    derived, ranges = _derived(region, judge), dict[Symbol, Stretch]()
    for part in region.parts:
        equations = {s: known.equation for s, known in derived.items() if s in part.symbols}
        # With a judge of its own, a long search cannot use up what the verification needs.
        ranges |= balanced_ranges(part, equations, Judge(snapshot))
    declarations = [*within(ranges), *[known.equation for known in derived.values()]]
    if unsettled(declarations, conditions, judge):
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
    # Past any guard the model may work in another way, even if by catching an error.
    sizes = "every accepted size on it" if everything else "a part of its sizes: a Dim is a range"
    effect = f"for torch.export, covers one path through the model, and {sizes}"
    return Fix("dim", tuple(lines), effect)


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
    least = LEAST_EXAMPLE * stretch.period + hints[name] % stretch.period
    if stretch.size == 1 or hints[name] >= least:
        return ""
    return f"  # export at {name}={least}: torch fixes a Dim that is 0 or 1 in the example"


def _affine(factor: int, text: str, offset: int) -> str:
    scaled = text if factor == 1 else f"{factor} * {text}"
    return f"{scaled} {'+' if offset > 0 else '-'} {abs(offset)}" if offset else scaled
