"""A custom autograd function gives eager's gradients or an error, and never other ones."""

from functools import partial
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import symshape as ss

pytestmark = pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")

R = torch.randn
reentrant = partial(checkpoint, use_reentrant=True)


class Reverse(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x, scale: x.view_as(x) * scale)
    backward = staticmethod(lambda ctx, gradient: (-gradient, None))


def test_a_custom_backward_is_used():
    def model(x):
        return Reverse.apply(x.sin(), x.shape[0]).cos().sum()

    trace, x = ss.trace(model, (R(3, requires_grad=True),)), R(5, requires_grad=True)
    torch.testing.assert_close(trace(x), model(x))
    torch.testing.assert_close(*(torch.autograd.grad(f(x), x) for f in (trace, model)))
    assert not ss.trace(model, (R(3),)).accepts(x)


class Scaled(torch.autograd.Function):
    """With a separate `setup_context`, a default, and a backward that is not the derivative."""

    @staticmethod
    def forward(x, weight, power=2):
        return x * weight**power

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(inputs[1])

    @staticmethod
    def backward(ctx, gradient):
        (weight,) = ctx.saved_tensors
        return gradient * weight, -gradient.sum(0), None


class Doubling(Reverse):
    @classmethod
    def apply(cls, x):
        return super().apply(2 * x, 3)


class Outer(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: reverse(x, 2).exp())
    backward = staticmethod(lambda ctx, gradient: 7 * gradient)


reverse, scaled, outer = Reverse.apply, Scaled.apply, Outer.apply
WAYS_TO_APPLY = {
    "a name bound earlier": lambda x, weight: reverse(x * weight, x.shape[0]),
    "with setup_context": lambda x, weight: scaled(x, weight) + Scaled.apply(x, weight, 3),
    "with a keyword": lambda x, weight: scaled(x, weight, power=3),
    "an apply of its own": lambda x, weight: Doubling.apply(x * weight),
    "one inside another": lambda x, weight: outer(x * weight) + reverse(x, 5),
    "forward alone": lambda x, weight: Reverse.forward(None, x * weight, 2),
    "without grad": lambda x, weight: torch.no_grad()(scaled)(x, weight) * x * weight,
}


@pytest.mark.parametrize("way", WAYS_TO_APPLY.values(), ids=WAYS_TO_APPLY)
def test_a_custom_function_is_seen_however_it_is_called(way):
    def model(x):
        return way(x.sin(), weight).cos().sum()

    weight, example, x = nn.Parameter(R(2)), R(3, 2).requires_grad_(), R(5, 2).requires_grad_()
    trace = ss.trace(model, (example,), shapes="n, 2")
    expected = model(x), torch.autograd.grad(model(x), (x, weight))
    for run in (trace, ss.trace(trace.graph, (example,), shapes="n, 2"), ss.jit(model)):
        torch.testing.assert_close((run(x), torch.autograd.grad(run(x), (x, weight))), expected)


def test_a_custom_backward_is_never_dropped_silently():
    class Double(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: (ctx.mark_dirty(x), x.mul_(2))[1])
        backward = staticmethod(lambda ctx, gradient: -gradient)

    x = R(3, requires_grad=True)
    result = ss.trace(lambda x: Double.apply(x + 1) + x, (x,))(x)
    torch.testing.assert_close(result, 3 * x + 2)
    with pytest.raises(ss.UnsupportedError, match="custom autograd function Double"):
        result.sum().backward()


class Calling(torch.autograd.Function):
    """Its forward and its backward both scale by what `get` finds in `holder`."""

    @staticmethod
    def forward(ctx, x, get, holder):
        ctx.factor = lambda: get(holder)
        return x * ctx.factor()

    @staticmethod
    def backward(ctx, gradient):
        return -gradient * ctx.factor(), None, None


class Net(nn.Module):
    def __init__(self, way):
        super().__init__()
        self.way, self.factor = way, 1
        self.layers = nn.ModuleList([nn.Linear(2, 2), nn.Linear(2, 2)])
        self.register_buffer("count", torch.ones(()))

    def forward(self, x):
        return self.way(self, self.layers[0](x))

    def scale(self, x):
        return x * self.factor


