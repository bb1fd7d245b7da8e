"""Each call repeats the model's writes to Python state. The oracle is a twin that runs eagerly."""

import collections
import copy
import functools
import gc
import types

import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import symshape as ss

R = torch.randn


class Stepping(nn.Module):
    def __init__(self, step, **state):
        super().__init__()
        self.step = step
        for name, value in state.items():
            setattr(self, name, value)

    def forward(self, x):
        return self.step(self, x)


class Options:
    pass


def plain(value):
    """Its state as lists of tensors and of texts, which show types too."""
    if isinstance(value, (nn.Module, Options, types.SimpleNamespace)):
        return plain({k: v for k, v in vars(value).items() if k[0] != "_" or k == "_buffers"})
    if isinstance(value, dict):
        return {f"{i} {key}": plain(item) for i, (key, item) in enumerate(value.items())}
    if isinstance(value, (list, tuple, collections.deque)):
        return {type(value).__name__: list(map(plain, value))}
    return value if torch.is_tensor(value) else {repr(value): None}


def counting(self, x):
    self.pos += x.shape[0]
    return x + torch.arange(self.pos - x.shape[0], self.pos)


def decaying(self, x):
    self.rate *= 0.9
    return x * self.rate


def first_call(self, x):
    if self.first:
        self.first, self.shift = False, x.mean()
    return x - self.shift


def recurrent(self, x):
    h, c = self.state or (x.sum(), x.mean())
    self.state = (h * 0.5 + x.sum(), c + h)
    return x * h + c


def growing(self, x):
    self.keys = torch.cat([self.keys, x])
    return self.keys.sum() + x


def logging(self, x):
    self.history.append(x.sum())
    self.latest["sum"], self.options.shape = x.sum(), x.shape
    return x


def window(self, x):
    self.recent.append(x.sum())
    return sum(self.recent) + x


def unbounded(self, x):
    self.items.append(x.sum())
    return x * len(self.items)


def building(self, x):
    if self.layer is None:
        self.layer = nn.PReLU()
    return self.layer(x)


def deleting(self, x):
    if hasattr(self, "once"):
        del self.once
        return -x
    return x


# The step, the first state, the most traces, and whether the model itself must run at times.
STATEFUL = {
    "counter": (counting, {"pos": 0}, 1, False),
    "float": (decaying, {"rate": 1.0}, 1, False),
    "flag": (first_call, {"first": True}, 2, False),
    "tuple": (recurrent, {"state": None}, 2, False),
    "tensor": (growing, {"keys": torch.zeros(0)}, 1, False),
    "log": (logging, {"history": [], "latest": {}, "options": Options()}, 1, False),
    "window": (window, {"recent": collections.deque(maxlen=2)}, 3, False),
    "list": (unbounded, {"items": []}, 6, True),
    "module": (building, {"layer": None}, 1, True),
    "delete": (deleting, {"once": 1}, 2, False),
}


@pytest.mark.parametrize(("step", "state", "traces", "falls_back"), STATEFUL.values(), ids=STATEFUL)
def test_jit_follows_state(step, state, traces, falls_back):
    model, twin = (Stepping(step, **copy.deepcopy(state)) for _ in range(2))
    fast = ss.jit(model)
    for n in [2, 3, 1, 4] * 5:
        torch.testing.assert_close(fast(x := R(n)), twin(x))
        torch.testing.assert_close(plain(model), plain(twin))
    assert fast.stats.traces <= traces
    assert bool(fast.stats.fallbacks) == falls_back


@pytest.mark.parametrize(("step", "state"), [case[:2] for case in STATEFUL.values()], ids=STATEFUL)
def test_a_plain_trace_repeats_a_write_or_raises(step, state):
    model, twin = (Stepping(step, **copy.deepcopy(state)) for _ in range(2))
    try:
        trace = ss.trace(model, (R(2),))
        torch.testing.assert_close(plain(model), plain(twin))
        for n in (2, 3, 1):
            torch.testing.assert_close(trace(x := R(n)), twin(x))
    except (ss.GuardError, ss.UnsupportedError) as error:
        assert "use jit" in str(error)
        assert step not in (counting, decaying, growing, logging)
    torch.testing.assert_close(plain(model), plain(twin))


