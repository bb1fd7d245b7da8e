"""Tracing leaves the model alone, and the graph has the model's effects and gradients."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.utils.hooks import RemovableHandle

import symshape as ss
from tests.tracer.oracle import assert_matches

R = torch.randn


class Remembering(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.history, self.calls = nn.BatchNorm1d(2), [], 0

    def forward(self, x):
        self.calls += 1
        self.last = x
        self.history.append(x)
        return self.norm(x)


def test_the_model_is_unchanged_and_the_graph_updates_its_buffers():
    model = Remembering()
    twin, random_state = copy.deepcopy(model), torch.get_rng_state()
    trace = ss.trace(lambda x: model(x + torch.rand_like(x) * 0), (torch.ones(4, 2),))
    assert (model.calls, model.history, hasattr(model, "last")) == (0, [], False)
    assert torch.equal(torch.get_rng_state(), random_state)
    torch.testing.assert_close(model.state_dict(), twin.state_dict())
    x = R(6, 2)
    torch.testing.assert_close(trace(x), twin(x))
    torch.testing.assert_close(model.state_dict(), twin.state_dict())


def test_a_failed_trace_leaves_nothing_behind():
    model = Remembering()
    with pytest.raises(ss.ShapeError):
        ss.trace(model, (R(4, 3),))
    assert model.calls == 0
    assert not torch.compiler.is_compiling()
    assert type(torch.ones(1)) is torch.Tensor


def test_no_activation_is_allocated():
    huge = torch.zeros(1).expand(10**6, 10**6)
    assert str(ss.trace(lambda x: (x + 1) @ x, (huge,), shapes="n, n").output_shapes) == "(n, n)"


def test_state_that_is_rebound_is_followed():
    class Accumulator(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(()))

        def forward(self, x):
            self.total = self.total + x.sum()
            return self.total

    model = Accumulator()
    trace = ss.trace(model, (R(3),))
    assert [trace(torch.ones(n)).item() for n in (2, 3)] == [2, 5] == [2, model.total]


def test_a_change_to_an_argument_container_is_repeated():
    items = [x := R(3)]
    trace = ss.trace(lambda items: items.pop(), (items,))
    assert len(items) == 1
    assert (trace(items) is x, items) == (True, [])


def test_an_escaped_tensor_gives_a_clear_error():
    kept = []
    ss.trace(kept.append, (R(3),))
    with pytest.raises(ss.UnsupportedError, match="outside that trace"):
        kept[0].sin()


def test_a_constant_is_fresh_on_every_call():
    def model(x):
        return torch.tensor([1.0, 2.0]).add_(x)

    trace = ss.trace(model, (R(2),))
    for _ in range(2):
        assert_matches(trace, model, R(2))


def test_a_deep_copy_has_copies_of_the_attributes():
    def model(x):
        y = x + 1
        y.factors = [2]
        first, second = copy.deepcopy(x), copy.deepcopy(y)
        second.factors.append(3)
        return first * getattr(first, "scale", 1) + second * sum(second.factors + y.factors)

    x = R(3)
    x.scale = 5
    trace = ss.trace(model, (x,))
    torch.testing.assert_close(trace(x), model(x))
    assert not trace.accepts(R(3))


@pytest.mark.parametrize("outside", [R(3), R(7)[1::2]], ids=["dense", "strided"])
def test_a_real_tensor_can_be_deep_copied(outside):
    def model(x):
        duplicate = copy.deepcopy(outside)
        return duplicate.mul_(duplicate.scale) + x + outside

    outside.scale = 2
    for run in (ss.trace(model, (R(3),)), ss.jit(model)):
        outside.add_(1)
        torch.testing.assert_close(run(x := R(3)), model(x))


def test_in_place_changes_of_shape():
    def model(x):
        y = x + 1
        y.unsqueeze_(0).transpose_(0, 2)
        return y * y.shape[0]

    trace = ss.trace(model, (R(2, 3),), shapes="a, b")
    assert str(trace.output_shapes) == "(b, a, 1)"
    assert_matches(trace, model, R(4, 5))
    outside = R(3)
    with pytest.raises(ss.UnsupportedError, match="real tensor"):
        ss.trace(lambda: outside.unsqueeze_(0))
    assert outside.shape == (3,)


def test_gradients_match_and_respect_no_grad():
    layer = nn.Linear(3, 3)

    def model(x):
        with torch.no_grad():
            scale = layer(x).abs()
        return (layer(x) * scale).sum()

    trace, x = ss.trace(model, (R(2, 3),)), R(5, 3, requires_grad=True)
    ours, theirs = (torch.autograd.grad(f(x), (x, layer.weight)) for f in (trace, model))
    torch.testing.assert_close(ours, theirs)


def test_autocast_is_recorded_and_guarded():
    layer = nn.Linear(3, 3)

    def model(x):
        with torch.autocast("cpu", torch.bfloat16):
            y = torch.tensordot(layer(x).float(), layer.weight, 1)
        return y, layer(x)

    trace = ss.trace(model, (R(2, 3),), shapes="_, _")
    assert_matches(trace, model, R(2, 3))
    with torch.autocast("cpu", torch.bfloat16):
        assert not trace.accepts(R(2, 3))


def test_the_graph_shares_the_parameters():
    layer = nn.Linear(3, 3)
    trace = ss.trace(layer, (R(2, 3),))
    with torch.no_grad():
        layer.weight.mul_(2)
    assert_matches(trace, layer, R(4, 3))
    layer.double()
    assert not trace.accepts(R(4, 3))


class Stack(nn.Module):
    def __init__(self):
        super().__init__()
        norm = nn.BatchNorm1d(2, track_running_stats=False)
        self.layers = nn.ModuleDict({"linear": nn.Linear(2, 2), "norm": norm})
        self.shifts = nn.ParameterList([R(2)])
        self.handle = norm.register_forward_hook(lambda module, args, y: y**2)

    def forward(self, x):
        for layer in self.layers.values():
            x = layer(x)
        return sum(self.shifts, x)


def cube(module, args, y):
    return y**3


CHANGES = {
    "another hook": lambda m: (m.handle.remove(), m.layers.norm.register_forward_hook(cube)),
    "a new table of hooks": lambda m: setattr(m.layers.norm, "_forward_hooks", {}),
    "a global hook": lambda m: nn.modules.module.register_module_forward_hook(cube),
    "forward": lambda m: setattr(m.layers.linear, "forward", torch.sin),
    "class": lambda m: setattr(m.layers.linear, "__class__", nn.Identity),
    "order": lambda m: m.layers.update({"linear": m.layers.pop("linear")}),
    "one more parameter": lambda m: m.shifts.append(R(2)),
    "buffers that were None": lambda m: [
        setattr(m.layers.norm, name, torch.ones(2)) for name in ("running_mean", "running_var")
    ],
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_changed_model_is_traced_again(change, request):
    model, x = Stack().eval(), R(5, 2)
    fast = ss.jit(model)
    fast(x)
    if isinstance(handle := change(model), RemovableHandle):
        request.addfinalizer(handle.remove)
    for _ in range(2):
        torch.testing.assert_close(fast(x), model(x))
    assert fast.stats.traces == 2


def test_the_arguments_can_be_checked_apart_from_the_model():
    model = Stack().eval()
    trace = ss.trace(model, (R(5, 2),), shapes="n, 2", assume="n <= 8")
    calls = [R(3, 2), R(9, 2), R(3, 3), R(3, 2).double(), None]
    expected = [True, False, False, False, False]
    assert [trace.accepts(x) for x in calls] == expected
    model.layers.norm.train()
    assert [trace.accepts_arguments(x) for x in calls] == expected
    assert not any(map(trace.accepts, calls))


@pytest.mark.parametrize("kind", ["full_backward_hook", "full_backward_pre_hook"])
def test_a_later_backward_hook_is_not_skipped(kind, monkeypatch):
    monkeypatch.setattr(nn.modules.module, "_global_is_full_backward_hook", None)
    model, x = nn.Linear(2, 2), R(3, 2)
    fast = ss.jit(model)
    fast(x)
    for owner, name in ((model, "register_"), (nn.modules.module, "register_module_")):
        register = getattr(owner, name + kind)
        with register(print), pytest.raises(ss.UnsupportedError, match="backward hook"):
            fast(x)


def test_a_running_trace_is_no_change_to_another_model():
    x, accepted = R(3, 2), []
    trace = ss.trace(nn.Linear(2, 2), (x,))

    def ask_meanwhile(y):
        with ThreadPoolExecutor(1) as pool:
            accepted.append(pool.submit(trace.accepts, x).result())
        return y

    ss.trace(ask_meanwhile, (x,))
    assert accepted == [True]