def outcome(run, model, x):
    """The second term keeps the loss differentiable even if the result is cut off."""
    model.count.fill_(1)
    model.zero_grad()
    result = run(x)
    (result.sin().sum() + model.layers[0].weight.sum()).backward()
    return result, [weight.grad for weight in model.parameters() if weight.grad is not None]


def in_a_backward(net, x):
    n = x.shape[0]

    class Local(torch.autograd.Function):
        forward = staticmethod(lambda ctx, y: y.clone())
        backward = staticmethod(lambda ctx, gradient: gradient * 3 if n > 4 else gradient / n)

    return Local.apply(x)


def in_a_base_class(net, x):
    class Base(torch.autograd.Function):
        n = x.shape[0]
        backward = staticmethod(lambda ctx, gradient: gradient)

    class Local(Base):
        forward = staticmethod(lambda ctx, y: y / Local.n)

    return Local.apply(x)


def assigned_later(net, x):
    holder = {"n": 1}
    result = Calling.apply(x, lambda holder: holder["n"], holder)
    holder["n"] = x.shape[0]
    return result


def on_the_module(net, x):
    net.factor = x.shape[0]
    return reentrant(net.scale, x)


def switched_for_the_call(net, x):
    net.factor = 5
    result = reentrant(net.scale, x)
    net.factor = 1
    return result


def in_a_global(net, x):
    STASH.n = x.shape[0]
    return reentrant(lambda y: y / STASH.n, x)


def in_a_loop(net, x):
    for factor in (2, 3):
        x = reentrant(lambda y: y * factor, x)  # noqa: B023
    return x


def after_a_write(net, x):
    net.count.add_(1)
    return reentrant(lambda y: y * net.count, x)


def handing_out(net, x):
    found = []
    return reentrant(lambda y: (found.append(y.cos()), y * 2)[1], x) + found[0]


def returning_a_list(net, x):
    y, (z,) = reentrant(lambda y: (y * 2, [y.detach().cos()]), x)
    return y + z


def closing_over(make, use):
    def way(net, x):
        captured = make(x)
        return reentrant(lambda y: use(y, captured), x)

    return way


STASH = SimpleNamespace()
NOT_KEPT = {
    "a size": closing_over(lambda x: x.shape[0], torch.div),
    "a float": closing_over(lambda x: x.shape[0] ** -0.5, torch.mul),
    "a shape": closing_over(lambda x: x.shape, torch.reshape),
    "a mask": closing_over(lambda x: x > 0, torch.mul),
    "a default": lambda net, x: reentrant(lambda y, n=x.shape[0]: y / n, x),
    "a partial": lambda net, x: reentrant(partial(torch.mul, other=x.shape[0]), x),
    "a bound method": lambda net, x: reentrant(x.detach().cos().mul, x),
    "a tensor in a list": lambda net, x: Calling.apply(x, sum, [x.detach()]),
    "an object": lambda net, x: Calling.apply(x, lambda o: o.n, SimpleNamespace(n=x.shape[0])),
    "data": lambda net, x: reentrant(lambda y: y * y[y > 0].sum(), x),
    **{
        way.__name__: way
        for way in (
            *(in_a_backward, in_a_base_class, assigned_later, on_the_module, in_a_global),
            *(switched_for_the_call, in_a_loop, after_a_write, handing_out, returning_a_list),
        )
    },
}


@pytest.mark.parametrize("way", NOT_KEPT.values(), ids=NOT_KEPT)
def test_a_call_that_cannot_be_kept_gives_values_and_refuses_gradients(way):
    model, x = Net(way), R(5, 2)
    trace, fast = ss.trace(model, (R(3, 2),), shapes="n, 2"), ss.jit(model)
    with pytest.raises(ss.UnsupportedError, match="cannot give gradients"):
        outcome(trace, model, x)
    for run, grad in ((trace, True), (fast, True), (fast, False)):
        with torch.set_grad_enabled(grad):
            model.count.fill_(1)
            ours = run(x)
            model.count.fill_(1)
            torch.testing.assert_close(ours, model(x))
    torch.testing.assert_close(outcome(fast, model, x), outcome(model, model, x))


def checked_sum(kind, sizes):
    assert type(sizes) is kind
    return sum(sizes)


