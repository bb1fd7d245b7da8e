"""Operations across rows. The oracle is a Python list of the rows, or their concatenation."""

import pytest
import torch
import torch.nn.functional as F
from torch.nn.utils.rnn import pad_sequence

import symshape as ss
from symshape import nested
from tests.nested.oracle import assert_rows, assert_same_gradients, jagged, random_rows

LENGTHS = [3, 0, 2, 5, 1]

ROWS = {
    "x[1:4]": "rows[1:4]",
    "x[::2, 1:]": "[r[1:] for r in rows[::2]]",
    "x[3:3]": "[]",
    "x[[3, -1, 3]]": "[rows[3], rows[-1], rows[3]]",
    "x[[0, 3], 2]": "[rows[0][2], rows[3][2]]",
    "x[x.lengths() > 2]": "[r for r in rows if len(r) > 2]",
    "x[torch.tensor([0, 3]), torch.tensor([-1, 4])]": "[rows[0][-1], rows[3][4]]",
    "x.index_select(0, torch.tensor([4, 0]))": "[rows[4], rows[0]]",
    "x.narrow(0, 2, 2)": "rows[2:4]",
    "x.split(2)[1]": "rows[2:4]",
    "x.chunk(2)[1]": "rows[3:]",
    "x.flip(0)": "rows[::-1]",
    "x.roll(1, 0)": "rows[-1:] + rows[:-1]",
    "x.repeat(2, 1, 1)": "rows * 2",
    "x[:2].repeat_interleave(2, 0)": "[rows[0], rows[0], rows[1], rows[1]]",
    "torch.cat([x, x[2:] * 2])": "rows + [r * 2 for r in rows[2:]]",
    "torch.cat([x[:1], x[3][None]])": "[rows[0], rows[3]]",
    "(x @ x[:, 1:].mT).mT[[3, 0]]": "[r[1:] @ r.T for r in (rows[3], rows[0])]",
    "x[x[..., 0] > 0]": "[r[r[:, 0] > 0] for r in rows]",
    "x[x[..., 0] > 0, 1:]": "[r[r[:, 0] > 0, 1:] for r in rows]",
    "x.mT.flatten(0, 1)": "[column for r in rows for column in r.T]",
    "x.masked_select(x > 0)": "[r[r > 0] for r in rows]",
    "x.repeat_interleave((x > 0).sum(2), 1)": (
        "[r.repeat_interleave((r > 0).sum(1), 0) for r in rows]"
    ),
}

DENSE = {
    "x[3]": "rows[3]",
    "x[-2, 4, 1:]": "rows[-2][4, 1:]",
    "x.mT[0]": "rows[0].T",
    "x[:1].squeeze(0)": "rows[0]",
    "(x @ x.mT)[3]": "rows[3] @ rows[3].T",
    "torch.cat(list(x))": "whole",
    "x.flatten(0, 1)": "whole",
    "x.flatten()": "whole.flatten()",
    "x.mT.flatten()": "torch.cat([r.T.flatten() for r in rows])",
    "x.mT.reshape(-1)": "torch.cat([r.T.flatten() for r in rows])",
    "x.view(-1, 4)": "whole",
    "(x > 0).nonzero()": "(pad_sequence(rows, batch_first=True) > 0).nonzero()",
    "torch.where(x > 0)[1]": "torch.where(pad_sequence(rows, batch_first=True) > 0)[1]",
    "x.sum()": "whole.sum()",
    "x.mean()": "whole.mean()",
    "x.max()": "whole.max()",
    "x.argmin()": "whole.argmin()",
    "x.std()": "whole.std()",
    "x.norm()": "whole.norm()",
    "x.mT.var((0, 2), keepdim=True)": "whole.var(0)[None, :, None]",
    "torch.einsum('bld,ble->de', x, x)": "whole.T @ whole",
    "F.mse_loss(x, x.sin())": "F.mse_loss(whole, whole.sin())",
    "F.kl_div(x, x.exp() * 2, reduction='batchmean')": "(whole.exp() * 2 * log2).sum() / 5",
    "F.cross_entropy(x.mT, x.argmin(2))": "F.cross_entropy(whole, whole.argmin(1))",
    "F.nll_loss(x, x.argmin(2), ignore_index=0)": (
        "F.nll_loss(whole, whole.argmin(1), ignore_index=0)"
    ),
    "F.batch_norm(x.mT, None, None, training=True).values().T": (
        "F.batch_norm(whole, None, None, training=True)"
    ),
}


