"""Whatever Python state a run read is guarded, and a retrace names it."""

import argparse
import collections
import copy
import dataclasses
import functools
import itertools
import queue
import random
import sys
import types

import numpy as np
import pytest
import torch
from torch import nn

import symshape as ss
from tests.models import bert

R = torch.randn
SCALE = 2
settings = types.ModuleType("settings")
settings.scale = 2


@dataclasses.dataclass(slots=True)
class Slotted:
    scale: int = 2


class Config:
    scale = 2

    @property
    def doubled(self):
        return 2 * self.scale

    @classmethod
    def default(cls):
        return cls.scale


class Aliased:
    def __init__(self):
        self.size = 2

    def __getattribute__(self, name):
        return object.__getattribute__(self, "size" if name == "scale" else name)


class Holding(nn.Module):
    def __init__(self, held, read):
        super().__init__()
        self.held, self.read = held, read

    def forward(self, x):
        return x * self.read(self.held)


def global_scale():
    return SCALE


def set_item(key, value=3):
    return lambda held: held.__setitem__(key, value)


def set_scale(held):
    held.scale = 3


# What the model holds, how it reads that, a change, and the name in the reason.
HELD = {
    "object": (Config, lambda c: c.doubled, set_scale, "held.scale"),
    "slots": (Slotted, lambda c: c.scale, set_scale, "held.scale"),
    "namespace": (lambda: argparse.Namespace(scale=2), lambda c: c.scale, set_scale, "held.scale"),
    "simple": (lambda: types.SimpleNamespace(scale=2), lambda c: c.scale, set_scale, "held.scale"),
    "missing": (Config, lambda c: getattr(c, "gain", 1), lambda c: setattr(c, "gain", 3), "gain"),
    "computed": (Slotted, lambda c: getattr(c, "SCALE".lower()), set_scale, "held.scale"),
    "vars": (Config, lambda c: len(vars(c)), set_scale, "held has gained"),
    "own look-up": (Aliased, lambda c: c.scale, lambda c: setattr(c, "size", 3), "held.size"),
    "list": (lambda: [1, 2], sum, set_item(1), r"held[1]"),
    "longer list": (lambda: [1], sum, lambda items: items.append(1), "held has gained"),
    "tensor in a list": (lambda: [R(())], sum, set_item(0, R(())), "held[0] has been replaced"),
    "int to float": (lambda: [1], sum, set_item(0, 1.0), "held[0] is 1.0"),
    "dict": (
        lambda: {"a": (1, [2])},
        lambda d: d["a"][1][0],
        lambda d: d["a"][1].insert(0, 3),
        "held['a']",
    ),
    "order": (
        lambda: collections.OrderedDict(a=1, b=2),
        lambda d: next(iter(d.values())),
        lambda d: d.move_to_end("a"),
        "moved",
    ),
    "set": (set, len, lambda items: items.add(1), "held has gained"),
    "deque": (lambda: collections.deque([1]), sum, set_item(0), "held[0]"),
    "array": (lambda: np.ones(2), lambda a: float(a.sum()), set_item(0), "held has changed"),
    "partial": (
        lambda: functools.partial(lambda scale: scale, scale=2),
        lambda f: f(),
        lambda f: f.keywords.update(scale=3),
        "scale",
    ),
    "optimizer": (
        lambda: torch.optim.SGD([R(1)], lr=2),
        lambda optimizer: optimizer.param_groups[0]["lr"],
        lambda optimizer: optimizer.param_groups[0].update(lr=3),
        "held.param_groups[0]['lr']",
    ),
    "worked-out name": (
        lambda: type("Rates", (), {"rate_1": 2}),
        lambda cls: getattr(cls, f"rate_{len('a')}"),
        lambda cls: setattr(cls, "rate_1", 3),
        "rate_1",
    ),
    "tensor's attribute": (lambda: R(1), lambda t: getattr(t, "scale", 1), set_scale, "held"),
}


