"""What `jit` gives for a module can take that module's place."""

import copy
import inspect
import multiprocessing
import os
import pickle
import threading

import pytest
import torch
from torch import nn

import symshape as ss

R = torch.randn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.gain = nn.Linear(2, 2), 2

    @property
    def width(self):
        return self.layer.in_features

    def forward(self, x, shift=0):
        return self.layer(x) * self.gain + shift

    def twice(self, x):
        return self(self(x))


@ss.jit
def decorated(x):
    return x + 1


def test_it_has_the_attributes_and_methods_of_the_module():
    net, x = Net(), R(3, 2)
    fast = ss.jit(net).eval().double()
    assert all(isinstance(fast, kind) for kind in (ss.Jit, nn.Module, Net))
    assert (fast.width, net.training, list(fast.state_dict())) == (2, False, list(net.state_dict()))
    assert list(inspect.signature(fast.forward).parameters) == ["x", "shift"]
    fast.gain = 3
    torch.testing.assert_close(fast.twice(x.double()), net.twice(x.double()))
    assert net.gain == 3 and isinstance(fast, ss.Jit)
    assert not hasattr(fast, "nothing")


def test_it_is_a_submodule():
    parent, x = nn.Sequential(Net(), nn.Sequential(nn.ReLU(), Net())), R(3, 2)
    twin = copy.deepcopy(parent)
    parent[0], parent[1] = ss.jit(parent[0]), ss.jit(parent[1])
    parent.load_state_dict(twin.state_dict())
    assert (len(parent[1]), parent[1][1].gain) == (2, 2)
    for model in (parent, twin):
        model(x).sum().backward()
    torch.testing.assert_close(*[[p.grad for p in m.parameters()] for m in (parent, twin)])
    outer = ss.jit(parent)
    outer(x)
    parent[0].gain = twin[0].gain = 5
    torch.testing.assert_close(outer(x), twin(x))
    assert ss.trace(parent, (x,)).module_calls[0].path == "0.layer"


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_copy_has_a_module_of_its_own(clone):
    fast, patched, x = ss.jit(Net(), shapes={"x": "n, 2"}), Net(), R(3, 2)
    patched.forward = ss.jit(patched.forward)
    for model in (fast, patched):
        expected, other = model(x), clone(model)
        other.gain = 4
        torch.testing.assert_close((model(x), other(x)), (expected, 2 * expected))
    assert isinstance(clone(fast), ss.Jit)
    assert clone(decorated) is decorated


@pytest.mark.parametrize("backend", ["eager", "inductor"])
def test_it_works_under_torch_func(backend):
    def gradients(model):
        def loss(weights, row):
            return torch.func.functional_call(model, weights, (row,)).square().sum()

        return torch.func.vmap(torch.func.grad(loss), (None, 0))(dict(model.named_parameters()), x)

    net, x = Net(), R(3, 2)
    torch.testing.assert_close(gradients(ss.jit(net, backend=backend)), gradients(net))


def test_other_weights_for_each_call_cost_two_traces():
    net, x = Net(), R(3, 2)
    fast = ss.jit(net)
    for _ in range(5):
        weights = {"layer.weight": R(2, 2)}
        results = [torch.func.functional_call(model, weights, (x,)) for model in (fast, net)]
        torch.testing.assert_close(*results)
    assert fast.stats.traces == 2


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_that_is_forked_during_a_trace_can_trace():
    inside, go, parent = threading.Event(), threading.Event(), os.getpid()

    @ss.jit
    def waiting(x):
        if os.getpid() == parent:
            inside.set(), go.wait(30)
        return x + 1

    worker = threading.Thread(target=waiting, args=(R(2),))
    worker.start(), inside.wait()
    child = multiprocessing.get_context("fork").Process(target=waiting, args=(R(2),))
    child.start(), go.set(), worker.join(), child.join(30), child.kill()
    assert child.exitcode == 0


OUTER_TOOLS = {
    "compile": lambda model, x: torch.compile(model, backend="eager"),
    "export": lambda model, x: torch.export.export(model, (x,)).module(),
}
if hasattr(torch.jit, "trace"):  # the newest torch has none
    OUTER_TOOLS["script"] = torch.jit.trace


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("tool", OUTER_TOOLS)
def test_it_is_a_submodule_to_the_tracers_of_torch(tool):
    inner, x, other = nn.Linear(4, 4), torch.randn(3, 4), torch.randn(3, 4)
    outer = OUTER_TOOLS[tool](nn.Sequential(ss.jit(inner), nn.ReLU()), x)
    torch.testing.assert_close(outer(other), inner(other).relu())


def test_a_module_that_was_compiled_in_place_is_traced_as_written():
    model, x = nn.Sequential(nn.Linear(4, 4)), torch.randn(3, 4)
    expected = model(x)
    model[0].compile(backend="eager")
    trace = ss.trace(model, (x,))
    assert [call.path for call in trace.module_calls] == ["0", ""]
    torch.testing.assert_close(trace(x), expected)


def test_methods_see_the_class_of_the_module():
    class Counted(nn.Linear):
        count = 0

        def bump(self):
            type(self).count += 1

    inner = Counted(2, 2)
    fast, seen = ss.jit(inner), []
    fast.bump()
    nn.Sequential(fast).apply(lambda module: seen.append(type(module)))
    assert (Counted.count, seen) == (1, [Counted, nn.Sequential])