@pytest.fixture
def names():
    torch.manual_seed(0)
    rows = random_rows(LENGTHS, 4)
    log2 = torch.tensor(2, dtype=torch.float64).log()
    own = {"rows": rows, "x": jagged(rows), "whole": torch.cat(rows), "log2": log2}
    return own | {"torch": torch, "F": F, "pad_sequence": pad_sequence}


@pytest.mark.parametrize("text", ROWS)
def test_gives_these_rows(text, names):
    found, expected = eval(text, names), [row * 1 for row in eval(ROWS[text], names)]
    assert_rows(found, expected)
    assert_same_gradients(found.unbind(), expected, names["rows"])


@pytest.mark.parametrize("text", DENSE)
def test_gives_this_dense_tensor(text, names):
    found, expected = eval(text, names), eval(DENSE[text], names)
    assert type(found) is torch.Tensor
    torch.testing.assert_close(found, expected)
    assert_same_gradients([found], [expected], names["rows"])


def test_assignment_to_rows(names):
    x, rows = names["x"].clone(), names["rows"]
    x[0] = rows[3][:3]
    x[3:] = F.relu(x[3:])
    expected = [rows[3][:3], rows[1] * 1, rows[2] * 1, rows[3].relu(), rows[4].relu()]
    assert_rows(x, expected)
    assert_same_gradients(x.unbind(), expected, rows)


def test_a_dense_shape_does_not_move_items_between_rows():
    x = jagged(random_rows([3, 1, 2], 4))
    for shape in ((3, 2, 4), (3, 8)):
        with pytest.raises(ss.RaggedError, match="equal length"):
            x.reshape(shape)
    rows = random_rows([2, 2, 2], 4)
    assert torch.equal(jagged(rows).reshape(3, 8), torch.stack(rows).flatten(1))
    assert jagged(random_rows([2, 0, 1], 4)).view(3, 4).shape == (3, 4)


@pytest.mark.parametrize("compiled", [False, True])
def test_assignment_of_packed_values_under_a_mask(names, compiled):
    def replace(x, mask, source):
        x = x.clone()
        x[mask] = source
        return x

    x, whole = names["x"], names["whole"]
    mask = x[..., 0] > 0
    (source,) = random_rows([int(mask.sum())], 4)
    expected = replace(whole, mask.values(), source)
    if compiled:
        replace = torch.compile(replace, fullgraph=True, backend="aot_eager")
    found = replace(x, mask, source).values()
    torch.testing.assert_close(found, expected)
    assert_same_gradients([found], [expected], [*names["rows"], source])
    with pytest.raises((ss.RaggedError, RuntimeError)):
        replace(x, mask, source[1:])


def test_a_jagged_index_stays_inside_its_row(names):
    x = names["x"]
    with pytest.raises(IndexError, match="outside its row"):
        x[torch.arange(5)[:, None], x.positions() + 1]


def test_a_packed_target_for_jagged_scores_is_explained(names):
    with pytest.raises(ss.ShapeError, match="Give a jagged target"):
        F.cross_entropy(names["x"], names["whole"].argmax(1))


def test_a_mask_is_never_taken_for_positions():
    dense = torch.arange(18.0).view(3, 3, 2)
    x, flags = nested.as_nested_tensor(dense), torch.tensor([1, 0, 1], dtype=torch.uint8)
    assert x[flags].tolist() == dense[[0, 2]].tolist()
    for select in (
        lambda: x[:, flags],
        lambda: x[:, flags[0]],
        lambda: x[torch.arange(3), torch.ones(3, dtype=torch.bool)],
        lambda: x.index_select(1, flags),
        lambda: x.gather(1, torch.ones(3, 1, 2, dtype=torch.bool)),
    ):
        with pytest.raises(ss.SymshapeError):
            select()


def test_a_notebook_does_not_show_columns_as_rows():
    x = nested.nested_tensor([[1.0, 2.0], [3.0, 4.0, 5.0]])
    assert "3, 4, 5" in x._repr_html_()
    assert x.T._repr_html_() is None
