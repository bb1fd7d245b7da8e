"""A training step of a small encoder on sequences of different lengths, five ways.

    python benchmarks/jagged.py

Every way starts from packed values and offsets, uses the same weights, and is checked to give the
same gradients. Times are the best of several interleaved rounds of CPU time on one thread.
"""

import argparse
import itertools
import time
from collections.abc import Callable, Iterable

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


WAYS: dict[str, Way] = {
    "packed": packed,
    "symshape": ours,
    "loop": loop,
    "padded": padded,
    "torch.nested": torch_nested,
}


def best_times(calls: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    best = dict.fromkeys(calls, float("inf"))
    for _, (name, call) in itertools.product(range(rounds), calls.items()):
        start = time.process_time()
        call()
        best[name] = min(best[name], time.process_time() - start)
    return best


def peak_bytes(call: Callable[[], object]) -> int:
    """The most that torch's allocator holds during `call`, above what it held before."""
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        call()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return max(itertools.accumulate(event.nbytes() for event in events))


def compare(title: str, lengths: Tensor, names: list[str], rounds: int) -> None:
    model, offsets = make_encoder(), F.pad(lengths.cumsum(0), (1, 0))
    values, target = torch.randn(int(offsets[-1]), WIDTH), torch.randn(len(lengths), WIDTH)

    def step(name: str) -> Callable[[], object]:
        def run() -> object:
            loss = F.mse_loss(WAYS[name](model, values, offsets), target)
            return torch.autograd.grad(loss, list(model.parameters()))

        return run

    steps = {name: step(name) for name in names}
    for run in steps.values():
        torch.testing.assert_close(run(), steps["packed"](), atol=1e-4, rtol=1e-3)
    times = best_times({name: steps[name] for name in names[:2]}, rounds)
    times |= best_times({name: steps[name] for name in names[2:]}, 2)
    peaks = {name: peak_bytes(run) for name, run in steps.items()}
    print(f"\n{title}: {len(lengths)} rows, {len(values)} items, longest {int(lengths.max())}")
    print(f"{'':14}{'ms':>9}{'ratio':>8}{'peak MB':>10}{'ratio':>8}{'us/item':>9}")
    for name in names:
        print(
            f"{name:14}{times[name] * 1e3:9.1f}{times[name] / times['packed']:8.2f}"
            f"{peaks[name] / 1e6:10.1f}{peaks[name] / peaks['packed']:8.2f}"
            f"{times[name] * 1e6 / len(values):9.1f}"
        )


def compare_tiny(rounds: int, repeats: int = 500) -> None:
    print(f"\nOne call on 9 items{'symshape us':>19}{'torch.nested us':>17}{'ratio':>8}")
    operations = {"x.sin()": lambda x: x.sin(), "x + x": lambda x: x + x}
    for (label, operation), grad in itertools.product(operations.items(), (False, True)):
        values, offsets = torch.randn(9, 4, requires_grad=grad), torch.tensor([0, 3, 5, 9])

        def many(library: object, operation: Callable = operation, *inputs: Tensor) -> Callable:
            x = library.nested_tensor_from_jagged(*inputs)
            return lambda: all(operation(x) is not None for _ in range(repeats))

        libraries = {"ours": nested, "theirs": torch.nested}
        calls = {name: many(lib, operation, values, offsets) for name, lib in libraries.items()}
        mine, theirs = (seconds / repeats * 1e6 for seconds in best_times(calls, rounds).values())
        name = f"{label}, {'with' if grad else 'no'} grad"
        print(f"{name:27}{mine:11.1f}{theirs:17.1f}{mine / theirs:8.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=20)
    rounds = parser.parse_args().rounds
    torch.set_num_threads(1)
    torch.manual_seed(0)
    for title, draw, count in (("Long-tailed", long_tailed, 64), ("Short", short, 1024)):
        compare(title, draw(count), list(WAYS), rounds)
        compare(f"{title}, ten times", draw(10 * count), ["packed", "symshape"], rounds // 5 + 1)
    compare_tiny(rounds)


if __name__ == "__main__":
    main()
