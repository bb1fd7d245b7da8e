"""Programs that `torch.export` refuses. Each traces once, and serves every size given."""

from typing import Any, NamedTuple

import pytest
import torch
import torch.nn.functional as F

import symshape as ss
from tests.tracer.oracle import assert_matches

R, T = torch.randn, torch.tensor
DOWN = torch.nn.Conv1d(2, 2, 3, stride=2, padding=1)
UP = torch.nn.ConvTranspose1d(2, 2, 4, stride=2, padding=1)


def ceil_pad_blocks(x):
    n = x.shape[0]
    k = (n + 15) // 16
    return F.pad(x, (0, 16 * k - n)).view(k, 16).cumsum(1).flatten()[:n] + x


def chunk_three(x):
    a, b, c = x.chunk(3)
    return torch.cat([c, b, a]) + x


def conv_vs_stride_slice(x):
    return DOWN(DOWN(x)) + x[..., ::4]


def kv_cache_append(cache, new, position):
    p, n = position.item(), new.shape[0]
    torch._check(p >= 0)
    torch._check(p + n <= cache.shape[0])
    if p >= cache.shape[0]:
        raise ValueError("the cache is full")
    cache = cache.clone()
    cache.narrow(0, p, n).copy_(new)
    return cache.narrow(0, 0, p + n).sum(0)


def masked_chunk(x, mask):
    y = x[mask]
    torch._check(y.shape[0] >= 4)
    a, b = y.chunk(2)
    return a.sum() - b.sum()


def ragged_offsets(x, offsets):
    a, b, c = offsets.tolist()
    for fact in (a >= 0, a <= b, b <= c, c <= x.shape[0]):
        torch._check(fact)
    if b > x.shape[0]:
        raise IndexError("an offset is out of range")
    return x.narrow(0, a, b - a).sum() - x.narrow(0, b, c - b).sum()


def topk_quarter(x):
    return x.topk(x.shape[0] // 4).values


def window_partition(x):
    n, c = x.shape
    y = F.pad(x, (0, 0, 0, (7 - n % 7) % 7))
    return y.view(y.shape[0] // 7, 7, c).softmax(1).sum(0)


def conv_deconv_crop(x):
    return x + UP(DOWN(x))[..., : x.shape[2]]


def window_pad_roundtrip(x):
    b, n, c = x.shape
    y = F.pad(x, (0, 0, 0, (7 - n % 7) % 7))
    return y.view(b, y.shape[1] // 7, 7, c).softmax(2).view(b, -1, c)[:, :n] + x


class Case(NamedTuple):
    shapes: Any
    calls: list[tuple[torch.Tensor, ...]]  # the first is the example


WINDOWS = (30, 16, 21, 28, 29, 511, 512)
CASES = {
    ceil_pad_blocks: Case("n", [(R(n),) for n in (50, 33, 48, 64, 65, 1000)]),
    chunk_three: Case("n", [(R(n),) for n in (20, 12, 13, 14, 512)]),
    conv_vs_stride_slice: Case("1, 2, n", [(R(1, 2, n),) for n in (31, 16, 17, 18, 19, 512)]),
    kv_cache_append: Case(
        ("cap, 4", "n, 4", None),
        [(R(cap, 4), R(n, 4), T(p)) for cap, n, p in ((64, 3, 5), (32, 2, 0), (40, 16, 24))],
    ),
    masked_chunk: Case((None, None), [(R(10), torch.arange(10) < k) for k in (7, 4, 5, 10)]),
    ragged_offsets: Case(
        ("n", None), [(R(10), T([1, 4, 8])), (R(2), T([0, 0, 2])), (R(30), T([5, 30, 30]))]
    ),
    topk_quarter: Case("n", [(R(n),) for n in (21, 8, 9, 10, 11, 512)]),
    window_partition: Case("n, 4", [(R(n, 4),) for n in WINDOWS]),
    conv_deconv_crop: Case("1, 2, n", [(R(1, 2, n),) for n in (31, 8, 9, 32, 511, 512)]),
    window_pad_roundtrip: Case("2, n, 4", [(R(2, n, 4),) for n in WINDOWS]),
}


@pytest.mark.parametrize("named", [True, False], ids=["with specs", "all symbolic"])
@pytest.mark.parametrize("program", CASES)
def test_one_trace_serves_every_call(program, named):
    shapes, calls = CASES[program]
    fast = ss.jit(program, shapes=shapes if named else None)
    for run in (ss.trace(program, calls[0], shapes=shapes if named else None), fast):
        for arguments in calls:
            assert_matches(run, program, *arguments)
    assert (fast.stats.traces, fast.stats.fallbacks) == (1, [])


def test_a_runtime_assert_fails_under_inductor_before_anything_is_written():
    def model(x, mask):
        x.add_(1)
        return masked_chunk(x, mask)

    fast, x = ss.jit(model, backend="inductor"), torch.zeros(10)
    assert_matches(fast, model, R(10), torch.arange(10) < 7)
    with pytest.raises(ss.GuardError, match="u0 >= 4"):
        fast(x, torch.arange(10) < 3)
    assert (x.tolist(), fast.stats.fallbacks) == ([0] * 10, [])
