"""A condition as a few cases, each of which gives every symbol a set of values.

The values of one symbol are divided by the comparisons that mention it alone. Those that leave the
same condition on the other symbols form one set, and that condition is divided in turn.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from symshape.algebra import logic
from symshape.algebra.nodes import Junction, Node, Predicate, Symbol, fold
from symshape.algebra.printing import show
from symshape.display.text import listing
from symshape.prover.knowledge.budget import Budget, OutOfBudget
from symshape.regions.effort import STEPS_PER_ANSWER, RationedSolver
from symshape.regions.integer_sets import IntegerSet, union
from symshape.regions.patterns import tidy
from symshape.regions.projection import project
from symshape.regions.region import Region, bounds_of, conditions_for
from symshape.regions.words import describe

_MAX_DIVISIONS, _MAX_BOXED = 2_000, 12


class Case(NamedTuple):
    """The points at which each symbol in `values` has one of them, and `rest` holds."""

    values: Mapping[Symbol, IntegerSet]
    rest: Predicate

    @property
    def condition(self) -> Predicate:
        return logic.all_of(self.rest, *[_among(*item) for item in self.values.items()])

    @property
    def words(self) -> str:
        names: dict[str, list[str]] = {}
        for symbol, values in self.values.items():
            text = describe(values)
            names.setdefault(f"({text})" if ";" in text else text, []).append(symbol.name)
        parts = [f"{listing(some)}: {text}" for text, some in names.items()]
        parts += [] if self.rest is self.rest.algebra.true else [show(self.rest)]
        return "; ".join(parts) or "any sizes"


def cases(declared: Region, condition: Predicate) -> list[Case]:
    """Within `declared`, `condition` holds just where one of these does. They may overlap."""
    # A plainer form is worth one question that the solver cannot answer, and no second.
    solver = RationedSolver(steps_to_give_up=STEPS_PER_ANSWER)
    brief = Region(declared.symbols, declared.conditions, declared.hints, solver)
    try:
        found = list(_cases(brief, condition, 0, budget := Budget(_MAX_DIVISIONS)))
        boxed = [case._replace(rest=_as_box(brief, case)) for case in found[:_MAX_BOXED]]
        if boxed != found[:_MAX_BOXED]:
            again = logic.any_of(*[case.condition for case in (*boxed, *found[_MAX_BOXED:])])
            found = list(_cases(brief, again, 0, budget))
        found = _merged(brief, found)
    except OutOfBudget:
        found = [Case({}, condition)]
    return [case for case in found if declared.also(case.condition).example is not False]


def _as_box(declared: Region, case: Case) -> Predicate:
    """Its `rest`, or the same said of one symbol at a time: `min(h, w) == 7` may be `h == 7`."""
    algebra = case.rest.algebra
    region = declared.also(case._replace(rest=algebra.true).condition)
    symbols = algebra.symbols_in(case.rest.symbols)
    for inside in (case.rest, logic.negate(case.rest)) if len(symbols) > 1 else ():
        shadows = [project(region.also(inside), symbol).possible for symbol in symbols]
        box = logic.all_of(*map(_among, symbols, shadows))
        if region.also(box, logic.negate(inside)).example is False:
            return box if inside is case.rest else logic.negate(box)
    return case.rest


def _merged(declared: Region, found: list[Case]) -> list[Case]:
    """Two cases that differ in the values of one symbol are one."""
    for symbol in reversed(declared.symbols):
        everything = declared.own_values(symbol).possible
        alike: dict[object, list[Case]] = {}
        for case in found:
            others = [_among(*item) for item in case.values.items() if item[0] is not symbol]
            alike.setdefault((case.rest, *others), []).append(case)
        found = []
        for same in alike.values():
            values = _union([case.values.get(symbol, everything) for case in same])
            sets = {**same[0].values, symbol: values if everything.without(values) else None}
            ordered = {s: kept for s in declared.symbols if (kept := sets.get(s))}
            found.append(Case(ordered, same[0].rest))
    return found


def _union(sets: list[IntegerSet]) -> IntegerSet:
    return tidy(union(stretch for part in sets for stretch in part.stretches))


def _cases(region: Region, condition: Predicate, start: int, budget: Budget) -> Iterator[Case]:
    """The symbols before `start` have been dealt with."""
    algebra = condition.algebra
    if condition is algebra.false:
        return
    if start == len(region.symbols) or condition is algebra.true:
        rest = _without_settled_parts(region, condition, budget)
        if region.also(rest).example is not False:
            yield Case({}, rest)
        return
    symbol = region.symbols[start]
    groups: dict[Predicate, list[IntegerSet]] = {}
    for rest, values in _divided(region, symbol, condition, budget):
        groups.setdefault(rest, []).append(values)
    is_plain_choice = len(groups) == 2 and algebra.true in groups and algebra.false not in groups
    later: list[Case] = []
    for rest, sets in groups.items():
        # `a or (not a and b)` is `a or b`.
        if len(groups) == 1 or (is_plain_choice and rest is not algebra.true):
            later += _cases(region, rest, start + 1, budget)
            continue
        values = _union(sets)
        for case in _cases(region.also(_among(symbol, values)), rest, start + 1, budget):
            yield case._replace(values={symbol: values, **case.values})
    yield from later


def _divided(
    region: Region, symbol: Symbol, condition: Predicate, budget: Budget
) -> Iterator[tuple[Predicate, IntegerSet]]:
    """Sets of values of `symbol`, each with what is left of `condition` there."""
    pending = [(region, condition)]

    def sides(region: Region, test: Predicate) -> dict[bool, Region] | None:
        found = {True: region.also(test), False: region.also(logic.negate(test))}
        return found if all(side.own_values(symbol).exact for side in found.values()) else None

    while pending:
        region, condition = pending.pop()
        tests = [test for test in _comparisons(condition) if test.symbols == symbol.symbols]
        budget.spend(1 + len(tests) // 16)
        if not (values := region.own_values(symbol).possible):
            continue
        test = condition if condition.symbols == symbol.symbols else next(iter(tests), None)
        if test is not None and (both := sides(region, test)):
            pending += [(side, _given(condition, test, way)) for way, side in both.items()]
        else:  # what is said of floats may have to stay as it is
            yield condition, values


def _without_settled_parts(region: Region, condition: Predicate, budget: Budget) -> Predicate:
    """`condition` without the comparisons on which it does not depend within `region`."""
    for test in _comparisons(condition):
        budget.spend(20)
        for way in (True, False):
            simpler = _given(condition, test, way)
            differs = logic.any_of(
                logic.all_of(simpler, logic.negate(condition)),
                logic.all_of(condition, logic.negate(simpler)),
            )
            other_way = logic.negate(test) if way else test
            if simpler is condition or region.also(other_way, differs).example is False:
                condition = simpler
                break
    return condition


def _parts(condition: Node) -> Sequence[Node]:
    return condition.children if isinstance(condition, Junction) else ()


def _comparisons(condition: Predicate) -> list[Predicate]:
    """The outermost come first."""
    found: list[Any] = [condition]
    seen = set(found)
    for part in found:
        found += [child for child in _parts(part) if child not in seen]
        seen.update(_parts(part))
    return [part for part in found if part.symbols and not isinstance(part, Junction)]


def _given(condition: Predicate, test: Predicate, holds: bool) -> Predicate:
    algebra = condition.algebra
    known: dict[Node, Any] = {
        test: algebra.truth(holds),
        logic.negate(test): algebra.truth(not holds),
    }

    def visit(node: Node) -> Node:
        if not isinstance(node, Junction):
            return node
        return logic.junction(algebra, node.conjunctive, [known[part] for part in node.children])

    return fold(condition, visit, known, _parts)  # type: ignore[no-any-return]


def _among(symbol: Symbol, values: IntegerSet) -> Predicate:
    """That `symbol` is one of `values`, given its declared bounds."""
    algebra, bounds = symbol.algebra, bounds_of(symbol)
    options = [
        logic.junction(algebra, True, [c for c in conditions_for(symbol, s) if c not in bounds])
        for s in values.stretches
    ]
    return logic.junction(algebra, False, options)