@pytest.mark.parametrize(("make", "read", "change", "name"), HELD.values(), ids=HELD)
def test_what_a_module_holds_is_guarded(make, read, change, name):
    model, x = Holding(make(), read), torch.arange(3)
    fast, trace = ss.jit(model), ss.trace(model, (x,))
    fast(x), fast(x), change(model.held)
    torch.testing.assert_close(fast(x), model(x))
    assert (fast.stats.traces, trace.accepts(x)) == (2, False)
    assert name in fast.stats.retraces[0]


NAMED = {
    "global": (lambda: SCALE, sys.modules[__name__], "SCALE"),
    "global of a callee": (lambda: global_scale(), sys.modules[__name__], "SCALE"),
    "global in a comprehension": (lambda: sum(SCALE for _ in "a"), sys.modules[__name__], "SCALE"),
    "member of a module": (lambda: settings.scale, settings, "scale"),
    "class attribute": (lambda: Config.scale, Config, "scale"),
    "class method": (lambda: Config.default(), Config, "scale"),
    "new instance": (lambda: Config().doubled, Config, "scale"),
}


@pytest.mark.parametrize(("read", "owner", "name"), NAMED.values(), ids=NAMED)
def test_what_the_code_names_is_guarded(read, owner, name, monkeypatch):
    fast, x = ss.jit(lambda x: x * read()), R(3)
    for value in range(2, 9):
        monkeypatch.setattr(owner, name, value)
        torch.testing.assert_close(fast(x), x * read())
    assert fast.stats.traces == 2
    assert f"{name} is 3, but was 2" in fast.stats.retraces[0]


def test_a_closure_cell_and_a_patched_method_are_guarded(monkeypatch):
    mode, layer, x = "sin", nn.ReLU(), R(3)
    fast = ss.jit(lambda x: getattr(layer(x), mode)())
    fast(x)
    mode = "cos"
    torch.testing.assert_close(fast(x), x.relu().cos())
    monkeypatch.setattr(nn.ReLU, "forward", lambda self, x: x)
    torch.testing.assert_close(fast(x), x.cos())


def test_what_was_not_read_is_not_guarded():
    model, x = Holding(Config(), lambda c: c.scale * c.weight), R(3)
    model.weight = model.held.weight = R(3)
    model.trainer = types.SimpleNamespace(losses=[])
    fast = ss.jit(model)
    for step in range(4):
        model.step = model.held.step = step
        setattr(model.weight, f"mark{step}", step)
        model.trainer.losses.append(fast(x))
    assert fast.stats.traces == 1


def test_a_flag_in_the_config_of_transformers_is_guarded():
    network, ids = bert(1).module.network, torch.ones(2, 5, dtype=torch.long)
    fast = ss.jit(network)
    assert fast(ids).hidden_states is None
    network.config.output_hidden_states = True
    torch.testing.assert_close(fast(ids).hidden_states, network(ids).hidden_states)
    assert "output_hidden_states" in fast.stats.retraces[0]


def test_a_schedule_for_dropout_costs_two_traces():
    model, x = nn.Dropout(), torch.ones(50)
    fast = ss.jit(model)
    for step in range(1, 40):
        model.p = step / 50
        results = [(torch.manual_seed(step), f(x))[1] for f in (fast, model)]
        torch.testing.assert_close(*results)
    assert (fast.stats.traces, fast.stats.fallbacks) == (2, [])


@pytest.mark.parametrize("backend", ["eager", "inductor"])
def test_numbers_among_the_arguments_become_symbolic(backend):
    def model(x, gain, shift):
        return (x * gain if gain > 0.5 else x) + shift

    fast, x = ss.jit(model, backend=backend), R(3)
    for step in range(40):
        torch.testing.assert_close(fast(x, 0.95**step, step), model(x, 0.95**step, step))
    assert fast.stats.traces == 3
    assert fast.stats.retraces[1].startswith("argument 1 (gain) is 0.48")


def test_a_number_stays_plain_for_a_program_that_can_tell():
    def model(x, k):
        if (k > 1) is True:
            return x * k
        return x

    fast, x = ss.jit(model, max_traces=3), R(3)
    for k in range(2, 8):
        torch.testing.assert_close(fast(x, k), x * k)
    assert len(fast.stats.fallbacks) == 1


