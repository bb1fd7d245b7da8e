"""Conditions that fail alone at some point are found without a solver."""

import pytest

import symshape as ss
from symshape.regions.witnesses import failing_alone


@pytest.mark.parametrize(
    "texts",
    [
        [f"a % {prime} != 1" for prime in (2, 3, 5, 7, 11, 13, 17, 19, 23, 29)],
        ["a % 2 != 1", "a % 4 != 1", "a % 3 != 1", "a % 9 != 4", "a % 9 != 5"],
        [f"a // 2 != {3 * k}" for k in range(0, 1500, 100)],
    ],
)
def test_just_those_that_fail_alone_by_enumeration(texts):
    env = ss.ShapeEnv()
    env.symbol("a")
    conditions = [env.parse(text) for text in texts]
    codes = [compile(text, "", "eval") for text in texts]
    failures = [[i for i, c in enumerate(codes) if not eval(c, {"a": a})] for a in range(9000)]
    expected = {failed[0] for failed in failures if len(failed) == 1}
    assert expected and failing_alone([c._node for c in conditions], [], {"a": 100_003}) == expected
