"""The public fake mode and its converter."""

import gc
import weakref

import pytest
import torch

import symshape as ss
from symshape.tracer import FakeTensorMode
from symshape.tracer.functional.program import copy_with_layout

R = torch.randn


def test_conversion_is_memoised_and_keeps_sharing():
    mode, x = FakeTensorMode(), R(3, 4)
    first, second, other = map(mode.convert, (x[0], x[1], R(4)))
    assert mode.convert(x) is mode.convert(x) is mode.convert(mode.convert(x))
    assert (mode.shares_storage(first, second), mode.shares_storage(first, other)) == (True, False)
    assert (mode.storage_offset(first), mode.storage_offset(second)) == (0, 4)


def test_the_memo_keeps_no_tensor_alive_and_notices_changes():
    mode, x = FakeTensorMode(), R(3, 4)
    before, real, storage = mode.convert(x), weakref.ref(x), weakref.ref(x.untyped_storage())
    after = mode.convert(x.t_())
    assert (mode.shape(before), mode.shape(after), mode.strides(after)) == ((3, 4), (4, 3), (1, 4))
    assert mode.shares_storage(before, after)
    assert not mode.shares_storage(after, mode.convert(x.set_(R(4, 3))))
    del x
    gc.collect()
    assert real() is storage() is None


def test_views_follow_eager_at_other_sizes():
    def views(x):
        y = x[1:, ::2].t()
        return y, y[-1], x.view(-1)[3:].unsqueeze_(0), x.diagonal(1), x[2].expand(2, -1)

    env = ss.ShapeEnv()
    mode, n = FakeTensorMode(env), env.symbol("n", 6, min=3)
    x = mode.convert(R(6, 4), (n, 4))
    with mode:
        fakes, unsure = views(x), x.t().contiguous()
    for size in (3, 9):
        for fake, real in zip(fakes, views(R(size, 4)), strict=True):
            numbers = (*mode.shape(fake), *mode.strides(fake), mode.storage_offset(fake))
            expected = (*real.shape, *real.stride(), real.storage_offset())
            assert tuple(ss.evaluate(number, {"n": size}) for number in numbers) == expected
            assert mode.shares_storage(fake, x)
    assert (env.guards, mode.shares_storage(unsure, x)) == ([], None)


def test_a_subclass_sees_each_operator_once():
    class Listing(FakeTensorMode):
        def on_operator(self, op, args, kwargs, result):
            seen.append((str(op), self.shape(result)))

    seen, layer, x = [], torch.nn.Linear(4, 2), R(3, 4)
    with Listing() as mode:
        torch.kron(layer(mode.convert(x)), torch.ones(1, 2))
    assert seen == [
        ("aten.linear.default", (3, 2)),
        ("aten.ones.default", (1, 2)),
        ("aten.kron.default", (3, 4)),
    ]


def test_a_real_tensor_is_never_changed():
    real = torch.zeros(3)
    with FakeTensorMode():
        real.add_(1)[0].fill_(2)
        for resize in (lambda: real.resize_(9), lambda: torch.ones(5, out=real)):
            with pytest.raises(ss.UnsupportedError, match="real tensor"):
                resize()
    assert real.tolist() == [0, 0, 0]


def test_bad_conversions_name_the_cause():
    mode, x = FakeTensorMode(), R(3)
    for arguments, message in [
        (([1.0],), "expected a tensor"),
        ((x, (4,)), "does not fit"),
        ((x, "n"), "tuple of ints"),
        ((x, (ss.ShapeEnv().symbol("n", 3),)), "environment"),
    ]:
        with pytest.raises(ss.SymshapeError, match=message):
            mode.convert(*arguments)
    mode.convert(x)
    with pytest.raises(ss.InputError, match="already converted"):
        mode.convert(x, (mode.env.symbol("n", 3),))


def test_a_copied_input_keeps_its_layout_in_the_least_storage():
    x = R(100, 10)[2:5, 1:8:3]
    copy = copy_with_layout(x)
    assert (copy.stride(), copy.storage_offset(), copy.tolist()) == ((10, 3), 21, x.tolist())
    assert copy.untyped_storage().nbytes() == 4 * (21 + 2 * 10 + 2 * 3 + 1)


@pytest.mark.parametrize("offset", [None, 6])
@pytest.mark.parametrize("backend", [None, "eager", "inductor"])
def test_as_strided_is_right_at_another_offset(backend, offset):
    def model(x):
        return x.as_strided((2, 3), (3, 1), offset) + 0.5

    base = torch.arange(30.0)
    run = ss.jit(model, backend=backend) if backend else ss.trace(model, (base[5:15],))
    for x in (base[5:15], base[8:18], base[:20]):
        assert torch.equal(run(x), model(x))
    assert backend is None or (run.stats.traces, run.stats.fallbacks) == (1, [])
