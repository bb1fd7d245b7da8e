"""The meaning of a jagged expression: the same text on each sequence, as a dense batch of one."""

import math

import torch
import torch.nn.functional as F
from torch import nn

from symshape import nested

DOUBLE = torch.float64


def jagged(rows):
    """Built from values and offsets, so that gradients reach `rows`."""
    offsets = torch.tensor([0, *(len(row) for row in rows)]).cumsum(0)
    return nested.nested_tensor_from_jagged(torch.cat(rows), offsets)


def random_rows(lengths, *dense, dtype=DOUBLE, grad=True):
    return [torch.randn(n, *dense, dtype=dtype, requires_grad=grad) for n in lengths]


def assert_rows(tensor, rows, **tolerances):
    found = tensor.unbind()
    assert len(found) == len(rows)
    for actual, expected in zip(found, rows, strict=True):
        torch.testing.assert_close(actual, expected, equal_nan=True, **tolerances)


def assert_same_gradients(actual, expected, leaves, **tolerances):
    """Both are lists of dense tensors. One random weighting of each has to give equal gradients."""
    pairs = [(a, e) for a, e in zip(actual, expected, strict=True) if e.requires_grad]
    if not pairs:
        return
    weights = [torch.randn(e.shape, dtype=e.dtype) for _, e in pairs]
    found, wanted = (
        torch.autograd.grad(side, leaves, weights, materialize_grads=True)
        for side in zip(*pairs, strict=True)
    )
    torch.testing.assert_close(found, wanted, equal_nan=True, **tolerances)


def heads(x):
    return x.unflatten(-1, (2, 2)).transpose(1, 2)


def assign(x, index, value):
    x = x.clone()
    x[index] = value
    return x


def shared_names():
    """What every row has in common."""
    torch.manual_seed(0)
    shapes = {"W": (6, 4), "W1": (4,), "CW": (4, 4, 3), "HW": (2, 2, 3), "E": (10, 4)}
    names = {name: torch.randn(s, dtype=DOUBLE, requires_grad=True) for name, s in shapes.items()}
    first = {"batch_first": True}
    layer = nn.TransformerEncoderLayer(4, 2, 8, 0.0, **first)
    modules = {
        "gru": nn.GRU(4, 4, **first),
        "lstm": nn.LSTM(4, 5, 2, bidirectional=True, proj_size=3, **first),
        "rnn": nn.RNN(4, 3, 2, **first),
        "mha": nn.MultiheadAttention(4, 2, **first),
        "mha_kv": nn.MultiheadAttention(4, 2, add_bias_kv=True, add_zero_attn=True, **first),
        "tel": layer,
        "encoder": nn.TransformerEncoder(layer, 2, nn.LayerNorm(4)),
        "decoder": nn.TransformerDecoderLayer(4, 2, 8, 0.0, norm_first=True, **first),
        "conv": nn.Conv1d(4, 2, 3, padding=1, padding_mode="replicate"),
        "instance_norm": nn.InstanceNorm1d(4, affine=True),
        "prelu": nn.PReLU(4),
        "bilinear": nn.Bilinear(4, 4, 3),
        "bag": nn.EmbeddingBag(10, 4),
    }
    names |= {name: module.double() for name, module in modules.items()}
    leaves = [names[name] for name in shapes]
    leaves += [parameter for module in modules.values() for parameter in module.parameters()]
    helpers = {"heads": heads, "assign": assign, "sdpa": F.scaled_dot_product_attention}
    return names | helpers | {"torch": torch, "F": F, "inf": math.inf}, leaves


SHARED, PARAMETERS = shared_names()
ARGUMENTS = "x, y, z, ids, R, Q"


def as_function(text):
    return eval(f"lambda {ARGUMENTS}: {text}", dict(SHARED))


def _parts(result):
    return [result] if isinstance(result, torch.Tensor) else list(result)


def check(text, lengths, prepare=lambda function: function):
    """Compares `text` with the loop, in value and gradient.

    `x` and `y` are `(batch, ragged, 4)`, `z` has other lengths, and `ids` is `(batch, ragged)`.
    `R` and `Q` are dense, `(batch, 1, 4)` and `(batch, 3, 4)`.
    """
    torch.manual_seed(1)
    x, y = random_rows(lengths, 4), random_rows(lengths, 4)
    z = random_rows([n + 1 for n in reversed(lengths)], 4)
    ids = [torch.randint(10, (n,)) for n in lengths]
    dense = [torch.randn(len(lengths), n, 4, dtype=DOUBLE, requires_grad=True) for n in (1, 3)]
    function = as_function(text)
    found = _parts(prepare(function)(*map(jagged, (x, y, z, ids)), *dense))
    loop = [
        _parts(function(*(row[None] for row in sequences)))
        for sequences in zip(x, y, z, ids, *dense, strict=True)
    ]
    actual, expected = [], []
    for result, *rows in zip(found, *loop, strict=True):
        rows = [row[0] for row in rows]
        single = any(row.dtype == torch.float32 for row in rows)
        assert_rows(result, rows)
        actual += result.unbind()
        expected += rows
    leaves = [*x, *y, *z, *dense, *PARAMETERS]
    assert_same_gradients(
        actual, expected, leaves, **({"atol": 1e-5, "rtol": 1e-5} if single else {})
    )
