"""Compiled guards, against Python running the same conditions on plain ints."""

from types import MappingProxyType

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import symshape as ss
from tests import expressions as ex


@settings(max_examples=settings().max_examples // 3)
@given(st.lists(ex.conditions, min_size=1, max_size=3), ex.points)
def test_accepts_just_the_points_that_take_the_same_branches(sources, hints):
    sources = [source for source in sources if ex.plain(source, hints) is not ex.UNDEFINED]
    env = ex.make_env(hints)
    taken = [bool(ex.symbolic(source, env)) for source in sources]
    accepts = env.compile_guards()
    for point in [hints, *ex.POINTS[::7]]:
        assert accepts(point) is ([ex.plain(source, point) for source in sources] == taken)


def test_bounds_and_assumptions_are_checked():
    env = ss.ShapeEnv()
    n = env.symbol("n", 8, min=-2, max=12)
    env.assume(n % 2 == 0)
    accepts = env.compile_guards()
    assert [v for v in range(-9, 20) if accepts({"n": v})] == list(range(-2, 13, 2))


def test_a_division_that_is_not_reached_may_be_by_zero():
    env = ex.make_env({"a": 4, "b": 2, "c": 0})
    source = "b == 0 or (a // b > 1 and a // b != 3)"
    env.check(env.parse(source))
    accepts = env.compile_guards()
    assert all(accepts(point) is ex.plain(source, point) for point in ex.POINTS[::3])


def test_floats_round_as_in_python():
    env = ss.ShapeEnv()
    env.symbol("n", 10)
    env.check(env.parse("int(n * 0.1 * 3) == n * 3 // 10 and not n / 3 > 1e3"))
    accepts = env.compile_guards()
    for n in range(3100):
        assert accepts({"n": n}) is (int(n * 0.1 * 3) == n * 3 // 10 and n <= 3000)


def test_data_dependent_symbols_may_be_given_or_left_out():
    env = ss.ShapeEnv()
    n, u = env.symbol("n", 9), env.symbol("u")
    env.check((u >= 5) & (u <= n))
    accepts = env.compile_guards()
    assert [accepts({"n": v}) for v in (4, 5)] == [False, True]
    assert [accepts({"n": 6, "u": v}) for v in (4, 5, 6, 7)] == [False, True, True, False]


def test_names_are_not_code():
    names = ["values", "type", "len", "int", "max", "v0", "t0", "interpret", "größe", "__debug__"]
    env = ss.ShapeEnv()
    env.check(ss.sym_max(*[env.symbol(name, 1) for name in names]) <= 3)
    accepts, ones = env.compile_guards(), dict.fromkeys(names, 1)
    assert accepts(ones)
    assert not any(accepts(ones | {name: 4}) for name in names)


def test_deep_wide_and_huge_conditions():
    def walk(x):
        for step in range(1500):
            x = (x + 3) ^ step
        for step in range(100):  # the text of this part doubles at each step
            x = (x ^ step) + (x & 6)
        return x

    env = ss.ShapeEnv()
    n = env.symbol("n", 1000, max=10**5000)
    parts = [env.symbol(f"p{i}", 1) for i in range(1500)]
    deep, wide = walk(n) % 2 == 0, ss.sym_sum(parts) <= 1500
    env.assume(wide)
    env.assume(deep if deep.hint else ~deep)
    accepts, ones = env.compile_guards(), {f"p{i}": 1 for i in range(1500)}
    for value in (*range(995, 1005), 10**5000):
        assert accepts(ones | {"n": value}) is (walk(value) % 2 == walk(1000) % 2)
    assert not accepts(ones | {"n": 1000, "p7": 2})
    assert not accepts(ones | {"n": 10**5000 + 1})


def test_later_records_do_not_change_it():
    env = ss.ShapeEnv()
    n = env.symbol("n", 8)
    accepts = env.compile_guards()
    env.check(n + env.symbol("m", 1) > 5)
    assert accepts({"n": 1})
    assert accepts({"n": np.int64(1)})


def test_other_integers_and_mappings():
    env = ss.ShapeEnv()
    n = env.symbol("n", 3)
    env.check(n * n < 100)
    accepts = env.compile_guards()
    assert accepts(MappingProxyType({"n": 9}))
    assert not accepts({"n": np.int64(2**32)})  # whose square is 0 in 64 bits


@pytest.mark.parametrize("values", [{}, {"m": 1}, {"n": 1, "m": 1}, {"n": 1.0}, {"n": "1"}, [1]])
def test_bad_values_are_refused(values):
    env = ss.ShapeEnv()
    env.check(env.symbol("n", 3) < 9)
    with pytest.raises(ss.InputError):
        env.compile_guards()(values)
