"""The paths through one call, and what those that end alike have in common."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from symshape.algebra.nodes import Expr, Predicate
from symshape.ledger.entries import Entry
from symshape.ledger.ledger import Ledger
from symshape.ledger.location import Location
from symshape.ledger.values import SymInt
from symshape.prover.prover import Prover
from symshape.shapes.sizes import Size, expr_of
from symshape.tracer.exploring.decisions import Cell
from symshape.tracer.exploring.effects import Effects
from symshape.tracer.exploring.joining import joined
from symshape.tracer.exploring.sampling import PathExample


class Doubt(NamedTuple):
    """Why it is not known how a run ends."""

    reason: str
    location: Location | None


class Raise(NamedTuple):
    """A way of failing. `source` is the operator that refuses, or the line that says `raise`."""

    kind: type[BaseException]
    location: Location | None
    source: Hashable


@dataclass(eq=False)
class Path:
    """One way through a call."""

    ending: Raise | Doubt | None  # None if it returns
    structure: Any = field(default_factory=object)
    sizes: list[Size] = field(default_factory=list)
    plain: dict[int, int] = field(default_factory=dict)
    guards: list[Entry] = field(default_factory=list)
    example: PathExample = PathExample({})  # noqa: RUF009
    prover: Prover | None = None
    obstacle: str = ""  # why it can join no other path, if it cannot
    of_result: Any = None  # the part of the structure that describes the result
    changed: Sequence[Any] = ()  # the keys of the entries of Python state that it changes

    def take(self, effects: Effects) -> None:
        self.structure = self.ending, effects.structure
        self.sizes, self.plain, self.changed = effects.sizes, effects.plain, effects.changed
        self.of_result = effects.structure[: effects.of_result]

    def may_join(self, other: Path) -> bool:
        """Two plain ints stay apart, since code may need them as such."""
        return self.structure == other.structure and all(
            other.plain.get(position, value) == value for position, value in self.plain.items()
        )


class PathGroup:
    """Paths that end alike. Working with it moves the ledger's example."""

    def __init__(
        self, tree: Cell[Path], ledger: Ledger, follow: Callable[[PathExample], None]
    ) -> None:
        self.tree, self.ledger, self._follow = tree, ledger, follow
        self.paths: list[Path] = []
        self._formulas: dict[tuple[tuple[Path, Expr], ...], Expr] = {}

    @cached_property
    def condition(self) -> Predicate:
        return self.tree.condition(self.ledger.algebra, set(self.paths).__contains__)

    @cached_property
    def sizes(self) -> list[Size]:
        """The sizes that its paths leave behind, as formulas that hold on all of them."""
        columns = zip(*[path.sizes for path in self.paths], strict=True)
        return [self.joined(dict(zip(self.paths, column, strict=True))) for column in columns]

    def joined(self, sizes: Mapping[Path, Size]) -> Size:
        """A size that equals each of these on its path."""
        algebra = self.ledger.algebra
        formula = self.formula({path: expr_of(size, algebra) for path, size in sizes.items()})
        return SymInt(self.ledger, formula) if formula.value is None else formula.value

    def formula(self, values: Mapping[Path, Expr]) -> Expr:
        if (key := tuple(values.items())) not in self._formulas:
            self._formulas[key] = joined(self.tree, values, self.proves)
        return self._formulas[key]

    def proves(self, path: Path, claim: Predicate) -> bool:
        self._follow(path.example)
        return bool(path.prover and path.prover.proves(claim))


def grouped(
    tree: Cell[Path], ledger: Ledger, follow: Callable[[PathExample], None]
) -> dict[Path, PathGroup]:
    """The group of each path."""
    groups: dict[Path, PathGroup] = {}
    by_structure: dict[Hashable, list[PathGroup]] = {}
    for path in tree.leaves():
        alike = by_structure.setdefault(path.structure, [])
        group = next((g for g in alike if all(map(path.may_join, g.paths))), None)
        if group is None:
            alike.append(group := PathGroup(tree, ledger, follow))
        group.paths.append(path)
        groups[path] = group
    return groups
