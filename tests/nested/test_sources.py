"""Which dimension is ragged, in lists, in a data loader's batches and in Arrow arrays."""

from collections import namedtuple

import numpy as np
import pytest
import torch

import symshape as ss
from symshape import nested
from tests.nested.oracle import assert_rows, assert_same_gradients

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
MAKERS = [nested.nested_tensor, nested.as_nested_tensor, nested.collate_fn]


@pytest.mark.parametrize("make", MAKERS)
@pytest.mark.parametrize("lengths", [[5], [5, 5], [5, 3]])
def test_a_named_dimension_is_ragged_in_every_batch(make, lengths):
    rows = [torch.randn(8, n) for n in lengths]
    for dim in (2, -1):
        x = make(rows, jagged_dim=dim)
        assert x.lengths().tolist() == lengths and x.shape[1] == 8
        assert_rows(x, rows)
    assert nested.as_nested_tensor(rows[0][None], jagged_dim=2).lengths().tolist() == [5]


@pytest.mark.parametrize("make", MAKERS)
def test_a_guess_warns_just_where_it_is_ambiguous(make):
    with pytest.warns(UserWarning, match="jagged_dim") as caught:
        make([torch.ones(8, 5)])
    assert caught[0].filename == __file__
    assert make([torch.ones(5)]).lengths().tolist() == [5]
    assert make([torch.ones(8, 5), torch.ones(8, 3)]).lengths().tolist() == [5, 3]


@pytest.mark.parametrize("dim", [0, 3, -3, 1, (2, 2), (), "2", True])
def test_a_wrong_name(dim):
    rows = [torch.ones(8, 5), torch.ones(8, 3)]
    for source in (rows, nested.nested_tensor(rows)):
        with pytest.raises(ss.InputError, match="jagged_dim"):
            nested.as_nested_tensor(source, jagged_dim=dim)


@pytest.mark.parametrize(
    ("sizes", "dims"),
    [([(8, 10), (12, 7)], None), ([(8, 10), (8, 7)], (2, 3)), ([(6, 6)], (-1, 2))],
)
def test_images_are_ragged_twice(sizes, dims):
    images = [torch.randn(3, *size, dtype=torch.float64, requires_grad=True) for size in sizes]
    conv = torch.nn.Conv2d(3, 4, 3).double()
    found = conv(nested.as_nested_tensor(images, jagged_dim=dims))
    assert_rows(found, [*map(conv, images)])
    assert_same_gradients(found.unbind(), [*map(conv, images)], images)


def test_fields_are_named_one_by_one():
    Pair = namedtuple("Pair", "mel label")
    sample = {"audio": Pair(np.ones((8, 5)), 3), "boxes": [[1.0, 2.0]], "words": ["a", "b"]}
    batch = nested.collate_fn([sample], jagged_dim={"audio": {0: -1}, "boxes": 1})
    assert batch["audio"].mel.lengths().tolist() == [5] and batch["audio"].label.tolist() == [3]
    assert batch["boxes"].tolist() == [[[1, 2]]] and batch["words"] == [["a", "b"]]
    with pytest.raises(ss.InputError, match="'mel', which is no field"):
        nested.collate_fn([sample], jagged_dim={"mel": -1})


def test_lists_of_varying_count():
    boxes = [[[1.0, 2.0], [3.0, 4.0]], [], [[5.0, 6.0]]]
    assert nested.collate_fn(boxes).tolist() == boxes
    assert nested.collate_fn([{"words": ["a", "b"]}, {"words": []}]) == {"words": [["a", "b"], []]}
    for field in ([[[1, 2], [3]], [[4]]], [[{"a": 1}], [{"a": 1}, {"a": 2}]]):
        with pytest.raises(ss.InputError, match=r"sample\['text'\].*take it out"):
            nested.collate_fn([{"text": value} for value in field])


def test_a_sample_that_is_a_list_of_lists_may_be_fields():
    with pytest.warns(UserWarning, match="taken as its fields"):
        tokens, tags = nested.collate_fn([[[1, 2], [3, 4]], [[5], [6]]])
    assert (tokens.tolist(), tags.tolist()) == ([[1, 2], [5]], [[3, 4], [6]])


@pytest.fixture
def pa():
    return pytest.importorskip("pyarrow")


@pytest.mark.parametrize("kind", ["list_", "large_list", "list_view"])
def test_arrow_lists_and_their_slices(pa, kind):
    numbers, pairs = [[1, 2], [], [3], [4, 5, 6]], [[[1, 2]], [], [[3, 4], [5, 6]], [[7, 8]]]
    for rows, item in (
        (numbers, pa.int32()),
        (pairs, pa.list_(pa.int32(), 2)),
        (pairs, pa.list_(pa.int32())),
    ):
        array = pa.array(rows, getattr(pa, kind)(item))
        for part in (slice(None), slice(1, 3), slice(3, None), slice(1, 2), slice(2, 2)):
            x = nested.nested_tensor(array[part])
            assert (x.tolist(), x.dtype) == (rows[part], torch.int32)
        chunks = pa.chunked_array([array[2:], array[:2]])[1:]
        assert nested.as_nested_tensor(chunks).tolist() == rows[3:] + rows[:2]


def test_arrow_memory_is_not_written(pa):
    array = pa.array([[1.0], [2.0, 3.0], None])[:2]
    nested.as_nested_tensor(array).zero_()
    assert array.to_pylist() == [[1.0], [2.0, 3.0]]
    assert nested.nested_tensor(pa.array([[True], [False, True]])[1:]).tolist() == [[False, True]]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([[1], None], "nulls"),
        ([[1, None]], "nulls"),
        ([1, 2], "of lists"),
        ([["a"]], "numbers"),
        ([[[1], [2, 3]]], "inner lists"),
    ],
)
def test_bad_arrow_arrays(pa, rows, cause):
    with pytest.raises(ss.InputError, match=cause):
        nested.nested_tensor(pa.array(rows))
