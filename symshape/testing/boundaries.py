"""The sizes at which a guard is about to change its answer. Off-by-one faults live there."""

from collections.abc import Iterator

from symshape.algebra import logic
from symshape.algebra.arithmetic import scale, shift
from symshape.algebra.nodes import Junction, Predicate, Relation
from symshape.env.ledger import Kind
from symshape.env.shape_env import ShapeEnv
from symshape.errors import InputError
from symshape.prover.enumeration import Outcome, Point
from symshape.prover.solving import Solver


def boundary_sizes(env: ShapeEnv, *, max_size: int = 4096) -> list[dict[str, int]]:
    """Sizes on each side of each guard and assumption, and at the ends of each symbol's bounds.

    Each has a value for every symbol that has a hint, or for all symbols if none has. They stay
    within the declared bounds, and at or below `max_size`. `env.accepts` tells the sides apart.
    """
    if not isinstance(env, ShapeEnv):
        raise InputError(f"expected a ShapeEnv, got {type(env).__name__}")
    ledger, solver = env._ledger, Solver()
    symbols = [s for name, s in ledger.symbols.items() if name in ledger.hints or not ledger.hints]
    given = sum(symbol.symbols for symbol in symbols)
    entries = [entry for entry in ledger.entries if not entry.predicate.symbols & ~given]
    facts = [entry.predicate for entry in entries]
    small = [logic.nonnegative(shift(scale(symbol.expr, -1), max_size)) for symbol in symbols]

    def solve(conditions: list[Predicate], origin: Point) -> Outcome:
        return solver.solve_all([*conditions, *small], symbols, origin)

    def questions() -> Iterator[tuple[list[Predicate], Point]]:
        yield facts, {}
        for symbol in symbols:
            yield facts, ledger.hints | {symbol.name: 0}
            if symbol.high is not None and symbol.high <= max_size:
                yield facts, {symbol.name: symbol.high}
        for position, entry in enumerate(entries):
            for edge in _edges(entry.predicate):
                origin = solve([*facts[:position], edge], {}) or solve([edge], {})
                if origin:
                    yield facts, origin
                if origin and entry.kind is not Kind.INVARIANT:
                    yield [*facts[:position], logic.negate(entry.predicate)], origin

    found: dict[tuple[int, ...], Point] = {}
    for conditions, origin in questions():
        point = solve(conditions, origin)
        if isinstance(point, dict):
            found.setdefault(tuple(point.values()), point)
    return list(found.values())


def _edges(predicate: Predicate) -> Iterator[Predicate]:
    """Conditions that put one comparison in `predicate` at, or next to, its tipping point."""
    yield predicate.algebra.true
    parts = [predicate]
    for part in parts:
        if isinstance(part, Junction):
            parts.extend(part.children)
        elif isinstance(part, Relation):
            offsets = (0, 1) if part.operator == ">=" else (0, 1, -1)
            yield from (logic.zero(shift(part.expr, offset)) for offset in offsets)
