"""A trace accepts just the sizes at which eager runs, and errors are of eager's class."""

import pytest
import torch
import torch.nn.functional as F
import transformers

import symshape as ss

TABLE, ones = torch.randn(6, 2), torch.ones


def count(x):
    return torch.arange(len(x))


# Each takes a vector, and works for a length of 4.
PROGRAMS = {
    "embedding": lambda x: F.embedding(count(x)[None] + 1, TABLE),
    "offset slice": lambda x: F.embedding(
        torch.arange(3 * len(x))[len(x) :: 2][:2], TABLE.repeat(2, 1)
    ),
    "distances": lambda x: TABLE.repeat(2, 1)[count(x)[:, None] - count(x) + 6],
    "negative": lambda x: TABLE[-count(x) - 1],
    "clamped": lambda x: F.embedding((count(x) * 2).clamp(max=len(x)) // 1, TABLE),
    "cumulative": lambda x: TABLE.index_select(0, ones(len(x), dtype=torch.long).cumsum(0)),
    "in place": lambda x: F.embedding(count(x).add_(2), TABLE),
    "from a mask": lambda x: F.embedding((ones(len(x)).cumsum(0) * ones(len(x)) - 1).long(), TABLE),
    "from ones_like": lambda x: F.embedding(torch.ones_like(x).long().cumsum(0), TABLE),
    "through floats": lambda x: F.embedding(count(x).float().long()[:], TABLE),
    "absolute": lambda x: F.embedding((count(x)[:, None] - count(x)).abs(), TABLE),
    "joined": lambda x: F.embedding(torch.cat([count(x), count(x) + 1]), TABLE),
    "remainder": lambda x: F.embedding(count(x) % 8, TABLE),
    "of a size": lambda x: F.embedding(torch.tensor([len(x)]), TABLE),
    "fft": lambda x: torch.fft.rfft2(x[:, None, None].expand(-1, 2, 2)),
    "addmv": lambda x: torch.addmv(x, ones(4, 2), ones(2)),
    "soft margin": lambda x: F.soft_margin_loss(x, ones(4)),
    "put": lambda x: ones(9).put(torch.arange(4), x),
    "list": lambda x: x[[0, 2, -4]],
    "gather": lambda x: TABLE[:, 0].gather(0, count(x)),
    "assignment": lambda x: TABLE.clone().index_put_((count(x),), ones(2)),
    "one_hot": lambda x: F.one_hot(count(x), 5),
    "avg_pool3d": lambda x: F.avg_pool3d(x.expand(1, 1, 4, 4, -1), 3, 2, 1),
    "adaptive": lambda x: F.adaptive_avg_pool2d(x.expand(1, 2, -1), 1),
    "adaptive channels": lambda x: F.adaptive_max_pool2d(x[:, None, None].expand(-1, 2, 2), 1),
    "negative pad": lambda x: F.pad(x, (-2, 3)),
    "reflected channels": lambda x: F.pad(x[:, None].expand(-1, 3), (1, 1), "reflect"),
    "no filters": lambda x: F.conv1d(ones(1, 1, 3), x[:, None, None]),
    "output_size": lambda x: x.repeat_interleave(2, 0, output_size=8),
    "as_strided": lambda x: x.as_strided((2, 2), (2, 1)),
    "multinomial": lambda x: x.multinomial(2),
    "randint": lambda x: torch.randint(1, x.shape[0], (3,)),
    "allclose": lambda x: torch.allclose(x, ones(4)),
    "bincount": lambda x: torch.bincount(torch.arange(4), x),
    "bilinear": lambda x: F.bilinear(ones(1, 2), ones(1, 2), ones(4, 2, 2), x),
    "ctc_loss": lambda x: F.ctc_loss(
        x[:, None, None].expand(-1, 1, 3), ones(1, 1).long(), [4], [1]
    ),
    "slice_scatter": lambda x: ones(6).slice_scatter(x, 0, 2),
    "diagonal_scatter": lambda x: ones(4, 4).diagonal_scatter(x),
    "median": lambda x: x[2:].median(0),
    "max": lambda x: x[2:].max(0),
    "infinity norm": lambda x: torch.linalg.vector_norm(x[1:], float("inf")),
    "select": lambda x: x[3],
    "item": lambda x: x[3:].item(),
}
# The memory around an argument may suffice, and indices may not reach their bounds.
LEFT_TO_THE_GRAPH = [PROGRAMS[name] for name in ("as_strided", "absolute", "joined", "remainder")]
CLASSES = (IndexError, ValueError, RuntimeError)


def caught(program, x):
    try:
        program(x)
    except CLASSES as error:
        return [isinstance(error, kind) for kind in CLASSES]
    return None


@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_accepted_sizes_and_errors_are_those_of_eager(program):
    trace = ss.trace(program, (ones(4),), shapes="n", assume="n >= 0")
    fast = ss.jit(lambda x: caught(program, x), shapes="n", assume="n >= 0")
    for n in range(9):
        error, kind = caught(program, ones(n)), trace.env.explain({"n": n}).kind
        assert not (trace.accepts(ones(n)) and error), n
        assert error or kind != "requirement", n
        if program not in LEFT_TO_THE_GRAPH:
            assert fast(ones(n)) == error, n


@pytest.mark.parametrize(
    "program",
    [
        lambda x: x.repeat(2, 1).t().view(torch.float16),
        lambda x: F.conv1d(x[None], ones(1, 1, 3), padding="same", stride=2),
        lambda x: x.repeat(2, 1).T.view(-1),
    ],
)
def test_what_eager_never_runs_is_not_traced(program):
    assert caught(program, ones(4))
    with pytest.raises(ss.ShapeError):
        ss.trace(program, (ones(4),))


def test_a_table_of_positions_limits_the_length():
    config = transformers.GPT2Config(n_positions=16, n_embd=8, n_layer=1, n_head=2, use_cache=False)
    model = transformers.GPT2Model(config).eval()
    trace = ss.trace(model, (ones(2, 5).long(),), shapes="b, s")
    assert [s for s in (16, 17, 600) if trace.accepts(ones(2, s).long())] == [16]


def test_a_written_tensor_is_data_again():
    def model(x):
        index, scale = count(x), torch.tensor(2.0)
        index[1:].zero_(), scale.mul_(x[0])
        return TABLE[index] * scale.item()

    trace, x = ss.trace(model, (ones(4),)), torch.randn(9)
    torch.testing.assert_close(trace(x), model(x))


@pytest.mark.parametrize("channels", [3, 1])
def test_one_channel_may_be_last(channels):
    def model(x):
        y = torch.cat([x, x, x], 1)
        y.reshape(len(y), -1).mul_(0)
        return y

    fast = ss.jit(model)
    fast(torch.rand(2, channels, 4, 5))
    grey = torch.rand(2, 4, 5, 1).permute(0, 3, 1, 2)
    torch.testing.assert_close(fast(grey), model(grey))


def test_autograd_still_forbids_a_write_to_one_of_several_views():
    fast = ss.jit(lambda x: (x * 1).chunk(2)[0].mul_(2))
    assert fast(ones(4)).tolist() == [2, 2]
    with pytest.raises(RuntimeError, match="multiple views"):
        fast(ones(4, requires_grad=True))


def test_empty_attention_does_not_broadcast_its_query():
    def attend(query):
        return F.scaled_dot_product_attention(query, ones(2, 4, 3, 8), ones(2, 4, 3, 5))

    for n in (0, 2):
        trace = ss.trace(attend, (ones(4, n, 8),), shapes="4, n, 8", assume="n >= 0")
        shape = [ss.evaluate(size, {"n": n}) for size in trace.output_shapes]
        assert shape == list(attend(ones(4, n, 8)).shape)
        assert not trace.accepts(ones(4, 2 - n, 8))
