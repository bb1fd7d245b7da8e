"""Long programs whose results must stay small, and questions that build on each other."""

import itertools
import pickle
import random

import pytest
import sympy

import symshape as ss


@pytest.mark.parametrize("ends", [(1, None), (1, -1), (None, -2), (-3, None), (None, 7), (2, 50)])
def test_repeated_slicing_stays_short(ends):
    size = ss.ShapeEnv().symbol("n")
    for _ in range(20):
        size = ss.shapes.slice_extent(size, *ends)[1]
    assert len(str(size)) < 40
    for n in range(70):
        items = range(n)
        for _ in range(20):
            items = items[slice(*ends)]
        assert ss.evaluate(size, {"n": n}) == len(items)


@pytest.mark.parametrize(
    ("text", "simplest"),
    [
        ("max(n - 3, 0) + min(n, 3)", "n"),
        ("max(n, k) + min(n, k)", "n + k"),
        ("max(max(n - 1, 0) - 1, 0)", "max(n - 2, 0)"),
        ("n - max(n - 3, 0)", "min(n, 3)"),
        ("100 % k", "100 % k"),
    ],
)
def test_simplest_forms(text, simplest):
    env = ss.ShapeEnv()
    env.symbol("n"), env.symbol("k", min=1)
    assert str(env.simplify(env.parse(text))) == simplest


def test_simplify_knows_what_bounds_knows():
    env = ss.ShapeEnv()
    u, v = env.symbol("u"), env.symbol("v")
    env.assume((ss.sym_min(u, v) == 5) & (u > 5))
    assert str(env.simplify(v)) == "5"


def test_a_strict_chain_gives_exactly_its_length():
    env = ss.ShapeEnv()
    sizes = [env.symbol(f"x{index}") for index in range(80)]
    for index in range(1, 80):
        env.check(sizes[index - 1] < sizes[index])
        assert env.decide(sizes[0] <= sizes[index])
    for index in range(1, 79):
        assert env.decide(sizes[-1] - sizes[index] >= 79 - index)
        assert env.decide(sizes[-1] - sizes[index] > 79 - index) is None


def test_what_a_chain_proved_under_a_supposition_is_forgotten():
    env = ss.ShapeEnv()
    sizes = [env.symbol(f"x{index}") for index in range(60)]
    for index in range(2, 60):
        env.assume(sizes[index - 1] < sizes[index])
    with env.assuming(sizes[0] < sizes[1]):
        assert env.decide(sizes[0] < sizes[-1])
    assert env.decide(sizes[0] <= sizes[-1]) is None


def test_the_waste_of_padding_many_sizes():
    env = ss.ShapeEnv()
    sizes = [env.symbol(f"x{index}") for index in range(200)]
    waste = ss.sym_sum((size + 7) // 8 * 8 - size for size in sizes)
    assert env.bounds(waste) == (0, 7 * 200)


def test_mixing_with_sympy_fixes_no_size():
    env = ss.ShapeEnv()
    n, other = env.symbol("n", 24), sympy.Symbol("y")
    assert other + n == n + other == other + sympy.Symbol("n", integer=True)
    assert not env.guards


def test_an_env_goes_to_another_process_with_its_guards():
    env = ss.ShapeEnv()
    assert env.symbol("n", 24) % 8 == 0
    copy = pickle.loads(pickle.dumps(env))
    assert [copy.accepts({"n": n}) for n in (16, 17)] == [True, False]
    assert copy.decide(copy.symbols["n"] % 4 == 0)


@pytest.mark.parametrize("seed", range(5))
def test_remembered_bounds_hold_at_a_point_where_every_fact_is_tight(seed):
    rng, env = random.Random(seed), ss.ShapeEnv()
    sizes = [(env.symbol(f"x{index}"), rng.randrange(1, 30)) for index in range(45)]
    proved = 0
    for (x, a), (y, b) in itertools.pairwise(sizes):
        p, q = rng.choice([(1, 1), (1, 1), (1, 1), (2, 1), (1, 2), (2, 3)])
        env.assume(q * y - p * x >= q * b - p * a)
        (x, a), (y, b) = rng.choice(sizes), (y, b)
        proved += env.decide(y - x >= b - a - 2) is True
        assert env.decide(y - x > b - a) is not True
    assert proved


@pytest.mark.parametrize("depth", [8, 18])
def test_repeated_squaring_ends_in_unknown(depth):
    env = ss.ShapeEnv()
    size = n = env.symbol("n")
    for _ in range(depth):
        size = ss.sym_max(size * size, n)
    assert env.decide(size < 5) is None
    assert env.decide(size >= n)


def test_a_wide_fact_counts_for_a_narrow_claim():
    env = ss.ShapeEnv()
    size, *lengths = [env.symbol(f"u{index}") for index in range(100)]
    env.assume(ss.sym_sum(lengths) <= size)
    assert env.decide(ss.sym_min(lengths[7], size) == lengths[7])
    assert env.decide(ss.sym_min(lengths[7], size) == size) is None
