import copy
import io
import pickle
from pathlib import Path

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

import symshape as ss
from symshape import nested
from symshape.nested.saving import rebuild
from tests.nested.oracle import assert_rows, assert_same_gradients, jagged, random_rows


def test_padding_and_back():
    rows = random_rows([3, 0, 2], 4)
    x, expected = jagged(rows), pad_sequence(rows, batch_first=True, padding_value=-1)
    padded = x.to_padded_tensor(-1)
    assert torch.equal(padded, expected)
    assert torch.equal(nested.to_padded_tensor(x.mT, -1), expected.mT)
    for back in (
        nested.from_padded(padded, [3, 0, 2]),
        nested.from_padded(padded, mask=padded[..., 0] != -1),
    ):
        assert_rows(back, rows)
    assert_same_gradients(back.unbind(), [row * 1 for row in rows], rows)


def test_padding_to_a_size():
    x = nested.nested_tensor([[[1], [2]], [[3]]])
    expected = torch.zeros(3, 3, 2, dtype=torch.int64)
    expected[0, 0, 0], expected[0, 1, 0], expected[1, 0, 0] = 1, 2, 3
    assert torch.equal(x.to_padded_tensor(0, (3, 3, 2)), expected)
    with pytest.raises(ss.ShapeError, match="truncate"):
        x.to_padded_tensor(0, (2, 1, 1))


def test_padding_a_tensor_that_is_ragged_twice():
    x, z = jagged(random_rows([3, 1], 2)), jagged(random_rows([2, 4], 2))
    expected = z.to_padded_tensor(0) @ x.to_padded_tensor(0).mT
    torch.testing.assert_close((x @ z.mT).mT.to_padded_tensor(0), expected)


def test_narrow_and_masked_select_agree_with_torch():
    dense, starts, lengths = torch.randn(3, 5), torch.tensor([0, 2, 1]), torch.tensor([2, 3, 0])
    theirs = torch.nested.narrow(dense, 1, starts, lengths, layout=torch.jagged)
    assert_rows(nested.narrow(dense, 1, starts, lengths), theirs.unbind())
    assert_rows(nested.as_nested_tensor(theirs), theirs.unbind())
    theirs = torch.nested.masked_select(dense, dense > 0)
    assert_rows(nested.masked_select(dense, dense > 0), theirs.unbind())


def test_through_torch_nested_and_back():
    rows = random_rows([3, 2], 4)
    x = jagged(rows)
    theirs = nested.to_torch_nested(x) * nested.to_torch_nested(x.sin())
    assert theirs.layout == torch.jagged
    found = nested.as_nested_tensor(theirs).unbind()
    assert_same_gradients(found, [row * row.sin() for row in rows], rows)


def test_cu_seqlens():
    x = jagged(random_rows([3, 5], 4))
    values, cu_seqlens, longest = nested.to_cu_seqlens(x)
    assert (cu_seqlens.tolist(), cu_seqlens.dtype, longest) == ([0, 3, 8], torch.int32, 5)
    assert torch.equal(nested.nested_tensor_from_jagged(values, cu_seqlens), x)


def saved_and_loaded(x):
    file = io.BytesIO()
    torch.save({"x": x}, file)
    file.seek(0)
    return torch.load(file)["x"]


@pytest.mark.parametrize(
    "duplicate", [saved_and_loaded, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
@pytest.mark.parametrize("shape", [lambda x: x, lambda x: x.mT, lambda x: (x @ x[:, 1:].mT).mT])
def test_copies_are_equal_compatible_and_separate(duplicate, shape):
    x = shape(jagged(random_rows([3, 1, 2], 4))).detach().requires_grad_()
    y = duplicate(x)
    assert type(y) is nested.NestedTensor and y.requires_grad and y.shape == x.shape
    assert_rows(y, x.unbind())
    y.detach().zero_()
    assert_rows(x + y, x.unbind())
    assert x.abs().sum() > 0


def test_a_file_in_version_1_of_the_format_loads():
    saved = torch.load(Path(__file__).parents[1] / "data" / "jagged_v1.pt")
    assert saved["ids"].tolist() == [[1, 2, 3], [], [4]]
    assert saved["channels_first"].tolist() == [[[1.0, 3.0], [2.0, 4.0]], [[5.0], [6.0]]]
    assert saved["channels_first"].requires_grad
    assert saved["ragged_twice"].tolist() == [[[5.0, 11.0], [11.0, 25.0]], [[61.0]]]


FIELDS = {
    "values": torch.ones(3),
    "offsets": [torch.tensor([0, 3])],
    "outer_dims": [0, 1],
    "requires_grad": False,
}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"offsets": [torch.tensor([0, 9])]}, "do not fit its values"),
        ({"offsets": [torch.tensor([0, 4, 2, 3])]}, "must not decrease"),
        ({"offsets": []}, "dimensions do not fit"),
        ({"outer_dims": [0, 5]}, "dimensions do not fit"),
        ({"outer_dims": [0, [1]]}, "wrong type"),
        ({"values": None}, "wrong type"),
    ],
)
def test_a_damaged_file_is_refused(change, cause):
    assert rebuild(1, FIELDS).tolist() == [[1, 1, 1]]
    with pytest.raises(ss.InputError, match=cause):
        rebuild(1, FIELDS | change)


def test_a_file_from_a_later_release_is_refused(monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(nested.saving, "FORMAT_VERSION", 2)
        data = pickle.dumps(nested.nested_tensor([[1]]))
    with pytest.raises(ss.InputError, match=r"version 2.*Upgrade"):
        pickle.loads(data)


@pytest.mark.filterwarnings("ignore:all sequences have one shape")
@pytest.mark.parametrize("workers", [0, 1])
def test_a_data_loader_collates_sequences(workers):
    lengths = [3, 1, 2, 2, 5]
    data = [{"ids": torch.arange(n), "more": (torch.ones(n, 2).numpy(), n)} for n in lengths]
    batches = list(DataLoader(data, 2, num_workers=workers, collate_fn=nested.collate_fn))
    assert [row for b in batches for row in b["ids"].tolist()] == [[*range(n)] for n in lengths]
    for batch in batches:
        features, labels = batch["more"]
        assert (features[..., 0] + 0 * batch["ids"]).sum(1).tolist() == labels.tolist()


def test_lists_of_numbers_collate_as_sequences_and_other_lists_as_fields():
    ids, labels = nested.collate_fn([[[5, 6], 0], [[], 1], [[7], 0]])
    assert ids.tolist() == [[5, 6], [], [7]] and labels.tolist() == [0, 1, 0]


def test_repr_shows_rows_and_lengths():
    x = nested.nested_tensor([[1, 2], [3]])
    j = x.shape[1]
    assert (
        repr(x)
        == f"{x}"
        == (
            "NestedTensor([\n  tensor([1, 2]),\n  tensor([3]),\n"
            f"], shape=(2, {j}), {j}=[2, 1], dtype=torch.int64)"
        )
    )
    assert len(repr(nested.nested_tensor([[1]] * 1000)).splitlines()) < 10
