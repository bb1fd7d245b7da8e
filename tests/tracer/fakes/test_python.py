"""A traced program is ordinary Python: what it can observe is right, guarded or refused."""

import copy
import enum
import functools
import gc
import math
import numbers
import pickle
import threading
import weakref
from collections import UserDict, deque
from dataclasses import dataclass, field
from operator import methodcaller

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from torch import nn

import symshape as ss
from tests.tracer.oracle import assert_acts_alike, assert_matches, guards

R = torch.randn


@dataclass
class Options:
    scale: float = 2.0
    extra: list = field(default_factory=list)


class Mode(enum.Enum):
    FAST, SLOW = 1, 2


def test_a_constant_is_compared_by_what_it_held():
    options = Options()
    trace = ss.trace(lambda x, o: x * o.scale + len(o.extra), (R(3), options))
    assert trace.accepts(R(3), Options())
    options.extra.append(1)
    assert not trace.accepts(R(3), options)
    assert not trace.accepts(R(3), Options(3.0))


@pytest.mark.parametrize(
    ("traced", "other"),
    [
        (np.arange(3), np.arange(3.0)),
        (np.zeros(2, np.int32), np.zeros(2, np.float32)),
        (np.float32(1), np.float64(1)),
        ({1, 2}, {1.0, 2}),
        (Mode.FAST, Mode.SLOW),
        (bytearray(b"a"), bytearray(b"b")),
        (torch.sin, torch.cos),
        (0.0, -0.0),
    ],
)
def test_constants_that_differ_are_refused(traced, other):
    trace = ss.trace(lambda x, c: x, (R(3), traced))
    assert trace.accepts(R(3), traced)
    assert not trace.accepts(R(3), other)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m.eval(), "train"),
        (lambda m: m[1].eval(), "1 has switched"),
        (lambda m: m.load_state_dict(m.state_dict(), assign=True), "0.weight has been replaced"),
        (lambda m: m.__setitem__(1, nn.ReLU()), "1 has been replaced"),
        (lambda m: m.append(nn.ReLU()), "gained"),
        (lambda m: m[0].register_forward_hook(lambda *a: a[-1] * 2), "hook"),
    ],
)
def test_a_changed_model_is_noticed(change, message):
    model = nn.Sequential(nn.Linear(3, 3), nn.Dropout())
    trace = ss.trace(model, (R(2, 3),))
    change(model)
    with pytest.raises(ss.GuardError, match=message):
        trace(R(2, 3))


def test_the_grad_mode_is_guarded_where_it_matters():
    layer = nn.Linear(3, 3)
    plain = ss.trace(torch.no_grad()(lambda x: layer(x)), (R(3),))
    asking = ss.trace(lambda x: x + torch.is_grad_enabled(), (R(3),))
    enabling = ss.trace(torch.enable_grad()(lambda x: layer(x)), (R(3),))
    with torch.no_grad():
        assert [t.accepts(R(3)) for t in (plain, asking, enabling)] == [True, False, False]
        switching = ss.trace(torch.no_grad()(lambda x: layer(x)), (R(3),))
    assert not switching.accepts(R(3))


def test_results_of_any_class_hold_real_values():
    def model(x):
        n = x.shape[0]
        normal = torch.distributions.Normal(x, x.exp(), validate_args=False)
        return normal, deque([x + 1], 4), {"a": x * 2}.values(), slice(n), [x.shape], Options()

    trace, x = ss.trace(model, (R(3),)), R(5)
    normal, queue, values, cut, shapes, options = trace(x)
    torch.testing.assert_close(normal.log_prob(x), model(x)[0].log_prob(x))
    torch.testing.assert_close([*queue, *values], [x + 1, x * 2])
    assert (queue.maxlen, cut, shapes) == (4, slice(5), [torch.Size([5])])
    options.extra.append(1)
    assert trace(x)[-1] == Options()


def test_a_result_that_is_an_argument_is_that_argument():
    trace, options = ss.trace(lambda x, o: (x, o), (R(3), Options())), Options()
    assert trace(R(3), options)[1] is options


