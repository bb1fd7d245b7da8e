"""The tree of the guards that divide the sizes among the paths through one call."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from symshape.algebra import logic
from symshape.algebra.nodes import Algebra, Predicate

L = TypeVar("L")
T = TypeVar("T")


@dataclass(eq=False)
class Cell(Generic[L]):
    """Some sizes: a `test` divides them, or they all end in one `leaf`, or there are none."""

    leaf: L | None = None
    test: Predicate | None = None
    sides: tuple[Cell[L], ...] = ()  # where the test holds, and where it does not

    def divide(self, test: Predicate) -> tuple[Cell[L], ...]:
        self.test, self.sides = test, (Cell(), Cell())
        return self.sides

    def cells(self) -> Iterator[Cell[L]]:
        """Each comes before its sides."""
        pending = [self]
        while pending:
            yield (cell := pending.pop())
            pending += cell.sides[::-1]

    def leaves(self) -> list[L]:
        return [cell.leaf for cell in self.cells() if cell.leaf is not None]

    def leaf_where(self, holds: Callable[[Predicate], object]) -> L | None:
        cell = self
        while cell.test is not None:
            cell = cell.sides[not holds(cell.test)]
        return cell.leaf

    def fold(
        self, value: Callable[[L], T | None], join: Callable[[Predicate, T, T], T]
    ) -> T | None:
        """Joins the values of the leaves. One without a value, like an empty cell, has no say."""
        found: dict[Cell[L], T | None] = {}
        for cell in reversed(list(self.cells())):
            if cell.test is None:
                found[cell] = None if cell.leaf is None else value(cell.leaf)
                continue
            then, otherwise = map(found.pop, cell.sides)
            if then is None or otherwise is None:
                found[cell] = otherwise if then is None else then
            else:
                found[cell] = join(cell.test, then, otherwise)
        return found[self]

    def condition(self, algebra: Algebra, wanted: Callable[[L], bool]) -> Predicate:
        """What holds at just those of its sizes that end in a `wanted` leaf."""
        return self.fold(lambda leaf: algebra.truth(wanted(leaf)), _either) or algebra.false

    def predicate(self, values: Mapping[L, Predicate]) -> Predicate:
        """What equals each of `values` at the sizes of its leaf."""
        found = self.fold(values.get, _either)
        assert found is not None
        return found


def _either(test: Predicate, then: Predicate, otherwise: Predicate) -> Predicate:
    """`then` if `test`, and else `otherwise`."""
    algebra, opposite = test.algebra, logic.negate(test)
    shared = set(logic.conjuncts(then)) & set(logic.conjuncts(otherwise))
    then, otherwise = (
        logic.junction(
            algebra, True, [part for part in logic.conjuncts(side) if part not in shared]
        )
        for side in (then, otherwise)
    )
    if then is algebra.true:
        rest = logic.any_of(test, otherwise)
    elif otherwise is algebra.true:
        rest = logic.any_of(opposite, then)
    else:
        rest = logic.any_of(logic.all_of(test, then), logic.all_of(opposite, otherwise))
    return logic.all_of(rest, *shared)
