import copy
import itertools
import operator
import pickle

import pytest
import torch

import symshape as ss
from symshape import nested
from symshape.bridge.ragged_node import RaggedNode

ORDERS = (operator.lt, operator.le, operator.gt, operator.ge)


def size_of(*lengths):
    return nested.nested_tensor([torch.zeros(n) for n in lengths]).shape[1]


def test_the_size_is_a_torch_symint_over_the_engines_ragged_dim():
    j = size_of(3, 1, 5)
    assert isinstance(j, torch.SymInt) and j.node.is_nested_int()
    assert isinstance(j.dim, ss.RaggedDim)
    assert (j.batch, j.total, j.shortest, j.longest) == (3, 9, 1, 5)
    assert j.node.maybe_as_int() is None and not j.node.has_hint()


def test_a_dimension_of_an_env_works_behind_the_node():
    dim = ss.ShapeEnv().ragged("j", min=2)
    j = torch.SymInt(RaggedNode(dim, 1))
    assert str(j) == "j" and j >= 2 and j == j
    with pytest.raises(ss.RaggedError):
        operator.ge(j, 3)


def test_it_equals_only_the_same_lengths_with_the_same_coefficient():
    j = size_of(2, 2)
    assert j == size_of(2, 2) and hash(j) == hash(size_of(2, 2))
    assert j != size_of(1, 3) and j != 4
    assert 3 * j == j * 3 != j
    assert (3 * j).node.nested_int_coeff() == 3 and (3 * j).total == 12


@pytest.mark.parametrize("lengths", [(3, 1, 5), (0, 2), (4,), (1, 1)])
@pytest.mark.parametrize("compare", [*ORDERS, operator.eq, operator.ne])
def test_a_comparison_is_answered_just_when_all_rows_agree(lengths, compare):
    x = nested.nested_tensor([torch.zeros(n) for n in lengths])
    others = [(n, [n] * len(lengths)) for n in range(-1, 7)]
    others += [(size_of(*each), each) for each in (lengths[::-1], [n + 1 for n in lengths])]
    for j, (other, each) in itertools.product((x.shape[1], x.size()[1]), others):
        for operands, columns in (((j, other), (lengths, each)), ((other, j), (each, lengths))):
            answers = set(map(compare, *columns))
            if len(answers) == 1:
                assert compare(*operands) is answers.pop()
            else:
                with pytest.raises(ss.RaggedError, match=r"every row.*ss\.unpadded"):
                    compare(*operands)


@pytest.mark.parametrize(
    "text",
    [
        *("int(j)", "float(j)", "range(j)", "j + 1", "1 + j", "j - 1", "1 - j", "j // 2", "j / 2"),
        *("2 / j", "j % 2", "-j", "j ** 2", "j ** 0.5", "j * 0.5", "j * j", "j * -1"),
        *("dense / j", "dense * (2 * j)", "dense.div_(j)", "dense.pow(j)", "dense[:j]"),
        *("torch.arange(j)", "torch.eye(j)", "torch.add(dense, dense, alpha=j)"),
    ],
)
@pytest.mark.parametrize("source", ["x.shape[1]", "x.size(1)", "x.size()[1]"])
def test_use_as_one_number_raises(text, source):
    j = eval(source, {"x": nested.nested_tensor([torch.zeros(2), torch.zeros(3)])})
    dense = torch.ones(4)
    # From size(), torch.sym_float fails first, in words of its own.
    to_float = source == "x.size()[1]" and "0.5" in text
    with pytest.raises(
        TypeError if to_float else ss.RaggedError, match=None if to_float else "unpadded"
    ):
        eval(text, {"j": j, "dense": dense, "torch": torch})
    assert dense.tolist() == [1] * 4


def test_a_copied_size_is_equal():
    j = size_of(3, 1)
    assert copy.deepcopy(j) == j
    assert pickle.loads(pickle.dumps(j)) == j
