"""Optimizers, `torch.ops.aten`, and other forms that `torch.nested` takes."""

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

import symshape as ss
from symshape import nested
from tests.nested.oracle import assert_rows, check, jagged, random_rows

OVERLOADS = [
    *("sum.dim_IntList(x,[1])", "mean.dim(x,[1],True)", "max.dim(x,1)", "var.correction(x,[1])"),
    *("_softmax.default(x,1,False)", "slice.Tensor(x,1,1,2**63-1)", "select.int(x,1,0)"),
    *("cat.default([x,z],1)", "linear.default(x,W)", "transpose.int(x,1,2)", "cumsum(x,1)"),
    *("view.default(x,[len(x),-1,2,2])", "split.Tensor(x,2,2)", "embedding.default(E,ids)"),
    *("index.Tensor(x,[None,None,torch.tensor([1])])", "linalg_vector_norm.default(x,2,[1])"),
    *("scaled_dot_product_attention.default(x,y,y)", "layer_norm.default(x,[4])", "sin(x)"),
]


@pytest.mark.parametrize("text", OVERLOADS)
def test_an_overload_equals_the_loop(text):
    check(f"torch.ops.aten.{text}", [3, 2, 4])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *(("Adam", {"amsgrad": True, way: True}) for way in ("maximize", "foreach", "fused")),
        *((name, {"fused": True}) for name in ("AdamW", "Adagrad")),
        *(("SGD", {"momentum": 0.5, way: True}) for way in ("foreach", "fused")),
        *(
            (name, {"foreach": foreach})
            for name in "AdamW Adamax NAdam RAdam RMSprop Adadelta ASGD Rprop Adagrad".split()  # noqa: SIM905
            for foreach in (False, True)
        ),
    ],
)
def test_an_optimizer_steps_as_on_the_rows(name, options):
    rows, dense = random_rows([3, 1], 2), random_rows([2, 2])
    x = torch.nn.Parameter(nested.nested_tensor(rows))
    for parameters in ([x, dense[0]], [*rows, dense[1]]):
        optimizer = getattr(torch.optim, name)(parameters, lr=0.1, **options)
        for _ in range(3):
            optimizer.zero_grad()
            sum(p.sin().sum() for p in parameters).backward()
            optimizer.step()
    assert_rows(x.detach(), rows)


@pytest.mark.parametrize("foreach", [False, True])
def test_clipping_gradients(foreach):
    x = torch.nn.Parameter(nested.nested_tensor([[3.0], [0.0, 4.0]]))
    x.square().sum().backward()
    assert torch.nn.utils.clip_grad_norm_([x], 1.0, foreach=foreach) == 10
    assert_rows(x.grad, [torch.tensor([0.6]), torch.tensor([0.0, 0.8])])


def test_out_takes_only_a_tensor_that_fits():
    x = nested.nested_tensor([[1.0, 5.0], [3.0]])
    assert torch.maximum(x, 6 - x, out=x) is x and x.tolist() == [[5, 5], [3]]
    for out in (x[:, 1:], x.long(), torch.empty(3)):
        with pytest.raises(ss.UnsupportedError, match="out="):
            torch.sin(x, out=out)


def test_index_put():
    x = nested.nested_tensor([[0.0, 0.0], [0.0]])
    where, values = (torch.tensor([0, 1, 0]), torch.tensor([1, -1, 1])), torch.tensor([1.0, 2, 4])
    assert x.index_put(where, values, accumulate=True).tolist() == [[0, 5], [2]] and not x.any()
    assert x.index_put_((x == 0,), values) is x and x.tolist() == [[1, 2], [4]]
    with pytest.raises(IndexError):
        x.index_put((torch.tensor([1]), torch.tensor([1])), values[0])


@pytest.mark.parametrize("text", ["x", "x.mT", "x[:, 1:]", "x[..., 1:]", "x.mT[:, None]"])
def test_is_contiguous_agrees_with_contiguous_and_with_a_dense_batch(text):
    view = eval(text, {"x": jagged(random_rows([3, 4], 3))})
    dense = eval(text, {"x": torch.ones(2, 4, 3)})
    assert view.is_contiguous() == (view.contiguous() is view) == dense.is_contiguous()


def test_several_unknown_sizes():
    rows = random_rows([3, 2], 2, 3)
    for shape in ((-1, -1, 6), (-1, -1, -1), (2, -1, -1)):
        assert_rows(jagged(rows).view(shape), [row.view(-1, 6) for row in rows])
    with pytest.raises(ss.ShapeError, match="only one dense size"):
        jagged(rows).view(2, -1, -1, -1)


@pytest.mark.parametrize(
    "text",
    [
        *(f"F.pad(x.mT, (1, 1), '{mode}')" for mode in ("replicate", "reflect", "circular")),
        *("F.pad(x, (1, 1), 'reflect')", "F.triplet_margin_loss(x, x, x)", "F.group_norm(x.mT, 2)"),
    ],
)
def test_autocast_gives_the_dtype_of_a_dense_batch(text):
    rows = random_rows([3, 2], 4, dtype=torch.bfloat16)
    with torch.autocast("cpu", torch.bfloat16):
        found, expected = (eval(text, {"F": F, "x": x}) for x in (jagged(rows), rows[0][None]))
    assert found.dtype == expected.dtype


@pytest.mark.parametrize("options", ["", "is_causal=True, scale=0.3", "x @ z.mT"])
def test_attention_has_a_second_derivative(options):
    def penalty(x, z):
        names = {"sdpa": F.scaled_dot_product_attention, "x": x, "z": z}
        result = eval(f"sdpa(x, z, z.sin(), {options})", names)
        slopes = torch.autograd.grad(result.square().sum(), (x, z), create_graph=True)
        return sum(slope.square().sum() for slope in slopes)

    xs, zs = random_rows([3, 2, 3], 4), random_rows([2, 4, 2], 4)
    with sdpa_kernel(SDPBackend.MATH):
        expected = sum(penalty(x[None], z[None]) for x, z in zip(xs, zs, strict=True))
    found = penalty(jagged(xs), jagged(zs))
    torch.testing.assert_close(*(torch.autograd.grad(p, xs + zs) for p in (found, expected)))
