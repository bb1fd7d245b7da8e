"""The sizes at which a written file is run: where a fault in its arithmetic would show."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from symshape.algebra import logic
from symshape.algebra.arithmetic import subtract
from symshape.algebra.division import mod
from symshape.algebra.evaluation import Evaluator
from symshape.algebra.nodes import Extremum, Node, Predicate, Quotient, fold
from symshape.exporting.attempts import Attempt
from symshape.ledger.acceptance import first_broken
from symshape.ledger.values import SymInt
from symshape.prover.solver.enumeration import Point
from symshape.testing.boundaries import boundary_sizes, ordinary_sizes
from symshape.testing.paths import spread
from symshape.tracer.ir.info import info_of

_LEAST_LIMIT, _LEAST_ELEMENTS = 8192, 2**22
_MAX_SEARCHES = 64


class Probes:
    """Sizes on each guard's boundary, ordinary ones, and some on each side of each `doubt`.

    The trace refuses those in `refused`. Those in `too_large` would take too long to run.
    """

    def __init__(self, attempt: Attempt, doubts: Sequence[Predicate]) -> None:
        env, examples = attempt.trace.env, attempt.examples
        largest = max(attempt.sizes.values(), default=1)
        ends = [symbol.high or 0 for symbol in env._ledger.symbols.values()]
        edges = [*ends, *_guard_constants(attempt)]
        limit = max(_LEAST_LIMIT, 2 * largest, *[edge + 1 for edge in edges])
        points = [attempt.sizes, *boundary_sizes(env, max_size=limit)]
        points += ordinary_sizes(env, 2 * largest)
        points = list({examples.sizes(point): point for point in points}.values())
        self.refused = [point for point in points if first_broken(env._ledger, point)]
        accepted = [point for point in points if point not in self.refused]
        most = max(_LEAST_ELEMENTS, 8 * examples.elements(examples.given))

        def fits(point: Point) -> bool:
            return examples.elements(examples.sizes(point)) <= most

        self.too_large = [point for point in accepted if not fits(point)]
        self.accepted, self.refused = list(filter(fits, accepted)), list(filter(fits, self.refused))
        for point in _uncovered(attempt, [*doubts, *_turns(attempt)], self.accepted, len(doubts)):
            (self.accepted if fits(point) else self.too_large).append(point)


def _guard_constants(attempt: Attempt) -> Iterator[int]:
    """So that `n <= 131072` is probed as well."""
    for guard in attempt.guards:
        for part in guard.predicate.children:
            yield abs(getattr(part, "constant_term", 0))


def _turns(attempt: Attempt) -> list[Predicate]:
    """The conditions at which the graph takes another way, or a formula another piece."""
    found: dict[Predicate, None] = {}

    def visit(node: Node) -> None:
        if isinstance(node, Predicate):
            found[node] = None
        elif isinstance(node, Quotient):
            found[logic.zero(mod(*node.children))] = None
        elif isinstance(node, Extremum):
            found.update({logic.nonnegative(subtract(*p)): None for p in pairwise(node.children)})

    seen: dict[Node, None] = {}
    for info in map(info_of, attempt.trace._captured.graph.nodes):
        sizes = [n for n in (info.tensor.shape if info.tensor else ()) if type(n) is SymInt]
        for number in [*sizes, *([] if info.number is None else [info.number])]:
            if not number._node.symbols & number._node.algebra.unbacked:
                fold(number._node, visit, seen)
    return list(found)


def _uncovered(
    attempt: Attempt, conditions: list[Predicate], chosen: list[Point], always: int
) -> Iterator[Point]:
    """Small sizes for each side that `chosen`, which may grow meanwhile, has none for."""
    facts, searches = attempt.trace.env._ledger.lasting_prover, 0
    for position, condition in enumerate(conditions):
        for side in (condition, logic.negate(condition)):
            if any(Evaluator(point)(side) for point in chosen) or facts.decide(side) is False:
                continue
            if (searches := searches + (position >= always)) > _MAX_SEARCHES:
                return
            origin = spread(list(attempt.sizes), position)
            if point := attempt.nearest(*attempt.facts, side, origin=origin):
                yield point
