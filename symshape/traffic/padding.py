"""Ways to pad sizes that might cut the number of traces. Only a replay can tell whether they do."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from math import inf, lcm
from typing import NamedTuple

from symshape.algebra.nodes import Quotient, nodes_in, symbols_in
from symshape.display.text import listing
from symshape.env.shape_env import ShapeEnv
from symshape.regions.region import Snapshot

_BUCKET_COUNTS = (1, 2, 4, 8)
_MAX_BUCKET_CHOICES = 128
_MAX_DIVISORS = 4


class Rule(NamedTuple):
    """Rounds a size up: to the next of `buckets`, or else to `offset` past a multiple of `step`."""

    step: int = 1
    offset: int = 0
    least: int = 0
    buckets: tuple[int, ...] = ()

    def __call__(self, size: int) -> int:
        if self.buckets:
            position = bisect_left(self.buckets, size)
            return self.buckets[position] if position < len(self.buckets) else size
        size = max(size, self.least)
        return size + (self.offset - size) % self.step

    def __str__(self) -> str:
        if self.buckets:
            return listing(list(map(str, self.buckets)), "or")
        if self.step == 1:
            return f"at least {self.least}"
        multiple = f"{self.offset} more than " * bool(self.offset) + f"a multiple of {self.step}"
        return multiple + (f", at least {self.least}" if self.least > self.step else "")


Plan = dict[str, Rule]


def candidate_plans(envs: Sequence[ShapeEnv], seen: Mapping[str, Counter[int]]) -> Iterator[Plan]:
    """`envs` are those of the busiest traces, and `seen` has the sizes that split the traffic."""
    divisors: dict[str, set[int]] = {name: set() for name in seen}
    for env in envs:
        snapshot = Snapshot(env._ledger)
        yield {name: _into_accepted(snapshot, name) for name in seen}
        for node in nodes_in(*snapshot.conditions):
            if isinstance(node, Quotient):
                for symbol in symbols_in([node]):
                    divisors.get(symbol.name, set()).add(node.children[1].value or 1)
    for step in sorted(set().union(*divisors.values()) - {1})[-_MAX_DIVISORS:]:
        yield {name: Rule(step) for name in seen if step in divisors[name]}
    grid = {name: Rule(lcm(*divisors[name])) for name in seen}
    yield grid
    for count in _BUCKET_COUNTS:
        for rules in (dict.fromkeys(seen, Rule()), grid):
            yield {name: Rule(buckets=_buckets(seen[name], rules[name], count)) for name in seen}


def _into_accepted(snapshot: Snapshot, name: str) -> Rule:
    """Sends every size to the pattern that one trace accepts around its own example."""
    values, hint = snapshot.region.own_values(snapshot.symbols[name]).sure, snapshot.hints[name]
    if hint not in values:
        return Rule()
    stretch = values.stretches[values.position(hint)]
    step = stretch.period if len(stretch.residues) == 1 else 1
    return Rule(step, hint % step, int(max(stretch.low, 0)))


def _buckets(seen: Counter[int], rule: Rule, count: int) -> tuple[int, ...]:
    """The `count` sizes on the rule's grid that take the least padding, by dynamic programming."""
    tops = sorted({rule(size) for size in seen})
    tops = tops[:: -(1 + len(tops) // _MAX_BUCKET_CHOICES)][::-1]
    weights = [0] * len(tops)
    for size, calls in seen.items():
        weights[bisect_left(tops, rule(size))] += calls
    below = [0, *accumulate(weights)]
    # best[i] is the least padded total, and its buckets, for the calls that fit under tops[:i].
    best: list[tuple[float, tuple[int, ...]]] = [(0, ()), *[(inf, ())] * len(tops)]
    for _ in range(count):
        best = [best[0]] + [
            min((best[j][0] + top * (below[i] - below[j]), (*best[j][1], top)) for j in range(i))
            for i, top in enumerate(tops, 1)
        ]
    return best[-1][1]
