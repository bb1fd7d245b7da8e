"""One try at a program, and the search for a working size that it would refuse."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from torch.export import ExportedProgram

from symshape.algebra import logic
from symshape.algebra.nodes import Algebra, Predicate, Symbol
from symshape.algebra.substitution import Copier
from symshape.exporting.identity import interchangeable
from symshape.ledger.acceptance import first_broken
from symshape.ledger.entries import Entry, Role
from symshape.ledger.location import Location
from symshape.paths.api import domain
from symshape.prover.solver.enumeration import Point
from symshape.regions.nearest import closest
from symshape.regions.region import Snapshot
from symshape.tracer.api import Trace, trace
from symshape.tracer.lowering.branches import Unjoinable
from symshape.tracer.recording.examples import Arguments, Examples

_VAST = 2**32  # elements of the inputs. Whether such sizes count is left to the domain.


class Obstacle(NamedTuple):
    """A `condition` that one program needs, and sizes `beyond` it that the model may work at."""

    condition: Predicate
    location: Location | None
    reason: str
    beyond: Point | None
    works_beyond: bool = True  # False if that is not known


class Attempt:
    """A merged trace at some sizes. It has either a `program` or an `obstacle`."""

    def __init__(self, examples: Examples, sizes: Point, assume: list[str]) -> None:
        self.examples, self.sizes, self.assume = examples, sizes, assume
        self.trace = self._trace_at(sizes, merge_branches=True)
        self._ledger = self.trace.env._ledger
        self.guards = [entry for entry in self._ledger.entries if entry.role is Role.GUARD]
        self._declared = [e.predicate for e in self._ledger.entries if e.role is Role.ASSUMPTION]
        self.facts = [*self._declared, *[guard.predicate for guard in self.guards]]
        self.program: ExportedProgram | None = None
        self.obstacle = next(self._near_obstacles(), None) or self._far_obstacle()
        if self.obstacle is None:
            try:
                self.program = self.trace._program(interchangeable(examples))
            except Unjoinable as branch:
                self.obstacle = self._at_branch(branch)

    def arguments(self, sizes: Point) -> Arguments:
        return self.examples.arguments(self.examples.sizes(sizes))

    def _trace_at(self, sizes: Point, merge_branches: bool) -> Trace:
        model, shapes = self.examples.model, self.examples.shapes
        options = {"shapes": shapes, "assume": self.assume}
        return trace(model, *self.arguments(sizes), **options, merge_branches=merge_branches)

    def nearest(self, *conditions: Predicate, origin: Point | None = None) -> Point | None:
        snapshot = Snapshot(self._ledger)
        copy = self._copier(snapshot.algebra, snapshot.symbols)
        return closest(snapshot.where(map(copy, conditions)), origin or self.sizes).point

    def _copier(self, algebra: Algebra, symbols: Mapping[str, Symbol]) -> Copier:
        """A number that the model changes is a symbol too. No spec lets it vary, so it stays."""
        fixed = {name: algebra.integer(hint) for name, hint in self._ledger.hints.items()}
        return Copier(algebra, fixed | {name: symbols[name].expr for name in self.sizes})

    def _near_obstacles(self) -> Iterator[Obstacle]:
        """Requirements are tried too, since the model may catch the error."""
        facts = list(self._declared)
        for guard in self.guards:
            point = self.nearest(*facts, logic.negate(guard.predicate))
            if point is not None and self._works_at(point):
                yield _at_guard(guard, point)
            facts.append(guard.predicate)

    def _works_at(self, sizes: Point) -> bool:
        if self.examples.elements(self.examples.sizes(sizes)) > _VAST:
            return False
        try:
            self._trace_at(sizes, merge_branches=False)
        except Exception:
            return False
        return True

    def _far_obstacle(self) -> Obstacle | None:
        """Past a branch the model fails at first, so only all its paths can tell."""
        branches = [guard for guard in self.guards if guard.kind != "requirement"]
        if not branches:
            return None
        examples, arguments = self.examples, self.arguments(self.sizes)
        found = domain(examples.model, *arguments, shapes=examples.shapes, assume=self.assume)
        declared = found._declared
        copy = self._copier(declared.ledger.algebra, declared.ledger.symbols)
        refused = logic.any_of(*[logic.negate(copy(guard.predicate)) for guard in self.guards])
        regions = [found._working.condition, *[r.condition._node for r in found.unknown]]
        for region in regions:
            part = declared.part(logic.all_of(region, refused, *declared.granted))
            if (point := part.smallest if part else None) is not None:
                broken = first_broken(self._ledger, self._ledger.hints | point)
                guard = broken if isinstance(broken, Entry) else branches[0]
                return _at_guard(guard, point)._replace(works_beyond=region is regions[0])
        return None

    def _at_branch(self, branch: Unjoinable) -> Obstacle:
        holds = self._ledger.hint(branch.condition)
        condition = branch.condition if holds else logic.negate(branch.condition)
        beyond = self.nearest(*self.facts, logic.negate(condition))
        return Obstacle(condition, branch.location, branch.reason, beyond, beyond is not None)


def _at_guard(guard: Entry, beyond: Point | None) -> Obstacle:
    advice = "" if guard.advice in guard.unmerged else guard.advice
    reason = ". ".join(text.rstrip(".") for text in (guard.unmerged, advice) if text)
    return Obstacle(guard.predicate, guard.location, reason, beyond)
