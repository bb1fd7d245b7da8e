import inspect
import operator
import subprocess
import sys
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

import symshape as ss


def conditions(recorded):
    return [str(guard.condition) for guard in recorded]


@pytest.fixture
def env():
    return ss.ShapeEnv()


def test_a_decided_branch_records_nothing(env):
    n = env.symbol("n", 50, min=1, max=4096)
    assert (n + 7) // 8 * 8 >= n
    assert env.bounds((n + 7) // 8) == (1, 512)
    assert env.guards == []


def test_a_guard_carries_the_users_line(env):
    n = env.symbol("n", 50)
    line = inspect.currentframe().f_lineno + 1
    assert n % 2 == 0
    assert [guard.location for guard in env.guards] == [(__file__, line)]
    assert [env.accepts({"n": value}) for value in (-2, 0, 51, 52)] == [False, True, False, True]


def test_an_equality_replaces_a_symbol_and_is_still_checked(env):
    a, b = env.symbol("a", 4), env.symbol("b", 8)
    assert b == 2 * a
    assert str(env.simplify(b - a)) == "a"
    assert not env.accepts({"a": 4, "b": 9})


def test_check_is_a_guard_with_hints_and_an_assert_without(env):
    n, u = env.symbol("n", 9), env.symbol("u")
    env.check(n > 2)
    env.check(u < n)
    assert (conditions(env.guards), conditions(env.runtime_asserts)) == (["n >= 3"], ["n > u"])
    assert env.decide(u + 1 <= n) is True


def test_guard_or_falls_back_only_without_a_hint(env):
    n, u = env.symbol("n", 9), env.symbol("u")
    assert [env.guard_or(c, True) for c in (u > 3, u < 0, n < 3)] == [True, False, False]
    assert conditions(env.guards) == ["n >= 3"]


def test_a_branch_on_data_names_the_expression_the_line_and_the_check(env):
    line = inspect.currentframe().f_lineno + 1
    u = env.symbol("u")
    with pytest.raises(ss.DataDependentError) as caught:
        bool(u % 4 == 0)
    assert f"{__file__}:{line}" in str(caught.value)
    assert "env.check(u % 4 == 0)" in str(caught.value)


def test_the_shortcuts_are_opt_in_and_guarded():
    for options, accepted in (({}, True), ({"duck_sizing": True}, False)):
        env = ss.ShapeEnv(**options)
        env.symbol("a", 5), env.symbol("b", 5)
        assert env.accepts({"a": 5, "b": 6}) is accepted
    env = ss.ShapeEnv(specialize_zero_one=True)
    env.symbol("one", 1), env.symbol("n", 5)
    assert conditions(env.guards) == ["one == 1", "n >= 2"]


def test_a_requirement_is_never_suppressed(env):
    n, m = env.symbol("n", 3), env.symbol("m", 2)
    with env.suppress_guards():
        env.check(n <= 8)
        assert n // m < 2
    points = [(8, 1), (9, 1), (8, 0)]
    assert [env.accepts({"n": x, "m": y}) for x, y in points] == [True, False, False]


@pytest.mark.parametrize(
    "other", [np.float32(3), np.True_, np.array(3), np.array([3]), Fraction(3), Decimal(3), 3 + 0j]
)
@pytest.mark.parametrize(
    "combine", [operator.eq, operator.ne, operator.lt, operator.mul, ss.sym_max]
)
def test_numbers_with_other_arithmetic_are_refused(env, combine, other):
    n = env.symbol("n", 3)
    for operands in ((n, other), (other, n)):
        with pytest.raises(ss.InputError, match=type(other).__name__):
            combine(*operands)


def test_a_tensor_is_refused_and_a_users_own_type_gets_its_turn(env):
    torch = pytest.importorskip("torch")

    class Array:
        def __float__(self):
            return 0.0

        def __rmul__(self, size):
            return ("scaled", size.hint)

    n = env.symbol("n", 3)
    assert n * Array() == ("scaled", 3)
    for operands in ((n, torch.tensor(3)), (torch.tensor(3), n)):
        with pytest.raises(ss.InputError, match="Tensor"):
            operator.eq(*operands)


def test_what_is_no_number_is_unequal(env):
    n = env.symbol("n", 3)
    assert [n == other for other in (None, "auto", np.str_("auto"), (3,))] == [False] * 4
    assert n == np.int32(3) and n == np.float64(3)


def test_freezing_suppressing_and_scopes(env):
    n = env.symbol("n", 9)
    with env.suppress_guards():
        assert n > 5
    with env.assuming(n % 3 == 0):
        assert env.decide(n // 3 * 3 == n) is True
    assert (env.decide(n > 5), env.decide(n // 3 * 3 == n), env.guards) == (None, None, [])
    env.freeze()
    assert n >= 0
    with pytest.raises(ss.FrozenError):
        bool(n > 5)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda env, n: env.symbol("m", 9, max=8), "outside its bounds"),
        (lambda env, n: env.symbol("n"), "already declared"),
        (lambda env, n: env.symbol("not a name"), "identifier"),
        (lambda env, n: env.symbol("m", 2.5), "must be an int"),
        (lambda env, n: n + ss.ShapeEnv().symbol("n"), "different ShapeEnv"),
        (lambda env, n: env.assume(n < 2), "n >= 3"),
        (lambda env, n: env.assume(n > 7), "false for the example"),
        (lambda env, n: env.check(n == 4), "false for the example"),
        (lambda env, n: n // 0, "division by zero"),
        (lambda env, n: 1 % (n - 5), "division by zero"),
        (lambda env, n: env.parse("1 // (n - 4) + unknown"), "unknown"),
        (lambda env, n: env.parse("__import__('os').getpid()"), "not size arithmetic"),
        (lambda env, n: n**10**9, "at most"),
        (lambda env, n: env.ragged("j", [1, -2]), "outside its bounds"),
        (lambda env, n: env.accepts({"m": 1}), "'m'"),
    ],
)
def test_bad_input_names_the_cause_and_changes_nothing(env, misuse, message):
    n = env.symbol("n", 5)
    env.assume(n >= 3)
    before = repr(env), env.bounds(n), env.decide(n != 4)
    with pytest.raises(ss.SymshapeError, match=message):
        misuse(env, n)
    assert (repr(env), env.bounds(n), env.decide(n != 4)) == before


def test_a_ragged_dimension_equals_only_itself(env):
    j, k = env.ragged("j", [2, 0, 5]), env.ragged("k", [2, 0, 5])
    assert j == j * 1
    assert 2 * (3 * j) == 6 * j
    assert j not in (k, 2 * j, 5)
    assert (j.total.hint, (2 * j).longest.hint) == (7, 10)
    assert env.decide(j.total <= j.batch * j.longest) is True
    assert env.guards == []


def test_a_ragged_comparison_must_hold_for_every_row(env):
    j, long = env.ragged("j", [2, 0, 5]), env.ragged("long", min=2)
    assert j >= 0
    assert long >= 2
    assert 2 * long > long
    for misuse in (lambda: j >= 2, lambda: 2 * j > j, lambda: int(j), lambda: j + 1):
        with pytest.raises(ss.RaggedError, match="longest"):
            misuse()


def test_the_engine_imports_nothing_heavy():
    program = """
import sys, symshape
env = symshape.ShapeEnv()
assert env.decide(env.symbol("n") // 2 >= 0)
assert not {"torch", "sympy", "z3", "numpy"} & set(sys.modules)
sys.modules["torch"] = None
try:
    symshape.trace
except symshape.MissingDependencyError as error:
    print(error)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "torch extra" in result.stdout, result.stderr
