"""Times `ss.trace` beside `torch.export` with dynamic shapes, and beside a static fake forward.

Usage: python -m benchmarks.tracing [model ...]
"""

import gc
import sys
import time
from collections.abc import Callable

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export import Dim

import symshape as ss
from tests.models import CASES, Case

NOT_EXPORTED = {"swin"}  # takes minutes


def best_seconds(run: Callable[[], object], repeats: int) -> float:
    """The least CPU time of several runs, so that no side pays for imports."""
    times = []
    for _ in range(repeats):
        gc.collect()
        start = time.process_time()
        run()
        times.append(time.process_time() - start)
    return min(times)


def export(case: Case, inputs: tuple[torch.Tensor, ...]) -> None:
    dynamic = tuple(
        {dim: Dim.AUTO for dim, entry in enumerate(spec.split(", ")) if not entry.isdigit()}
        for spec in case.shapes
    )
    torch.export.export(case.module, inputs, dynamic_shapes=(dynamic,))


def static_fake_forward(case: Case, inputs: tuple[torch.Tensor, ...]) -> None:
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        case.module(*map(mode.from_tensor, inputs))


def measure(name: str) -> str:
    case = CASES[name]()
    inputs = case.inputs(**case.example)
    ours = best_seconds(lambda: ss.trace(case.module, inputs, shapes=case.shapes), 3)
    static = best_seconds(lambda: static_fake_forward(case, inputs), 3)
    exported = "| |"
    if name not in NOT_EXPORTED:
        seconds = best_seconds(lambda: export(case, inputs), 3)
        exported = f"| {seconds:.2f} | {seconds / ours:.0f}x "
    return f"| {name} | {ours:.3f} {exported}| {static:.2f} | {ours / static:.2f} |"


if __name__ == "__main__":
    torch.set_num_threads(1)
    print("| model | trace, s | export, s | export / trace | static fake, s | trace / static |")
    print("| --- | --- | --- | --- | --- | --- |")
    for model in sys.argv[1:] or CASES:
        print(measure(model), flush=True)
