"""The example tracer, against NumPy running the same functions."""

import itertools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import symshape as ss
from examples.numpy_tracer import Trace, pool_pairs

WEIGHT = np.linspace(-1, 1, 24).reshape(4, 6)


def attention(x):
    n = x.shape[0]
    heads = (x @ WEIGHT).reshape(n, 2, -1).transpose(1, 0, 2)
    scores = np.exp(heads @ heads.transpose(0, 2, 1) / n**0.5)
    return (scores / scores.sum(-1).reshape(2, n, 1)) @ heads


def windows(x):
    return np.concatenate([1 - x[::-2, 1:], x[x.shape[0] // 2 :, :-1] * [1, 2, 3]], axis=0)


def branching(x):
    return WEIGHT.T @ x[:6].transpose() if x.shape[0] > 4 else x + x.shape[0]


def rows(count, width=4):
    return np.random.default_rng(count).normal(size=(count, width))


@pytest.mark.parametrize(
    ("function", "covered"),
    [
        (attention, range(1, 10)),
        (windows, range(1, 10)),
        (branching, range(5, 10)),
        (pool_pairs, range(1, 10, 2)),
    ],
)
def test_a_trace_matches_numpy_at_the_sizes_it_covers(function, covered):
    trace = Trace(function, x=("n, 4", rows(5)))
    for n in range(1, 10):
        if n in covered:
            expected = function(rows(n))
            np.testing.assert_array_equal(trace(x=rows(n)), expected)
            assert tuple(ss.evaluate(s, {"n": n}) for s in trace.output.shape) == expected.shape
        else:
            with pytest.raises(ss.GuardError, match=f"'n': {n}"):
                trace(x=rows(n))


def test_sizes_are_bound_across_arguments():
    trace = Trace(lambda x, y: x[::2] + y, x=("2*n - 1, d", rows(9)), y=("n, d", rows(5)))
    for i, j in itertools.product(range(1, 8), range(1, 5)):
        x, y = rows(i, 2), rows(j, 2)
        if i == 2 * j - 1:
            np.testing.assert_array_equal(trace(x=x, y=y), x[::2] + y)
        else:
            with pytest.raises(ss.ShapeError):
                trace(x=x, y=y)


@pytest.mark.parametrize(
    "function", [bool, np.sort, np.asarray, np.add.reduce, lambda x: x[0], lambda x: x != 0]
)
def test_what_has_no_rule_is_refused(function):
    with pytest.raises(ss.UnsupportedError):
        Trace(lambda x: function(x), x=("n, 4", rows(5)))


def test_the_example_runs_without_torch_or_sympy():
    program = (
        "import runpy, sys; sys.modules.update(torch=None, sympy=None, z3=None);"
        "runpy.run_path('examples/numpy_tracer.py', run_name='__main__')"
    )
    root = Path(__file__).parents[2]
    output = subprocess.check_output([sys.executable, "-c", program], cwd=root, text=True)
    assert output.endswith(f"{pool_pairs(np.arange(6).reshape(3, 2))}\n")
