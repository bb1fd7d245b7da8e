"""Polynomials along a line, against enumeration."""

import random
from itertools import product

import pytest

import symshape as ss
from symshape.prover.knowledge.budget import Budget
from symshape.regions.lines import LineSolver
from symshape.regions.polynomials import sign_changes


def sign_at(p, x):
    value = sum(coefficient * x**power for power, coefficient in enumerate(p))
    return (value > 0) - (value < 0)


@pytest.mark.parametrize("count", [None, 4])
def test_sign_changes_of_small_quadratics(count):
    for p in product(range(-12, 13), range(-12, 13), (-5, -2, -1, 1, 2, 5)):
        expected = [x for x in range(1, count or 16) if sign_at(p, x) != sign_at(p, x - 1)]
        assert sign_changes(p, count) == expected, p


def test_sign_changes_past_the_precision_of_floats():
    root = 10**30 + 7
    assert sign_changes((-root * root, 0, 1), None) == [root, root + 1]
    assert sign_changes((1 - root * root, 0, 1), None) == [root]
    assert sign_changes((root * root, -2 * root, 1), None) == [root, root + 1]


@pytest.mark.parametrize("seed", range(40))
def test_products_along_a_line(seed):
    draw = random.Random(seed)
    env = ss.ShapeEnv()
    env.symbol("a")
    env.symbol("b")
    terms = " + ".join(f"{draw.randint(-3, 3)}*{term}" for term in ("a*a", "b*b", "a", "b"))
    texts = [
        f"a*b + {terms} {draw.choice(['>=', '<', '!='])} {draw.randint(-9000, 9000)}",
        f"a % {draw.randint(2, 5)} != 1",  # pieces with a step
    ]
    conditions = [env.parse(text)._node for text in texts]
    symbols = conditions[0].algebra.symbols[:2]
    line = {symbol: (draw.randint(-50, 50), draw.randint(-3, 3)) for symbol in symbols}
    sure, unsettled = LineSolver(conditions, symbols).solve(line, Budget(10**6))
    stretches = [piece.image(0, 1) for piece in sure]
    assert not unsettled
    code = compile(" and ".join(texts), "", "eval")
    for k in range(-300, 300):
        point = {symbol.name: start + slope * k for symbol, (start, slope) in line.items()}
        assert any(stretch.has(k) for stretch in stretches) == eval(code, point), (texts, k)