@pytest.mark.parametrize(
    "hide", [lambda x: lambda: x, lambda x: iter([x]), lambda x: (x for _ in "a")]
)
def test_a_result_that_hides_a_tensor_is_refused(hide):
    with pytest.raises(ss.UnsupportedError, match="traced tensors or sizes inside"):
        ss.trace(hide, (R(3),))


def test_a_size_is_an_int():
    def model(x):
        n = x.shape[0]
        kinds = [
            (n, int),
            (n + 1, numbers.Integral),
            (x.numel(), int),
            (n / 2, float),
            (n > 1, bool),
        ]
        return x * sum(isinstance(*pair) for pair in kinds) + isinstance(n, float)

    trace = ss.trace(model, (R(3),))
    assert_matches(trace, model, R(5))


@pytest.mark.parametrize(
    "use",
    [lambda n: len(str(n)), lambda n: len(f"{n:4d}"), lambda n: n in {1, 12}, lambda n: {12: 1}[n]],
)
def test_text_and_hashes_fix_a_size(use):
    trace = ss.trace(lambda x: x * use(x.shape[0]), (R(12),), shapes="n")
    assert guards(trace) == ["n == 12"]
    assert_matches(trace, lambda x: x * use(12), R(12))


def test_printing_a_size_does_not_fix_it(capsys):
    def model(x):
        print(f"length {x.shape[0]}", x.shape)
        return x

    assert guards(ss.trace(model, (R(12),), shapes="n")) == []
    assert capsys.readouterr().out == "length n torch.Size([n])\n"


def test_a_flag_from_sizes_is_a_branch():
    def model(x):
        return F.scaled_dot_product_attention(x, x, x, is_causal=x.shape[1] > 1).sum(
            0, keepdim=x.shape[1] > 2
        )

    trace = ss.trace(model, (R(2, 5, 4),), shapes="b, n, 4", assume=None)
    assert guards(trace) == ["n >= 2", "n >= 3"]
    assert_matches(trace, model, R(1, 3, 4))


def test_float_arithmetic_leaves_no_needless_guard():
    trace = ss.trace(lambda x: x * x.shape[0] ** -0.5 / math.sqrt(x.shape[0]), (R(5),))
    assert guards(trace) == []


GENERATOR = torch.Generator()


@pytest.mark.parametrize(
    "draw",
    [
        lambda: (torch.random.manual_seed(3), R(3))[1],
        lambda: (torch.default_generator.manual_seed(7), R(3))[1],
        lambda: R(3, generator=torch.Generator()),
        lambda: R(3, generator=GENERATOR.manual_seed(0)),
    ],
)
def test_seeding_is_refused_and_undone(draw):
    states = torch.manual_seed(0).get_state(), GENERATOR.manual_seed(0).get_state()
    with pytest.raises(ss.UnsupportedError, match="seeds or creates"):
        ss.trace(draw)
    torch.testing.assert_close((torch.get_rng_state(), GENERATOR.get_state()), states)


@pytest.mark.parametrize("backend", [None, "eager", "inductor"])
def test_a_graph_repeats_manual_seed_and_fork_rng(backend):
    def model():
        first = R(2)
        with torch.random.fork_rng():
            torch.manual_seed(7)
            fixed = R(2)
        return first, fixed, R(2)

    run = ss.jit(model, backend=backend) if backend else ss.trace(model)
    for _ in range(2):
        assert_matches(run, model)


def test_a_lasting_generator_is_drawn_from():
    trace = ss.trace(lambda: R(3, generator=GENERATOR))
    GENERATOR.manual_seed(1)
    torch.testing.assert_close(trace(), R(3, generator=torch.Generator().manual_seed(1)))


