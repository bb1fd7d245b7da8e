"""Claims about rounded floats, against Python's own floats at small and at huge sizes."""

import math
import random

import pytest

import symshape as ss

FUNCTIONS = {"floor": math.floor, "ceil": math.ceil, "int": int, "round": round, "float": float}
CONSTANTS = ("0.1", "0.5", "0.999999999999", "3", "7", "(-0.3)", "1e-9", "4e9", "1e-300", "1e300")
SIZES = (0, 1, 2, 3, 10, 30, 999, 2**32 + 1, 2**53 - 1, 2**53 + 1, 2**53 + 3, 3**70, 10**330)


@pytest.mark.parametrize(
    ("claim", "low", "high", "answer"),
    [
        ("int(n * 0.1) <= n", 0, None, True),
        ("0 <= ceil(n / 3) <= n", 0, None, True),
        ("round(n * 0.75) <= n", 0, None, True),
        ("int(int(n * 0.7) * 0.7) <= n", 0, None, True),
        ("int(n * 0.8) + int(n * 0.2) <= n", 0, 4096, True),
        ("int(n * 0.9) >= n", 1, 10**6, False),
        ("int(n * 0.3) >= 1", 4, None, True),
        ("int(n * 0.3) >= 1", 3, None, None),
        ("int(n * 0.3) <= 0", None, 0, True),
        ("int(n * 0.29) >= 29", 100, 200, None),  # 100 * 0.29 is just under 29
        ("ceil(n / 8) * 8 >= n", 0, None, None),  # false at 2**56 + 1
        ("ceil(1 / n) >= 1", 1, None, None),  # the quotient underflows at 10**330
    ],
)
def test_claims(claim, low, high, answer):
    env = ss.ShapeEnv(validate=True)
    env.symbol("n", min=low, max=high)
    assert env.decide(env.parse(claim)) is answer


def random_float(rng, depth):
    if depth == 0:
        return rng.choice(["a", "b", "(-a)", "(a - b)", "(a * b + 1)"])
    x, y, constant = random_float(rng, depth - 1), random_float(rng, 0), rng.choice(CONSTANTS)
    return rng.choice(
        [
            *(f"({x} * {constant})", f"({constant} * {x})", f"({x} / {constant})", f"float({x})"),
            *(f"({x} + {constant})", f"({x} - {y} * {constant})", f"({x} / (b + 1))", f"(-{x})"),
        ]
    )


def test_what_is_decided_holds_at_a_point():
    """With the sizes held in a narrow range, the bounds are tight enough for any slip to show."""
    rng, bounded = random.Random(0), 0
    for _ in range(1500):
        rounding = rng.choice(["floor", "ceil", "int", "round"])
        text = f"{rounding}({random_float(rng, rng.randint(1, 4))})"
        point = {name: rng.choice(SIZES) for name in "ab"}
        try:
            value = eval(text, FUNCTIONS, point)
        except (OverflowError, ValueError):
            continue
        env = ss.ShapeEnv()
        for name, size in point.items():
            env.symbol(name, min=size, max=size + 1)
        rounded = env.parse(text)
        assert env.decide(rounded != value) is not True, (text, point)
        bounded += env.decide(abs(rounded - value) <= 2 + abs(value) // 1000) is True
    assert bounded > 500
