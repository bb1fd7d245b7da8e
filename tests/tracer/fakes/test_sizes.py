"""Common idioms keep a size symbolic, and where one cannot, the report says what to write."""

import functools
import json

import einops
import numpy as np
import pytest
import torch
from einops.layers.torch import Rearrange
from torch import nn

import symshape as ss
from tests.tracer.oracle import assert_matches, guards

R = torch.randn


@functools.lru_cache
def positions(n):
    return torch.arange(n)


CHAINED = """
def chained(x):
    k = (x > 9).sum().item()
    assert 0 <= k < 4
    return x[:, k]
"""

SYMBOLIC = {
    "rearrange": lambda x: einops.rearrange(x, "a b (h d) -> a h b d", h=2),
    "reduce": lambda x: einops.reduce(x, "a b c -> b", "mean"),
    "repeat": lambda x: einops.repeat(x, "a b c -> (a k) b c", k=x.shape[1]),
    "layer": nn.Sequential(Rearrange("a b c -> (a b) c")),
    "len": lambda x: x.view(len(x), -1) * sum(map(len, [x, x[0], "ab"])),
    "min": lambda x: x[: min(x.shape[:2])] * max(x.shape[0], 3, x.shape[1]),
    "generator": lambda x: x * max(n + 1 for n in x.shape),
    "lru_cache": lambda x: x + positions(x.shape[1])[:, None],
    "np.prod": lambda x: x.view(np.prod(x.shape[:2]), 4),
    "constant": lambda x: x * 2 ** float(torch.tensor(0.13).log2().round()),
    "size in a tensor": lambda x: x[: (torch.arange(len(x)) + 1).max().item()],
}


@pytest.mark.parametrize("function", SYMBOLIC.values(), ids=SYMBOLIC)
def test_it_adds_no_guard(function):
    trace = ss.trace(function, (R(3, 5, 4),), shapes="a, b, 4")
    assert guards(trace) == []
    for shape in ((3, 5, 4), (7, 2, 4), (1, 1, 4)):
        assert_matches(trace, function, R(shape))


def test_each_link_of_a_chained_assert_is_a_fact():
    exec(CHAINED, scope := {})  # pytest would rewrite the statement
    chained = scope["chained"]
    trace = ss.trace(chained, (R(3, 4),), shapes="n, 4")
    assert_matches(trace, chained, R(5, 4))


ON_A_SIZE = {
    "dtype of sqrt": lambda n: torch.tensor([1 / np.sqrt(n)]),
    "class": lambda n: [isinstance(v, np.generic) for v in (np.sqrt(n) * 2, np.sqrt(n).item(), n)],
    "result": lambda n: type(np.ceil(n / 2)) is not float and np.log2(n),
    "astype": lambda n: np.ceil(n / 2).astype(int),
    "round": lambda n: np.round(n / 2),
    "pad": lambda n: np.pad([1], (0, n)).size,
    "array": lambda n: torch.from_numpy(np.array([n, 2]) * np.arange(n).sum()),
    "invert": lambda n: bool(~(np.sqrt(n) > 2)),
    "list": lambda n: [1, 2][n > 4],
    "pow": lambda n: pow(n, 2, 7),
    "json": lambda n: len(json.dumps([n])),
    "bit_count": lambda n: n.bit_count() + n.bit_length(),
    "key": lambda n: {4: 1, 5: 2}.get(n, 3),
    "min with a float": lambda n: torch.tensor(min(n, 4.5)),
    "min with a key": lambda n: min([n, 5], key=lambda size: -size),
}


@pytest.mark.parametrize("function", ON_A_SIZE.values(), ids=ON_A_SIZE)
def test_it_gives_what_it_gives_for_an_int(function):
    fast = ss.jit(lambda x: function(x.shape[0]))
    for n in (4, 5, 7):
        ours, theirs = fast(R(n)), function(n)
        assert type(ours) is type(theirs)
        torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize(
    ("function", "advice"),
    [(int, "sym_int"), (range, "torch.arange"), (float, "sym_float"), (hash, "lru_cache")],
)
def test_the_report_says_what_to_write_instead(function, advice):
    env = ss.trace(lambda x: (function(x.shape[0]), x)[1], (R(3),), shapes="n").env
    report = ss.ShapeEnv.from_json(env.to_json()).explain()
    assert advice in str(report)
    assert advice in report._repr_html_()
