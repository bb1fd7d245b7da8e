import copy

import numpy as np
import pytest
import torch

import symshape as ss
from symshape import nested
from tests.nested.oracle import assert_rows, assert_same_gradients, jagged, random_rows


def test_nested_tensor_copies_into_a_leaf():
    rows = random_rows([3, 0, 2], 4)
    x = nested.nested_tensor(rows, layout=torch.jagged, requires_grad=True)
    assert isinstance(x, nested.NestedTensor) and x.is_leaf
    assert (x.size(0), x.size(-1), x.dim(), len(x), x.numel()) == (3, 4, 3, 3, 20)
    assert x.offsets().tolist() == [0, 3, 3, 5] and x.lengths().tolist() == [3, 0, 2]
    assert x.positions().tolist() == [[0, 1, 2], [], [0, 1]]
    for _ in range(2):
        x.square().sum().backward()
    assert_rows(x.grad, [4 * row for row in rows])
    assert all(row.grad is None for row in rows)


def by_attribute(x):
    x.requires_grad = True
    return x


@pytest.mark.filterwarnings("error:grad and param")
@pytest.mark.parametrize("make_leaf", [by_attribute, torch.nn.Parameter, copy.deepcopy])
def test_any_leaf_adds_up_its_gradients(make_leaf):
    rows = random_rows([3, 0, 2], 4, grad=False)
    x = make_leaf(jagged(rows) * 2).requires_grad_()
    compiled = torch.compile(lambda x: x.square(), fullgraph=True, backend="aot_eager")
    for square in (torch.square, compiled, torch.square):
        square(x).backward(torch.ones_like(x))
    assert_rows(x.grad, [12 * row for row in rows])


def test_as_nested_tensor_keeps_history():
    rows = random_rows([3, 2], 4)
    x = nested.as_nested_tensor(rows)
    assert_same_gradients(x.sin().unbind(), [row.sin() for row in rows], rows)


def test_python_numbers_are_promoted_across_rows():
    x = nested.nested_tensor([[1], [], [0.5, 2], [True]])
    assert (x.dtype, x.tolist()) == (torch.float32, [[1], [], [0.5, 2], [1]])


def test_random_integers_in_a_ragged_shape():
    x = nested.nested_tensor([[1, 2], [], [3]])
    for drawn in (torch.randint(3, 4, x.shape), 3 + torch.randint(1, size=x.shape)):
        assert drawn.tolist() == [[3, 3], [], [3]]


def test_other_sources():
    assert nested.nested_tensor([[1, 2], [], [3]]).tolist() == [[1, 2], [], [3]]
    assert nested.nested_tensor([np.ones(2), np.ones(1)], dtype=torch.int8).dtype == torch.int8
    dense = torch.randn(2, 3, 4)
    assert_rows(nested.as_nested_tensor(dense), list(dense))
    channels_first = [torch.randn(4, 3), torch.randn(4, 5)]
    x = nested.nested_tensor(channels_first)
    assert_rows(x, channels_first)
    assert torch.equal(x.values(), torch.cat(channels_first, 1))
    assert torch.equal(nested.nested_tensor_from_jagged(x.values(), [0, 3, 8], jagged_dim=2), x)


def test_lengths_stand_in_for_offsets_or_leave_holes():
    values = torch.arange(6)
    assert nested.nested_tensor_from_jagged(values, lengths=[2, 4]).tolist() == [
        [0, 1],
        [2, 3, 4, 5],
    ]
    assert nested.nested_tensor_from_jagged(values, [0, 3, 6], [1, 2]).tolist() == [[0], [3, 4]]


