"""Each algorithm and each lemma against enumeration, on inputs of its own."""

import itertools
import math
import random
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

import symshape as ss
from symshape.algebra.evaluation import Evaluator
from symshape.algebra.nodes import Expr
from symshape.prover.knowledge.budget import Budget
from symshape.prover.knowledge.interval import Interval
from symshape.prover.knowledge.lemmas import atom_lemmas
from symshape.prover.refuting import products
from symshape.prover.refuting.elimination import solve
from symshape.prover.refuting.propagation import propagate
from symshape.prover.refuting.residues import residue_cases
from symshape.prover.refuting.rows import Infeasible, restrict
from tests.fuzz import UNDEFINED, values_of

LINEAR = [(0,), (1,), (2,)]
PRODUCTS = [(0, 1), (0, 0), (1, 1), (0, 1, 2), (2, 2, 2)]


def value(terms, point):
    return sum(c * math.prod(point[serial] for serial in column) for column, c in terms)


def satisfies(system, point):
    return all(low <= value(form, point) <= high for form, (low, high) in system.items())


def random_constraints(rng, columns, radius):
    constraints = [({column: 1}, -radius, radius) for column in LINEAR]
    for _ in range(rng.randint(1, 4)):
        row = {c: rng.choice([-7, -5, -3, -2, -1, 1, 2, 3, 4, 6]) for c in rng.sample(columns, 3)}
        low = rng.randint(-12, 12)
        constraints.append((row, low, rng.choice([low, low + 1, low + 3, math.inf])))
    box = itertools.product(range(-radius, radius + 1), repeat=3)
    solutions = [
        point
        for point in box
        if all(low <= value(row.items(), point) <= high for row, low, high in constraints)
    ]
    system = {}
    try:
        for row, low, high in constraints:
            restrict(system, dict(row), low, high)
    except Infeasible:
        assert not solutions
        return None, []
    return system, solutions


def test_the_integer_solver_is_exact():
    rng, outcomes = random.Random(0), set()
    for _ in range(200):
        system, solutions = random_constraints(rng, LINEAR, 4)
        if system is not None:
            model = solve(system, Budget(10**6))
            outcomes.add(model is None)
            assert (model is None) == (not solutions)
            assert model is None or tuple(model.get(column, 0) for column in LINEAR) in solutions
    assert outcomes == {True, False}


