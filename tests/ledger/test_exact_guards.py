"""`accepts` is true just at the sizes where plain Python takes the same branches."""

from hypothesis import assume, given
from hypothesis import strategies as st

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

steps = st.lists(
    st.tuples(st.just(bool), conditions) | st.tuples(st.sampled_from([bool, int]), integers),
    min_size=1,
    max_size=4,
)


def path(program, point):
    values = [(force, plain(source, point)) for force, source in program]
    return [value if value is UNDEFINED else force(value) for force, value in values]


@given(steps, points, st.booleans())
def test_accepts_is_exact(program, hints, bounded):
    expected = path(program, hints)
    assume(UNDEFINED not in expected)
    env = make_env(hints, bounded=bounded)
    assert [force(symbolic(source, env)) for force, source in program] == expected
    for point in POINTS[::3]:
        assert env.accepts(point) == (path(program, point) == expected), point


@given(steps, conditions, points)
def test_guards_recorded_in_a_scope_do_not_lean_on_it(program, supposed, hints):
    expected = path(program, hints)
    assume(UNDEFINED not in expected and plain(supposed, hints) is True)
    env = make_env(hints)
    with env.assuming(symbolic(supposed, env)):
        for force, source in program:
            force(symbolic(source, env))
    for point in POINTS[::3]:
        same_path = path(program, point) == expected
        if plain(supposed, point) is True:
            assert env.accepts(point) == same_path, point
        elif same_path and plain(supposed, point) is False:
            assert env.accepts(point), point


@given(steps, points, st.booleans(), st.booleans())
def test_shortcuts_only_narrow_what_is_accepted(program, hints, duck, zero_one):
    expected = path(program, hints)
    assume(UNDEFINED not in expected)
    env = make_env(hints, duck_sizing=duck, specialize_zero_one=zero_one)
    assert [force(symbolic(source, env)) for force, source in program] == expected
    assert env.accepts(hints)
    for point in POINTS[::3]:
        if env.accepts(point):
            assert path(program, point) == expected, point