@pytest.mark.parametrize(
    ("offsets", "cause"),
    [
        ([0, 4, 2, 5], "fall from 4 to 2"),
        ([0, 2, 4], "end at the number of values, 5, not at 4"),
        ([0, 2, 9], "end at the number of values, 5, not at 9"),
        ([1, 5], "start at 0"),
        ([], "empty"),
        ([[0, 5]], "one dimension"),
        ([0.0, 5.0], "integer dtype"),
        ("05", "list of integers"),
        (None, "offsets or lengths"),
    ],
)
def test_bad_offsets(offsets, cause):
    with pytest.raises(ss.InputError, match=cause):
        nested.nested_tensor_from_jagged(torch.zeros(5, 2), offsets)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: nested.nested_tensor([]), "empty list"),
        (lambda: nested.nested_tensor([torch.ones(2, 3), torch.ones(3, 4)]), "one dimension only"),
        (lambda: nested.nested_tensor([torch.ones(2, 3), torch.ones(3)]), "sequence 1"),
        (lambda: nested.nested_tensor([torch.ones(2), torch.ones(3).long()]), "dtype"),
        (lambda: nested.nested_tensor([torch.tensor(1.0)]), "at least 1 dimension"),
        (lambda: nested.nested_tensor(["ab"]), "a tensor, an array or a list"),
        (lambda: nested.nested_tensor([torch.ones(2)], layout=torch.strided), "torch.jagged"),
        (lambda: nested.nested_tensor_from_jagged([1.0], [0, 1]), "dense tensor"),
        (lambda: nested.nested_tensor_from_jagged(torch.ones(1), lengths=[2, -1]), "negative"),
        (lambda: nested.nested_tensor_from_jagged(torch.ones(3), [0, 3], [4]), "outside"),
        (lambda: nested.from_padded(torch.ones(2, 3), [1, 4]), "past the padded length"),
        (lambda: nested.from_padded(torch.ones(2, 3), [1]), "1 lengths for 2 rows"),
        (lambda: nested.from_padded(torch.ones(2, 3), mask=torch.ones(2, 3)), "booleans"),
        (lambda: nested.NestedTensor(torch.ones(2)), "nested_tensor"),
    ],
)
def test_bad_sources(make, cause):
    with pytest.raises(ss.InputError, match=cause):
        make()


def test_equal_offsets_are_compatible_however_they_were_made():
    rows = random_rows([3, 1, 2], 2)
    values = torch.cat(rows)
    x = nested.as_nested_tensor(rows)
    for other in (
        nested.nested_tensor_from_jagged(values, torch.tensor([0, 3, 4, 6], dtype=torch.int32)),
        nested.nested_tensor_from_jagged(values, torch.tensor([0, 9, 3, 9, 4, 9, 6])[::2]),
        nested.from_padded(x.to_padded_tensor(0.0), x.lengths()),
        torch.cat([x[:, :1], x[:, 1:]], 1),
        x.flip(0).flip(0),
    ):
        assert other.shape == x.shape
        assert_rows(x + other, [2 * row for row in rows])


def test_a_shape_keeps_its_identity_after_the_tensor_is_gone():
    shape = jagged(random_rows([11, 13], 2)).shape
    assert jagged(random_rows([11, 13], 2)).shape == shape


def test_different_offsets_raise_even_with_equal_totals():
    x, y = jagged(random_rows([3, 1], 2)), jagged(random_rows([2, 2], 2))
    before = x.values().clone()
    for combine in (torch.add, torch.Tensor.copy_, lambda a, b: torch.cat([a, b], 2)):
        with pytest.raises(ss.RaggedError, match=r"\[3, 1\].*\[2, 2\]"):
            combine(x, y)
    with pytest.raises(ss.RaggedError):
        x.mT @ y
    with pytest.raises(RuntimeError, match="shape"):
        x.backward(y.detach())
    assert torch.equal(x.values(), before) and not torch.equal(x, y)


def test_changing_offsets_afterwards_corrupts_nothing():
    offsets = torch.tensor([0, 2, 5])
    x = nested.nested_tensor_from_jagged(torch.arange(5), offsets)
    offsets[1] = 4
    for handed_out in (x.offsets(), x.lengths(), x.positions(), nested.to_cu_seqlens(x)[1]):
        handed_out.zero_()
    nested.to_torch_nested(x).offsets().zero_()
    assert x.tolist() == [[0, 1], [2, 3, 4]] and x.flip(1).tolist() == [[1, 0], [4, 3, 2]]
    assert x.sum(1).tolist() == [1, 9] and nested.to_torch_nested(x).offsets().tolist() == [0, 2, 5]
    assert nested.nested_tensor_from_jagged(torch.arange(5), offsets).lengths().tolist() == [4, 1]


def test_rows_first_used_in_inference_mode_still_train():
    with torch.inference_mode():
        seen = jagged(random_rows([6, 7], 2, grad=False))
        seen.softmax(1).cumsum(1).mT.mul_(2)
    rows = random_rows([6, 7], 2)
    expected = [row.softmax(0).cumsum(0) for row in rows]
    assert_same_gradients(jagged(rows).softmax(1).cumsum(1).unbind(), expected, rows)
