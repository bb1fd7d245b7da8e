"""The sizes at which a guard is about to change its answer. Off-by-one faults live there."""

from collections.abc import Iterable, Iterator

from symshape.algebra import logic
from symshape.algebra.arithmetic import scale, shift
from symshape.algebra.nodes import Junction, Predicate, Relation, Symbol
from symshape.env.shape_env import ShapeEnv
from symshape.errors import InputError
from symshape.ledger.entries import Entry, Role
from symshape.prover.solver.enumeration import Outcome, Point
from symshape.prover.solver.solving import Solver
from symshape.testing.paths import spread


def boundary_sizes(env: ShapeEnv, *, max_size: int = 4096) -> list[dict[str, int]]:
    """Sizes on each side of each guard and assumption, and at the ends of each symbol's bounds.

    Each has a value for every symbol that has a hint, or for all symbols if none has. They stay
    within the declared bounds, and at or below `max_size`. `env.accepts` tells the sides apart.
    """
    if not isinstance(env, ShapeEnv):
        raise InputError(f"expected a ShapeEnv, got {type(env).__name__}")
    ledger, solver = env._ledger, Solver()
    symbols, entries, small = _inputs(env, max_size)
    facts = [entry.predicate for entry in entries]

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
                if origin and entry.role is not Role.INVARIANT:
                    yield [*facts[:position], logic.negate(entry.predicate)], origin

    return _distinct(solve(conditions, origin) for conditions, origin in questions())


def ordinary_sizes(env: ShapeEnv, max_size: int) -> list[dict[str, int]]:
    """Accepted sizes near the example, near unequal small ones, and with each in turn large.

    On a boundary most sizes are 1, where a sum equals a mean and a transpose changes nothing.
    """
    symbols, entries, small = _inputs(env, max_size)
    names, solver = [symbol.name for symbol in symbols], Solver()
    conditions = [*(entry.predicate for entry in entries), *small]
    origins = [env._ledger.hints, spread(names, 0), spread(names, 1)]
    origins += [dict.fromkeys(names, 2) | {name: max_size} for name in names]
    return _distinct(solver.solve_all(conditions, symbols, origin) for origin in origins)


def _distinct(outcomes: Iterable[Outcome]) -> list[Point]:
    return list({tuple(p.values()): p for p in outcomes if isinstance(p, dict)}.values())


def _inputs(env: ShapeEnv, max_size: int) -> tuple[list[Symbol], list[Entry], list[Predicate]]:
    """The symbols that a caller chooses, the facts about just those, and their size limits."""
    ledger = env._ledger
    symbols = [s for name, s in ledger.symbols.items() if name in ledger.hints or not ledger.hints]
    for symbol in symbols:
        if symbol.low is not None and symbol.low > max_size:
            raise InputError(f"{symbol.name} is at least {symbol.low}, above max_size={max_size}")
    given = sum(symbol.symbols for symbol in symbols)
    entries = [entry for entry in ledger.entries if not entry.predicate.symbols & ~given]
    small = [logic.nonnegative(shift(scale(symbol.expr, -1), max_size)) for symbol in symbols]
    return symbols, entries, small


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
