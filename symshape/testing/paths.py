"""Runs a function of sizes on symbols, once for each way through its branches."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from symshape.algebra import logic
from symshape.algebra.substitution import Copier
from symshape.env.shape_env import ShapeEnv
from symshape.errors import ContradictionError, InputError, LimitError
from symshape.prover.solver.enumeration import Outcome, Point
from symshape.prover.solver.solving import Solver
from symshape.shapes.arguments import assumptions

_MAX_PATHS = 100
# Distinct sizes with few common factors, so that a mix-up of two of them shows.
SPREAD = (5, 12, 7, 3, 16, 2, 9, 23, 4, 11, 1, 30, 6)


def spread(names: Sequence[str], turn: int) -> Point:
    return {name: SPREAD[(turn * (i + 1) + i) % len(SPREAD)] for i, name in enumerate(names)}


def parameters_of(function: Callable[..., Any]) -> list[str]:
    """The parameters that have no default: these are the sizes."""
    if not callable(function):
        raise InputError(f"expected a function of sizes, got {type(function).__name__}")
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        raise InputError(f"{function} has no signature; wrap it in a lambda") from None
    required = [p for p in parameters if p.default is p.empty]
    if any(p.kind not in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY) for p in required):
        raise InputError(f"each size that {function} takes must be a parameter of its own name")
    return [parameter.name for parameter in required]


class Run(NamedTuple):
    """One symbolic run. It ends in `result`, or else in `error`."""

    point: Point
    env: ShapeEnv
    result: Any
    error: Exception | None


class SizeSpace:
    """Named sizes, each from `low` to `high`, that meet the conditions in `assume`."""

    def __init__(
        self, names: Sequence[str], assume: Sequence[str] | str, low: int | None, high: int | None
    ) -> None:
        self._assume = assumptions(assume)
        self.names, self._low, self._high = list(dict.fromkeys(names)), low, high
        self.solver = Solver()

    def env(self, hints: Point | None = None) -> ShapeEnv:
        env = ShapeEnv()
        for name in self.names:
            env.symbol(name, None if hints is None else hints[name], self._low, self._high)
        for text in self._assume:
            env.assume(env.parse(text))
        return env

    def nearest(self, origin: Point) -> Point:
        ledger = self.env()._ledger
        facts = [entry.predicate for entry in ledger.entries]
        point = self.solver.solve_all(facts, list(ledger.symbols.values()), origin)
        if point is False:
            raise ContradictionError(f"no sizes meet {' and '.join(self._assume)}")
        if point is None:
            raise LimitError(f"the solver found no sizes that meet {' and '.join(self._assume)}")
        return point

    @cached_property
    def ordinary_points(self) -> list[Point]:
        return [self.nearest(spread(self.names, turn)) for turn in (0, 1)]

    def run(self, function: Callable[[ShapeEnv], Any], point: Point) -> Run:
        env = self.env(point)
        try:
            return Run(point, env, function(env), None)
        except Exception as error:
            return Run(point, env, None, error)

    def paths(self, function: Callable[[ShapeEnv], Any]) -> Iterator[Run]:
        """Runs whose guards together cover the domain. Raises `LimitError` if it cannot be done."""
        ledger = self.env()._ledger
        uncovered = [entry.predicate for entry in ledger.entries]
        point: Outcome = self.nearest({})
        for _ in range(_MAX_PATHS):
            if point is None:
                raise LimitError("the solver could not tell whether the function has another path")
            if point is False:
                return
            run = self.run(function, point)
            copy = Copier(ledger.algebra, {name: s.expr for name, s in ledger.symbols.items()})
            guards = [copy(entry.predicate) for entry in run.env._ledger.entries]
            yield run
            uncovered.append(logic.negate(logic.junction(ledger.algebra, True, guards)))
            point = self.solver.solve_all(uncovered, list(ledger.symbols.values()))
        if point is not False:
            raise LimitError(
                f"the function takes more than {_MAX_PATHS} paths. A size that is used as a plain "
                "number, as in range(n), makes a path for each value: keep it symbolic, or give a "
                f"`max` below {_MAX_PATHS}"
            )
