"""Declaring symbols from specs, and binding them from concrete shapes."""

import itertools

import pytest

import symshape as ss
from symshape.shapes import ShapePattern


@pytest.mark.parametrize(
    ("spec", "sizes"),
    [
        ("2*n - 1, m", lambda n, m: (2 * n - 1, m)),
        ("n + m, 3*m", lambda n, m: (n + m, 3 * m)),
        ("n*m, m", lambda n, m: (n * m, m)),
        ("m + n // 2, 12 - n", lambda n, m: (m + n // 2, 12 - n)),
        ("n, max(n, 3) + 2*m", lambda n, m: (n, max(n, 3) + 2 * m)),
    ],
)
def test_binding_finds_the_one_solution(spec, sizes):
    env = ss.ShapeEnv()
    pattern = ShapePattern(env, {"x": spec}, {"x": sizes(5, 2)})
    assert {name: symbol.hint for name, symbol in env.symbols.items()} == {"n": 5, "m": 2}
    solutions = {sizes(n, m): {"n": n, "m": m} for n in range(1, 30) for m in range(1, 30)}
    for shape in itertools.product(range(13), repeat=2):
        try:
            values = pattern.bind({"x": shape})
        except ss.ShapeError:
            assert shape not in solutions
        else:
            assert sizes(**values) == shape
            assert env.accepts(values) == (shape in solutions)


def test_placeholders_keep_the_sizes_of_the_example():
    specs = {"x": "b, _, ..., 2*b", "y": None, "z": ""}
    pattern = ShapePattern(ss.ShapeEnv(), specs, {"x": (2, 3, 5, 6, 4), "y": (7,), "z": ()})
    assert str(pattern.shapes) == "{'x': (b, 3, 5, 6, 2*b), 'y': (7,), 'z': ()}"


def test_a_name_is_positive_unless_assumed_otherwise():
    with pytest.raises(ss.ShapeError, match="n >= 0"):
        ShapePattern(ss.ShapeEnv(), {"x": "n"}, {"x": (0,)})
    env = ss.ShapeEnv()
    ShapePattern(env, {"x": "n"}, {"x": (0,)}, assume=["0 <= n <= 2"])
    assert [n for n in range(-2, 5) if env.accepts({"n": n})] == [0, 1, 2]


@pytest.mark.parametrize(
    ("spec", "shape", "assume", "error", "message"),
    [
        ("2*n - 1", (8,), [], ss.ShapeError, "no single whole n"),
        ("n, n", (2, 3), [], ss.ShapeError, "n comes from dimension 0 of x"),
        ("n, m", (2,), [], ss.ShapeError, "lists 2"),
        ("n + m", (5,), [], ss.InputError, "cannot work out n, m"),
        ("n // 2", (5,), [], ss.InputError, "linear"),
        ("n,, m", (2, 3), [], ss.InputError, "in the spec of x"),
        ("..., ...", (2, 3), [], ss.InputError, "more than one"),
        ("n", (2.0,), [], ss.InputError, "must be an int"),
        ("n", 2, [], ss.InputError, "tuple or a list"),
        ("n", (2,), "n < 0", ss.SymshapeError, "n < 0|n <= -1"),
        ("n", (2,), ["k < 9"], ss.InputError, "mentions 'k'"),
        ("n", (2,), ["n > 9"], ss.ContradictionError, "n=2"),
    ],
)
def test_a_refused_pattern_declares_nothing(spec, shape, assume, error, message):
    env = ss.ShapeEnv(duck_sizing=True)
    with pytest.raises(error, match=message):
        ShapePattern(env, {"x": spec}, {"x": shape}, assume)
    env.symbol("other", 2)
    assert (list(env.symbols), env.guards) == (["other"], [])


@pytest.mark.parametrize("shapes", [{}, None, {"x": (2, 3)}, {"x": (1.5,)}, {"x": (-1,)}])
def test_binding_refuses_other_shapes(shapes):
    pattern = ShapePattern(ss.ShapeEnv(), {"x": "n"}, {"x": (2,)})
    with pytest.raises(ss.SymshapeError):
        pattern.bind(shapes)
