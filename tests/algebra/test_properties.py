"""The algebra against Python's integers, negative operands included."""

import itertools

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import symshape as ss
from tests.expressions import (
    POINTS,
    UNDEFINED,
    conditions,
    integers,
    make_env,
    plain,
    points,
    symbolic,
)

SAMPLE = POINTS[::13]


@given(integers | conditions, points)
def test_values_match_python(source, hints):
    env = make_env(hints)
    if plain(source, hints) is UNDEFINED:
        with pytest.raises(ZeroDivisionError):
            symbolic(source, env)
        return
    value = symbolic(source, env)
    for point in SAMPLE:
        expected = plain(source, point)
        assert env.accepts(point) == (expected is not UNDEFINED)
        if expected is not UNDEFINED:
            assert ss.evaluate(value, point) == expected


@given(integers | conditions, points)
def test_printed_text_means_the_same_to_python_and_to_parse(source, hints):
    assume(plain(source, hints) is not UNDEFINED)
    env = make_env(hints)
    text = str(symbolic(source, env))
    parsed = env.parse(text)
    for point in SAMPLE:
        if (expected := plain(source, point)) is not UNDEFINED:
            assert plain(text, point) == expected
            assert ss.evaluate(parsed, point) == expected


@given(st.lists(st.integers(-2, 2), min_size=30, max_size=30), st.integers(0, 29))
def test_a_long_sum_has_one_form_in_whatever_order_it_is_built(coefficients, cancelled):
    env = ss.ShapeEnv()
    sizes = [env.symbol(f"x{index}") for index in range(15)]
    monomials = [*sizes, *(a * b for a, b in itertools.pairwise(sizes)), 1]
    terms = [c * monomial for c, monomial in zip(coefficients, monomials, strict=True)]
    terms.append(-terms[cancelled])
    assert str(sum(terms)) == str(sum(reversed(terms))) == str(ss.sym_sum(terms))
    point = {f"x{index}": 3**index for index in range(15)}
    assert ss.evaluate(sum(terms), point) == sum(ss.evaluate(term, point) for term in terms)
