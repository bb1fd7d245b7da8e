"""The GPU path without a GPU: its calls on fake CUDA tensors, and its values on a stand-in."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.nn.attention import SDPBackend, sdpa_kernel, varlen
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from symshape import nested
from symshape.nested.kernels import varlen as our_varlen
from tests.nested.families import FAMILIES
from tests.nested.oracle import ARGUMENTS, SHARED, assert_same_gradients, jagged, random_rows

sdpa = F.scaled_dot_product_attention


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.attention = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if "attention" in str(op) or "attn" in str(op) or "softmax" in str(op):
            self.attention.append((op.__name__, args))
        return op(*args, **(kwargs or {}))


@pytest.fixture(autouse=True)
def without_driver(monkeypatch):
    """These methods ask for CUDA's driver, even on a fake tensor. They get fake CPU tensors."""

    def by_way_of_cpu(method):
        def run(x, *args, **kwargs):
            if not x.is_cuda:
                return method(x, *args, **kwargs)
            moved = tree_map_only(FakeTensor, lambda tensor: tensor.to("cpu"), (x, *args))
            return method(*moved, **kwargs).to(x.device)

        return run

    for name in ("__getitem__", "contiguous", "copy_"):
        monkeypatch.setattr(FakeTensor, name, by_way_of_cpu(getattr(torch.Tensor, name)))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device=None: (8, 0))


def on_gpu(lengths, *dense, dtype=torch.float16):
    rows = [torch.ones(n, *dense, dtype=dtype, device="cuda") for n in lengths]
    return nested.as_nested_tensor(rows, jagged_dim=1)


@pytest.mark.parametrize("causal", [False, True])
def test_six_layers_make_six_calls(causal):
    lengths = [1 + 7 * row % 57 for row in range(64)]
    with FakeTensorMode(), torch.no_grad(), Calls() as calls:
        options = {"batch_first": True, "device": "cuda", "dtype": torch.float16}
        layer, x = nn.TransformerEncoderLayer(32, 2, 8, 0.0, **options), on_gpu(lengths, 32)
        for _ in range(6):
            x = layer(x, is_causal=causal)
    assert [name for name, _ in calls.attention] == ["_varlen_attn.default"] * 6
    q, _, _, ends, _, longest_query, longest_key, is_causal = (*calls.attention[0][1], False)[:8]
    assert q.shape == (sum(lengths), 2, 16) and (ends.dtype, ends.is_cuda) == (torch.int32, True)
    assert (longest_query, longest_key, is_causal) == (57, 57, causal)


def test_unknown_lengths_make_one_call_too():
    with FakeTensorMode(shape_env=ShapeEnv()), Calls() as calls:
        values = torch.ones(9, 2, 8, dtype=torch.bfloat16, device="cuda")
        offsets = torch.empty(4, dtype=torch.int64, device="cuda")
        x = nested.nested_tensor_from_jagged(values, offsets).transpose(1, 2)
        assert sdpa(x, x, x, is_causal=True).shape[3] == 8
    assert [name for name, _ in calls.attention] == ["_varlen_attn.default"]


@pytest.mark.parametrize(
    "text",
    [
        "sdpa(x.float(), x.float(), x.float())",
        "sdpa(x, x, x, dropout_p=0.5)",
        "sdpa(x, z, z, is_causal=True)",
        "sdpa(x, z, z, x @ z.mT)",
        "sdpa(*[x.repeat(1, 1, 33)] * 3)",
        "sdpa_kernel(SDPBackend.MATH)(sdpa)(x, x, x)",
    ],
)
def test_what_the_kernel_cannot_do_is_kept_from_it(text):
    with FakeTensorMode(), Calls() as calls:
        names = {"x": on_gpu([3, 2], 8), "z": on_gpu([4, 5], 8)}
        eval(text, names | {"sdpa": sdpa, "sdpa_kernel": sdpa_kernel, "SDPBackend": SDPBackend})
    assert calls.attention and not any("varlen" in name for name, _ in calls.attention)


# An index that has to be checked is data on the device.
READS_DATA = ("gather(1", "take_along_dim", "arange(len(x))")
LENGTH_CHANGES = [
    *FAMILIES["Along the ragged dimension"],
    *FAMILIES["Convolution and pooling"],
    *("x[1:]", "x[[1, 0, 1]]", "x[1]", "x.flip(0).roll(1, 0)", "torch.cat([x, z])"),
    *("x.repeat(2, 1, 1)", "x.repeat_interleave(2, 0)", "x.flatten(1)", "assign(x, (1, 2), 0.0)"),
    *("(x @ z.mT).softmax(-1) @ z", "x.max(1)", "x.to_padded_tensor(0.0, (2, 9, 4))"),
]