class Stateful(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.h, self.step = None, step

    def forward(self, x):
        self.h, result = self.step(self.h, x)
        return result


@pytest.mark.parametrize(
    "step",
    [
        lambda h, x: (x if h is None else h + x,) * 2,
        lambda h, x: (x, x if h is None else h),
        lambda h, x: (torch.ones(()) if h is None else h + 1,) * 2,
        lambda h, x: (torch.zeros(()) if h is None else h.add_(1),) * 2,
        lambda h, x: (R(3) if h is None else h,) * 2,
    ],
)
def test_state_that_starts_as_none_is_refused(step):
    model = Stateful(step)
    with pytest.raises(ss.UnsupportedError, match="keeps state between calls in h"):
        ss.trace(model, (R(3),))
    assert model.h is None


def test_a_table_that_is_built_on_first_use_is_traced():
    model = Stateful(lambda h, x: (h := torch.arange(9.0) if h is None else h, x + h[: len(x)]))
    assert_matches(ss.trace(model, (R(3),)), model, R(3))


def test_state_in_a_closure_is_followed():
    total = torch.zeros(3)

    def model(x):
        nonlocal total
        total = total + x
        return total

    trace = ss.trace(model, (R(3),))
    assert total.tolist() == [0, 0, 0]
    trace(torch.ones(3)), trace(torch.ones(3))
    assert total.tolist() == [2, 2, 2]


def test_identity_of_arguments_is_guarded():
    def model(a, b):
        return a + (a is b)

    x, y = R(3), R(3)
    same, different = ss.trace(model, (x, x)), ss.trace(model, (x, y))
    torch.testing.assert_close((same(y, y), different(y, x)), (y + 1, y))
    assert not same.accepts(x, y)
    assert not different.accepts(x, x)


def test_the_order_of_undeclared_keywords_is_guarded():
    trace = ss.trace(lambda s, **k: torch.cat([*k.values()]), kwargs={"a": R(1), "b": R(1), "s": 1})
    assert trace.accepts(s=1, a=R(2), b=R(3))
    assert not trace.accepts(s=1, b=R(3), a=R(2))


def test_a_default_may_be_given_or_left_out():
    def model(x, scale=2, mask=None):
        return x * scale

    assert_matches(ss.trace(model, (R(3),)), model, R(4), 2, mask=None)
    assert_matches(ss.trace(model, (R(3), 2, None)), model, R(4))
    assert not ss.trace(model, (R(3),)).accepts(R(3), scale=3)


def test_attributes_of_an_argument_are_guarded():
    def tagged(**attributes):
        x = torch.ones(3)
        vars(x).update(attributes)
        return x

    def model(x):
        return x * getattr(x, "source", 1)

    trace = ss.trace(model, (tagged(source=2),))
    assert trace(tagged(source=2, other=1)).tolist() == [2, 2, 2]
    assert not trace.accepts(tagged(source=3))
    assert not ss.trace(model, (tagged(),)).accepts(tagged(source=2))


def test_autograd_attributes_are_guarded_or_refused():
    trace = ss.trace(lambda x: x + (x.grad_fn is None), (R(3),))
    assert not trace.accepts(R(3, requires_grad=True) * 2)
    for read in (lambda x: x.grad, lambda x: x.grad_fn, lambda x: x.is_leaf):
        with pytest.raises(ss.UnsupportedError, match=r"cannot trace torch\.Tensor\."):
            ss.trace(read, (R(3, requires_grad=True) * 2,))


@functools.lru_cache
def positions(n):
    return torch.arange(n)


class Caching:
    shared = {}  # noqa: RUF012

    def __init__(self):
        self.recent, self.counts = deque(), np.zeros(2)

    def __call__(self, x):
        self.recent.append(x)
        self.counts += 1
        self.last = Caching.last = x
        return x + self.shared.setdefault("ones", torch.ones(3)) + positions(3)


def test_no_cache_keeps_a_traced_tensor():
    model = Caching()
    trace = ss.trace(model, (R(3),))
    assert (model.shared, len(model.recent), model.counts.tolist()) == ({}, 0, [0, 0])
    assert not hasattr(model, "last")
    assert_matches(trace, model, R(3))


def test_requires_grad_of_a_parameter_is_not_changed():
    layer = nn.Linear(3, 3)
    with pytest.raises(ss.UnsupportedError, match="requires_grad"):
        ss.trace(lambda x: layer.requires_grad_(False)(x), (R(3),))
    assert layer.weight.requires_grad


def hooked(x):
    layer = nn.ReLU()
    layer.register_full_backward_hook(lambda *args: None)
    return layer(x)


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (lambda x: nn.utils.rnn.pack_padded_sequence(x, torch.tensor([2, 1])), "packed sequence"),
        (hooked, "backward hook"),
        (lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)), "torch.where"),
        (torch.func.grad(torch.sum), "torch.func transform.*forward pass"),
        (lambda x: F.gaussian_nll_loss(x, x, x), "in torch.nn.functional.gaussian_nll_loss"),
    ],
)
def test_errors_name_the_cause(program, message):
    with pytest.raises(ss.SymshapeError, match=message):
        ss.trace(program, (R(2, 2),))


