"""Tensor subclasses and custom operators, in traces and under `jit`."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._pytree import tree_map_only

import symshape as ss
from symshape import nested
from symshape.tracer import register_rule
from tests.tracer.oracle import assert_acts_alike, assert_matches

R = torch.randn
W = R(4, 4)


def traced(model, example, **options):
    return ss.trace(model, example, **options)


def on_eager(model, example, **options):
    return ss.jit(model, **options)


def on_inductor(model, example, **options):
    return ss.jit(model, backend="inductor", **options)


def assert_one_compiled_trace(run):
    if isinstance(run, ss.Jit):
        assert (run.stats.traces, run.stats.fallbacks) == (1, [])


class Scaled(torch.Tensor):
    """Integers with a scale, as quantization libraries hold weights."""

    def __new__(cls, integers, scale, unit):
        self = torch.Tensor._make_wrapper_subclass(cls, integers.shape, dtype=scale.dtype)
        self.integers, self.scale, self.unit = integers, scale, unit
        return self

    def __tensor_flatten__(self):
        return ["integers", "scale"], self.unit

    @staticmethod
    def __tensor_unflatten__(inner, unit, size, stride):
        return Scaled(inner["integers"], inner["scale"], unit)

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        if op is torch.ops.aten.neg.default:
            return Scaled(args[0].integers, -args[0].scale, args[0].unit)
        args = tree_map_only(Scaled, lambda x: x.integers * x.scale * x.unit, args)
        return op(*args, **kwargs or {})


def scaled(*shape, unit=2):
    return Scaled(torch.randint(9, shape, dtype=torch.int8), R(()), unit)


@pytest.mark.parametrize("prepare", [traced, on_eager, on_inductor])
def test_any_flattenable_subclass_goes_in_and_out(prepare):
    weight = scaled(4, 4)

    def model(x, pair):
        pair.mul_(2)
        return -x, F.linear(x, weight), pair[1:].sin()

    run = prepare(model, (scaled(3, 4), TwoTensor(R(5), R(5))), shapes=("b, 4", "n"))
    for b, n in ((2, 4), (6, 3)):
        x, a = scaled(b, 4), R(n)
        pair, twin = (TwoTensor(a.clone(), a + 1) for _ in range(2))
        ours, theirs = run(x, pair), model(x, twin)
        assert list(map(type, ours)) == [Scaled, torch.Tensor, TwoTensor]
        torch.testing.assert_close(
            *[(r[0] + 0, r[1], r[2].a, r[2].b, p.a, p.b) for r, p in ((ours, pair), (theirs, twin))]
        )
    assert_one_compiled_trace(run)


def test_the_context_of_a_subclass_is_guarded():
    trace = ss.trace(torch.sin, (scaled(3),))
    assert [trace.accepts(x) for x in (scaled(5), scaled(5, unit=3), R(5))] == [True, False, False]


@pytest.mark.parametrize("prepare", [traced, on_eager])
def test_gradients_pass_through_a_subclass(prepare):
    def model(pair, w):
        return (pair * w).sin()

    def arguments(n):
        return TwoTensor(R(n), R(n)).requires_grad_(), TwoTensor(R(n), R(n)).requires_grad_()

    run, (pair, w) = prepare(model, arguments(3)), arguments(5)
    seed = TwoTensor(R(5), R(5))
    ours, theirs = (torch.autograd.grad(f(pair, w), (pair, w), seed) for f in (run, model))
    torch.testing.assert_close(*[[(g.a, g.b) for g in side] for side in (ours, theirs)])


def test_a_subclass_with_its_own_arithmetic_never_gives_wrong_gradients():
    weight, x = scaled(4, 4), R(2, 4, requires_grad=True)

    def model(x):
        return F.linear(x, weight).sum()

    with pytest.raises(ss.UnsupportedError, match="below autograd"):
        ss.trace(model, (x,))(x).backward()
    fast = ss.jit(model)
    torch.testing.assert_close(*[torch.autograd.grad(f(x), x) for f in (fast, model)])
    assert "must give the gradients" in fast.stats.fallbacks[0]


def jagged(*lengths, grad=False):
    values = R(sum(lengths), 4, requires_grad=grad)
    offsets = torch.tensor([0, *lengths]).cumsum(0)
    return nested.nested_tensor_from_jagged(values, offsets), values


@pytest.mark.parametrize("prepare", [traced, on_eager, on_inductor])
def test_jagged_values_and_gradients_match_each_row(prepare):
    def model(x):
        y = F.linear(x, W).sin() + x
        return y, y.sum(1)

    run = prepare(model, (jagged(2, 3, grad=True)[0],), shapes="b, j, 4")
    for lengths in ((1, 5, 2), (4, 0, 3, 3)):
        x, values = jagged(*lengths, grad=True)
        y, sums = run(x)
        rows = [model(row[None]) for row in values.split(lengths)]
        expected = [row[0] for row, _ in rows], torch.cat([total for _, total in rows])
        torch.testing.assert_close((list(y.unbind()), sums), expected)
        assert y.shape[1] == x.shape[1]
        losses = y.values().square().sum() + sums.sum(), torch.cat(expected[0]).square().sum()
        losses = losses[0], losses[1] + expected[1].sum()
        torch.testing.assert_close(*[torch.autograd.grad(loss, values) for loss in losses])
    assert_one_compiled_trace(run)


def test_the_dense_graph_has_no_ragged_input():
    seen, x = [], jagged(2, 3)[0]
    trace = ss.trace(lambda x: x.sin().sum(1), (x,))
    inputs = trace.graph.graph.find_nodes(op="placeholder")
    assert [node.meta["dtype"] for node in inputs] == [torch.float32, torch.int64]
    assert all(type(n) in (int, ss.SymInt) for node in inputs for n in node.meta["shape"])
    ss.jit(lambda x: x.sin().sum(1), backend=lambda g, examples: seen.extend(examples) or g)(x)
    assert [(type(t), t.shape) for t in seen] == [(torch.Tensor, (5, 4)), (torch.Tensor, (3,))]


@torch.library.custom_op("test_subclasses::positives", mutates_args=())
def positives(x: torch.Tensor) -> torch.Tensor:
    return x[x > 0]


@torch.library.custom_op("test_subclasses::accumulate", mutates_args=["total"])
def accumulate(x: torch.Tensor, total: torch.Tensor) -> None:
    total.add_(x.sum())


@torch.library.custom_op("test_subclasses::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x.repeat(2)


positives.register_fake(lambda x: x.new_empty(torch.library.get_ctx().new_dynamic_size()))
twice.register_fake(lambda x: x.new_empty(2 * x.shape[0]))
twice.register_autograd(lambda ctx, gradient: -gradient.view(2, -1).sum(0))


@pytest.mark.parametrize("prepare", [traced, on_eager, on_inductor])
def test_custom_operators_work_through_their_fake_kernels(prepare):
    def model(x, totals):
        accumulate(positives(x.detach()), totals[1])
        return twice(x) + 1

    run = prepare(model, (R(3, requires_grad=True), R(2)))
    for n in (5, 8):
        assert_acts_alike(run, model, lambda R, n=n: (R(n, grad=True), R(2)))
    assert_one_compiled_trace(run)


def test_an_operator_without_a_rule_says_how_to_give_it_one():
    @torch.library.custom_op("test_subclasses::head", mutates_args=())
    def head(x: torch.Tensor) -> torch.Tensor:
        return x[:-1].clone()

    with pytest.raises(ss.UnsupportedError, match=r"test_subclasses\.head.*register_fake"):
        ss.trace(lambda x: head(x), (R(3),))
    register_rule(torch.ops.test_subclasses.head.default)(lambda x: x.new_empty(x.shape[0] - 1))
    trace = ss.trace(lambda x: head(x), (R(3),), shapes="n")
    assert str(trace.output_shapes) == "(n - 1,)"
    assert_matches(trace, head, R(6))


def torch_jagged(*lengths, grad=False):
    x, values = jagged(*lengths, grad=grad)
    return torch.nested.nested_tensor_from_jagged(values, x.offsets())


@pytest.mark.parametrize("prepare", [traced, on_eager])
def test_a_jagged_tensor_of_torch_goes_in_and_out(prepare):
    def model(x):
        y = F.layer_norm(F.linear(x, W).softmax(-1) + x, (4,))
        return y, y.sum(1), y.to_padded_tensor(0.0)

    run = prepare(model, (torch_jagged(2, 3),), shapes="b, j, 4")
    for lengths in ((1, 5, 2), (4,)):
        x = torch_jagged(*lengths)
        ours, theirs = run(x), model(x)
        assert ours[0].shape == x.shape
        torch.testing.assert_close(*[(y.values(), *rest) for y, *rest in (ours, theirs)])
    assert_one_compiled_trace(run)


@pytest.mark.parametrize("tracked", ["argument", "weight"])
def test_a_jagged_tensor_of_torch_never_loses_gradients(tracked):
    x, weight = torch_jagged(2, 3, grad=tracked == "argument"), R(4, 4)
    fast = ss.jit(lambda x: F.linear(x, weight).values())
    fast(torch_jagged(2, 3))
    weight.requires_grad_(tracked == "weight")
    with torch.no_grad():
        torch.testing.assert_close(fast(x), F.linear(x.values(), weight))
    with pytest.raises(ss.UnsupportedError, match="as_nested_tensor"):
        fast(x)
