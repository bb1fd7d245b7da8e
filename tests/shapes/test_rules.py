"""The rules for array operations, against NumPy, torch and Python's own slices."""

import numpy as np
import pytest
import torch

import symshape as ss
from tests.shapes.oracle import check_rule

SIZES = range(4)


def test_broadcast():
    check_rule(
        lambda a, b, c, d: ss.shapes.broadcast((a, b), (c,), (2, 1, d), ()),
        lambda a, b, c, d: np.broadcast_shapes((a, b), (c,), (2, 1, d), ()),
        *[SIZES] * 4,
    )


def test_expand():
    check_rule(
        lambda a, b, c, d: ss.shapes.expand((a, b), (2, c, d)),
        lambda a, b, c, d: torch.empty(a, b).expand(2, c, d).shape,
        *[SIZES] * 2,
        *[range(-1, 4)] * 2,
    )


@pytest.mark.parametrize(
    "target",
    [lambda a, c, d: (c, d), lambda a, c, d: (c, -1, d), lambda a, c, d: (a, c, 2, d)],
    ids=["free", "inferred", "shared size"],
)
def test_reshape(target):
    check_rule(
        lambda a, b, c, d: ss.shapes.reshape((a, 2, b), target(a, c, d)),
        lambda a, b, c, d: np.empty((a, 2, b)).reshape(target(a, c, d)).shape,
        *[SIZES] * 2,
        *[range(-1, 5)] * 2,
    )


@pytest.mark.parametrize(
    "ends",
    [lambda i, j: (i, j), lambda i, j: (i, None), lambda i, j: (None, j)],
    ids=["both ends", "start", "stop"],
)
def test_slice(ends):
    def python(size, i, j, step):
        picked = range(size)[slice(*ends(i, j), step)]
        return picked.start, len(picked)

    check_rule(
        lambda size, i, j, step: ss.shapes.slice_extent(size, *ends(i, j), step),
        python,
        SIZES,
        *[range(-4, 5)] * 2,
        range(-2, 3),
    )


@pytest.mark.parametrize("dim", [0, 1, -1])
def test_concatenate(dim):
    check_rule(
        lambda a, b, c, d: ss.shapes.concatenate([(a, b), (c, d), (c, b)], dim),
        lambda a, b, c, d: np.concatenate([*map(np.empty, [(a, b), (c, d), (c, b)])], dim).shape,
        *[SIZES] * 4,
    )


@pytest.mark.parametrize(
    "operands",
    [
        lambda a, b, c, d: ((b,), (c,)),
        lambda a, b, c, d: ((a, b), (c,)),
        lambda a, b, c, d: ((b,), (a, c, d)),
        lambda a, b, c, d: ((a, 5, b), (2, d, c, 7)),
    ],
    ids=["vectors", "matrix by vector", "vector by batch", "batches"],
)
def test_matmul(operands):
    check_rule(
        lambda *sizes: ss.shapes.matmul(*operands(*sizes)),
        lambda *sizes: np.matmul(*map(np.zeros, operands(*sizes))).shape,
        *[SIZES] * 4,
    )


def test_everyday_rules_need_no_guard():
    env = ss.ShapeEnv()
    b, s, h = (env.symbol(name, 4, min=1) for name in "bsh")
    heads = ss.shapes.reshape((b, s, 64 * h), (b, s, h, -1))
    scores = ss.shapes.matmul((b, h, s, 64), (b, h, 64, s))
    masked = ss.shapes.broadcast(scores, (b, 1, 1, s))
    assert str((heads, masked)) == "((b, s, h, 64), (b, h, s, s))"
    assert str(ss.shapes.slice_extent(s, None, -1)) == "(0, s - 1)"
    assert not env.guards


def test_numpy_integers_do_not_overflow():
    assert ss.shapes.reshape((np.int32(2**20), np.int32(2**20)), [-1]) == (2**40,)


@pytest.mark.parametrize(
    ("rule", "arguments", "error", "message"),
    [
        ("broadcast", [3, (3,)], ss.InputError, "tuple or a list"),
        ("broadcast", [(2.0,), (2,)], ss.InputError, "must be an int, got float"),
        ("broadcast", [(-2,), (1,)], ss.ShapeError, "negative size"),
        ("broadcast", [(2,), (3,)], ss.ShapeError, "2 and 3 differ"),
        ("reshape", [(4,), "b, s"], ss.InputError, "the target"),
        ("reshape", [(4,), (-1, -1)], ss.ShapeError, "only one size may be -1"),
        ("reshape", [(4,), (-2, -2)], ss.ShapeError, "cannot reshape"),
        ("expand", [(2, 3), (3,)], ss.ShapeError, "cannot expand"),
        ("expand", [(1,), (-2,)], ss.ShapeError, "cannot expand"),
        ("slice_extent", [5, 0.5], ss.InputError, "end of a slice"),
        ("concatenate", [[]], ss.ShapeError, "cannot concatenate"),
        ("concatenate", [[(2,), (2, 2)]], ss.ShapeError, "ranks differ"),
        ("concatenate", [[(2,)], 1], ss.ShapeError, "out of range"),
        ("matmul", [(), (2,)], ss.ShapeError, "cannot multiply"),
        ("matmul", [(2, None), (2,)], ss.InputError, "NoneType"),
        ("pooling", [(1, 8), 2], ss.InputError, "the kernel"),
        ("convolution", [(1, 8), (1, 1, 3), (1, 1)], ss.ShapeError, "one value, or one for each"),
        ("convolution", [(1, 8), (1, 1, 3), 1, "full"], ss.InputError, "'full'"),
    ],
)
def test_bad_arguments(rule, arguments, error, message):
    with pytest.raises(error, match=message):
        getattr(ss.shapes, rule)(*arguments)