def with_table(self, x):
    if self.table is None:
        self.table = torch.zeros(9)
        self.table[::2] = 1
    return x + self.table[: len(x)]


def test_a_cache_may_be_filled_or_not_but_holds_nothing_else():
    model = Stepping(with_table, table=None)
    trace = ss.trace(model, (R(3),))
    for n in (3, 5, 1):
        torch.testing.assert_close(trace(x := R(n)), model(x))
    model.table = torch.ones(9)
    with pytest.raises(ss.GuardError, match="table holds other values"):
        trace(R(3))


def through_features(self, x):
    self.calls += 1
    self.features["doubled"] = self.last = self.norm(with_table(self, x)[:, None] * 2)
    return self.features["doubled"] + self.last


def test_state_that_a_call_only_passes_through_is_no_obstacle():
    state = {"features": {}, "calls": 0, "table": torch.ones(9), "norm": nn.BatchNorm1d(1)}
    model, twin = (Stepping(through_features, **copy.deepcopy(state)) for _ in range(2))
    trace = ss.trace(model, (R(3),))
    for n in (3, 5, 2):
        torch.testing.assert_close(trace(x := R(n)), twin(x))
    torch.testing.assert_close(plain(model), plain(twin))


def test_the_size_of_a_kept_tensor_is_state():
    def step(self, x):
        before, self.last = len(x if self.last is None else self.last), x
        return x * before

    with pytest.raises(ss.UnsupportedError, match="keeps state between calls in last"):
        ss.trace(Stepping(step, last=None), (R(3),))


def test_only_state_that_no_result_depends_on_can_be_saved(tmp_path):
    def tallying(self, x):
        self.calls += 1
        self.last = x
        return with_table(self, x)

    model = Stepping(tallying, calls=0, table=torch.ones(9))
    ss.trace(model, (R(3),)).save(tmp_path / "trace")
    torch.testing.assert_close(ss.load(tmp_path / "trace")(x := R(4)), model(x))
    with pytest.raises(ss.UnsupportedError, match="keeps state between calls in pos"):
        ss.trace(Stepping(counting, pos=0), (R(3),)).save(tmp_path / "trace")


class Cache:
    def __init__(self):
        self.keys, self.calls = None, 0


def decode(x, cache):
    cache.keys = x if cache.keys is None else torch.cat([cache.keys, x])
    cache.calls += 1
    return cache.keys.sum() * cache.calls, cache


@pytest.mark.parametrize("backend", ["eager", "inductor"])
def test_a_cache_in_an_argument_grows(backend):
    fast, ours, theirs = ss.jit(decode, backend=backend), Cache(), Cache()
    for _ in range(6):
        total, returned = fast(x := R(2), ours)
        assert returned is ours
        torch.testing.assert_close((total, vars(ours)), (decode(x, theirs)[0], vars(theirs)))
    assert (fast.stats.traces, fast.stats.fallbacks) == (2, [])


def test_a_changed_object_that_is_given_twice_is_one_object():
    def model(first, second):
        first.append(first[0] + 1)
        return len(second)

    fast = ss.jit(model)
    assert [fast([R(1)], [R(1)]), fast(items := [R(1)], items), len(items)] == [1, 2, 2]


def test_a_hook_that_collects_activations_gets_real_ones():
    layer, seen = nn.Linear(2, 2), []
    layer.register_forward_hook(lambda module, args, y: seen.append(y))
    fast = ss.jit(layer)
    results = [fast(R(n, 2)) for n in (1, 2, 3)]
    assert list(map(id, seen)) == list(map(id, results))
    assert fast.stats.traces == 1


def test_gradients_pass_through_state():
    model, twin = (Stepping(recurrent, state=None) for _ in range(2))
    x = R(3, requires_grad=True)
    losses = [sum(f(x * k).sum() for k in range(4)) for f in (ss.jit(model), twin)]
    torch.testing.assert_close(*[torch.autograd.grad(loss, x) for loss in losses])


