"""A Hypothesis strategy for the sizes that an environment accepts."""

from typing import Any

from symshape.algebra import logic
from symshape.algebra.arithmetic import scale, shift
from symshape.env.shape_env import ShapeEnv
from symshape.errors import ContradictionError, InputError, MissingDependencyError
from symshape.prover.solver.enumeration import Point
from symshape.prover.solver.solving import Solver


def accepted_sizes(env: ShapeEnv, *, max_size: int = 1024) -> Any:
    """Draws a `{name: int}` over every symbol that meets all that `env` knows now.

    No value is further from 0 than `max_size`. A draw is moved to the nearest accepted sizes, so
    rare ones such as multiples of 224 cost no rejections.
    """
    try:
        from hypothesis import strategies
    except ImportError:
        raise MissingDependencyError(
            "accepted_sizes needs Hypothesis: pip install hypothesis"
        ) from None
    if not isinstance(env, ShapeEnv):
        raise InputError(f"expected a ShapeEnv, got {type(env).__name__}")
    ledger, solver = env._ledger, Solver()
    symbols = list(ledger.symbols.values())
    conditions = [entry.predicate for entry in (*ledger.entries, *ledger.suppositions)]
    conditions += [
        logic.nonnegative(shift(scale(s.expr, sign), max_size)) for s in symbols for sign in (1, -1)
    ]
    smallest = solver.solve_all(conditions, symbols)
    if not isinstance(smallest, dict):
        raise ContradictionError(f"no accepted sizes were found up to max_size={max_size}")
    draws = {}
    for symbol in symbols:
        low, high = ledger.prover.bounds(symbol.expr)
        draws[symbol.name] = strategies.integers(int(max(low, -max_size)), int(min(high, max_size)))

    def nearest(draw: Point) -> Point:
        point = solver.solve_all(conditions, symbols, draw)
        return point if isinstance(point, dict) else dict(smallest)

    return strategies.fixed_dictionaries(draws).map(nearest)
