"""Whatever the prover says must be true at every point of a domain small enough to enumerate."""

from hypothesis import assume, given
from hypothesis import strategies as st

import symshape as ss
from tests.expressions import POINTS, UNDEFINED, conditions, integers, make_env, plain, symbolic


def build(env, source, models):
    """The symbolic value, and the models left once its divisors are required not to be zero."""
    models = [point for point in models if plain(source, point) is not UNDEFINED]
    assume(models)
    return symbolic(source, env), models


def env_with(facts, bounded):
    env, models = make_env(bounded=bounded), POINTS
    for source in facts:
        fact, models = build(env, source, models)
        models = [point for point in models if plain(source, point)]
        assume(models)
        env.assume(fact)  # satisfiable, so this must not raise
    return env, models


facts = st.lists(conditions, max_size=3)


@given(facts, conditions, st.booleans())
def test_decide(facts, query, bounded):
    env, models = env_with(facts, bounded)
    claim, models = build(env, query, models)
    answer = env.decide(claim)
    if answer is not None:
        assert {plain(query, point) for point in models} == {answer}


@given(facts, integers, st.booleans())
def test_bounds(facts, source, bounded):
    env, models = env_with(facts, bounded)
    value, models = build(env, source, models)
    low, high = env.bounds(value)
    values = [plain(source, point) for point in models]
    assert low is None or low <= min(values)
    assert high is None or high >= max(values)


@given(facts, integers | conditions, st.booleans())
def test_simplify(facts, source, bounded):
    env, models = env_with(facts, bounded)
    value, models = build(env, source, models)
    simpler = env.simplify(value)
    for point in models[:: len(models) // 60 + 1]:
        assert ss.evaluate(simpler, point) == plain(source, point)
