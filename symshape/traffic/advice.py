"""Finds the padding that cures calls which raise and cuts traces, by replaying each plan."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from math import inf
from typing import Any

from symshape.env.shape_env import ShapeEnv
from symshape.errors import LimitError
from symshape.traffic.padding import Plan, Rule, candidate_plans
from symshape.traffic.replay import Replay, Resizable, replay
from symshape.traffic.results import Padding
from symshape.traffic.sizes import Calls, Sizes

# Padding is worth having only if it leaves few traces, and trying it must not cost too many.
_MAX_PADDED_TRACES, _TRACES_TO_TRY = 16, 96
_BUSIEST_TRACES = 4
# If no call works, a multiple of one of these may, and its guards show what the model wants.
_ROUND_NUMBERS = (64, 672)

Traffic = Counter[Sizes]


class Adviser:
    """Advice on the calls in `totals`, which were `played`. `watched` may wrap a long loop."""

    def __init__(
        self,
        program: Resizable,
        played: Replay,
        totals: Traffic,
        watched: Callable[[Sequence[Any]], Iterable[Any]],
    ) -> None:
        self._program, self._played, self._totals, self._watched = program, played, totals, watched
        busiest = played.served.most_common(_BUSIEST_TRACES)
        self._envs = [played.traces[index].env for index, _ in busiest] or self._any_that_works()

    def paddings(self, splitting: list[str]) -> list[Padding]:
        """Plans that cure as many calls as any is seen to, with ever fewer traces and more waste.

        `splitting` are the names whose guards cause retraces.
        """
        played, working = self._played, self._totals - self._played.failed
        if played.failed and self._envs:
            plans = self._plans(self._guarded_names(), self._totals)
            if found := self._best(plans, self._totals, inf):
                return found
            calls = max(map(self._sure_to_work, plans), key=Counter.total, default=Traffic())
            if calls & played.failed:
                plans += self._plans(self._guarded_names(), calls)
                if found := self._best(plans, calls, inf):
                    return found
        fewest = len(played.traces) + bool(played.unexamined)
        return self._best(self._plans(splitting, working), working, fewest) if splitting else []

    def _any_that_works(self) -> list[ShapeEnv]:
        program, least = self._program, min(self._totals, key=sum)
        rounded = [tuple(Rule(step, least=1)(n) for n in least) for step in _ROUND_NUMBERS]
        for sizes in (program.given, *rounded):
            with suppress(LimitError):  # of the arguments' size
                for traced in replay(program, [Calls(sizes, 1)], 1).traces:
                    return [traced.env]
        return []

    def _guarded_names(self) -> list[str]:
        conditions = [entry.predicate for env in self._envs for entry in env._ledger.entries]
        names = {s.name for c in conditions for s in c.algebra.symbols_in(c.symbols)}
        return [name for name in self._program.names if name in names]

    def _plans(self, names: list[str], calls: Traffic) -> list[Plan]:
        seen: dict[str, Counter[int]] = {name: Counter() for name in names}
        for sizes, count in calls.items():
            for name in names:
                seen[name][sizes[self._program.names.index(name)]] += count
        plans = [
            {name: rule for name, rule in plan.items() if any(rule(s) != s for s in seen[name])}
            for plan in candidate_plans(self._envs, seen)
        ]
        return [plan for plan in plans if plan]

    def _pad(self, plan: Plan, sizes: Sizes) -> Sizes:
        pairs = zip(self._program.names, sizes, strict=True)
        return tuple(plan[name](size) if name in plan else size for name, size in pairs)

    def _sure_to_work(self, plan: Plan) -> Traffic:
        """The calls that work, and the others that some trace accepts once they are padded."""
        played, point = self._played, self._program.point
        padded = {sizes: self._pad(plan, sizes) for sizes in (*played.failed, *played.left_open)}
        good = {s for s in set(padded.values()) if any(e.accepts(point(s)) for e in self._envs)}
        return Counter(
            {s: n for s, n in self._totals.items() if s not in padded or padded[s] in good}
        )

    def _best(self, plans: list[Plan], calls: Traffic, fewest: float) -> list[Padding]:
        """Those under which all the `calls` work, in fewer traces than `fewest` and any cheaper."""
        program, real = self._program, self._elements(calls)
        options: dict[tuple[tuple[Sizes, int], ...], tuple[int, Plan]] = {}  # by the padded traffic
        for plan in plans:
            padded: Traffic = Counter()
            for sizes, count in calls.items():
                padded[self._pad(plan, sizes)] += count
            # Of plans that pad alike, the last is the plainest that is not a list of buckets.
            listed = any(rule.buckets for rule in plan.values())
            if not (listed and tuple(padded.items()) in options) and not any(
                map(program.undeclared, padded)
            ):
                options[tuple(padded.items())] = self._elements(padded), plan
        found: list[Padding] = []
        cures, last_attempt = (
            (calls & self._played.failed).total(),
            program.attempts + _TRACES_TO_TRY,
        )
        ranked = sorted(options.items(), key=lambda option: option[1][0])
        for position, (traffic, (elements, plan)) in enumerate(self._watched(ranked)):
            # One attempt is kept back for each later plan: the coarsest may need no more.
            spare = last_attempt - program.attempts - (len(ranked) - position - 1)
            limit = int(min(fewest - 1, _MAX_PADDED_TRACES, spare))
            trial = replay(program, [Calls(*pair) for pair in traffic], limit, stop_early=True)
            if trial.traces and not (trial.failed or trial.unexamined):
                fewest = len(trial.traces)
                found.append(
                    Padding(plan, fewest, elements / real - 1 if real else 0.0)._with(cures=cures)
                )
        return found

    def _elements(self, calls: Traffic) -> int:
        return sum(self._program.elements(sizes) * count for sizes, count in calls.items())
