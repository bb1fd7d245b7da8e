"""Signed operands with symbolic divisors, and the changes of unknowns that settle them."""

import random
import re

import pytest

from symshape.algebra import logic
from symshape.prover.knowledge.budget import Budget, OutOfBudget
from symshape.prover.refuting.restating import refute_restated
from tests.fuzz import Case
from tests.prover.facts import posed, signed_cases


def restated_refutes(env, node, steps):
    prover = env._ledger.lasting_prover

    def is_nonzero(divisor):
        return prover.proves(logic.relation("!=", divisor))

    try:
        normal = prover.normalize(node)
        return refute_restated(normal, prover.facts, prover.ranges, Budget(steps), is_nonzero)
    except OutOfBudget:
        return False


@pytest.mark.parametrize("case", signed_cases(), ids=lambda case: case["id"])
def test_decide_settles(case):
    env, claim = posed(case)
    assert env.decide(claim) is True


@pytest.mark.parametrize(
    ("facts", "claim", "near_miss"),
    [
        (
            "c != 0",
            "((x - y) % c == 0) == (x % c == y % c)",
            "((x + y) % c == 0) == (x % c == y % c)",
        ),
        ("c > 0 and x % c == y % c", "x*z % c == y*z % c", "x*z // c == y*z // c"),
        (
            "c < 0 and y % c == 0",
            "max(x*y, z) // c == min(x*(y // c), z // c)",
            "max(x*y, z) // c == max(x*(y // c), z // c)",
        ),
        (
            "c > 0 and y % c == 0",
            "(x*y == z*c) == (x*(y // c) == z)",
            "(x*y > z*c) == (x*(y // c) >= z)",
        ),
        ("c > 0 and y >= 0", "x // c * y <= x*y // c", "x // c * y >= x*y // c"),
        ("c > 0 and x % c == 1 and x <= 20*c", "x + c <= 20*c + 1", "x + c <= 20*c"),
        ("x*y % 4 == 3", "(x + y) % 4 == 0", "(x + y) % 8 == 0"),
        (
            "c > 0",
            "(x if y > 0 else z*c) // c == (x // c if y > 0 else z)",
            "(x if y > 0 else z*c) // c == (x // c if y >= 0 else z)",
        ),
    ],
)
def test_a_fact_is_proved_and_its_near_miss_is_not(facts, claim, near_miss):
    symbols = dict.fromkeys(re.findall(r"\b[a-z]\b", claim), (None, None))
    rng = random.Random(0)
    drawn = [{name: rng.randint(-5, rng.choice([5, 60])) for name in symbols} for _ in range(1500)]
    points = [point for point in drawn if eval(facts, {}, point)]
    for text, truth in ((claim, True), (near_miss, False)):
        assert all(eval(text, {}, point) for point in points) is truth
        env, parsed = posed({"symbols": symbols, "assume": [facts], "query": text})
        assert restated_refutes(env, logic.negate(parsed._node), 15_000) is truth


def check_restating(seed):
    """Whether a random condition was refuted. One that holds at a point of the box may not be."""
    case = Case(seed)
    for _ in range(case.rng.randint(0, 2)):
        case.add_fact()
    x, y, d, z = (case.writer.integer(depth) for depth in (2, 1, 1, 1))
    test = case.rng.choice(["==", "!=", "<", ">="])
    first, second = (case.rng.choice(["//", "%"]) for _ in range(2))
    parsed = case.parse(f"({x} + {z}*{d}) {first} {d} {test} {y} {second} {d}")
    refuted = parsed is not None and restated_refutes(case.env, parsed[0]._node, 1500)
    assert not (refuted and any(parsed[1])), (seed, case.log)
    return refuted


def test_only_what_has_no_solution_is_refuted():
    assert sum(map(check_restating, range(150))) > 5
