"""A training step of a small encoder on sequences of different lengths, in several ways.

    python benchmarks/jagged.py

Every way starts from packed values and offsets, uses the same weights, and is checked to give the
same gradients. The ways take turns, on one thread. A ratio is the median, over those rounds, of a
way's CPU time to its peer's in the same round, and comes with its quartiles.
"""

import argparse
import itertools
import statistics
import time
import warnings
from collections.abc import Callable, Iterable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from symshape import nested

WIDTH, HEADS = 64, 4
Way = Callable[[nn.Sequential, Tensor, Tensor], Tensor]


def make_encoder() -> nn.Sequential:
    layers = [nn.TransformerEncoderLayer(WIDTH, HEADS, 256, 0.0, batch_first=True) for _ in "ab"]
    return nn.Sequential(*layers)


def long_tailed(count: int) -> Tensor:
    """Log-normal lengths with a mean of about 60, cut off at 512, which the first row reaches."""
    lengths = torch.empty(count).log_normal_(3.55, 1.0).round().clamp(1, 512).long()
    lengths[0] = 512
    return lengths


def short(count: int) -> Tensor:
    return torch.randint(1, 31, (count,))


def by_hand(layer: nn.TransformerEncoderLayer, x: Tensor, attend: Callable) -> Tensor:
    attention = layer.self_attn
    mixed = attend(F.linear(x, attention.in_proj_weight, attention.in_proj_bias))
    x = layer.norm1(x + attention.out_proj(mixed))
    return layer.norm2(x + layer.linear2(layer.linear1(x).relu()))


def attend_batch(parts: Iterable[Tensor]) -> Tensor:
    heads = (part.unflatten(-1, (HEADS, -1)).transpose(1, 2) for part in parts)
    return F.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)


def packed(model: nn.Sequential, values: Tensor, offsets: Tensor) -> Tensor:
    """The floor: items are sorted into buckets once, and only attention ever sees a bucket."""
    lengths = offsets.diff()
    row_ids = torch.repeat_interleave(lengths)
    order = lengths[row_ids].argsort(stable=True)
    distinct, counts = (part.tolist() for part in lengths.unique(return_counts=True))
    shapes = list(zip(counts, distinct, strict=True))

    def attend(qkv: Tensor) -> Tensor:
        blocks = zip(qkv.split([count * length for count, length in shapes]), shapes, strict=True)
        return torch.cat(
            [attend_batch(b.unflatten(0, s).chunk(3, -1)).flatten(0, 1) for b, s in blocks]
        )

    x = values.index_select(0, order)
    for layer in model:
        x = by_hand(layer, x, attend)
    return x.new_zeros(len(lengths), WIDTH).index_add(0, row_ids[order], x) / lengths[:, None]


def ours(model: nn.Sequential, values: Tensor, offsets: Tensor) -> Tensor:
    return model(nested.nested_tensor_from_jagged(values, offsets)).mean(1)


def attend_chunks(qkv: Tensor) -> Tensor:
    return attend_batch(qkv.chunk(3, -1))


def ours_by_hand(model: nn.Sequential, values: Tensor, offsets: Tensor) -> Tensor:
    """With `scaled_dot_product_attention`, as a model that does not use the stock layer has it."""
    x = nested.nested_tensor_from_jagged(values, offsets)
    for layer in model:
        x = by_hand(layer, x, attend_chunks)
    return x.mean(1)


@torch.compile(fullgraph=True)
def pooled(model: nn.Sequential, x: Tensor) -> Tensor:
    return model(x).mean(1)


def ours_compiled(model: nn.Sequential, values: Tensor, offsets: Tensor) -> Tensor:
    return pooled(model, nested.nested_tensor_from_jagged(values, offsets))


def padded(model: nn.Sequential, values: Tensor, offsets: Tensor) -> Tensor:
    lengths = offsets.diff()
    x = nn.utils.rnn.pad_sequence(values.split(lengths.tolist()), batch_first=True)
    is_padding = torch.arange(x.shape[1]) >= lengths[:, None]
    for layer in model:
        x = layer(x, src_key_padding_mask=is_padding)
    return x.masked_fill(is_padding[..., None], 0).sum(1) / lengths[:, None]


def loop(model: nn.Sequential, values: Tensor, offsets: Tensor) -> Tensor:
    return torch.cat([model(row[None]).mean(1) for row in values.split(offsets.diff().tolist())])


def torch_nested(model: nn.Sequential, values: Tensor, offsets: Tensor) -> Tensor:
    """Written out by hand, because it cannot train the stock layer or a mean on the CPU."""
    x = torch.nested.nested_tensor_from_jagged(values, offsets)
    for layer in model:
        x = by_hand(layer, x, lambda qkv: attend_batch(p.contiguous() for p in qkv.chunk(3, -1)))
    lengths = offsets.diff()
    sums = values.new_zeros(len(lengths), WIDTH).index_add(
        0, torch.repeat_interleave(lengths), x.values()
    )
    return sums / lengths[:, None]


