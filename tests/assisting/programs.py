"""Programs that torch.export refuses although what it needs is true, each with a false twin.

The twin is off by one: in the code, through `off`, or else in a declared range.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch.export import Dim


class Function(torch.nn.Module):
    def __init__(self, function, *extra):
        super().__init__()
        self.function, self.extra = function, extra

    def forward(self, *inputs):
        return self.function(*inputs, *self.extra)


@dataclass(frozen=True)
class Program:
    function: Callable
    shapes: tuple[str, ...]
    dims: dict[str, tuple[int, int, int]]  # the least, the greatest and the example
    wider: dict[str, tuple[int, int, int]] | None = None
    data: tuple[int, ...] = ()  # an example of the last input, a tensor of integers
    off: int = 0

    @property
    def name(self):
        return self.function.__name__

    @property
    def twin(self):
        return replace(self, dims=self.dims | self.wider) if self.wider else replace(self, off=1)

    @property
    def module(self):
        return Function(self.function, self.off)

    @property
    def example(self):
        return {name: example for name, (_, _, example) in self.dims.items()}

    def inputs(self, sizes, data=None):
        tensors = [torch.randn(eval(f"[{shape}]", {}, sizes)) for shape in self.shapes]
        return (*tensors, *([torch.tensor(data or self.data)] if self.data else []))

    def export(self, dims=None, **options):
        dims = dims or {name: Dim(name, min=a, max=b) for name, (a, b, _) in self.dims.items()}
        specs = [
            [None if type(size) is int else size for size in eval(f"[{shape}]", {}, dims)]
            for shape in self.shapes
        ] + [None] * bool(self.data)
        inputs = self.inputs(self.example)
        return torch.export.export(self.module, inputs, dynamic_shapes=(tuple(specs),), **options)

    def declared_sizes(self, each):
        """The first and last sizes of every range."""
        ranges = [range(low, high + 1) for low, high, _ in self.dims.values()]
        picks = [sorted({*values[:each], *values[-2:]}) for values in ranges]
        return [dict(zip(self.dims, point, strict=True)) for point in itertools.product(*picks)]


GUARDS: list[Program] = []
DATA: list[Program] = []


def program(*shapes, wider=None, data=(), **dims):
    def register(function):
        (DATA if data else GUARDS).append(Program(function, shapes, dims, wider, data))
        return function

    return register


def require(condition):
    if not condition:
        raise ValueError("the program's own test failed")


def assert_positive(number):
    """Here, since pytest rewrites the assert statements of a test module."""
    assert number > 0


KERNEL = torch.randn(2, 2, 5, generator=torch.Generator().manual_seed(0))


@program("n", n=(8, 512, 21), wider={"n": (7, 512, 21)})
def top_quarter(x, off):
    return x.topk(x.shape[0] // 4).values


@program("n", n=(33, 1000, 50))
def pad_to_blocks(x, off):
    n = x.shape[0]
    blocks = (n + 15 - off) // 16
    return F.pad(x, (0, 16 * blocks - n)).view(blocks, 16).cumsum(1).flatten()[:n] + x


@program("n", n=(11, 512, 20), wider={"n": (7, 512, 20)})
def three_chunks(x, off):
    a, b, c = x.chunk(3)
    return torch.cat([c, b, a]) + x


@program("1, 2, n", n=(16, 512, 31))
def convolutions_match_a_slice(x, off):
    y = F.conv1d(x, KERNEL[..., :3], stride=2, padding=1)
    return F.conv1d(y, KERNEL[..., :3], stride=2, padding=1) + x[..., off::4]


@program("n, 4", n=(16, 512, 30))
def windows(x, off):
    n, channels = x.shape
    y = F.pad(x, (0, 0, 0, (7 - n % 7) % (7 - off)))
    return y.view(y.shape[0] // 7, 7, channels).softmax(1).sum(0)


@program("n", n=(6, 200, 11))
def evens_and_odds(x, off):
    return torch.cat([x[::2], x[1 + off :: 2]]) * x


@program("n", n=(12, 300, 26))
def halves_and_thirds(x, off):
    n = x.shape[0]
    return x.narrow(0, n // 2 + 3 * off, n // 3 + off)


@program("1, 2, n", n=(12, 300, 26))
def pooling_rounds_up(x, off):
    pooled = F.avg_pool1d(x, 3, stride=3, ceil_mode=True)
    return pooled + F.pad(x, (0, 2 - off))[..., 2::3]


@program("n", n=(20, 400, 42))
def frames(x, off):
    return x.unfold(0, 5, 3).sum(1) + x[4 + off :: 3]


@program("n", n=(9, 300, 14))
def drop_the_remainder(x, off):
    whole = x.shape[0] - x.shape[0] % (4 - 2 * off)
    return x.narrow(0, 2 * off, whole - 2 * off).view(-1, 4).sum(0)


@program("n", n=(8, 4000, 50))
def ceiling_through_floats(x, off):
    n = x.shape[0]
    require(math.ceil(n / 8) * 8 >= n + off)
    return x * 2


@program("n", n=(4, 90, 9))
def three_in_a_row(x, off):
    n = x.shape[0]
    require(n * (n + 1) * (n + 2 + off) % 3 == 0)
    return x + 1


@program("n", n=(2, 64, 10), wider={"n": (1, 64, 10)})
def both_halves_have_something(x, off):
    n = x.shape[0]
    require(n - (n + 1) // 2 >= 1)
    return x + 1


@program("n", "2 * n + 1", n=(4, 100, 9))
def derived_dim(x, y, off):
    return y.narrow(0, x.shape[0] // 2 + 3 * off, y.shape[0] - x.shape[0] + 1).sum() + x


@program("n", "n", n=(8, 100, 20))
def shared_dim(x, y, off):
    return x.topk(y.shape[0] - y.shape[0] // 4 + 3 * off).values


@program("1, 1, h, w", h=(16, 64, 31), w=(16, 64, 23))
def strided_image(x, off):
    y = F.avg_pool2d(F.avg_pool2d(x, 3, 2, 1), 3, 2, 1)
    return y + x[..., ::4, off::4]


@program("cap, 4", "n, 4", cap=(8, 20, 16), n=(1, 6, 3), wider={"n": (0, 6, 3)}, data=(5,))
def append_to_cache(cache, new, data, off):
    (position,), n = data.tolist(), new.shape[0]
    torch._check(position >= 0)
    torch._check(position + n <= cache.shape[0])
    require(position < cache.shape[0])
    cache = cache.clone()
    cache.narrow(0, position, n).copy_(new)
    return cache.narrow(0, 0, position + n).sum(0)


@program("n", n=(2, 12, 10), data=(1, 4, 8))
def ordered_offsets(x, data, off):
    a, b, c = data.tolist()
    torch._check(a >= 0)
    torch._check(a <= b)
    torch._check(b <= c)
    torch._check(c <= x.shape[0])
    require(b + off <= x.shape[0])
    return x.narrow(0, a, b - a).sum() - x.narrow(0, b, c - b).sum()


@program("n", n=(2, 12, 10), data=(7,))
def masked_chunks(x, data, off):
    y = x[torch.arange(x.shape[0]) < data[0]]
    torch._check(y.shape[0] >= 2 - off)
    a, b = y.chunk(2)
    return a.sum() - b.sum()


@program("n", n=(2, 12, 10), data=(7,))
def share_of_a_mask(x, data, off):
    y = x[torch.arange(x.shape[0]) < data[0]]
    require(y.shape[0] // 3 + off <= y.shape[0])
    return y.sum()


@program("n", n=(2, 12, 10), data=(6,))
def padded_length(x, data, off):
    (length,) = data.tolist()
    torch._check(length >= 0)
    require((length + 3 - off) // 4 * 4 >= length)
    return x.sum() + torch.ones(length).sum()


@program("n", n=(2, 12, 10), data=(6,))
def divisible(x, data, off):
    (count,) = data.tolist()
    torch._check(count % 6 == 0)
    require(count % (3 + off) == 0)
    return x * count


@program("n", n=(2, 12, 10), data=(4,))
def pinned_value(x, data, off):
    (count,) = data.tolist()
    torch._check(count >= 1 - off)
    torch._check(count <= 7)
    torch._check(count % 4 == 0)
    return torch.stack([x * step for step in range(count + 1)]).sum(0)


@program("n", n=(2, 12, 10), data=(10,))
def squeezed_to_a_size(x, data, off):
    (count,) = data.tolist()
    torch._check(2 * count >= 2 * x.shape[0] - 1 - off)
    torch._check(3 * count <= 3 * x.shape[0] + 2)
    require(count == x.shape[0])
    return x + count


@program("n", "n", n=(2, 12, 10), data=(3,))
def checked_against_the_other_input(x, y, data, off):
    (index,) = data.tolist()
    torch._check(index >= 0)
    torch._check(index < x.shape[0] + off)
    require(index < y.shape[0])
    return x + y.narrow(0, index, 1)


@program("4 * k", k=(1, 4, 3), data=(4,))
def whole_blocks_remain(x, data, off):
    (start,) = data.tolist()
    torch._check(start >= 0)
    torch._check(start % 4 == 0)
    torch._check(start < x.shape[0])
    require(start + 4 + off <= x.shape[0])
    return x.narrow(0, start, 4)


@program("n", n=(2, 12, 10), data=(2, 3))
def product_fits(x, data, off):
    rows, columns = data.tolist()
    torch._check(rows >= 1)
    torch._check(columns >= 1 - off)
    torch._check(rows * columns <= x.shape[0])
    require(rows <= x.shape[0])
    return x.narrow(0, 0, rows).sum()


@program("n", n=(3, 12, 10), data=(2, 7))
def slice_has_its_length(x, data, off):
    start, stop = data.tolist()
    torch._check(start >= 0)
    torch._check(start + 2 <= stop)
    torch._check(stop + 1 <= x.shape[0])
    require(x[start : stop - 1].shape[0] > off)
    return x[start : stop - 1].sum()


@program("n", "m", n=(2, 9, 5), m=(2, 9, 8), data=(3,))
def follows_from_a_guard(x, y, data, off):
    (index,) = data.tolist()
    torch._check(index <= x.shape[0])
    torch._check(x.shape[0] <= y.shape[0] + off)
    require(index <= y.shape[0])
    return y * index


@program("n", n=(2, 12, 10), data=(9,))
def last_quarter_of_a_prefix(x, data, off):
    """torch cannot tell the sign of the start, so it would give the slice an unknown length."""
    (stop,) = data.tolist()
    torch._check(stop >= 0)
    torch._check(stop <= x.shape[0])
    tail = x[stop - stop // 4 : stop]
    require(tail.shape[0] * 4 + off <= stop)
    return tail.sum()
