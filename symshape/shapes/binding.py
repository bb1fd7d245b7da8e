"""Finds the values of symbols from concrete sizes: `2*n - 1` against 9 gives `n == 5`."""

from collections.abc import Sequence
from typing import NamedTuple

from symshape.algebra.arithmetic import split_linear
from symshape.algebra.evaluation import Evaluator
from symshape.algebra.nodes import Expr, Symbol
from symshape.algebra.printing import show
from symshape.errors import InputError, ShapeError


class Deduction(NamedTuple):
    """The size at `position` is `factor*symbol + rest`, and earlier steps give both of those."""

    symbol: Symbol
    position: int
    factor: Expr
    rest: Expr


class Binder:
    """Matches a list of symbolic sizes against concrete ones. `labels` name them in errors."""

    def __init__(self, sizes: Sequence[Expr], labels: Sequence[str]) -> None:
        self.sizes, self.labels = sizes, labels
        self.steps: list[Deduction] = []
        bound = 0
        # Bare names go first, so that a mismatch is blamed on the formula.
        pending = sorted(range(len(sizes)), key=lambda i: not isinstance(sizes[i].atom, Symbol))
        while pending := [i for i in pending if sizes[i].symbols & ~bound]:
            before = bound
            for position in pending:
                if step := _solve(sizes[position], position, bound):
                    self.steps.append(step)
                    bound |= step.symbol.symbols
            if bound == before:
                stuck = sizes[pending[0]]
                names = ", ".join(s.name for s in stuck.algebra.symbols_in(stuck.symbols & ~bound))
                raise InputError(
                    f"cannot work out {names} from {labels[pending[0]]}, which is {show(stuck)}: "
                    "each name needs a size that is linear in it and has no other unknown name"
                )

    def __call__(self, concrete: Sequence[int]) -> dict[str, int]:
        values: dict[str, int] = {}
        evaluate = Evaluator(values)
        for symbol, position, factor, rest in self.steps:
            times, offset = evaluate(factor), evaluate(rest)
            if not times or offset is None or (concrete[position] - offset) % times:
                raise ShapeError(
                    f"{self.labels[position]} is {concrete[position]}, but no single whole "
                    f"{symbol.name} makes {show(self.sizes[position])} equal to that"
                )
            values[symbol.name] = int((concrete[position] - offset) // times)
        for position, size in enumerate(self.sizes):
            if (expected := evaluate(size)) != concrete[position]:
                raise ShapeError(
                    f"{self.labels[position]} is {concrete[position]}, but should be "
                    + self._explain(size, expected)
                )
        return values

    def _explain(self, size: Expr, expected: object) -> str:
        if size.value is not None:
            return str(size.value)
        sources = ", ".join(
            f"{step.symbol.name} comes from {self.labels[step.position]}"
            for step in self.steps
            if step.symbol.symbols & size.symbols
        )
        return f"{show(size)} = {expected} ({sources})"


def _solve(size: Expr, position: int, bound: int) -> Deduction | None:
    unknown = size.algebra.symbols_in(size.symbols & ~bound)
    parts = split_linear(size, unknown[0]) if len(unknown) == 1 else None
    if parts is None or (parts[0].symbols | parts[1].symbols) & ~bound:
        return None
    return Deduction(unknown[0], position, *parts)
