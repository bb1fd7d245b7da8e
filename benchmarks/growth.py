"""Time and peak memory at one size and at ten times that size, beside a peer where there is one.

Usage: python -m benchmarks.growth [jit] [jagged] [report]

Each run has a process of its own, which first does the same work at a tiny size. Memory is how far
the resident size rises over that of the inputs, which needs Linux.
"""

import multiprocessing
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import nn

import symshape as ss
from benchmarks.timing import heading, row, watch_memory
from tests import models

ROUNDS = 3
LONGEST_ROW, HEADS, WIDTH = 7, 2, 8

# From a size to the work at that size, with its inputs made.
Workload = Callable[[int], Callable[[], object]]


class Cost(NamedTuple):
    """The CPU time of one run, and how far it raised the resident size."""

    seconds: float
    mebibytes: float


def cost_here(workload: Workload, size: int, tiny: int) -> Cost:
    workload(tiny)()
    work = workload(size)
    risen, start = watch_memory(), time.process_time()
    work()
    return Cost(time.process_time() - start, risen())


def cost(workload: Workload, size: int, tiny: int) -> Cost:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as worker:
        return worker.submit(cost_here, workload, size, tiny).result()


def growth_table(workloads: dict[str, Workload], size: int, unit: str) -> None:
    sizes = (size, 10 * size)
    times, memories = ([f"{n:,} {unit}, {kind}" for n in sizes] for kind in ("s", "MiB"))
    heading("work", *times, "growth", *memories, "growth")
    for name, workload in workloads.items():
        rounds = [[cost(workload, n, size // 50) for n in sizes] for _ in range(ROUNDS)]
        few, many = (
            Cost(*map(statistics.median, zip(*costs, strict=True)))
            for costs in zip(*rounds, strict=True)
        )
        row(
            name,
            *(f"{few.seconds:.3f}", f"{many.seconds:.3f}", f"{many.seconds / few.seconds:.1f}"),
            *(f"{few.mebibytes:.1f}", f"{many.mebibytes:.1f}"),
            f"{many.mebibytes / few.mebibytes:.1f}" if few.mebibytes >= 0.1 else "",
        )


class Residual(nn.Sequential):
    """It adds its input to its result."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + super().forward(x)


class Collecting(nn.ModuleList):
    """It keeps each layer's result until the end, as a model that returns hidden states does."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.stack([x := layer(x) for layer in self])


class Updating(nn.Linear):
    """It writes to a tensor that may be a view of its input, or a copy."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x.flatten(0, 1).reshape(x.shape)
        return x.add_(super().forward(x))


def updating(layers: int) -> tuple[nn.Module, Sequence[torch.Tensor]]:
    blocks = nn.Sequential(nn.Tanh(), *[Updating(8, 8) for _ in range(layers)])
    return blocks.requires_grad_(False), [torch.randn(3, 5, 8)]


def linear(layers: int) -> tuple[nn.Module, Sequence[torch.Tensor]]:
    blocks = [nn.Sequential(nn.Linear(8, 8), nn.ReLU()) for _ in range(layers)]
    return nn.Sequential(*blocks), [torch.randn(3, 8)]


def convolutional(layers: int) -> tuple[nn.Module, Sequence[torch.Tensor]]:
    blocks = [
        Residual(nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(inplace=True))
        for _ in range(layers)
    ]
    return nn.Sequential(*blocks), [torch.randn(3, 4, 9, 11)]


def collecting(layers: int) -> tuple[nn.Module, Sequence[torch.Tensor]]:
    return Collecting([nn.Linear(8, 8) for _ in range(layers)]), [torch.randn(3, 8)]


def architecture(make: Callable[[int], models.Case], layers: int) -> tuple[nn.Module, Sequence]:
    case = make(layers)
    return case.module, case.inputs(b=2, s=5)


def first_call(wrap: Callable, make: Callable, layers: int) -> Callable[[], object]:
    model, inputs = make(layers)
    return lambda: wrap(model)(*inputs)


def torch_compile(model: nn.Module) -> Callable:
    torch.compiler.reset()
    return torch.compile(model, backend="eager", dynamic=True, fullgraph=True)


def jit_table() -> None:
    kinds = {
        "linear layers": linear,
        "linear layers, all results kept": collecting,
        "linear layers that add in place": updating,
        "convolutions with batch norm, in training": convolutional,
        "BERT": partial(architecture, models.bert),
        "Llama": partial(architecture, models.llama),
    }
    workloads = {f"`ss.jit`: {k}": partial(first_call, ss.jit, make) for k, make in kinds.items()}
    peer = {"`torch.compile`: linear layers": partial(first_call, torch_compile, linear)}
    growth_table(workloads | peer, 100, "layers")


def attention(x: torch.Tensor) -> torch.Tensor:
    heads = x.unflatten(-1, (HEADS, -1)).transpose(1, 2)
    return F.scaled_dot_product_attention(heads, heads, heads)


ALONG_ROWS: dict[str, Callable[[torch.Tensor], object]] = {
    "softmax": lambda x: x.softmax(1),
    "slice": lambda x: x[:, 1:].contiguous(),
    "cat": lambda x: torch.cat([x, x], 1),
    "cumsum": lambda x: x.cumsum(1),
    "attention": attention,
    "sort": lambda x: x.sort(1),
}


def on_jagged(operation: str, rows: int) -> Callable[[], object]:
    torch.manual_seed(0)
    lengths = torch.randint(1, LONGEST_ROW + 1, (rows,))
    values = torch.randn(int(lengths.sum()), WIDTH)
    return partial(
        ALONG_ROWS[operation], ss.nested.nested_tensor_from_jagged(values, lengths=lengths)
    )


def on_dense(operation: str, rows: int) -> Callable[[], object]:
    return partial(ALONG_ROWS[operation], torch.randn(rows, (1 + LONGEST_ROW) // 2, WIDTH))


def jagged_table() -> None:
    """A dense batch has as many rows and elements."""
    workloads = {
        f"{name}, {kind}": partial(on, name)
        for name in ALONG_ROWS
        for kind, on in (("jagged", on_jagged), ("dense", on_dense))
    }
    growth_table(workloads, 100_000, "rows")


def report(form: str, count: int) -> Callable[[], object]:
    env = ss.ShapeEnv()
    a, b = env.symbol("a", 100_003), env.symbol("b", 7)
    for k in range(count):
        assert GUARDS[form](a, b, k)

    def work() -> object:
        explained = env.explain()
        return str(explained), explained._repr_html_()

    return work


GUARDS = {
    "`a != 3*k`": lambda a, b, k: a != 3 * k,
    "`a + b != 3*k`": lambda a, b, k: a + b != 3 * k,
    "`a != b + k`": lambda a, b, k: a != b + k,
    "`a != k*b`": lambda a, b, k: a != k * b,
    "`a*b != k`": lambda a, b, k: a * b != k,
}


def report_table() -> None:
    growth_table({f"A report on {form}": partial(report, form) for form in GUARDS}, 100, "guards")


TABLES = {"jit": jit_table, "jagged": jagged_table, "report": report_table}


def main(words: Sequence[str]) -> None:
    if unknown := [word for word in words if word not in TABLES]:
        sys.exit(f"{unknown[0]} is none of {', '.join(TABLES)}")
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    for word in words or TABLES:
        TABLES[word]()


if __name__ == "__main__":
    main(sys.argv[1:])
