"""One graph for both sides of a branch, against eager."""

from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import symshape as ss
from symshape.tracer import runtime
from tests.tracer.verifier import verify_run

LINEAR = nn.Linear(1, 1)


def vector(n):
    return torch.linspace(-1, 2, n)


def merged(model, n=4):
    return ss.trace(model, vector(n), shapes="n", merge_branches=True)


def padded(x):
    return F.pad(x, (0, 1)) if len(x) % 2 else x


def windows(x):
    extra = -len(x) % 3
    y = (F.pad(x, (0, extra)) if extra else x).view(-1, 3).cumsum(1).flatten()
    return y[: len(x)].contiguous() if extra else y


def writes_after_a_pad(x):
    y = x * 1
    padded(y)[:1].add_(1)
    return y


def falls_back(x):
    try:
        return x.view(-1, 3).sum(1)
    except RuntimeError:
        return x.sin()


STRAIGHT = {
    "pad": lambda x: padded(x) * 2,
    "pad and crop": windows,
    "scalar": lambda x: x * (2 if len(x) > 4 else 3),
    "broadcast": lambda x: x[:, None] + x[: len(x) // 2 + 1],
    "resize": lambda x: F.interpolate(
        x[None, None], **({"size": 5} if len(x) % 2 else {"scale_factor": 2})
    ),
}
CONDITIONAL = {
    "operators": lambda x: x.sin() if len(x) > 4 else x.cos().exp(),
    "weights": lambda x: LINEAR(x[:, None]).relu_()[:, 0] if len(x) % 3 else x * 2,
    "parts": lambda x: x.sort()[0] if len(x) > 4 else x.split([1, len(x) - 1])[0] * 1,
    "the argument or a copy": padded,
    "a divisor that may be 0": lambda x: x * (12 // (len(x) - 3)) if len(x) != 3 else x + 1,
    "random": lambda x: (x + torch.rand(()) if len(x) > 4 else x) * torch.rand(()),
    "an int": lambda x: (x, 1 if len(x) > 4 else 2, -x if len(x) == 2 else x),
    "a literal": lambda x: x * torch.tensor(2.0) if len(x) > 4 else x + 1,
    "an offset": lambda x: (y := x[1:] if len(x) > 4 else x[:]) * y.storage_offset(),
    "except": falls_back,
    "a write": writes_after_a_pad,
}
ALL = STRAIGHT | CONDITIONAL


def seen_by_a_caller(model, n):
    torch.manual_seed(0)
    result = model(x := vector(n).requires_grad_())
    first = result[0] if type(result) is tuple else result
    return result, first is x, torch.autograd.grad(first.square().sum(), x), torch.rand(())


@pytest.mark.parametrize("example", [1, 6])
@pytest.mark.parametrize("name", ALL)
def test_one_trace_serves_every_size_and_survives_saving(name, example, tmp_path):
    trace = merged(ALL[name], example)
    trace.save(tmp_path / "merged.trace")
    loaded, fast = ss.load(tmp_path / "merged.trace"), ss.jit(ALL[name], merge_branches=True)
    assert not trace.env.guards
    for n in range(1, 10):
        for ours in (trace, loaded, fast):
            torch.testing.assert_close(seen_by_a_caller(ours, n), seen_by_a_caller(ALL[name], n))
        verify_run(loaded.graph, vector(n))
    targets = {node.target for node in trace.graph.graph.nodes}
    assert targets.isdisjoint((runtime.when, runtime.choose)) is (name in STRAIGHT)
    assert fast.stats.traces == 1 and bool(fast.stats.fallbacks) is (name == "a write")


def test_inductor_compiles_it(tmp_path):
    def model(x):
        return CONDITIONAL["weights"](windows(x * (len(x) if len(x) > 4 else 2))) + 1

    fast = ss.jit(
        model, backend="inductor", merge_branches=True, cache_dir=tmp_path, strict_cache=True
    )
    with torch.no_grad():
        for n in (7, 9, 4):
            torch.testing.assert_close(fast(vector(n)), model(vector(n)))
    assert fast.stats.traces == 1 and fast.stats.compiles and not fast.stats.fallbacks


class Flagging(nn.Module):
    is_long = False

    def forward(self, x):
        if len(x) > 5:
            self.is_long = True
        return x + 1


class Doubling(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x * 2)
    backward = staticmethod(lambda ctx, gradient: gradient)


APART = {
    "differ in structure": lambda x: (x, x) if len(x) > 5 else x,
    "different values in is_long": Flagging(),
    "depends on data": lambda x: x[x > 0] if len(x) > 5 else x + 1,
    "cannot be traced": lambda x: x.numpy() if len(x) > 5 else x + 1,
    "in place": lambda x: (x + 1).unsqueeze_(0)[0] if len(x) > 5 else x + 1,
    "custom autograd": lambda x: Doubling.apply(x * LINEAR.bias) if len(x) > 5 else x * LINEAR.bias,
}


@pytest.mark.parametrize("reason", APART)
def test_a_branch_that_stays_says_why(reason, tmp_path):
    trace = merged(APART[reason])
    assert [(str(guard.condition), guard.kind) for guard in trace.env.guards] == [
        ("n <= 5", "branch")
    ]
    assert trace.env.guards[0].location.filename == __file__
    trace.save(tmp_path / "apart.trace")
    for report in (trace.explain(), ss.load(tmp_path / "apart.trace").explain()):
        assert reason in str(report) and reason in report._repr_html_()
    with pytest.raises(ss.GuardError, match=f"not merged, since .*{reason}"):
        trace(vector(6))


def test_what_raises_is_one_requirement():
    trace = merged(lambda x: F.avg_pool1d(padded(x)[None], 6), 8)
    assert [(str(guard.condition), guard.kind) for guard in trace.env.guards] == [
        ("n >= 5", "requirement")
    ]


def test_the_shapes_of_modules_hold_on_every_path():
    inner = nn.Identity()
    trace = merged(lambda x: inner(padded(x)) + 1)
    (((size,),),) = [call.shapes for call in trace.module_calls]
    assert [ss.evaluate(size, {"n": n}) for n in (3, 4, 5)] == [4, 4, 6]


def test_strides_do_not_keep_what_one_path_knew():
    def model(x):
        return x.t()[0] if x.shape[1] == 4 else x.t()[0] + 1

    trace = ss.trace(model, torch.ones(3, 4), shapes="h, w", merge_branches=True)
    assert verify_run(trace.graph, torch.ones(2, 5))[0].shape == (2,)


def test_a_result_that_may_be_the_written_argument_is_that_argument():
    def model(x):
        x.add_(1)
        return x * 2 if len(x) > 4 else x[:]

    x = vector(3)
    assert ss.jit(model, merge_branches=True)(x).data_ptr() == x.data_ptr()


def test_the_stored_sample_loads():
    trace = ss.load(Path(__file__).parents[2] / "data" / "merged_trace_v2.zip")
    assert trace(torch.ones(3)).tolist() == [2, 2, 2, 0]
    assert trace(torch.ones(5)).tolist() == [0, 1, 1, 1, 1, 1]
    with pytest.raises(ss.GuardError, match="not merged, since the results differ"):
        trace(torch.ones(20))