@pytest.mark.parametrize(
    "make",
    [
        lambda: lambda x: x * random.random(),
        lambda: lambda x: x * np.random.rand(),
        lambda: Holding(np.random.default_rng(0), lambda rng: rng.random()),
        lambda: Holding(itertools.count(), next),
    ],
)
def test_chance_and_iterators_give_new_values(make):
    random.seed(0), random.random()  # from here on, a draw changes only one number of the state
    fast, x = ss.jit(make()), torch.ones(1)
    assert len({fast(x).item() for _ in range(12)}) == 12
    assert fast.stats.fallbacks


def test_a_copy_of_a_trace_watches_the_copy_of_the_model():
    model, x = nn.Sequential(nn.Linear(2, 2), nn.Dropout()).eval(), R(3, 2)
    trace = ss.trace(model, (x,))
    trace(x)
    other, twin = copy.deepcopy((trace, model))
    torch.testing.assert_close(other(x), twin(x))
    twin.train()
    assert (trace.accepts(x), other.accepts(x)) == (True, False)


def test_a_module_that_is_imported_inside_the_function(monkeypatch):
    def whole(x):
        import settings

        return x * settings.scale

    def member(x):
        from settings import scale

        return x * scale

    monkeypatch.setitem(sys.modules, "settings", settings)
    jitted = [ss.jit(whole), ss.jit(member)]
    for scale in (2, 3, 5):
        monkeypatch.setattr(settings, "scale", scale)
        assert [function(torch.ones(())).item() for function in jitted] == [scale, scale]


def test_type_gives_what_it_gives_in_eager():
    def model(x, k):
        made = type("Made", (), {})
        kinds = type(x), type(k), type(len(x)), type(len(x) / 2), type(len(x) > 2), made.__module__
        return x * k, kinds, type(made) is type, isinstance(made, type)

    fast, x = ss.jit(model), torch.ones(3)
    assert [fast(x, k)[1:] for k in (2, 3, 4)] == [model(x, k)[1:] for k in (2, 3, 4)]
    assert fast.stats.fallbacks == []


def test_what_cannot_be_seen_is_changed_once_by_each_call():
    numbers, sizes = itertools.count(), queue.Queue()
    counting, reporting = ss.jit(lambda x: x * next(numbers)), ss.jit(lambda x: sizes.put(len(x)))
    assert [counting(torch.ones(())).item() for _ in range(4)] == [0, 1, 2, 3]
    assert [reporting(torch.ones(n)) or sizes.get_nowait() for n in (2, 3)] == [2, 3]
    assert sizes.empty()


def test_a_function_of_torch_that_is_replaced(monkeypatch):
    fast, x = ss.jit(lambda x: torch.nn.functional.gelu(x)), R(3)
    fast(x)
    monkeypatch.setattr(torch.nn.functional, "gelu", torch.neg)
    torch.testing.assert_close(fast(x), -x)


def test_a_write_that_no_graph_can_make_is_left_to_the_model():
    def halving(x):
        layer.weight.data = layer.weight.data / 2
        return layer(x)

    layer, fast = nn.Linear(1, 1), ss.jit(halving)
    nn.init.ones_(layer.weight)
    for _ in range(3):
        fast(R(1))
    assert (layer.weight.item(), len(fast.stats.fallbacks)) == (1 / 8, 1)


def test_a_trace_outlives_the_copies_that_export_leaves_in_the_model():
    class Scaled(nn.Module):
        def forward(self, x):
            return x * self.options["scales"][0]

    model, x = Scaled(), R(3)
    model.options = {"scales": [2]}
    trace = ss.trace(model, x)
    torch.export.export(model, (x,))
    model.options = {"scales": [2]}
    torch.testing.assert_close(trace(x), x * 2)
    model.options["scales"][0] = 3
    assert not trace.accepts(x)


def test_a_list_that_the_model_returns_is_not_taken_for_its_copy():
    model = nn.Identity()
    model.sizes = [1]
    fast = ss.jit(lambda x: (x + 1, model.sizes))
    fast(R(3))
    model.sizes = [1]
    model.sizes.append(2)
    assert fast(R(3))[1] == [1, 2]
