"""What is printed can be read back."""

import pytest

import symshape as ss


@pytest.mark.parametrize(
    "formula",
    [
        lambda n: round(n * 1.55, 1),
        lambda n: round(n * 35, -1),
        lambda n: n * 10**5000 + 10**5001,
    ],
    ids=["float digits", "integer digits", "huge"],
)
def test_text_has_the_value_of_its_formula(formula):
    env = ss.ShapeEnv()
    parsed = env.parse(str(formula(env.symbol("n", 3))))
    assert all(ss.evaluate(parsed, {"n": n}) == formula(n) for n in range(9))


def test_round_with_digits_is_read_as_python_reads_it():
    env = ss.ShapeEnv()
    env.symbol("n", 3)
    parsed = env.parse("round(n, -1)")
    assert all(ss.evaluate(parsed, {"n": n}) == round(n, -1) for n in range(60))
