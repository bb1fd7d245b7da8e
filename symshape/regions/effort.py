"""One budget for all the solving behind an answer, so that hard questions cannot add up.

A step is about one node evaluated, and a few hundred thousand take a second or two. Once they are
spent, what is easy is still worked out, and the rest stays open.
"""

from collections.abc import Sequence

from symshape.algebra.nodes import Expr, Node, Predicate, Symbol, fold
from symshape.prover.solver.enumeration import Outcome, Point
from symshape.prover.solver.solving import Solver

STEPS_PER_ANSWER = 1_500_000
# Past this degree values can fill the memory. Only the evaluator guards against that.
MAX_DEGREE = 64
# When z3 fails, the solver tries thousands of points, whatever each of them costs.
_MAX_NODES_PER_CONDITION = 400
_STEPS_PER_QUESTION, _STEPS_IF_NONLINEAR, _STEPS_TO_GIVE_UP = 3_000, 30_000, 200_000


def measure(conditions: Sequence[Predicate]) -> tuple[int, int]:
    """The number of nodes, and how many symbols are multiplied together at most."""
    degrees: dict[Node, int] = {}

    def visit(node: Node) -> int:
        if isinstance(node, Expr):
            if not node.depth:
                return node.degree
            atoms = node.algebra.atoms
            return max((sum(degrees[atoms[s]] for s in m) for m, _ in node.terms), default=0)
        return max((degrees[child] for child in node.children), default=1)

    degree = max((fold(condition, visit, degrees) for condition in conditions), default=0)
    return len(degrees), degree


class RationedSolver(Solver):
    """A solver whose questions all draw on one budget."""

    def __init__(self, steps_to_give_up: int = _STEPS_TO_GIVE_UP) -> None:
        self.steps, self._steps_to_give_up = STEPS_PER_ANSWER, steps_to_give_up

    def solve_all(
        self,
        conditions: Sequence[Predicate],
        symbols: Sequence[Symbol],
        origin: Point | None = None,
    ) -> Outcome:
        nodes, degree = measure(conditions)
        weight = nodes // max(1, len(conditions))
        if self.steps <= 0 or degree > MAX_DEGREE or weight > _MAX_NODES_PER_CONDITION:
            return None
        outcome = super().solve_all(conditions, symbols, origin)
        self.steps -= 10 * nodes + (_STEPS_IF_NONLINEAR if degree > 1 else _STEPS_PER_QUESTION)
        if outcome is None:
            self.steps -= self._steps_to_give_up + 5_000 * weight
        return outcome