@pytest.mark.parametrize("frozen", [False, True])
def test_a_cached_random_tensor_is_drawn_once(frozen, request):
    projection = functools.lru_cache(lambda n: torch.rand(n))
    if frozen:  # as a server does before it forks
        gc.freeze()
        request.addfinalizer(gc.unfreeze)
    fast = ss.jit(lambda x: x * projection(x.shape[0]))
    for n in (3, 3, 4, 4, 3):
        torch.testing.assert_close(fast(torch.ones(n)), projection(n))


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_generate(cache):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=50, num_hidden_layers=2, eos_token_id=None, **sizes
    )
    twin = transformers.LlamaForCausalLM(config).eval()
    model = copy.deepcopy(twin)
    model.forward = ss.jit(model.forward)
    options = {"max_new_tokens": 8, "output_logits": True, "return_dict_in_generate": True}
    for shape in ((2, 5), (3, 7)):
        ids = torch.randint(50, shape)
        ours, theirs = (
            m.generate(ids, cache_implementation=cache, **options) for m in (model, twin)
        )
        torch.testing.assert_close(ours.logits, theirs.logits)
    assert model.forward.stats.traces <= 4
    assert model.forward.stats.fallbacks == []


def scaled(self, x):
    return x * self.options.gain + sum(self.shifts) if self.options.on else x


def first_of_table(self, x):
    self.table["count"] = self.table.get("count", 0) + 1
    return x + next(iter(self.table.values()))


STEPS = [
    scaled,
    first_of_table,
    *(case[0] for case in STATEFUL.values() if case[0] is not building),
]
NUMBERS = st.sampled_from([0, 1, 2, -3, 0.5, 1.0, True])
CHANGES = {
    "gain": lambda m, v: setattr(m.options, "gain", v),
    "switch": lambda m, v: setattr(m.options, "on", not m.options.on),
    "options": lambda m, v: setattr(m, "options", types.SimpleNamespace(gain=v, on=True)),
    "append": lambda m, v: m.shifts.append(v),
    "tensor": lambda m, v: m.shifts.insert(0, torch.tensor(v)),
    "clear": lambda m, v: [held.clear() for held in (m.shifts, m.history, m.recent, m.items)],
    "table": lambda m, v: setattr(m, "table", {"first": v}),
    "position": lambda m, v: setattr(m, "pos", int(v)),
    "rate": lambda m, v: setattr(m, "rate", v),
    "reset": lambda m, v: vars(m).update(first=True, state=None, keys=torch.ones(1), once=v),
}


@settings(max_examples=40)
@given(
    st.lists(st.sampled_from(STEPS), min_size=1, max_size=3),
    st.lists(st.tuples(st.sampled_from(list(CHANGES)), NUMBERS) | st.integers(1, 3), min_size=8),
)
def test_jit_matches_eager_whatever_changes_between_calls(steps, events):
    def step(self, x):
        return functools.reduce(lambda x, f: f(self, x), steps, x)

    state = {name: value for case in STATEFUL.values() for name, value in case[1].items()}
    state |= {"options": types.SimpleNamespace(gain=2, on=True), "shifts": [], "table": {}}
    model, twin = (Stepping(step, **copy.deepcopy(state)) for _ in range(2))
    fast = ss.jit(model, max_traces=8)
    for event in [1, *events, 2]:
        if isinstance(event, int):
            x = torch.linspace(-1, 2, event)
            torch.testing.assert_close(fast(x), twin(x))
        else:
            for changed in (model, twin):
                CHANGES[event[0]](changed, event[1])
    torch.testing.assert_close(plain(model), plain(twin))


CALLS = 0


def test_a_global_is_written_and_no_substitute_for_a_builtin_is():
    def model(x, options):
        global CALLS
        CALLS += 1
        options.max = max(len(x), 2)
        return x * CALLS

    fast, options, before = ss.jit(model), Options(), CALLS
    assert [fast(torch.ones(n), options)[0] - before for n in (1, 2, 3)] == [1, 2, 3]
    assert (options.max, "max" in globals(), "len" in globals()) == (3, False, False)
