"""torch's `ShapeEnv` and `statically_known_true`, with its shortcuts for 0, 1 and twins off."""

from collections.abc import Callable

import torch
from torch._dynamo.source import ConstantSource
from torch.fx.experimental import symbolic_shapes as api

from benchmarks.peers.language import Answer, Case, assumptions, value, verdict

OPS = {"min": torch.sym_min, "max": torch.sym_max}


def answer(case: Case) -> Answer:
    """With data-dependent symbols."""
    return _ask(case, lambda env, name: env.create_unbacked_symint())


def answer_with_hints(case: Case) -> Answer:
    """With symbols that have the case's example as their hints, like the sizes of an input."""

    def backed(env: api.ShapeEnv, name: str) -> torch.SymInt:
        hint, (low, _) = case["example"][name], case["symbols"][name]
        symbol = env.create_symbol(
            hint,
            ConstantSource(name),
            api.DimDynamic.DYNAMIC,
            positive=(low is not None and low > 0) or None,
            do_not_specialize_zero_one=True,
        )
        return env.create_symintnode(symbol, hint=hint)

    return _ask(case, backed)


def _ask(case: Case, declare: Callable[[api.ShapeEnv, str], torch.SymInt]) -> Answer:
    env = api.ShapeEnv(duck_shape=False, specialize_zero_one=False)
    symbols = {name: declare(env, name) for name in case["symbols"]}
    for name, (low, high) in case["symbols"].items():
        api.constrain_range(symbols[name], min=low, max=high)
    for fact in assumptions(case):
        torch._check(value(fact, symbols, OPS))
    return verdict(case, lambda claim: api.statically_known_true(value(claim, symbols, OPS)))
