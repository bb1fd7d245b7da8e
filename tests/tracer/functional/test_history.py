"""`requires_grad`, gradients and deep copies follow eager where a graph has to work for that."""

import copy

import pytest
import torch

import symshape as ss
from tests.tracer.oracle import assert_acts_alike

no_grad = torch.no_grad()


def view_then_track(x):
    base = x.detach() * 1
    view = base[0]
    base.requires_grad_()
    return x * view.requires_grad


def track_a_view(x):
    base = x.detach() * 1
    base[0].requires_grad_()
    return x * base.requires_grad


def write_to_a_copy(x):
    source = x.detach()[1:, 1:]
    copied = copy.deepcopy(source).add_(1)
    return source + copied.storage_offset() * copied.stride(0), copied


PROGRAMS = {
    "view": lambda x: no_grad(lambda: x[0])(),
    "view of a view": lambda x: no_grad(lambda: x[1:].t())() * 2,
    "view in inference mode": lambda x: torch.inference_mode()(lambda: x[0])(),
    "parts": lambda x: [part + 1 for part in no_grad(lambda: x.chunk(2))()],
    "view or copy": lambda x: no_grad(lambda: x[:, :4].reshape(-1))() * 2,
    "itself or a copy": lambda x: no_grad(lambda: x[:, :4].contiguous())() * x[:, :4],
    "contiguous": lambda x: no_grad(x.contiguous)() * x,
    "detached": lambda x: no_grad(lambda: x.detach()[0])(),
    "type_as": lambda x: x * x.long().type_as(x).requires_grad,
    "reshape_as": lambda x: x * x.detach().t().reshape_as(x).requires_grad,
    "view as a dtype": lambda x: x * x.view(torch.float16).requires_grad,
    "view, then track": view_then_track,
    "track a view": track_a_view,
    "deep copy": copy.deepcopy,
    "deep copy of a view": lambda x: copy.deepcopy(x.detach()[1:, 1:]),
    "write to a deep copy": write_to_a_copy,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_acts_as_eager_does(name, tmp_path):
    program = PROGRAMS[name]
    fast = ss.jit(program, shapes="3, n")
    for grad in (False, True):
        trace = ss.trace(program, (torch.randn(3, 4, requires_grad=grad),), shapes="3, n")
        trace.save(tmp_path / "trace")
        for ours in (trace, ss.load(tmp_path / "trace"), fast):
            for n in (4, 6):
                assert_acts_alike(ours, program, lambda new, n=n, g=grad: (new(3, n, grad=g),))


def test_views_that_stay_under_no_grad_cost_nothing():
    fast = ss.jit(no_grad(lambda x: (x.t().contiguous()[0] * 2).view(-1, 1)))
    for grad in (False, True):
        assert not fast(torch.randn(3, 4, requires_grad=grad)).requires_grad
    assert (fast.stats.traces, fast.stats.fallbacks) == (1, [])


def test_a_deep_copy_of_a_whole_tensor_has_a_pure_graph():
    fast = ss.jit(copy.deepcopy)
    assert fast(torch.randn(4)).storage_offset() == 0
    assert fast.stats.fallbacks == []
    assert fast(torch.randn(6)[2:]).storage_offset() == 2


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (lambda x: no_grad(x.t().flatten)().requires_grad, "whether reshape or contiguous copied"),
        (lambda x: (no_grad(x.t().flatten)() * 2).requires_grad, "whether reshape"),
        (lambda x: copy.deepcopy([x, x.detach()[0]]), "may share memory"),
    ],
)
def test_what_a_graph_cannot_repeat_is_refused(program, message):
    with pytest.raises(ss.UnsupportedError, match=message):
        ss.trace(program, (torch.randn(3, 4, requires_grad=True),))