def test_a_double_layer_refuses_floats():
    for layer in (nn.Linear(3, 3), nn.LayerNorm(3), nn.BatchNorm1d(3)):
        with pytest.raises(ss.ShapeError, match="float64"):
            ss.trace(layer.double(), (R(2, 3),))


def test_cond_on_a_size_is_a_branch():
    trace = ss.trace(lambda x: torch.cond(x.shape[0] > 2, torch.sin, torch.cos, (x,)), (R(3),))
    assert_matches(trace, torch.sin, R(4))
    assert not trace.accepts(R(2))


def test_strides_are_refused_only_where_a_view_needs_them():
    trace, transposed = ss.trace(lambda x: x.view(-1), (R(3, 4),)), R(4, 3).t()
    assert not trace.accepts(transposed)
    with pytest.raises(ss.GuardError, match="strides"):
        trace(transposed)
    assert trace.accepts(R(3, 8)[:, ::2])
    assert ss.trace(lambda x: x.contiguous().view(-1), (R(3, 4),)).accepts(transposed)


@pytest.mark.parametrize("shapes", ["b, s", ({"ids": "b, s"},)])
@pytest.mark.parametrize("kind", [transformers.BatchEncoding, UserDict])
def test_a_mapping_class_takes_specs_by_key(kind, shapes):
    trace = ss.trace(lambda batch: batch["ids"] + 1, (kind({"ids": R(2, 3)}),), shapes=shapes)
    assert str(trace.output_shapes) == "(b, s)"
    assert trace(kind({"ids": torch.zeros(1, 2)})).tolist() == [[1, 1]]


def test_an_interrupted_trace_leaves_torch_as_it_was():
    def model(x):
        torch.set_grad_enabled(False)
        raise KeyboardInterrupt

    def state():
        function = torch.autograd.Function
        hooks = nn.modules.module._global_forward_hooks, nn.modules.module._global_forward_pre_hooks
        flags = torch.is_grad_enabled(), torch.compiler.is_compiling()
        return type(torch), type(math), dict(vars(function.__base__)), list(map(len, hooks)), flags

    before = state()
    with pytest.raises(KeyboardInterrupt):
        ss.trace(model, (R(3),))
    assert state() == before
    assert (R(3, requires_grad=True) * 2).grad_fn is not None


def test_another_thread_runs_eagerly_during_a_trace():
    seen = []

    def eager():
        seen.append((math.sqrt, (torch.ones(2) * 2).tolist()))

    def model(x):
        thread = threading.Thread(target=eager)
        thread.start()
        thread.join()
        return x

    ss.trace(model, (R(3),))
    assert seen == [(math.sqrt, [2, 2])]


def test_a_trace_keeps_no_example_and_leaves_no_garbage():
    x, layer = R(2, 3), nn.Linear(3, 3)
    trace, example = ss.trace(layer, (x,)), weakref.ref(x)
    del x
    gc.collect()
    assert example() is None
    assert trace.accepts(R(1, 3))
    counts = []
    for _ in range(3):
        for _ in range(30):
            ss.trace(layer, (R(2, 3),))(R(4, 3))
        gc.collect()
        gc.collect()
        counts.append(len(gc.get_objects()))
    assert counts[2] - counts[1] < 30


def test_guards_and_shapes_are_known_by_module():
    model = nn.Sequential(nn.ReLU(), nn.Sequential(nn.Conv1d(2, 4, 5)))
    trace = ss.trace(model, (R(1, 2, 9),), shapes="b, 2, n")
    assert trace.guard_origins == [("1.0", "aten.conv1d.default")]
    assert [(call.path, call.kind, str(call.shapes)) for call in trace.module_calls[:2]] == [
        ("0", "ReLU", "((b, 2, n),)"),
        ("1.0", "Conv1d", "((b, 4, n - 4),)"),
    ]


