"""A run that only looks at a weight, or for an attribute, is guarded against what it saw."""

import copy
import types

import pytest
import torch
from torch import nn

import symshape as ss


class Scaling(nn.Module):
    def __init__(self, held, read):
        super().__init__()
        self.held, self.read = held, read

    def forward(self, x):
        return x * self.read(self.held, x)


class Marked(torch.Tensor):
    pass


def assert_follows(model, change):
    x, rows = torch.ones(1, 2), [torch.ones(2), torch.ones(3)]
    batch = ss.nested.nested_tensor(rows)
    fast, trace, unpadded = ss.jit(model), ss.trace(model, (x,)), ss.unpadded(model)
    before = model(x)
    for _ in range(2):
        torch.testing.assert_close([fast(x), trace(x)], [before, before])
        unpadded(batch)
    assert (fast.stats.traces, unpadded.stats.looped_rows) == (1, 0)
    change(model.held)
    after = model(x)
    assert after.dtype != before.dtype or not torch.equal(after, before)
    assert not trace.accepts(x)
    torch.testing.assert_close(fast(x), after)
    torch.testing.assert_close(unpadded(batch).unbind(), [model(row[None])[0] for row in rows])
    return fast.stats.retraces[0]


def rebind(make):
    return lambda w: setattr(w, "data", make(w.data))


def fits(w, x):
    try:
        torch.ones(2) @ w
    except RuntimeError:
        return 2
    return 1


def freeze(w):
    w.requires_grad_(False)


TRANSPOSE, WIDEN = rebind(torch.t), rebind(torch.Tensor.double)
QUESTIONS = {
    "requires_grad": (lambda w, x: 1 + w.requires_grad, freeze),
    "grad_fn": (lambda w, x: 1 + (w.grad_fn is None and w.requires_grad), freeze),
    "len": (lambda w, x: len(w), TRANSPOSE),
    "shape": (lambda w, x: w.shape[0], TRANSPOSE),
    "size": (lambda w, x: w.size(dim=1), TRANSPOSE),
    "a size that goes": (lambda w, x: w.size(1) if w.ndim > 1 else 7, rebind(torch.flatten)),
    "function": (lambda w, x: torch.numel(w), rebind(torch.diag)),
    "dtype": (lambda w, x: w.dtype.itemsize, WIDEN),
    "text": (lambda w, x: len(w.type()), WIDEN),
    "to": (lambda w, x: x.to(w), WIDEN),
    "type_as": (lambda w, x: x.type_as(other=w), WIDEN),
    "result_type": (lambda w, x: torch.result_type(x, w).itemsize, WIDEN),
    "caught error": (fits, TRANSPOSE),
    "stride": (lambda w, x: w.stride(0) + w.sum(), rebind(lambda w: w.T.contiguous().T)),
    "contiguity": (lambda w, x: w.is_contiguous() + w.sum(), rebind(lambda w: w.T.contiguous().T)),
    "offset": (lambda w, x: w.storage_offset(), rebind(lambda w: w.repeat(2, 1)[2:])),
}


@pytest.mark.parametrize(("read", "change"), QUESTIONS.values(), ids=QUESTIONS)
def test_a_question_about_a_weight_is_asked_again(read, change):
    model = Scaling(nn.Parameter(torch.ones(2, 3)), read)
    assert assert_follows(model, change).startswith("held has changed its ")


def test_the_dtype_of_the_first_parameter_is_guarded():
    model = Scaling(nn.Linear(2, 2), lambda layer, x: next(layer.parameters()).element_size())
    reason = assert_follows(model, nn.Module.double)
    assert reason == "held.weight has changed its element_size since tracing"


def test_weights_that_come_to_share_memory_are_noticed():
    model = Scaling([torch.ones(2), torch.ones(2)], lambda w, x: w[0].data_ptr() == w[1].data_ptr())
    assert_follows(model, lambda w: w[0].set_(w[1]))


def test_a_question_about_a_tensor_subclass_is_asked_again():
    model = Scaling(torch.ones(2).as_subclass(Marked), lambda w, x: 1 + w.requires_grad)
    assert_follows(model, torch.Tensor.requires_grad_)


def test_what_was_not_asked_may_change():
    model, x = Scaling(nn.Parameter(torch.ones(2, 3)), lambda w, x: len(w)), torch.ones(2)
    trace = ss.trace(model, (x,))
    model.held.requires_grad_(False).data = torch.zeros(2, 5, dtype=torch.float64)
    torch.testing.assert_close(trace(x), model(x))


def test_a_copy_of_a_trace_asks_the_copy_of_the_weight():
    model, x = Scaling(nn.Parameter(torch.ones(2, 3)), lambda w, x: len(w)), torch.ones(2)
    trace = ss.trace(model, (x,))
    other_model, other_trace = copy.deepcopy((model, trace))
    assert other_trace.accepts(x)
    TRANSPOSE(other_model.held)
    assert (trace.accepts(x), other_trace.accepts(x)) == (True, False)


def caught(owner, x):
    try:
        return owner.gain
    except AttributeError:
        return 1


def installed_module():
    module = types.ModuleType("package")
    module.__file__ = "site-packages/package.py"
    return module


OWNERS = {
    "module": nn.Identity,
    "Python module": lambda: types.ModuleType("settings"),
    "class": lambda: type("Settings", (), {}),
    "tensor": lambda: torch.ones(1),
    "installed module": installed_module,
    "function": lambda: lambda: None,
}
LOOK_UPS = {
    "getattr": lambda owner, x: getattr(owner, "gain", 1),
    "hasattr": lambda owner, x: 1 + hasattr(owner, "gain"),
    "worked out": lambda owner, x: getattr(owner, "GAIN".lower(), 1),
}


@pytest.mark.parametrize("read", LOOK_UPS.values(), ids=LOOK_UPS)
@pytest.mark.parametrize("make", OWNERS.values(), ids=OWNERS)
def test_an_attribute_that_was_sought_may_not_come_or_go(make, read):
    model = Scaling(make(), read)
    assert_follows(model, lambda owner: setattr(owner, "gain", 3))
    assert_follows(model, lambda owner: delattr(owner, "gain"))


@pytest.mark.parametrize("kind", ["module", "Python module", "class", "tensor"])
def test_an_attribute_whose_error_was_caught_may_not_come(kind):
    model = Scaling(OWNERS[kind](), caught)
    trace = ss.trace(model, (torch.ones(2),))
    model.held.unrelated = 5
    assert trace.accepts(torch.ones(2))
    assert_follows(model, lambda owner: setattr(owner, "gain", 3))


def test_a_subclass_may_not_come_to_hide_what_it_inherited():
    derived = type("Derived", (type("Base", (), {"gain": 2}),), {})
    assert_follows(Scaling(derived, caught), lambda cls: setattr(cls, "gain", 3))


def test_getattr_finds_the_functions_that_a_trace_watches():
    name = "is_grad_enabled"
    fast, x = ss.jit(lambda x: x + getattr(torch, name)()), torch.ones(2)
    for enabled in (True, False):
        with torch.set_grad_enabled(enabled):
            torch.testing.assert_close(fast(x), x + enabled)