KEPT = {
    "a shape": lambda net, x: Calling.apply(x, partial(checked_sum, torch.Size), x.shape),
    "a tuple": lambda net, x: Calling.apply(x, partial(checked_sum, tuple), (x.shape[0], 1)),
    "a list": lambda net, x: Calling.apply(x, partial(checked_sum, list), [x.shape[0] / 2, 1]),
    "nested": lambda net, x: Calling.apply(x, lambda v: v[1][0][0], (None, [x.shape])),
    "a size": lambda net, x: reentrant(torch.mul, x, x.shape[0]),
    "a module": lambda net, x: reentrant(net.layers[1], x),
    "a closure over the model": lambda net, x: reentrant(lambda y: net.layers[1](y) * net.count, x),
    "not reentrant": lambda net, x: checkpoint(lambda y: y / x.shape[0], x, use_reentrant=False),
}


@pytest.mark.parametrize("way", KEPT.values(), ids=KEPT)
def test_an_ordinary_call_gives_gradients(way, tmp_path):
    model, x = Net(way), R(5, 2)
    trace = ss.trace(model, (R(3, 2),), shapes="n, 2")
    fast, cached = (ss.jit(model, cache_dir=tmp_path) for _ in range(2))
    for run in (trace, fast, cached):
        torch.testing.assert_close(outcome(run, model, x), outcome(model, model, x))
    assert not fast.stats.fallbacks


def test_the_refusal_names_the_way_round_and_survives_saving(tmp_path):
    model, x = Net(NOT_KEPT["a mask"]), R(5, 2, requires_grad=True)
    trace = ss.trace(model, (x,))
    trace.save(tmp_path / "trace")
    for run in (trace, trace.graph, ss.load(tmp_path / "trace")):
        with pytest.raises(ss.UnsupportedError, match="use_reentrant=False"):
            torch.autograd.grad(run(x).sum() + x.sum(), x)


def test_only_results_with_a_history_require_grad():
    def model(x):
        y = Calling.apply(x, sum, [x.detach()])
        return y, y.detach(), y.argmax(), x.shape[0], y.requires_grad

    x = R(3, requires_grad=True)
    y, detached, index, n, tracked = ss.trace(model, (x,))(x)
    assert [y.requires_grad, detached.requires_grad, index.requires_grad] == [True, False, False]
    assert (n, tracked) == (3, True)


class Negating(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: (ctx.mark_dirty(x), x.neg_())[1])
    backward = staticmethod(lambda ctx, gradient: 5 * gradient)


@pytest.mark.parametrize(
    "write",
    [
        lambda out, x: out.add_(Calling.apply(x, sum, [x.detach()])),
        lambda out, x: Negating.apply(out),
    ],
)
def test_a_written_argument_refuses_gradients_too(write):
    def model(out, x):
        write(out, x)

    x = R(3, requires_grad=True)
    ours, theirs = x * 1, x * 1
    ss.trace(model, (x * 1, x))(ours, x)
    model(theirs, x)
    torch.testing.assert_close(ours, theirs)
    with pytest.raises(ss.UnsupportedError, match="cannot give gradients"):
        ours.sum().backward()


USES = {
    "an operator": lambda n: torch.ones(2) / n,
    "a reflected operator": lambda n: n * torch.ones(2),
    "a keyword": lambda n: torch.mul(torch.ones(2), other=n),
    "a shape": lambda n: torch.ones((n, 2)),
    "a fill": lambda n: torch.full((2,), n),
    "data": torch.tensor,
    "arithmetic": lambda n: n + 1,
    "a branch": bool,
    "a conversion": int,
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_an_escaped_size_gives_a_clear_error(use):
    kept = []
    ss.trace(lambda x: kept.extend([n := x.shape[0], n / 2, n > 2]), (R(3),), shapes="n")
    assert str(kept[0]) == "n"
    for number in kept[:1] if use in (USES["a shape"], USES["data"]) else kept:
        with pytest.raises(ss.UnsupportedError, match="outside that trace"):
            use(number)


def test_a_size_that_became_a_key_still_finds_its_entry():
    table = {}

    def model(x):
        table[x.shape[0]] = 2

    ss.trace(model, (R(3),))
    assert table[3] == 2
