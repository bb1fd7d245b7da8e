"""`ss.export` serves every size at which a model works, or says why no program can."""

from itertools import product

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

import symshape as ss
from tests.exporting.oracle import REFUSALS, assert_alike, assert_refuses, forms, reloaded
from tests.paths.programs import Program, programs

R = torch.randn


def padded(x):
    if x.shape[0] % 3:
        x = F.pad(x, (0, 3 - x.shape[0] % 3))
    return x.view(-1, 3).sum(1)


def pooled_if_long(x):
    return (F.avg_pool1d(x[None], 2)[0].sin() if x.shape[0] > 5 else x.cos()).cumsum(0)


def written_if_odd(x):
    if x.shape[0] % 2:
        x.add_(1)
    return x * 2


def caught(x):
    try:
        return x.view(-1, 2).sum(1)
    except RuntimeError:
        return x.exp()


def chunked(x):
    return torch.cat([part.softmax(0) for part in x.chunk(3)])


def three_ways(x):
    if x.shape[0] > 6:
        return x.flip(0)
    return x.repeat(2) if x.shape[0] > 2 else x.tanh()


@pytest.mark.parametrize("function", [padded, pooled_if_long, written_if_odd, caught, three_ways])
@pytest.mark.parametrize("example", [1, 8])
def test_one_program_serves_both_sides(function, example):
    for module in forms(ss.export(function, R(example), shapes="n")):
        for n in range(1, 10):
            assert_alike(module, function, R(n))


def test_parts_whose_number_varies():
    module = reloaded(ss.export(chunked, R(8), shapes="n")).module()
    for n in range(1, 10):
        assert_alike(module, chunked, R(n))


def test_a_side_need_not_suit_the_sizes_of_the_other():
    class Model(nn.Conv1d):
        def forward(self, x):
            return super().forward(x) if x.shape[1] >= 5 else x * self.bias

    model = Model(1, 1, 5)
    for module in forms(ss.export(model, R(1, 8), shapes="1, n"))[:2]:
        for n in (2, 5):
            assert_alike(module, model, R(1, n))
        with pytest.raises(RuntimeError, match=r"derivative for .*floor_divide"):
            module(R(1, 6)).sum().backward()


def test_it_refuses_the_sizes_at_which_the_model_fails():
    def function(x):
        assert x.shape[0] != 6
        return x.view(2, -1)

    module = ss.export(function, R(4), shapes="n").module()
    assert_alike(module, function, R(8))
    assert_refuses(module, R(6))
    assert_refuses(module, R(7))


def test_a_finite_set():
    module = ss.export(padded, R(48), shapes="n", assume="n in (0, 32, 48, 112)").module()
    for n in (32, 112):
        assert_alike(module, padded, R(n))
    for n in (31, 64, 113):
        assert_refuses(module, R(n))


def test_one_tensor_may_be_the_example_of_several_arguments():
    model, x = nn.MultiheadAttention(4, 2), R(3, 1, 4)
    program = ss.export(model, (x, x, x), shapes=("t, b, 4", "s, b, 4", "s, b, 4"))
    assert_alike(program.module(), model, R(2, 3, 4), R(5, 3, 4), R(5, 3, 4))


def squeezed(x):
    return x[0] if x.shape[0] == 1 else x


def looped(x):
    return sum(x[i] * i for i in range(x.shape[0]))


def works_far_away(x):
    if x.shape[0] > 5:
        return x.view(50, -1)
    return x + 1


def shares_on_one_side(x):
    y = x.clone() if x.shape[0] > 3 else x
    x.t().add_(x.sum())
    return x + y


@pytest.mark.parametrize("function", [squeezed, looped, works_far_away, shares_on_one_side])
def test_a_refusal_has_the_line_and_an_assumption_for_each_side(function):
    with pytest.raises(ss.ExportError) as raised:
        ss.export(function, R(4), shapes="n", assume="n != 77 or n > 100")
    error, code = raised.value, function.__code__
    assert error.location[0] == __file__ and 0 < error.location[1] - code.co_firstlineno < 3
    assert f"test_export.py:{error.location[1]}" in str(error)
    assert len(error.sides) == 2
    modules = []
    for sizes, assume in error.sides:
        assert f'n={sizes["n"]}, it exports under assume="{assume}"' in str(error)
        module = ss.export(function, R(sizes["n"]), shapes="n", assume=assume).module()
        assert_alike(module, function, R(sizes["n"]))
        assert_refuses(module, R(77))
        modules.append(module)
    assert_refuses(modules[0], R(error.sides[1].sizes["n"]))


def test_a_loop_over_a_finite_set_is_one_program():
    module = ss.export(looped, R(4), shapes="n", assume="n in (2, 3, 4)").module()
    for n in (2, 3, 4):
        assert_alike(module, looped, R(n))


GRID = list(product(range(1, 9), (1, 2, 3, 4, 6, 9)))


def seen(function, size):
    """The result, the argument afterwards and the next random number, or else None."""
    torch.manual_seed(0)
    x = torch.linspace(-1, 2, size[0] * size[1]).reshape(size).clone()
    try:
        return function(x), x, torch.rand(())
    except (*REFUSALS, ZeroDivisionError):
        return None


def check_program(steps, choose, later_form=None):
    """Whether it was exported. A program then does as eager does at every size."""
    model = Program(steps)

    def eager(x):
        try:
            return model(x)
        finally:
            model.state.update(count=0, flag=False)

    expected = {size: seen(eager, size) for size in GRID}
    if not (working := [size for size in GRID if expected[size]]):
        return False
    example = R(choose(working))
    try:
        whole = ss.export(eager, example, shapes="h, w")
    except ss.UnsupportedError:
        whole = None
    one_path = ss.trace(eager, example, shapes="h, w").export()
    for program in filter(None, [whole, one_path]):
        module = (later_form(program) if later_form else program).module()
        for size in GRID:
            found = seen(module, size)
            if (
                found
                or size == example.shape
                or (program is whole and later_form in (None, reloaded))
            ):
                torch.testing.assert_close(found, expected[size], msg=str(size))
    return whole is not None


@settings(max_examples=settings().max_examples // 20)
@given(programs, st.data())
def test_no_random_program_accepts_a_size_and_differs_from_eager(steps, data):
    check_program(steps, lambda sizes: data.draw(st.sampled_from(sizes)))