def test_known_lengths_are_never_read_from_the_device():
    """Reading a fake tensor raises, as does any size that depends on its data."""
    texts = [t for t in LENGTH_CHANGES if not any(part in t for part in (*READS_DATA, "conv("))]
    with FakeTensorMode(), torch.no_grad():
        names = tree_map_only(torch.Tensor, lambda w: torch.ones(w.shape, device="cuda"), SHARED)
        x, y, z = (on_gpu(n, 4, dtype=torch.float32) for n in ([3, 5], [3, 5], [6, 4]))
        dense = [torch.ones(2, n, 4, device="cuda") for n in (1, 3)]
        for text in texts:
            function = eval(f"lambda {ARGUMENTS}: {text}", names)
            result = function(x, y, z, on_gpu([3, 5], dtype=torch.int64), *dense)
            assert all(part.is_cuda for part in tree_leaves(result)), text
        with pytest.raises(Exception, match=r"local_scalar_dense|ShapeEnv"):
            x[x[..., 0] > 0]


def test_lengths_from_the_host_stay_there():
    on_cpu, offsets = nested.nested_tensor([[1.0, 2.0, 3.0], [4.0]]), torch.tensor([0, 3, 4])
    with FakeTensorMode(allow_non_fake_inputs=True):
        values = torch.ones(4, device="cuda")
        for x in (
            torch.zeros_like(on_cpu, device="cuda"),
            nested.nested_tensor_from_jagged(values, offsets),
            nested.nested_tensor_from_jagged(values, lengths=[3, 1]),
            nested.from_padded(torch.ones(2, 5, device="cuda"), [3, 1]),
        ):
            y = torch.cat([x[:, 1:], x], 1)[[1, 0, 0]][1:]
            assert y.is_cuda and [len(row) for row in y.unbind()] == [5, 5]
    assert on_cpu[:, 1:].tolist() == [[2, 3], []]


def stand_in(q, k, v, ends_q, ends_k, max_q, max_k, *, scale=None, window_size=(-1, -1)):
    """`varlen_attn` by its documentation, with the demands of the flash kernel behind it."""
    assert q.dtype == k.dtype == v.dtype and q.dtype in (torch.float16, torch.bfloat16)
    assert q.shape[1:] == k.shape[1:] == v.shape[1:] and q.shape[2] % 8 == 0
    assert ends_q.dtype == ends_k.dtype == torch.int32 and window_size in ((-1, -1), (-1, 0))
    assert (ends_q[-1], ends_k[-1]) == (len(q), len(k))
    assert ends_q.diff().max() <= max_q and ends_k.diff().max() <= max_k
    stand_in.calls += 1
    rows = []
    for (a, b), (c, d) in zip(*map(itertools.pairwise, (ends_q, ends_k)), strict=True):
        scores = torch.einsum("qhd,khd->hqk", q[a:b].float(), k[c:d].float())
        scores = scores * (q.shape[2] ** -0.5 if scale is None else scale)
        if window_size[1] == 0:  # aligned at the last key
            scores = scores + torch.full(scores.shape[1:], -torch.inf).triu(1 + (d - c) - (b - a))
        row = torch.einsum("hqk,khd->qhd", scores.softmax(-1), v[c:d].float())
        rows.append(row if d > c else row + torch.nan)  # which the documentation leaves open
    return torch.cat(rows).to(q.dtype)


@pytest.fixture
def as_if_on_gpu(monkeypatch):
    stand_in.calls = 0
    monkeypatch.setattr(varlen, "varlen_attn", stand_in)
    monkeypatch.setattr(our_varlen, "widest_head", lambda x: 256)


@pytest.mark.parametrize(
    ("key_lengths", "key_heads", "widths", "options", "calls"),
    [
        ([3, 0, 5, 1], 4, (8, 8), {}, 1),
        ([3, 0, 5, 1], 4, (8, 8), {"is_causal": True, "scale": 0.3}, 1),
        ([3, 0, 5, 1], 2, (5, 12), {"enable_gqa": True}, 1),
        ([2, 4, 0, 6], 1, (12, 3), {}, 1),
        ([2, 4, 7, 6], 4, (8, 8), {"is_causal": True}, 0),
        ([0, 0, 0, 0], 4, (8, 8), {}, 0),
    ],
)
def test_the_values_equal_the_loop(as_if_on_gpu, key_lengths, key_heads, widths, options, calls):
    torch.manual_seed(0)
    sides = [random_rows([3, 0, 5, 1], 4, widths[0], dtype=torch.float16)]
    sides += [random_rows(key_lengths, key_heads, width, dtype=torch.float16) for width in widths]
    found = sdpa(*(jagged(rows).transpose(1, 2) for rows in sides), **options).unbind()
    expected = [
        sdpa(*(row.float().transpose(0, 1) for row in rows), **options).half()
        for rows in zip(*sides, strict=True)
    ]
    close = {"atol": 1e-2, "rtol": 1e-2}
    torch.testing.assert_close(found, expected, **close)
    assert_same_gradients(found, expected, [row for rows in sides for row in rows], **close)
    assert stand_in.calls == calls