def test_propagation_and_product_lemmas_keep_every_solution():
    rng, lemmas = random.Random(1), 0
    for _ in range(300):
        system, solutions = random_constraints(rng, LINEAR + PRODUCTS, 3)
        if system is None:
            continue
        try:
            propagate(system, PRODUCTS, Budget(10**6))
        except Infeasible:
            assert not solutions
            continue
        solutions = solutions[:: len(solutions) // 8 + 1]
        assert all(satisfies(system, point) for point in solutions)
        model = {column: rng.randint(-9, 9) for column in LINEAR + PRODUCTS} | {(): 1}
        for row, high in products._candidates(system, PRODUCTS, model, 4, Budget(10**6)):
            lemmas += bool(solutions)
            assert all(0 <= value(row.items(), point) <= high for point in solutions)
    assert lemmas > 1000


intervals = st.tuples(st.integers(-6, 6), st.integers(0, 6)).map(lambda p: (p[0], p[0] + p[1]))
opened = st.sampled_from([(False, False), (False, False), (True, False), (False, True)])


@given(intervals, intervals, opened, opened, st.integers(-3, 3), st.integers(1, 4))
def test_intervals_hold_every_value(first, second, open_first, open_second, factor, degree):
    a, b = (
        Interval(-math.inf if below else low, math.inf if above else high)
        for (low, high), (below, above) in ((first, open_first), (second, open_second))
    )
    for x, y in itertools.product(*(range(low, high + 1) for low, high in (first, second))):
        results = [(a.plus(b), x + y), (a.times(b), x * y), (a.power(degree), x**degree)]
        results += [(a.affine(factor, 2), factor * x + 2)]
        if y:
            results += [(a.floordiv(b), x // y), (a.mod(b), x % y)]
        if factor and a.low <= factor * y + 1 <= a.high:
            results += [(a.preimage(factor, 1), y)]
        assert all(low <= result <= high for (low, high), result in results)


def boxed_env(low):
    env = ss.ShapeEnv()
    for name in "abc":
        env.symbol(name, min=low, max=low + 7)
    box = itertools.product(range(low, low + 8), repeat=3)
    return env, [dict(zip("abc", point, strict=True)) for point in box]


@pytest.mark.parametrize("low", [-9, -4, 0, 2])
@pytest.mark.parametrize(
    "text",
    [
        *("a // 3", "(a - c) // b if b else 0", "max(a, b, c)", "min(a, 2*b)", "a if b > c else c"),
        *("a & b", "a | b", "a ^ b", "abs(a)**abs(b)", "(a + 9)**(b + 9)"),
    ],
)
def test_what_is_said_of_an_atom_is_true(text, low):
    env, points = boxed_env(low)
    env.parse(text)
    ledger = env._ledger
    atoms = [atom for atom in ledger.algebra.atoms.values() if atom.depth]
    assert atoms
    for atom in atoms:
        lemmas = list(atom_lemmas(atom, ledger.prover.ranges))
        least, greatest = ledger.prover.ranges.of(atom.expr)
        for point in points:
            evaluate = Evaluator(point)
            if (result := evaluate(atom)) is not None:
                assert least <= result <= greatest
                assert all(evaluate(x) >= 0 if isinstance(x, Expr) else evaluate(x) for x in lemmas)


@pytest.mark.parametrize("text", ["a*(a + 1) % 2 == 0", "(a*b + c) % 3 > a", "(a // 2)**2 % 4 < 1"])
def test_residue_cases_cover_their_predicate(text):
    env, points = boxed_env(-4)
    cases = list(residue_cases(env.parse(text)._node))
    assert [any(map(Evaluator(point), cases)) for point in points] == values_of(text, points)


REWRITES = [
    # Division by a constant
    *("(6*a + b) // 3", "(4*a + 6) // 8", "-a // 4", "a // 2 // 3", "(b - a // 2) // 3", "a // -3"),
    *("a % 12 % 4", "a // 3 % 2", "a // 2 >= b", "6*a >= 4", "6*a == 4*b + 1"),
    # Division by a polynomial
    *("(a*b + c) // b", "a*b // (a*c)", "(a*a - b*b) // (a + b)", "a // -b", "a % (b*c) % b"),
    *("a // b // c", "(a*b + a % b) // (b*c)", "(8*a + b % 4) // 12", "a % (a + b)"),
    # Extrema, choices and bits
    *("max(a, a + 1, max(b, 2))", "max(a, b) == a", "min(a, b) != b", "min(a, a + b)"),
    *("a if a + b >= a else c", "a & 7", "a & -4", "a >> 2", "a << 3", "~a"),
    # Floats
    *("floor(a / b)", "ceil(a / b)", "trunc(a / b)", "trunc((a - 10) / 2)", "ceil(a * 0.25 - b)"),
    *("floor(a * 0.1 * b)", "a / b > c", "a / b == c", "a / 4 <= b * 1.5", "float(a) != 2.0"),
]


@pytest.mark.parametrize("low", [-9, -4, 0, 2])
@pytest.mark.parametrize("text", REWRITES)
def test_rewrites_keep_every_value(text, low):
    env, points = boxed_env(low)
    built = env.parse(text)
    simpler, expected = env.simplify(built), values_of(text, points)
    points = [p for p, result in zip(points, expected, strict=True) if result is not UNDEFINED]
    expected = [result for result in expected if result is not UNDEFINED]
    assert values_of(str(built), points) == expected
    assert values_of(str(simpler), points) == expected


def test_floats_near_the_limit_of_exactness():
    rng = random.Random(2)
    for _ in range(20_000):
        b = rng.choice([rng.randint(1, 9), rng.randint(1, 2**52)])
        a = min(rng.randint(0, 2**53 // b) * b + rng.choice([-1, 0, 1]), 2**53 - 1)
        exact = Fraction(a, b)
        assert (math.floor(a / b), math.ceil(a / b)) == (math.floor(exact), math.ceil(exact))


def test_a_factored_product_has_the_value_of_its_factors():
    env, points = boxed_env(-4)
    factors = [f"({i}*a - 2*b + {i % 3}*c + {2 * i})" for i in range(1, 14)]
    text = " * ".join(factors)
    for question in (text, f"{text} // (a - 9)", f"{text} % (3*a - 2*b + 99)"):
        built = env.parse(question)
        assert [ss.evaluate(built, p) for p in points[::9]] == values_of(question, points[::9])
    assert len(str(env.parse(text))) < 2 * len(text)
