"""`ss.unpadded` on pretrained models, beside a dense batch, padding and a loop.

Usage: python -m benchmarks.unpadded [model ...]

Each step has 32 new log-normal lengths with a mean of 25. The dense batch has as many rows and
tokens. Sorted padding puts the rows in four batches by length. The memory table needs Linux.
"""

import ctypes
import math
import random
import statistics
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import transformers as hf
from torch.nn.utils.rnn import pad_sequence

import symshape as ss
from benchmarks.timing import heading, ratio, row, sample, watch_memory
from symshape import nested

MODELS = {
    "minilm": (hf.AutoModel, "sentence-transformers/all-MiniLM-L6-v2"),
    "gpt2": (hf.AutoModel, "openai-community/gpt2"),
    "llama": (hf.AutoModel, "HuggingFaceTB/SmolLM2-135M-Instruct"),
    "t5": (hf.T5EncoderModel, "google-t5/t5-small"),
}
ROWS, MEAN_LENGTH, SIGMA, ROUNDS = 32, 25, 0.6, 5

Rows = list[torch.Tensor]
Forward = Callable[[Any, Rows], list[torch.Tensor]]


def draw(count: int, rng: random.Random) -> Rows:
    """The lengths are scaled to their mean, so that a dense batch has exactly as many tokens."""
    weights = [math.exp(rng.gauss(0, SIGMA)) for _ in range(count)]
    lengths = [max(1, round(weight * count * MEAN_LENGTH / sum(weights))) for weight in weights]
    lengths[lengths.index(max(lengths))] += count * MEAN_LENGTH - sum(lengths)
    return [torch.randint(100, 10_000, (n,)) for n in lengths]


def dense(model: Any, rows: Rows) -> list[torch.Tensor]:
    return [model(torch.cat(rows).view(len(rows), -1))[0]]


def unpadded(model: Any, rows: Rows) -> list[torch.Tensor]:
    return [model(nested.nested_tensor(rows))[0].values()]


def padded(model: Any, rows: Rows) -> list[torch.Tensor]:
    mask = pad_sequence([torch.ones_like(ids) for ids in rows], batch_first=True)
    return [model(pad_sequence(rows, batch_first=True), attention_mask=mask)[0][mask.bool()]]


def sorted_padded(model: Any, rows: Rows) -> list[torch.Tensor]:
    ordered, size = sorted(rows, key=len), len(rows) // 4
    return [padded(model, ordered[start : start + size])[0] for start in range(0, len(rows), size)]


def looped(model: Any, rows: Rows) -> list[torch.Tensor]:
    return [model(ids[None])[0] for ids in rows]


def step(forward: Forward, model: Any, count: int, rng: random.Random) -> None:
    with torch.set_grad_enabled(model.training):
        results = forward(model, draw(count, rng))
        if model.training:
            sum(result.square().sum() for result in results).backward()  # type: ignore[union-attr]
            model.zero_grad()


def stepper(forward: Forward, model: Any, count: int = ROWS) -> Callable[[], None]:
    """All rivals see the same lengths, in the same order."""
    return partial(step, forward, model, count, random.Random(0))


def peak_mebibytes(run: Callable[[], None]) -> float:
    """How far a step raises the resident memory: its activations and gradients."""
    libc = ctypes.CDLL(None)
    libc.mallopt(-3, 2**14)  # M_MMAP_THRESHOLD, so that a freed tensor leaves the process at once
    risen = watch_memory()
    run()
    return risen()


def load(name: str) -> tuple[Any, Any]:
    kind, source = MODELS[name]
    model = kind.from_pretrained(source, dtype=torch.float32)
    model.config.use_cache = False
    fast = ss.unpadded(model)
    for training in (True, False):  # so that no timed step traces
        step(unpadded, fast.train(training), 4, random.Random(0))
        with torch.set_grad_enabled(training):
            fast(nested.nested_tensor([[7]]))
    return model, fast


def main(names: Sequence[str]) -> None:
    if unknown := [name for name in names if name not in MODELS]:
        sys.exit(f"{unknown[0]} is none of {', '.join(MODELS)}")
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    models = {name: load(name) for name in names or MODELS}
    others = (padded, sorted_padded, looped)
    heading("model", "step", "dense, s", "unpadded / dense", "padded", "sorted", "loop")
    for name, (model, fast) in models.items():
        for training in (True, False):
            model.train(training)
            pair = stepper(dense, model), stepper(unpadded, fast)
            base, ours = sample(*pair, rounds=ROUNDS if training else 3 * ROUNDS)
            again, *rest = sample(*[stepper(run, model) for run in (dense, *others)], rounds=1)
            cells = [ratio(ours, base), *[f"{times[0] / again[0]:.2f}" for times in rest]]
            row(
                name,
                "training" if training else "inference",
                f"{statistics.median(base):.2f}",
                *cells,
            )
        assert not fast.stats.looped_rows, fast.stats
    heading("model", "inference on ten times the rows / on 32")
    for name, (_, fast) in models.items():
        few, many = sample(stepper(unpadded, fast), stepper(unpadded, fast, 10 * ROWS), rounds=1)
        row(name, f"{many[0] / few[0]:.1f}")
    heading("model", "a dense training step, MiB", "unpadded / dense", "padded / dense")
    for name, (model, fast) in models.items():
        model.train()
        runs = stepper(dense, model), stepper(unpadded, fast), stepper(padded, model)
        base, *peaks = map(peak_mebibytes, runs)
        row(name, f"{base:.0f}", *[f"{peak / base:.2f}" for peak in peaks])


if __name__ == "__main__":
    main(sys.argv[1:])
