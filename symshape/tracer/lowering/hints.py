"""Chooses the sizes that torch will take for the example."""

from collections.abc import Iterator

from torch import fx

from symshape.algebra.evaluation import Evaluator
from symshape.algebra.nodes import Node
from symshape.ledger.acceptance import first_broken
from symshape.ledger.ledger import Ledger
from symshape.ledger.values import SymInt
from symshape.prover.solver.enumeration import Point
from symshape.tracer.ir.info import info_of

_STEPS = (0, 1, 2, 3, 5, 7, 8, 16, 32)


def general_sizes(graph: fx.Graph, ledger: Ledger, names: list[str]) -> Point:
    """Accepted sizes near the example's, at which few tensors have a size of 0, 1 or another's.

    When torch traces a loaded program again, it takes each such coincidence for a rule.
    """
    metas = {id(meta): meta for node in graph.nodes if (meta := info_of(node).tensor)}
    sizes: set[Node] = {s._node for m in metas.values() for s in m.shape if type(s) is SymInt}
    sizes = {size for size in sizes if not size.symbols & ledger.algebra.unbacked}

    def generality(point: Point) -> tuple[int, int]:
        values = set(map(Evaluator(point), sizes))
        return sum(point[name] > 1 for name in names), len(values - {0, 1, None})

    def neighbours(point: Point, name: str) -> Iterator[Point]:
        for step in _STEPS:
            moved = point | {name: point[name] + step}
            if not step or first_broken(ledger, moved) is None:
                yield moved

    best = dict(ledger.hints)
    for name in names:
        if generality(best) == (len(names), len(sizes)):
            break
        best = max(neighbours(best, name), key=generality)
    return best
