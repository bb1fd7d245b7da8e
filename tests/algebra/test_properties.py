"""The algebra against Python's integers, negative operands included."""

import pytest
from hypothesis import assume, given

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