CLOSE: dict[str, Way] = {
    "packed": packed,
    "symshape": ours,
    "symshape by hand": ours_by_hand,
    "symshape inductor": ours_compiled,
}
# These take many times longer, and get fewer rounds.
DISTANT: dict[str, Way] = {"loop": loop, "padded": padded, "torch.nested": torch_nested}


def timed_in_turns(calls: dict[str, Callable[[], object]], rounds: int) -> dict[str, list[float]]:
    """The order rotates, since each call leaves the heap and the caches to the next."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    names = list(calls)
    for turn in range(rounds):
        first = turn % len(names)
        for name in names[first:] + names[:first]:
            start = time.process_time()
            calls[name]()
            times[name].append(time.process_time() - start)
    return times


def ratio(times: list[float], of_peer: list[float]) -> str:
    ratios = [own / peer for own, peer in zip(times, of_peer, strict=True)]
    low, middle, high = statistics.quantiles(ratios, method="inclusive")
    return f"{middle:.2f} ({low:.2f}-{high:.2f})"


def peak_bytes(call: Callable[[], object]) -> int:
    """The most that torch's allocator holds during `call`, above what it held before."""
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        call()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return max(itertools.accumulate(event.nbytes() for event in events))


def compare(title: str, lengths: Tensor, groups: list[tuple[dict[str, Way], int]]) -> None:
    """Each group of ways takes turns with the packed code, for its number of rounds."""
    model, offsets = make_encoder(), F.pad(lengths.cumsum(0), (1, 0))
    values, target = torch.randn(int(offsets[-1]), WIDTH), torch.randn(len(lengths), WIDTH)

    def step(way: Way) -> object:
        loss = F.mse_loss(way(model, values, offsets), target)
        return torch.autograd.grad(loss, list(model.parameters()))

    print(f"\n{title}: {len(lengths)} rows, {len(values)} items, longest {int(lengths.max())}")
    print(f"{'':18}{'ms':>8}{'us/item':>9}{'time ratio':>22}{'peak MB':>9}{'ratio':>7}")
    expected, floor = step(packed), peak_bytes(partial(step, packed))
    for ways, rounds in groups:
        steps = {name: partial(step, way) for name, way in ({"packed": packed} | ways).items()}
        for run in steps.values():
            torch.testing.assert_close(run(), expected, atol=1e-4, rtol=1e-3)
        times = timed_in_turns(steps, rounds)
        for name in ways:
            seconds, peak = statistics.median(times[name]), peak_bytes(steps[name])
            print(
                f"{name:18}{seconds * 1e3:8.1f}{seconds * 1e6 / len(values):9.1f}"
                f"{ratio(times[name], times['packed']):>22}{peak / 1e6:9.1f}{peak / floor:7.2f}"
            )


def compare_tiny(rounds: int, repeats: int = 500) -> None:
    print(f"\nOne call on 9 items{'symshape us':>19}{'torch.nested us':>17}{'ratio':>19}")
    operations = {"x.sin()": lambda x: x.sin(), "x + x": lambda x: x + x}
    for (label, operation), grad in itertools.product(operations.items(), (False, True)):
        values, offsets = torch.randn(9, 4, requires_grad=grad), torch.tensor([0, 3, 5, 9])

        def many(library: object, operation: Callable = operation, *inputs: Tensor) -> Callable:
            x = library.nested_tensor_from_jagged(*inputs)
            return lambda: all(operation(x) is not None for _ in range(repeats))

        libraries = {"ours": nested, "theirs": torch.nested}
        calls = {name: many(lib, operation, values, offsets) for name, lib in libraries.items()}
        times = timed_in_turns(calls, rounds).values()
        mine, theirs = (statistics.median(each) / repeats * 1e6 for each in times)
        name = f"{label}, {'with' if grad else 'no'} grad"
        print(f"{name:27}{mine:11.1f}{theirs:17.1f}{ratio(*times):>19}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=20)
    rounds = parser.parse_args().rounds
    warnings.filterwarnings("ignore", "The PyTorch API of nested tensors")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    for title, draw, count in (("Long-tailed", long_tailed, 64), ("Short", short, 1024)):
        compare(title, draw(count), [(CLOSE, rounds), (DISTANT, 2)])
        compare(f"{title}, ten times", draw(10 * count), [(CLOSE, rounds // 5 + 2)])
    compare_tiny(rounds)


if __name__ == "__main__":
    main()
