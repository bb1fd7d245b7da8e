"""An error says that `ss.export` succeeds just where it does, and gives a call that works."""

import re

import pytest
import torch
from torch.export import Dim, ShapesCollection

import symshape as ss
from tests.assisting.oracle import REFUSALS, assert_same, outcome
from tests.assisting.programs import Function

pytestmark = pytest.mark.usefixtures("our_export")
R = torch.randn


def offered(model, args, kwargs=None, **options):
    """The program that the suggested call gives when it is pasted, or None without one."""
    with ss.assist(), pytest.raises((*REFUSALS, ValueError)) as caught:
        torch.export.export(model, args, kwargs, **options)
    calls = re.findall(r"\n  (ss\.export\(.*)", str(caught.value))
    scope = {"ss": ss, "model": model, "args": args, "kwargs": kwargs}
    return eval(calls[0], scope).module() if calls else None


def flips(x):
    return x + 1 if x.shape[0] > 20 else x - 1


@pytest.mark.parametrize(
    ("size", "dim", "strict", "served", "refused"),
    [
        (8, Dim("n", min=4, max=30), False, (4, 20, 21, 30), (3, 31)),
        (8, 4 * Dim("b", min=2, max=9), True, (8, 20, 24, 36), (4, 9, 40)),
        (1, Dim.DYNAMIC(max=30), False, (1, 21, 30), (31,)),
    ],
)
def test_the_call_serves_the_declared_sizes(size, dim, strict, served, refused):
    program = offered(Function(flips), (R(size, 2),), dynamic_shapes=(({0: dim},),), strict=strict)
    assert all(assert_same(program, flips, [R(n, 2)]) for n in served)
    assert all(outcome(program, [R(n, 2)]) is None for n in refused)


def test_nested_and_keyword_arguments_keep_their_dims():
    class Model(torch.nn.Module):
        def forward(self, batch, scale=None, *, bias):
            return flips(batch["ids"][1]) * scale + bias.sum() + batch["ids"][0]

    def given(n, m):
        return ({"ids": [R(1), R(n)]},), {"bias": R(m), "scale": R(n)}

    (args, kwargs), shapes, model = given(8, 3), ShapesCollection(), Model()
    shapes[args[0]["ids"][1]] = shapes[kwargs["scale"]] = {0: Dim("n", min=2, max=40)}
    shapes[kwargs["bias"]] = {0: Dim("m")}
    program = offered(model, args, kwargs, dynamic_shapes=shapes)
    args, kwargs = given(33, 5)
    torch.testing.assert_close(program(*args, **kwargs), model(*args, **kwargs))


def test_nothing_is_claimed_where_it_fails_too():
    def pieces(x):
        return x.unbind()

    with pytest.raises(ss.ExportError):
        ss.export(Function(pieces), (R(3),), shapes="n", assume=["n >= 2", "n <= 30"])
    shapes = (({0: Dim("n", min=2, max=30)},),)
    assert offered(Function(pieces), (R(3),), dynamic_shapes=shapes) is None
