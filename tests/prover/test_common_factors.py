"""Polynomials whose terms share a factor, as strides do, against Python over a small box."""

import itertools
import operator
import random

import pytest

import symshape as ss

COMPARISONS = (operator.eq, operator.ne, operator.ge, operator.lt)
FACTORS = (
    lambda x, y, z: x,
    lambda x, y, z: x * x,
    lambda x, y, z: x * z,
    lambda x, y, z: x // 2,
)
COFACTORS = (
    lambda x, y, z: y - 1,
    lambda x, y, z: 3 - 2 * y,
    lambda x, y, z: y - z,
    lambda x, y, z: x * y + 1,
    lambda x, y, z: y // 2 - x,
)


def some_condition(rng):
    factor, cofactor, compare = map(rng.choice, (FACTORS, COFACTORS, COMPARISONS))
    limit = rng.choice([0, 0, 0, 1, -1, 2, -3])
    return lambda *sizes: compare(factor(*sizes) * cofactor(*sizes), limit)


@pytest.mark.parametrize("first_seed", range(0, 400, 100))
def test_answers_agree_with_enumeration(first_seed):
    decided = 0
    for rng in map(random.Random, range(first_seed, first_seed + 100)):
        env, lows = ss.ShapeEnv(), [rng.randint(-4, 3) for _ in "xyz"]
        sizes = [env.symbol(n, min=low, max=low + 3) for n, low in zip("xyz", lows, strict=True)]
        fact, claim = some_condition(rng), some_condition(rng)
        points = list(itertools.product(*[range(low, low + 4) for low in lows]))
        if meeting := [point for point in points if fact(*point)]:
            env.assume(fact(*sizes))
            points = meeting
        if (answer := env.decide(claim(*sizes))) is not None:
            assert {claim(*point) for point in points} == {answer}
            decided += 1
    assert decided > 30


def test_a_product_that_is_not_zero_narrows_its_factors():
    env = ss.ShapeEnv()
    h, w = env.symbol("h", min=0), env.symbol("w", min=1)
    env.assume(h * w != h)
    assert (env.bounds(h), env.bounds(w)) == ((1, None), (2, None))
    assert env.decide(3 * h * w * w != 3 * h * w) is True
