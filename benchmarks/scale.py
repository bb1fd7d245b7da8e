"""Wide and deep programs at full size, beside the time that torch takes for 100 checked slices.

Usage: python -m benchmarks.scale

Each run has a process of its own, since sympy remembers a question that it has met before.
"""

import multiprocessing
import time
from collections.abc import Callable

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


def timed(workload: Workload, count: int) -> tuple[float, str]:
    start = time.process_time()
    answers = workload(count)
    return time.process_time() - start, f"{answers.count(True)}/{len(answers)}"


def main() -> None:
    torch_checked_slices(1)  # pays for torch's lazy imports
    runs = [(torch_checked_slices, 100), *SIZES.items()]
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        rounds = [pool.starmap(timed, runs, chunksize=1) for _ in range(ROUNDS)]
    samples = [[seconds for seconds, _ in results] for results in zip(*rounds, strict=True)]
    print("| workload | N | proved | seconds | over torch's time |")
    print("| --- | --- | --- | --- | --- |")
    for (workload, count), (_, proved), times in zip(runs, rounds[0], samples, strict=True):
        name = workload.__name__.replace("_", " ")
        print(f"| {name} | {count} | {proved} | {min(times):.2f} | {ratio(times, samples[0])} |")


if __name__ == "__main__":
    main()
