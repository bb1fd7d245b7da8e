"""Each program is traced once. At every small size, the guards accept just when eager runs."""

import math
from itertools import product

import pytest
import torch
import torch.nn.functional as F

import symshape as ss
from symshape.tracer.rules.registry import rule
from tests.tracer.oracle import assert_matches, assert_shapes
from tests.tracer.verifier import verify_run

W = torch.randn(4, 2, 3)
RECURRENT = [
    torch.nn.GRU(2, 3, batch_first=True, bidirectional=True),
    torch.nn.RNN(2, 3, 2),
    torch.nn.LSTM(2, 3, proj_size=2),
]


def written(x, index, value):
    x[index] = value
    return x + 0


PROGRAMS = {
    "pointwise": lambda x: (x.sin() * 2 + x[:1]).clamp(min=x.shape[0]),
    "promotion": lambda x: (x.long() / 2, x.long() // 2, x.half() + x.double()[0, 0, 0], x > 0),
    "reductions": lambda x: (x.sum((0, -1)), x.mean(1, True), x.argmax(), *x.max(-1), x.any()),
    "slices": lambda x: (x[1:], x[..., -3:], x[..., 1:-1:2], x[..., : x.shape[0]], x[..., 9:2]),
    "select": lambda x: (x[1], x[..., -3]),
    "narrow": lambda x: x.narrow(2, -3, x.shape[0]),
    "reshape": lambda x: (x.transpose(0, 2).reshape(-1, 2), x.flatten(1), x.view(-1)),
    "view in pairs": lambda x: x.unflatten(-1, (-1, 2)),
    "contiguous": lambda x: x.permute(2, 0, 1).contiguous().view(-1),
    "expand": lambda x: x[:, :1, None].expand(-1, 3, x.shape[0], -1),
    "cat and stack": lambda x: (torch.cat([x, x[..., 1:]], -1), torch.stack([x, x.double()], 2)),
    "repeat": lambda x: (x.repeat(2, 1, x.shape[0], 1), x.repeat_interleave(3, 2)),
    "diagonal": lambda x: (x.diagonal(1, 0, 2), x.diagonal(-2, 0, 2)),
    "unfold": lambda x: x.unfold(2, 3, 2),
    "matmul": lambda x: (x.mT @ x, x @ x[0, 0], torch.einsum("bcn,dcn->bd", x, x)),
    "linear": lambda x: F.linear(x.mT, W[..., 0], W[:, 0, 0]),
    "attention": lambda x: F.scaled_dot_product_attention(x.mT, x.mT[:, :3], x.mT[:, :3]),
    "convolution": lambda x: F.conv1d(x, W, stride=2, dilation=2),
    "same padding": lambda x: F.conv1d(x, W, padding="same"),
    "transposed": lambda x: F.conv_transpose1d(x, W.transpose(0, 1), stride=2, padding=2),
    "max pool": lambda x: F.max_pool1d(x, 3, 2, 1, ceil_mode=True),
    "average pool": lambda x: (F.avg_pool1d(x, 3), F.adaptive_avg_pool1d(x, 2)),
    "pad": lambda x: (F.pad(x, (1, -1, 0, x.shape[0])), F.pad(x, (2, 1), mode="reflect")),
    "interpolate": lambda x: (F.interpolate(x, scale_factor=0.7), F.interpolate(x, x.shape[0])),
    "norms": lambda x: (F.layer_norm(x.mT, (2,)), x.softmax(-1), F.normalize(x)),
    "index": lambda x: (x[:, [1, 0, 1]], x[[0], :, [0]], x.gather(2, x.argsort(2))),
    "topk": lambda x: tuple(x.topk(3)),
    "factories": lambda x: (torch.arange(1, x.shape[2], 2), x.new_ones(x.shape[0] + 1, 2).tril()),
    "tensor of sizes": lambda x: torch.tensor([[x.shape[0], 1], [2, x.shape[2]]]),
    "float sizes": lambda x: x * (x.shape[2] ** -0.5) + x.shape[0] / x.shape[2],
    "random": lambda x: F.dropout(x + torch.randn_like(x), 0.5),
    "writes": lambda x: x.mul_(2)[:, 0].add_(1).clone(),
    "index by a size": lambda x: (x[:, :, x.shape[2] - 1], x[x.shape[0] // 2, ..., None]),
    "write by a size": lambda x: written(x, (..., x.shape[2] - 1), x[..., 0] * 2),
    "write by tensors": lambda x: written(x, (torch.arange(x.shape[0]), 0), x[:, 1] + 1),
    "write with leading ones": lambda x: written(x, (..., [0]), x[None, None, ..., :1] + 1),
    "list of sizes": lambda x: x[..., [0, x.shape[2] - 1]],
    "einsum": lambda x: (
        torch.einsum("...n,b...", x[0], x[:, :, 0]),
        torch.einsum("bcn,bcm", x, x),
    ),
    "einsum of one": lambda x: (torch.einsum("bcn->nbc", x), torch.einsum("b...->...", x)),
    "tensordot": lambda x: torch.tensordot(x, x, ([2], [2])),
    "distances": lambda x: (torch.cdist(x, x[0]), F.cosine_similarity(x, x + 1, -1)),
    "bilinear": lambda x: F.bilinear(x.mT, x.mT, W[..., :2]),
    "regression losses": lambda x: tuple(
        loss(x, x.cos(), reduction=reduction)
        for loss in (F.mse_loss, F.l1_loss, F.smooth_l1_loss, F.huber_loss)
        for reduction in ("none", "mean")
    ),
    "class losses": lambda x: F.cross_entropy(x, x.argmin(1), reduction="none"),
    "ctc loss": lambda x: F.ctc_loss(
        x.permute(2, 0, 1).log_softmax(2),
        *[x.new_ones(shape, dtype=torch.int64) for shape in ((x.shape[0], 1), *[x.shape[:1]] * 2)],
        reduction="none",
    ),
    "out": lambda x: (torch.add(x, 1, out=x.new_empty(0)), torch.mul(x, x, out=x + 1)),
    "scatter": lambda x: (x.scatter(2, x.argsort(2), x), x.index_add(0, x[:, 0, 0].argsort(), x)),
    "recurrent": lambda x: tuple(layer(x.mT)[0] for layer in RECURRENT),
    "math": lambda x: x / math.sqrt(x.shape[2]) * math.log2(x.shape[2]) * math.pow(x.shape[0], 2),
    "linspace": lambda x: x + torch.linspace(0, 1, x.shape[2]),
    "window of a size": lambda x: (F.avg_pool1d(x, x.shape[2]), F.max_pool2d(x, x.shape[1:])),
    "one hot": lambda x: F.one_hot(x.argmax(2), x.shape[2]),
    "scaled attention": lambda x: F.scaled_dot_product_attention(x, x, x, scale=1 / x.shape[2]),
    "tensor_split": lambda x: (*x.tensor_split(3, 2), *x.tensor_split([1, x.shape[0]], 2)),
    "divmod": lambda x: x.new_ones(divmod(x.shape[2], 3)),
    "torch's meta kernel": lambda x: torch.linalg.cross(x[..., :3], x[..., -3:].flip(0), dim=2),
}
# Here torch's own description adds a guard that eager does not need.
NARROWER = {"torch's meta kernel"}


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("name", PROGRAMS)
def test_rule_agrees_with_eager(name):
    program = PROGRAMS[name]
    trace = ss.trace(program, (torch.randn(3, 2, 8),), shapes="b, 2, n")
    served = 0
    for b, n in product(range(1, 5), range(1, 11)):
        x = torch.randn(b, 2, n)
        try:
            program(x.clone())
        except (RuntimeError, IndexError):
            assert not trace.accepts(x), (b, n)
            continue
        if name not in NARROWER or trace.accepts(x):
            assert_shapes(trace, assert_matches(trace, program, x), {"b": b, "n": n})
            served += 1
    assert served >= 9


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("name", PROGRAMS)
def test_records_and_kinds_agree_with_eager(name):
    program = PROGRAMS[name]
    trace = ss.trace(program, (torch.randn(3, 2, 8),), shapes="b, 2, n")
    for b, n in product((1, 2, 3), (1, 2, 3, 5, 8, 10)):
        x = torch.randn(b, 2, n)
        verdict = trace.env.explain({"b": b, "n": n})
        if verdict:
            verify_run(trace.graph, x)
        elif verdict.kind == "requirement":
            with pytest.raises((RuntimeError, IndexError, ValueError, ZeroDivisionError)):
                program(x)
    assert trace.accepts(torch.randn(3, 2, 8))


@pytest.mark.parametrize("split", [lambda x: x.chunk(3), lambda x: x.split(4), torch.unbind])
def test_the_number_of_parts_is_guarded(split):
    trace = ss.trace(split, (torch.randn(10),), shapes="n")
    for n in range(1, 20):
        x = torch.randn(n)
        assert trace.accepts(x) == (len(split(x)) == len(trace.output_shapes))
        if trace.accepts(x):
            assert_shapes(trace, assert_matches(trace, split, x), {"n": n})


def test_a_view_that_fits_only_some_sizes_is_guarded():
    trace = ss.trace(lambda x: x[:, :4].view(-1), (torch.randn(3, 4),), shapes="b, n")
    assert trace.accepts(torch.randn(5, 4))
    assert not trace.accepts(torch.randn(5, 6))


@pytest.mark.parametrize(
    "program",
    [
        lambda x: x + x.t(),
        lambda x: x.t().view(-1),
        lambda x: x.view(5, -1),
        lambda x: x @ x,
        lambda x: x[3],
        lambda x: torch.cat([x, x.t()]),
        lambda x: x.long().add_(0.5),
    ],
)
def test_what_eager_rejects_is_rejected(program):
    x = torch.randn(3, 4)
    for run in (lambda: program(x), lambda: ss.trace(program, (x,))):
        with pytest.raises((RuntimeError, IndexError)):
            run()


@pytest.mark.parametrize("name", ["softmx", "select.integer", "select"])
def test_a_mistyped_name_fails_when_the_rule_is_declared(name):
    with pytest.raises(LookupError, match=name):
        rule(name)(written)
