"""Sums of many symbols against dicts of coefficients, and large tables against copied dicts."""

from random import Random

import pytest

import symshape as ss
from symshape.prover.knowledge.tables import forked

COUNT = 150


def random_sums(rng, symbols):
    """Each with its coefficients. They cross the width at which a sum becomes a tree both ways."""
    pool = []
    for _ in range(6):
        chosen = rng.sample(range(COUNT), rng.choice([1, 3, 63, 64, 65, 120]))
        weights = {at: rng.choice([1, 1, -1, 2, 6]) for at in chosen}
        pool.append((ss.sym_sum([c * symbols[at] for at, c in weights.items()]), weights))
    for _ in range(40):
        (a, ours), (b, theirs) = rng.choices(pool, k=2)
        p, q = rng.choices([1, -1, 2, -3], k=2)
        weights = {at: p * ours.get(at, 0) + q * theirs.get(at, 0) for at in ours | theirs}
        pool.append((p * a + q * b, {at: c for at, c in weights.items() if c}))
    return pool


@pytest.mark.parametrize("seed", range(6))
def test_a_sum_has_one_form_and_the_right_value(seed):
    rng, env = Random(seed), ss.ShapeEnv()
    symbols = [env.symbol(f"u{at}", min=at % 3, max=9) for at in range(COUNT)]
    point = {name: rng.randint(2, 9) for name in env.symbols}
    for total, weights in random_sums(rng, symbols):
        again = symbols[0] * 0
        for at in rng.sample(list(weights), len(weights)):
            again += weights[at] * symbols[at]
        assert again.key is total.key is env.parse(str(total)).key
        assert total.symbols == tuple(f"u{at}" for at in sorted(weights))
        value = sum(c * point[f"u{at}"] for at, c in weights.items())
        assert ss.evaluate(total - 5, point) == value - 5
        assert ss.evaluate((total + 1) // 4 * symbols[1], point) == (value + 1) // 4 * point["u1"]
        for bound in (value - 1, value, value + 1):
            assert ss.evaluate(3 * total < 3 * bound + 1, point) == (value <= bound)
            assert ss.evaluate(total == bound, point) == (value == bound)


@pytest.mark.parametrize("seed", range(4))
def test_the_bounds_of_a_sum_follow_its_symbols_into_a_scope_and_out(seed):
    rng, env = Random(seed), ss.ShapeEnv()
    symbols, highs = [env.symbol(f"u{at}", max=9) for at in range(COUNT)], [9] * COUNT
    sums = random_sums(rng, symbols)[:12]

    def assert_bounds(highs):
        for total, weights in sums:
            ends = [c * highs[at] for at, c in weights.items()]
            assert env.bounds(total) == (
                sum(e for e in ends if e < 0),
                sum(e for e in ends if e > 0),
            )

    for at in rng.sample(range(COUNT - 1), 12):
        with env.assuming(symbols[at + 1] <= 2):
            assert_bounds([*highs[: at + 1], 2, *highs[at + 2 :]])
        env.assume(symbols[at] <= 5)
        highs[at] = 5
        assert_bounds(highs)


def test_forks_of_a_table_stay_apart():
    rng, env = Random(0), ss.ShapeEnv()
    keys = [env.symbol(f"u{at}").key for at in range(500)]
    versions = [(first := dict.fromkeys(keys[:190], 0), dict(first))]
    for turn in range(300):
        table, model = rng.choice(versions[-5:])
        table, model = forked(table), dict(model)
        for key in rng.sample(keys, 6):
            if key in model and rng.random() < 0.4:
                del table[key], model[key]
            else:
                table[key] = model[key] = turn
        versions.append((table, model))
    assert len(versions[-1][1]) > 250
    for table, model in versions:
        assert (dict(table), len(table)) == (model, len(model))


@pytest.mark.parametrize("seed", range(6))
def test_a_claim_about_part_of_a_sum_holds_at_the_worst_point(seed):
    rng, env = Random(seed), ss.ShapeEnv()
    symbols = [env.symbol(f"u{at}", min=1, max=3) for at in range(COUNT)]
    env.assume(ss.sym_sum(symbols) <= 2 * COUNT)
    for _ in range(10):
        count, times = rng.randrange(70, COUNT), rng.choice([1, 2])
        part = times * ss.sym_sum(symbols[:count])
        most = times * min(3 * count, 2 * COUNT - (COUNT - count))
        assert (env.decide(part <= most), env.decide(part < most)) == (True, None)
