"""Wide and deep programs at two sizes, beside the time that torch takes for 100 checked slices.

Usage: python -m benchmarks.scale

Each run has a process of its own, since sympy remembers a question that it has met before.
"""

import gc
import multiprocessing
import resource
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.fx.experimental import symbolic_shapes as theirs

from benchmarks.timing import ratio
from tests.workloads import SIZES

ROUNDS = 3
Workload = Callable[[int], list[bool]]


def torch_checked_slices(count: int) -> list[bool]:
    """`workloads.checked_slices`, step for step."""
    env = theirs.ShapeEnv()
    size, *lengths = [env.create_unbacked_symint() for _ in range(count + 1)]
    for symbol in (size, *lengths):
        theirs.constrain_range(symbol, min=0)
    start, answers = 0, []
    for length in lengths:
        end = start + length
        torch._check(end <= size)
        clamped = torch.sym_min(end, size) - torch.sym_min(start, size)
        answers.append(theirs.statically_known_true(clamped == length))
        start = end
    return answers


class Run(NamedTuple):
    seconds: float
    memory: int  # the rise of the peak resident size
    proved: str


def timed(workload: Workload, count: int) -> Run:
    workload(2)  # pays for lazy imports
    peak, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    answers = workload(count)
    seconds = time.process_time() - start
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak
    return Run(seconds, max(memory, 1), f"{answers.count(True)}/{len(answers)}")


def main() -> None:
    gc.freeze()  # so that no run pays to scan what the imports made
    runs = [(w, factor * count) for w, count in SIZES.items() for factor in (1, 10)]
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        rounds = [
            pool.starmap(timed, [(torch_checked_slices, 100), *runs], chunksize=1)
            for _ in range(ROUNDS)
        ]
    peer, *results = zip(*rounds, strict=True)
    times = {sample: [run.seconds for run in sample] for sample in (peer, *results)}
    print(f"torch proves {peer[0].proved} in {min(times[peer]):.1f} s\n")
    print("| workload | N | proved | seconds | over torch's | 10 N: time | 10 N: memory |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    for (w, count), small, large in zip(SIZES.items(), results[::2], results[1::2], strict=True):
        memory = statistics.median(b.memory / a.memory for a, b in zip(small, large, strict=True))
        print(
            f"| {w.__name__.replace('_', ' ')} | {count} | {small[0].proved}, {large[0].proved} | "
            f"{min(times[small]):.2f} | {ratio(times[small], times[peer])} | "
            f"{ratio(times[large], times[small])} | {memory:.1f} |"
        )


if __name__ == "__main__":
    main()
