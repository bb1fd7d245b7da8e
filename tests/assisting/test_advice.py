"""The edits that an error names, and the exports that would not serve their declared range."""

import math
import re

import pytest
import torch
from torch.export import Dim

import symshape as ss
from tests.assisting.oracle import assert_same, broken_guards, refusal, suggested_dims
from tests.assisting.programs import Function

R, T = torch.randn, torch.tensor
B = Dim("b", min=2, max=9)


def export(function, inputs, *shapes, **options):
    spec = (shapes,) if shapes else None
    with ss.assist():
        return torch.export.export(Function(function), inputs, dynamic_shapes=spec, **options)


def advice(*given, **options):
    return "".join(refusal(lambda: export(*given, **options)).partition("symshape")[1:])


def edits(message):
    return re.findall(r"(\w+)\(\) asks for a plain number; (.*) keeps it symbolic", message)


def checks(message):
    return re.findall(r"\n  torch._check\((.*)\)", message)


@pytest.mark.parametrize(
    ("size", "dim", "strict", "said"),
    [
        (1, Dim("n", min=1, max=9), False, "inputs[0].shape[0] is 1"),
        (0, Dim("n", max=9), True, "inputs[0].shape[0] is 0"),
        (1, Dim.DYNAMIC, False, "inputs[0].shape[0] is 1"),
        (4, 4 * Dim("n", min=1, max=9), False, "n is 1"),
    ],
)
def test_an_example_of_size_0_or_1_is_named(size, dim, strict, said):
    with pytest.raises((ValueError, torch._dynamo.exc.UserError)) as caught:
        export(torch.neg, (R(size),), {0: dim}, strict=strict)
    assert f"symshape: in the example, {said}." in str(caught.value)
    assert "Verified fix" not in str(caught.value)
    larger = export(torch.neg, (R(8),), {0: dim}, strict=strict).module()
    assert assert_same(larger, torch.neg, [R(size)])


@pytest.mark.parametrize(
    ("call", "name", "form", "edited"),
    [
        ("int(n)", "int", "dropping int()", "n"),
        ("whole(n * 0.75 if n > 1 else 2)", "int", "torch.sym_int()", "torch.sym_int(n * 0.75)"),
        ("int(2.5) * float(n)", "float", "torch.sym_float()", "2 * torch.sym_float(n)"),
        ("float(n / 2)", "float", "dropping float()", "n / 2"),
        ("len(x[1:].abs())", "len", ".shape[0]", "x[1:].abs().shape[0]"),
        ("math.sqrt(n)", "sqrt", "torch.sym_sqrt()", "torch.sym_sqrt(n)"),
        ("int(k.max().item())", "int", "dropping int()", "k.max().item()"),
        ("int(k[0])", "int", "torch.sym_int(tensor.item())", "torch.sym_int(k[0].item())"),
        ("float(x[0])", "float", "torch.sym_float(tensor.item())", "torch.sym_float(x[0].item())"),
        ("len(k[k > 2])", "len", ".shape[0]", "k[k > 2].shape[0]"),
    ],
)
def test_a_conversion_is_named_with_an_edit_that_works(call, name, form, edited):
    def model(factor):
        scope = {"torch": torch, "math": math, "whole": int}
        exec(f"def f(x, k):\n    n = x.shape[0]\n    return x * ({factor})", scope)
        return scope["f"]

    given = (R(8), T([4, 1])), {0: Dim("n", min=4, max=30)}, None
    message = advice(model(call), *given)
    assert edits(message) == [(name, form)]
    assert "Verified fix" not in message
    assert assert_same(export(model(edited), *given).module(), model(call), (R(13), T([3, 7])))


def test_a_call_that_only_looks_like_a_conversion_is_not_blamed():
    def shadowed(x, len=range):
        return x * sum(len(x.shape[0]))

    def neighbour(x):
        return x * int(1.5) * [0, 1, 2, 3, 4, 5][x.shape[0]]

    def method_of_a_result(x):
        return x * int(x.dim()).to_bytes(x.shape[0], "little")[0]

    def chosen(x):
        return x * sum((range if x.dim() else len)(x.shape[0]))

    for function in (shadowed, neighbour, method_of_a_result, chosen):
        message = advice(function, (R(4),), {0: B})
        assert (broken_guards(message), edits(message)) == ([("b == 4", {"b": 2})], [])


@pytest.mark.parametrize(
    ("function", "offered"),
    [
        (lambda x, k: [x for _ in range(k.item())], []),
        (lambda x, k: x if x[x > 0].shape[0] == 0 else -x, ["u0 != 0"]),
        (lambda x, k: x if x[x > 0].shape[0] > 1 else -x, ["u0 > 1"]),
        (lambda x, k: x if k.item() == 0 else -x, ["u0 != 0"]),
        (lambda x, k: x if k > 0 else -x, ["u0 == 1", "u0 != 1"]),
    ],
)
def test_no_fix_says_that_a_length_is_0(function, offered):
    assert checks(advice(function, (R(9), T(3)))) == offered


@pytest.mark.parametrize(
    ("function", "dim"),
    [
        (lambda x: x.view(int(x.shape[0] / 4), -1), 4 * B),
        (lambda x: x * int(x.shape[0] / 4), Dim.DYNAMIC),
        (lambda x: x * sum(range(x.shape[0] // 4)), 4 * B),
        (lambda x: x if x.shape[0] ** 2 // 7 == 20 else -x, Dim.DYNAMIC),
        (lambda x: x if x.shape[0] / 4 == 3 else -x, Dim.DYNAMIC),
    ],
)
def test_an_export_that_would_run_at_one_size_is_refused(function, dim):
    message = advice(function, (R(12),), {0: dim})
    assert re.search(r"test_advice.py:\d+: \(lambda x", message)
    assert list(broken_guards(message)[0][1].values()) == [2]


def test_a_conversion_of_two_sizes_is_refused():
    def f(x):
        return x * int(x.numel() / 4)

    assert edits(advice(f, (R(4, 6),), {0: B, 1: Dim("w", min=2)})) == [("int", "torch.sym_int()")]


@pytest.mark.parametrize("strict", [False, True])
def test_a_guard_is_held_against_the_range_of_a_derived_dim(strict):
    def f(x):
        return x if x.shape[0] > 20 else -x

    fixed = suggested_dims(advice(f, (R(28),), {0: 4 * B}, strict=strict))["b"]
    assert (fixed.min, fixed.max) == (6, 9)
    program = export(f, (R(28),), {0: 4 * fixed}, strict=strict).module()
    assert all(assert_same(program, f, [R(4 * b)]) for b in range(6, 10))


@pytest.mark.parametrize(
    ("function", "dim"),
    [
        (lambda x: x * int(x.shape[0] / 4), Dim.AUTO),
        (lambda x: x.split(5)[2], Dim.DYNAMIC),
        (lambda x: x.view(-1, 4), 4 * Dim("b")),
    ],
)
def test_a_range_that_torch_was_free_to_narrow_is_not_refused(function, dim):
    assert assert_same(export(function, (R(12),), {0: dim}).module(), function, [R(12)])