NUMPY_ON_SIZES = {
    "sqrt": (np.sqrt, 1),
    "log2": (np.log2, 1),
    "ceil": (lambda n: np.ceil(n / 4), 1),
    "floor": (lambda n: np.floor(n / 4), 1),
    "scalar on the left": (lambda n: np.int64(3) * n - np.float64(2) / n, 1),
    "maximum": (lambda n: np.maximum(n, 7), 1),
    "prod": (lambda n: np.prod((n, 2)), 1),
    "comparison": (lambda n: 2 if np.int64(0) < n else 3, 1),
    "round": (lambda n: np.rint(n / 4), 3),
    "narrow scalar": (lambda n: float(np.float32(0.1) * n), 3),
    "array": (lambda n: torch.from_numpy(np.ones(1) * n), 3),
}


@pytest.mark.parametrize(("function", "traces"), NUMPY_ON_SIZES.values(), ids=NUMPY_ON_SIZES)
def test_numpy_treats_a_size_as_a_number(function, traces):
    def model(x):
        return x * function(x.shape[0])

    fast = ss.jit(model)
    for n in (6, 9, 1):
        assert_matches(fast, model, torch.arange(n))
    assert fast.stats.traces == traces


@pytest.mark.parametrize(
    "ask",
    [
        *(torch.is_inference, torch.is_conj, torch.is_neg, pickle.dumps, repr),
        *map(methodcaller, ("_is_view", "is_inference", "is_conj", "is_neg", "is_shared")),
        lambda x: f"{x.sum():.2f}",
    ],
)
def test_a_question_that_no_guard_covers_is_refused(ask):
    with pytest.raises(ss.UnsupportedError):
        ss.trace(lambda x: ask(x), (R(3, dtype=torch.cfloat),))


def test_other_questions_get_the_answers_of_eager():
    def model(x):
        return copy.copy(x).add_(1), x.nbytes, x.is_conj(), isinstance(x, nn.Parameter)

    fast = ss.jit(model)
    for n in (3, 5):
        assert_acts_alike(fast, model, lambda R, n=n: (R(n),))
        assert_acts_alike(fast, model, lambda R, n=n: (nn.Parameter(R(n), requires_grad=False),))
    assert fast.stats.traces == 2


@pytest.mark.parametrize(
    "attempt",
    [lambda x: x[5], lambda x: x.sum(3), lambda x: x.transpose(0, 2), lambda x: x.view(2, -1)],
)
def test_an_except_clause_catches_what_it_would_in_eager(attempt):
    def model(x):
        try:
            return attempt(x)
        except IndexError:
            return x + 1
        except RuntimeError:
            return x + 2

    fast = ss.jit(model)
    for n in (3, 8, 1):
        assert_matches(fast, model, R(n))


def test_a_distribution_checks_its_arguments_at_run_time():
    def model(x, scale):
        normal = torch.distributions.Normal(x, scale, validate_args=True)  # Dynamo turns it off
        return normal.log_prob(normal.rsample()), torch.distributions.Categorical(logits=x).sample()

    trace = ss.trace(model, (R(3, 4), torch.ones(4)), shapes=("b, 4", "4"))
    assert_matches(trace, model, R(5, 4), torch.full((4,), 2.0))
    with pytest.raises(ss.GuardError):
        trace(R(5, 4), -torch.ones(4))


def test_a_change_of_the_default_dtype_is_refused():
    def model(x):
        torch.set_default_dtype(torch.float64)
        try:
            return x.long() / 2
        finally:
            torch.set_default_dtype(torch.float32)

    with pytest.raises(ss.UnsupportedError, match="default dtype"):
        ss.trace(model, (R(3),))


def test_the_offset_after_contiguous_follows_whether_it_copied():
    fast = ss.jit(lambda x: x[1:, :4].contiguous().storage_offset(), shapes="3, n")
    assert [fast(R(3, n)) for n in (4, 6)] == [4, 0]
