"""A fact that fixes an extremum or a sum of remainders, against enumeration."""

from itertools import permutations, product

import pytest

import symshape as ss

FACTS = [
    "min(h % 2 + w % 2, 1) <= 0",
    "max(-(h % 2) - 3*(w % 4), -1) == 0",
    "h % 2 + w % 2 == 1",
    "h % 2 - w % 2 == 0",
    "h % 2 + w % -2 == 0",
    "(h % 2)*(w % 2) + h % 2 == 0",
    "min(h % 2 + w % 2, h % 3) == 0",
]


@pytest.mark.parametrize("fact", FACTS)
def test_the_parts_are_even_just_where_the_fact_forces_it(fact):
    env = ss.ShapeEnv()
    h, w = env.symbol("h"), env.symbol("w")
    env.assume(env.parse(fact))
    points = [(p, q) for p, q in product(range(13), repeat=2) if eval(fact, {"h": p, "w": q})]
    is_forced = all(p % 2 == q % 2 == 0 for p, q in points)
    assert (env.decide(4 * (h // 2) * (w // 2) == h * w) is True) == is_forced
    assert (env.decide((h % 2 == 0) & (w % 2 == 0)) is True) == is_forced


@pytest.mark.parametrize("order", list(permutations([1, 2, 4])))
def test_halves_that_are_even_in_any_order(order):
    env = ss.ShapeEnv(validate=True)
    h, w = env.symbol("h", 64), env.symbol("w", 24)
    for taken, unit in enumerate(order, 1):
        env.check(h // unit % 2 == 0)
        accepted = [n for n in range(40) if all(n // u % 2 == 0 for u in order[:taken])]
        assert [n for n in range(40) if env.accepts({"h": n, "w": 1})] == accepted
        assert env.decide(2 * w * (h // (2 * unit)) == w * (h // unit))
        (shown,) = ss.shapes.broadcast([h])
        assert str(shown) == "h"
