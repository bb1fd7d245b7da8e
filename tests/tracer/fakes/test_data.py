"""Sizes and numbers that depend on the values in a tensor."""

import inspect

import pytest
import torch

import symshape as ss
from tests.tracer.oracle import assert_matches

PROGRAMS = {
    "mask": lambda x: x[x > 2] * 2,
    "nonzero": lambda x: torch.ones(x.nonzero().shape[0] + 1),
    "where": lambda x: torch.where(x > 2)[0].flip(0),
    "item": lambda x: torch.arange(x.max().item()),
    "float item": lambda x: x * x.float().mean().item(),
    "tolist": lambda x: torch.zeros(x[:2].tolist()),
    "unique": lambda x: torch.unique(x, return_counts=True),
    "repeat": lambda x: x.repeat_interleave(x),
    "slice": lambda x: x[: x[0].item()],
    "split": lambda x: torch.ones(x[:2].sum().item()).split(x[:2].tolist()),
    "index by data": lambda x: (x[x[0] % 2], x[x.argmax().item()], x[None, : (x > 2).sum()]),
    "equal": lambda x: x + torch.equal(x, x.flip(0)) + x.allclose(x * 0, atol=1),
    "nonzero into": lambda x: torch.nonzero(x, out=x.new_empty(0)) * 2,
    "split by a tensor": lambda x: x.tensor_split(x[:1]),
    "twice": lambda x: torch.cat([x[x > 1], x[x > 3]]),
    "masked write": lambda x: x.index_put_((x > 2,), x[0].clone()),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_one_trace_serves_other_data(name):
    trace = ss.trace(PROGRAMS[name], (torch.tensor([1, 4, 2]),))
    fast = ss.jit(PROGRAMS[name])
    for values in ([0, 0], [5, 1, 3, 3, 0], [2, 7, 7]):
        for run in (trace, fast):
            assert_matches(run, PROGRAMS[name], torch.tensor(values))
    assert (fast.stats.traces, fast.stats.fallbacks) == (1, [])


def test_a_branch_on_data_says_how_to_settle_it():
    def model(x):
        kept = x[x > 0]
        return kept if kept.shape[0] > 2 else x

    with pytest.raises(ss.DataDependentError) as caught:
        ss.trace(model, (torch.randn(5),))
    assert f"{__file__}:{inspect.getsourcelines(model)[1] + 1}" in str(caught.value)
    assert "torch._check(u0 >= 3)" in str(caught.value)


def test_a_check_becomes_a_runtime_assert():
    def model(x):
        kept = x[x > 0]
        torch._check(kept.shape[0] > 2)
        return kept if kept.shape[0] > 1 else x

    trace = ss.trace(model, (torch.randn(5),))
    assert [str(check.condition) for check in trace.env.runtime_asserts] == ["u0 >= 3"]
    assert_matches(trace, model, torch.ones(4))
    with pytest.raises(ss.GuardError, match="u0 >= 3"):
        trace(-torch.ones(4))


def asserting(test):
    """pytest rewrites the asserts of this file into other code."""
    exec(f"def model(x):\n  assert {test}, 'no'\n  return x + 1", scope := {})
    return scope["model"]


@pytest.mark.parametrize(
    "test", ["x.max().item() < x.shape[0]", "(x < 3).all()", "not x[0] > 5 and x[1] < 9"]
)
def test_an_assert_on_data_becomes_a_runtime_assert(test):
    trace = ss.trace(asserting(test), (torch.tensor([0, 1]),))
    assert trace(torch.tensor([2, 1, 0])).tolist() == [3, 2, 1]
    with pytest.raises(ss.GuardError, match="does not cover this data"):
        trace(torch.tensor([7, 1]))


def test_an_assert_with_a_way_out_is_a_branch():
    with pytest.raises(ss.DataDependentError):
        ss.trace(asserting("x[0] > 0 or x[1] > 0"), (torch.tensor([0, 1]),))


def test_catching_a_refusal_does_not_hide_it():
    def model(x):
        try:
            return x if x.sum() > 0 else -x
        except RuntimeError:
            return x * 0

    with pytest.raises(ss.DataDependentError, match="caught"):
        ss.trace(model, (torch.ones(3),))


def test_values_cannot_leave_torch():
    with pytest.raises(ss.UnsupportedError, match="numpy"):
        ss.trace(lambda x: x.numpy(), (torch.ones(3),))


def test_bincount_of_no_items_ignores_the_weights():
    fast = ss.jit(lambda x: torch.bincount(x[2:].long(), x[2:]).dtype, shapes="n")
    assert [fast(torch.ones(n)) for n in (3, 2)] == [torch.float32, torch.int64]
