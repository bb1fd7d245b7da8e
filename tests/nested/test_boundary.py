"""Views, slices and ragged sizes that cross the edge of a compiled graph."""

import gc
import weakref

import pytest
import torch
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend
from torch.nn.attention.flex_attention import flex_attention

import symshape as ss
from symshape import nested
from tests.nested import compositions
from tests.nested.oracle import assert_rows, assert_same_gradients, jagged, random_rows


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def ones(*lengths):
    return nested.nested_tensor([torch.ones(n, 2) for n in lengths], jagged_dim=1)


def test_random_compositions_in_eager():
    for seed in range(100):
        compositions.check(seed, backend=None)


@pytest.mark.parametrize("seed", range(8))
def test_random_compositions_with_graph_breaks(seed):
    compositions.check(seed)


def test_a_write_to_a_slice_after_a_graph_break():
    def function(x):
        y = x * 1
        later = y[:, ::2]
        y[:, 1:].zero_()
        y.add_(1)
        return y, later * 1

    y, later = torch.compile(function, backend="aot_eager")(ones(3, 1)[..., 0])
    assert (y.tolist(), later.tolist()) == ([[2, 1, 1], [2]], [[2, 1], [2]])


def test_outputs_stay_tied_and_the_graph_stays_compiled():
    runs = []

    def backend(module, examples):
        return lambda *inputs: runs.append(1) or module(*inputs)

    def function(x):
        y = x * 2
        return y, y[:, 1:], y[:, 0], y[1], x.mT

    values = torch.ones(5, 2, requires_grad=True).mul(1).add_(0)
    x = nested.nested_tensor_from_jagged(values, [0, 3, 5])
    compiled = torch.compile(function, backend=backend, fullgraph=True)
    with torch.no_grad():
        y, later, first, row, flipped = compiled(x)
        later.add_(1)
        y.mul_(10)
    assert y[..., 0].tolist() == [[20, 30, 30], [20, 30]] and row[:, 0].tolist() == [20, 30]
    assert later.eq(30).all() and first.eq(20).all()
    flipped = compiled(x)[-1]
    flipped.zero_()
    assert not x.any() and len(runs) == 2


def test_a_write_to_a_selection_is_not_lost_after_a_graph():
    def function(x):
        y = x * 1
        y[:, 0].zero_()
        return y

    with pytest.raises(ss.UnsupportedError, match="dense selection"):
        torch.compile(function, backend="aot_eager")(ones(3, 2)).sum()


@pytest.mark.parametrize("write", ["x.values()", "x[1]", "x.detach()", "x.data", "x"])
def test_a_slice_sees_any_write_to_its_source(write):
    x = ones(3, 2)
    later = x[:, 1:]
    eval(write).add_(1)
    assert later[1].tolist() == [[2, 2]]


def test_a_compiled_function_sees_it_too():
    x, double = ones(3, 2), torch.compile(lambda x: x * 2, backend="aot_eager")
    later = x[:, 1:]
    for expected in (4, 6):
        x.values().add_(1)
        assert double(later).eq(expected).all()


def test_rows_and_selections_follow_their_source_and_then_let_it_go():
    gc.collect()
    x = ones(3, 2)
    row, first, alive = x[1:][0][1:], x[:, 0][1], weakref.ref(x)
    x.add_(1)
    assert row.eq(2).all() and first.eq(2).all()
    del x, row, first
    gc.collect()
    assert alive() is None


def test_a_write_through_detach_is_noticed_by_autograd():
    y = jagged(random_rows([2, 3], 2)).exp()
    y.detach().add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        y.sum().backward()


def decoder(x):
    batch, length, _ = x.size()
    assert length <= 4
    return (x * 2 if length == 1 else x + 2).view(batch, length, 2, 1)


def test_a_comparison_is_answered_by_rows_under_a_guard():
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(decoder, backend=counter, fullgraph=True)
    for lengths in ((3, 2), (1, 1), (2, 4, 3), (1, 1, 1)):
        assert_rows(compiled(ones(*lengths)), [decoder(row[None])[0] for row in ones(*lengths)])
    assert counter.frame_count == 2
    with pytest.raises(Exception, match=r"ss\.unpadded"):
        compiled(ones(1, 2))


def test_a_comparison_of_new_lengths_breaks_the_graph():
    compiled = torch.compile(lambda x: decoder(torch.cat([x, x], 1)), backend="aot_eager")
    assert compiled(ones(1, 2)).eq(3).all()
    with pytest.raises(AssertionError):
        compiled(ones(3, 4))


@pytest.mark.parametrize(
    "text", ["torch.arange(x.size(1))", "torch.ones(9)[: x.size(1)]", "x.size(1) - 1 > 0"]
)
def test_a_ragged_size_as_a_number_points_to_unpadded(text):
    with pytest.raises(ss.RaggedError, match=r"ss\.unpadded"):
        torch.compile(eval(f"lambda x: {text}"), backend="aot_eager")(ones(3, 2))


def test_a_trace_does_not_guess_a_comparison():
    class Decoder(nn.Module):
        def forward(self, values, offsets):
            return decoder(nested.nested_tensor_from_jagged(values, offsets)).values()

    with pytest.raises(ss.RaggedError, match="does not know the lengths"):
        torch.export.export(Decoder(), (torch.ones(2, 2), torch.tensor([0, 1, 2])))
    with pytest.raises(ss.RaggedError, match="does not know the lengths"):
        ss.trace(decoder, (ones(1, 1),))


@pytest.mark.parametrize("training", [False, True])
def test_batch_norm_compiles_after_a_strided_convolution(training):
    def network():
        torch.manual_seed(0)
        return nn.Sequential(nn.Conv1d(2, 2, 3, 2), nn.BatchNorm1d(2)).double().train(training)

    ours, theirs, rows = network(), network(), random_rows([7, 5], 2)
    found = torch.compile(ours, backend="aot_eager", fullgraph=True)(jagged(rows).mT).values()
    expected = theirs[1](torch.cat([theirs[0](row.T) for row in rows], 1)[None])[0]
    torch.testing.assert_close((found, ours.state_dict()), (expected, theirs.state_dict()))
    assert_same_gradients([found], [expected], rows)


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_flex_attention_is_refused_with_a_way_round():
    q = nested.nested_tensor([torch.ones(n, 2, 16) for n in (3, 2)]).transpose(1, 2)
    with pytest.raises(ss.UnsupportedError, match="scaled_dot_product_attention"):
        flex_attention(q, q, q)
