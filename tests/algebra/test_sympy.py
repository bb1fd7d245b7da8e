"""Conversion to and from sympy, against Python's arithmetic and against sympy's own."""

import itertools
import math
import subprocess
import sys

import pytest
import sympy
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch.utils._sympy import functions as tf

import symshape as ss
from tests import expressions as ex

a, b, c = sympy.symbols("a b c", integer=True)
GRID = [{"a": x, "b": y, "c": 2} for x, y in itertools.product(range(-4, 6), range(-3, 4))]
# Building sympy expressions is slow, so these run a fifth of the usual number of cases.
fewer = settings(max_examples=settings().max_examples // 5)


def at(expression, point):
    return expression.subs({s: point[s.name] for s in expression.free_symbols})


@fewer
@given(ex.integers | ex.conditions, st.lists(ex.points, min_size=3, max_size=3))
def test_export_and_round_trip_keep_values(source, points):
    env = ex.make_env(bounded=False)
    try:
        exported = ss.to_sympy(ex.symbolic(source, env))
    except (ss.DivisionByZeroError, ZeroDivisionError, ss.ContradictionError, ss.UnsupportedError):
        assume(False)
    back = ex.make_env(bounded=False).from_sympy(exported)
    for point in points:
        if (expected := ex.plain(source, point)) is not ex.UNDEFINED:
            assert at(exported, point) == expected
            assert ss.evaluate(back, point) == expected


def test_export_avoids_the_faulty_mod():
    x = ss.ShapeEnv().symbol("x")
    exported = ss.to_sympy(128 * (x % 3) % 356)
    assert [at(exported, {"x": v}) for v in range(7)] == [128 * (v % 3) % 356 for v in range(7)]


def test_export_of_plain_values():
    assert ss.to_sympy(3) is sympy.Integer(3)
    assert ss.to_sympy(True) is sympy.true
    assert ss.to_sympy(ex.make_env().parse("2*a + 1")) == 2 * a + 1


@pytest.mark.parametrize("text", ["a / 2", "ceil(a / 3)", "a & b", "a < 2.5"])
def test_export_refuses_what_sympy_would_compute_differently(text):
    with pytest.raises(ss.UnsupportedError, match="to sympy"):
        ss.to_sympy(ex.make_env().parse(text))


@pytest.mark.parametrize(
    "expression",
    [
        sympy.floor(a / 2 + b / 3),
        sympy.ceiling((a - 1) / b),
        sympy.floor(sympy.Max(a / b, sympy.Rational(1, 2)) * 6),
        sympy.floor(sympy.Abs(a / b) + 1 / (2 * b + 1)),
        sympy.Mod(a, b),
        sympy.floor(4 * sympy.Mod(a / 2, sympy.Rational(3, 4))),
        a / b < sympy.Rational(3, 2),
        sympy.Eq(a / 2, b),
        sympy.Min(a, b, 1) ** 2,
        sympy.Xor(a > 0, b > 0, a > b),
        sympy.Implies(a > 0, b > a),
        sympy.Equivalent(a > 0, b > 0, a > b),
        sympy.ITE(a > 0, b > 0, sympy.Ne(b, 1)),
        sympy.Piecewise((a, a > 2), (b, b < 0), (7, True)),
        sympy.floor(sympy.Piecewise((a / b, sympy.Ne(b, 0)), (a / 3, True))),
    ],
    ids=str,
)
def test_import_agrees_with_sympy(expression):
    env = ex.make_env()
    value = env.from_sympy(expression)
    divides = expression.has(1 / b, sympy.Mod(a, b)) and not expression.has(sympy.Piecewise)
    for point in GRID:
        assert env.accepts(point) == (point["b"] != 0 or not divides)
        if env.accepts(point):
            assert ss.evaluate(value, point) == at(expression, point)


TORCH = [
    (tf.FloorDiv(a, b), "a // b"),
    (tf.CleanDiv(a, b), "a // b"),
    (tf.CeilDiv(a, 3), "-(-a // 3)"),
    (tf.PythonMod(a, b), "a % b"),
    (tf.Mod(a + 4, 3), "(a + 4) % 3"),
    (tf.ModularIndexing(a, 2, b), "a // 2 % b"),
    (tf.Max(a, b, 1) - tf.Min(a, b), "max(a, b, 1) - min(a, b)"),
    (tf.Where(a > b, a, 3), "a if a > b else 3"),
    (tf.IntTrueDiv(a, b), "a / b"),
    (tf.CeilToInt(tf.IntTrueDiv(a, b)), "ceil(a / b)"),
    (tf.FloorToInt(0.3 * tf.ToFloat(a)), "floor(0.3 * a)"),
    (tf.TruncToInt(tf.FloatTrueDiv(tf.ToFloat(a), 2.0)), "trunc(a / 2.0)"),
    (tf.TruncToFloat(tf.IntTrueDiv(a, 2)), "float(trunc(a / 2))"),
    (tf.RoundToInt(tf.IntTrueDiv(a, 2)), "round(a / 2)"),
    (tf.RoundDecimal(tf.IntTrueDiv(a, 3), 1), "round(a / 3, 1)"),
    (tf.PowByNatural(a, b + 4), "a ** (b + 4)"),
    (tf.FloatPow(tf.ToFloat(a), 2.0), "float(a) ** 2.0"),
    (tf.LShift(a, b + 4), "a << (b + 4)"),
    (tf.RShift(a, b + 4), "a >> (b + 4)"),
    (tf.BitwiseFn_bitwise_and(a, b) + tf.BitwiseFn_bitwise_xor(a, 5), "(a & b) + (a ^ 5)"),
    (tf.OpaqueUnaryFn_sqrt(tf.ToFloat(a + 4)), "sqrt(a + 4)"),
    (tf.Identity(a + 1) * 2, "(a + 1) * 2"),
]


@pytest.mark.parametrize(("expression", "source"), TORCH, ids=[source for _, source in TORCH])
def test_import_of_torch_functions(expression, source):
    env = ex.make_env()
    value = env.from_sympy(expression)
    for point in GRID:
        expected = ex.plain(source, point | {"sqrt": math.sqrt})
        assert env.accepts(point) == (expected is not ex.UNDEFINED)
        if expected is not ex.UNDEFINED:
            result = ss.evaluate(value, point)
            assert (result, type(result)) == (expected, type(expected))


def test_exact_division_stays_exact_and_float_division_rounds():
    env, huge = ex.make_env(bounded=False), {"a": 2**60 + 1}
    assert ss.evaluate(env.from_sympy(sympy.ceiling(a / 2)), huge) == 2**59 + 1
    assert ss.evaluate(env.from_sympy(tf.CeilToInt(tf.IntTrueDiv(a, 2))), huge) == 2**59


@pytest.mark.parametrize(
    ("expression", "error", "message"),
    [
        ("a + 1", ss.InputError, "env.parse"),
        (None, ss.InputError, "expected a sympy expression"),
        (sympy.floor(a / b) + sympy.Symbol("z"), ss.InputError, "'z' is not an integer symbol"),
        (sympy.floor(a / b) + sympy.sin(a), ss.UnsupportedError, "sin"),
        (sympy.sqrt(a), ss.UnsupportedError, "sqrt"),
        (a + sympy.oo, ss.UnsupportedError, "oo"),
        (a**10**9, ss.LimitError, "at most"),
        (sympy.floor(1 / a + 1 / (b - 2)), ss.DivisionByZeroError, "division by zero"),
    ],
    ids=str,
)
def test_a_refused_import_records_nothing(expression, error, message):
    env = ex.make_env({"a": 1, "b": 2, "c": 3})
    with pytest.raises(error, match=message):
        env.from_sympy(expression)
    assert not env.guards


def test_importing_symshape_loads_no_converter():
    heavy = "{'sympy', 'z3', 'torch', 'numpy', 'json'}"
    program = f"import sys, symshape.shapes; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def test_a_shared_part_that_sympy_would_walk_for_ever_is_refused():
    env = ss.ShapeEnv()
    x, m = env.symbol("n"), env.symbol("m")
    for _ in range(400):
        x = abs(x - m)
    with pytest.raises(ss.LimitError, match="too large for sympy"):
        ss.to_sympy(x)
