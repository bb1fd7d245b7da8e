"""Sizes declared with `ShapesSpec`, which torch treats as it does values read from data."""

import re

import pytest
import torch
from torch.fx.experimental.dynamic_spec import ParamsSpec, ShapesSpec, ShapeVar, TensorSpec

import symshape as ss
from tests.assisting.oracle import assert_same, outcome, refusal

pytestmark = pytest.mark.skipif(torch.__version__ < "2.14", reason="export takes it since 2.14")
both_modes = pytest.mark.parametrize("strict", [False, True], ids=["non-strict", "strict"])
R = torch.randn


class Pair(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, y):
        return self.function(x, y)


def export(function, strict=False, low=1, high=12):
    n = ShapeVar("n", min=low, max=high)
    sizes = ParamsSpec({"x": TensorSpec([n]), "y": TensorSpec([2 * n])})
    spec = ShapesSpec(sizes, assumptions=[n % 3 != 0])
    return torch.export.export(Pair(function), (R(4), R(8)), dynamic_shapes=spec, strict=strict)


@both_modes
def test_answers_from_ranges_formulas_and_assumptions(strict):
    def f(x, y):
        return x + 1 if y.shape[0] % 6 != 0 and y.shape[0] // 4 < x.shape[0] else x

    refusal(lambda: export(f, strict))
    with ss.assist():
        program = export(f, strict).module()
    assert all(assert_same(program, f, (R(n), R(2 * n))) for n in (1, 2, 5, 11))


@both_modes
def test_offers_no_check_that_leaves_one_size(strict):
    def f(x, y):
        return x if x.shape[0] == 4 else -x

    with ss.assist():
        advice = refusal(lambda: export(f, strict)).partition("symshape:")[2]
    assert re.findall(r"\n  torch._check\((.*)\)", advice) == ["x.shape[0] != 4"]


@both_modes
def test_refuses_a_program_that_runs_at_one_size(strict):
    def f(x, y):
        return x + torch.ones(4)

    with ss.assist():
        message = refusal(lambda: export(f, strict))
        assert assert_same(export(f, strict, low=4, high=4).module(), f, (R(4), R(8)))
    assert re.search(r"only at n=4\n    at .*: return x \+ torch.ones\(4\)", message)


def test_from_torch_accepts_what_the_program_does(tmp_path):
    program = export(lambda x, y: x.sum() + y.sum())
    torch.export.save(program, tmp_path / "model.pt2")
    module, sizes = program.module(), [(n, m) for n in range(15) for m in (n, 2 * n, 2 * n + 1)]
    runs = [(n, m) for n, m in sizes if outcome(module, (R(n), R(m))) is not None]
    assert runs == [(n, 2 * n) for n in (1, 2, 4, 5, 7, 8, 10, 11)]
    for env in map(ss.from_torch, (program, tmp_path / "model.pt2")):
        assert [(n, m) for n, m in sizes if env.accepts({"x_0": n, "y_0": m})] == runs


@both_modes
@pytest.mark.usefixtures("our_export")
def test_says_that_our_export_succeeds(strict):
    def f(x, y):
        return x + 1 if y.shape[0] > 9 else x - 1

    with ss.assist():
        (call,) = re.findall(r"\n  (ss\.export\(.*)", refusal(lambda: export(f, strict)))
    program = eval(call, {"ss": ss, "model": Pair(f), "args": (R(4), R(8))}).module()
    assert all(assert_same(program, f, (R(n), R(2 * n))) for n in (1, 4, 5, 11))
    assert all(outcome(program, (R(n), R(m))) is None for n, m in ((3, 6), (4, 9), (13, 26)))
