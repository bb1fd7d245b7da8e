"""Points that meet the facts. They suggest equal forms, and spare the prover most wrong guesses."""

from functools import cached_property
from itertools import islice
from random import Random

from symshape.algebra.evaluation import Evaluator
from symshape.algebra.nodes import Expr, Node, Symbol, nodes_in
from symshape.prover.knowledge.facts import Facts, symbols_of
from symshape.prover.knowledge.ranges import Ranges
from symshape.prover.refuting.search import MAX_SYMBOLS, connected_facts

_POINTS = 32
_DRAWS = 200
_MAX_NAMES = 4


class Samples:
    """Seeded values for the symbols of one node, and for those that the facts tie to them."""

    def __init__(self, node: Node, facts: Facts, ranges: Ranges) -> None:
        self._node, self._facts, self._ranges = node, facts, ranges
        self._columns: dict[Node, list[int] | None] = {}

    def agree(self, first: Node, second: Node) -> bool:
        return all(at.within_limits(first) == at.within_limits(second) for at in self._points)

    def column(self, expr: Expr) -> list[int] | None:
        """The value at each point. None if there are no points, or it is undefined at one."""
        if expr not in self._columns:
            values = [at.within_limits(expr) for at in self._points]
            defined = [value for value in values if isinstance(value, int)]
            self._columns[expr] = defined if values and defined == values else None
        return self._columns[expr]

    @cached_property
    def symbols(self) -> list[Symbol]:
        """The node's own symbols first, and then the nearest others."""
        found = dict.fromkeys(symbols_of(self._node))
        pending = list(found)
        for symbol in pending:
            value = self._facts.replacements.get(symbol)
            for tie in [value] if value else connected_facts(self._facts, symbol):
                pending += [other for other in symbols_of(tie) if other not in found]
                found.update(dict.fromkeys(symbols_of(tie)))
            if len(found) > MAX_SYMBOLS:
                return []
        # A solved symbol may be a short name for its value.
        known = sum([symbol.symbols for symbol in found])
        names = (s for s, value in self._facts.replacements.items() if not value.symbols & ~known)
        return pending + list(islice((s for s in names if s not in found), _MAX_NAMES))

    @cached_property
    def _points(self) -> list[Evaluator]:
        facts, rng = self._facts, Random(0)
        free = [symbol for symbol in self.symbols if symbol not in facts.replacements]
        # A value may mention symbols that were replaced after it.
        solved = [item for item in facts.replacements.items() if item[0] in self.symbols][::-1]
        tests = dict.fromkeys(fact for symbol in free for fact in facts.about(symbol))
        # Some points must lie beyond each threshold, and beyond each period.
        sums = [part for part in nodes_in(self._node) if isinstance(part, Expr)]
        largest = max([abs(c) for part in sums for _, c in part.terms], default=0)
        reaches = (3, 12, 2 * largest + 5, 8 * largest + 40)
        points: dict[tuple[int, ...], Evaluator] = {}
        for _ in range(_DRAWS if free else 0):
            values = {symbol.name: self._draw(symbol, rng, rng.choice(reaches)) for symbol in free}
            if (key := tuple(values.values())) in points:
                continue
            at = Evaluator(values)
            if all(facts.holds_at(fact, at) for fact in tests):
                for symbol, value in solved:
                    values[symbol.name] = int(at.within_limits(value) or 0)
                if at.within_limits(self._node) is not None:
                    points[key] = at
            if len(points) == _POINTS:
                break
        return list(points.values())

    def _draw(self, symbol: Symbol, rng: Random, reach: int) -> int:
        interval = self._ranges.of(symbol.expr)
        middle = interval.nearest(0)
        return rng.randint(interval.nearest(middle - reach), interval.nearest(middle + reach))
