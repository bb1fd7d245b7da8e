"""The public `simplify` finds small forms, and each has the values that Python gives."""

import itertools
import random

import pytest

import symshape as ss
from symshape.algebra.printing import Printer
from symshape.algebra.spelling import Speller
from tests.fuzz import UNDEFINED, Case, operators_in, values_of


def posed(low, facts=()):
    env = ss.ShapeEnv()
    for name in "abc":
        env.symbol(name, min=low)
    values = (-9, -4, -1, 0, 1, 2, 3, 6, 37) if low is None else (*range(low, low + 8), 37)
    points = [dict(zip("abc", point, strict=True)) for point in itertools.product(values, repeat=3)]
    for fact in facts:
        env.assume(env.parse(fact))
        points = [point for point in points if eval(fact, {}, point)]
    assert points
    return env, points


@pytest.mark.parametrize(
    ("low", "facts", "text", "expected"),
    [
        # Common terms, factors and divisors leave an extremum
        (None, (), "min(4*a, 4*b) // 4", "min(a, b)"),
        (None, (), "max(4*a + 1, 4*b + 1) // 4", "max(a, b)"),
        (None, (), "min(a - b, a - c)", "a - max(b, c)"),
        (None, (), "max(a // 3, b // 3 + 2)", "max(a, b + 6) // 3"),
        (None, (), "min(a // -2, b // -2)", "-max(a, b) // 2"),
        (None, (), "min(a*c, b*c)", "min(a*c, b*c)"),
        (1, (), "min(a*c, b*c)", "c*min(a, b)"),
        (1, (), "min(a // c, b // c)", "min(a, b) // c"),
        # Nested extrema
        (None, (), "min(max(a, b), max(a, c))", "max(a, min(b, c))"),
        (None, (), "min(max(min(a, b), c), b)", "min(b, max(a, c))"),
        (0, (), "max(max(a - b, 0) - c, 0)", "max(a - b - c, 0)"),
        (None, (), "a if a < b else b", "min(a, b)"),
        (None, (), "max(a, b) * min(a, b)", "a*b"),
        # Digits
        (1, (), "a // b % c", "a // b % c"),
        (1, (), "a % (b*c) // b", "a // b % c"),
        (1, (), "a // b % c * b + a % b", "a % (b*c)"),
        (0, ("a <= 3",), "(a%2*2 + a//2) % 2 * 2 + (a%2*2 + a//2) // 2", "a"),
        (0, ("a <= 34",), "(a%5*7 + a//5) % 7 * 5 + (a%5*7 + a//5) // 7", "a"),
        (None, (), "a // 6 + (a + 3) // 6", "a // 3"),
        (None, (), "(a + 1) // 2 - a // 2", "a % 2"),
        # Short ranges, and equations
        (0, ("a <= 3",), "(13*a + 17) % 18", "17 - 5*a"),
        (0, ("a <= 1", "b <= 1"), "(3*a + 2*b + 2) // 6", "a*b"),
        (1, ("c == a*b",), "a*b + 1", "c + 1"),
        # What the canonical form writes at greater length
        (None, (), "a*b - a*c", "a*(b - c)"),
        (None, (), "(a + 1) * (b + 1)", "(a + 1)*(b + 1)"),
        (None, (), "(a + b + c)**4 // (a + 10)", "(a + b + c)**4 // (a + 10)"),
        (None, (), "(19*a + 3) // 7", "(19*a + 3) // 7"),
        (None, (), "a % 5 % 2", "a % 5 % 2"),
        (None, (), "a % 16 // 2 * 2 // 6", "a % 16 // 6"),
        (None, (), "(4*a + 3) % 6", "(4*a + 3) % 6"),
        (1, (), "(a + b - 1) // b * b - a", "-a % b"),
        (1, (), "b % a + b // a", "b % a + b // a"),
        (1, (), "(a + 7) // 8 * 8", "8*((a + 7) // 8)"),
    ],
)
def test_the_small_form_is_found_and_is_equal(low, facts, text, expected):
    env, points = posed(low, facts)
    simpler = env.simplify(env.parse(text))
    assert str(simpler) == str(env.simplify(simpler)) == expected
    for form in (expected, str(+simpler)):
        assert values_of(form, points) == values_of(text, points)


@pytest.mark.parametrize("text", ["min(a, 10**9 + b*b)", "a + (1 if a*b == 7919*7907 else 0)"])
def test_a_guess_that_only_fits_the_samples_is_not_taken(text):
    env, _ = posed(0)
    points = [{"a": 7919, "b": 7907}, {"a": 10**12, "b": 3}]
    assert values_of(str(env.simplify(env.parse(text))), points) == values_of(text, points)


def test_a_division_stays_behind_the_condition_that_guards_it():
    env, points = posed(None)
    text = "b*(a // b) + c if b else c"
    assert values_of(str(env.simplify(env.parse(text))), points) == values_of(text, points)


def test_a_spelled_value_is_an_ordinary_one():
    env = ss.ShapeEnv(validate=True)
    a, b, c = (env.symbol(name, hint) for name, hint in zip("abc", (2, 5, 3), strict=True))
    small = env.simplify(ss.sym_min(4 * a * b, 4 * a * b + c) // 4 - a * c)
    assert (str(small), small.hint, isinstance(small, ss.SymInt)) == ("a*(b - c)", 4, True)
    assert str(small + a * c) == str(ss.sym_max(a * b, small + a * c)) == "a*b"
    assert str(a * b - a * c) == "a*b - a*c"
    assert not env.guards


def test_spellings_have_the_right_values_and_sizes():
    shorter = 0
    for seed in range(250):
        case = Case(seed)
        if (parsed := case.parse(case.writer.integer(3))) is not None:
            plain, spelled = (printer.print(parsed[0]._node) for printer in (Printer(), Speller()))
            assert values_of(spelled.text, case.points) == parsed[1], seed
            assert all(text.size == operators_in(text.text) for text in (plain, spelled)), seed
            shorter += spelled.size < plain.size
    assert shorter > 30


def arithmetic(rng, depth):
    if not depth or rng.random() < 0.2:
        return rng.choice("abc")
    x = arithmetic(rng, depth - 1)
    y = arithmetic(rng, depth - 1) if rng.random() < 0.4 else rng.choice([2, 3, 4, 5, 6, 8, 12])
    operator = rng.choice(["+", "-", "*", "//", "%", "//", "%", "min", "max"])
    return f"{operator}({x}, {y})" if operator.isalpha() else f"({x} {operator} {y})"


def test_random_index_arithmetic_comes_back_no_larger_than_it_was_written():
    rng = random.Random(0)
    for _ in range(50):
        (env, points), text = posed(rng.choice([None, 0, 1])), arithmetic(rng, 3)
        pairs = zip(points[::7], values_of(text, points[::7]), strict=True)
        if defined := [(point, value) for point, value in pairs if value is not UNDEFINED]:
            found = str(env.simplify(env.parse(text)))
            assert values_of(found, [p for p, _ in defined]) == [v for _, v in defined], text
            assert operators_in(found) <= operators_in(text), text
