"""Times rivals by turns, so that a busy machine slows all of them alike."""

import ctypes
import gc
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path

# CPU seconds, one figure for each round.
Sample = list[float]


def sample(
    *rivals: Callable[[], object], rounds: int = 5, least_seconds: float = 0
) -> list[Sample]:
    """A rival that takes under `least_seconds` runs again, so that a slow moment counts as little
    for it as for a long one.
    """
    samples: list[Sample] = [[] for _ in rivals]
    turns = list(zip(rivals, samples, strict=True))
    for _ in range(rounds):
        turns.reverse()  # so that none always runs in what another leaves behind
        for run, times in turns:
            each = [_seconds(run)]
            while sum(each) < least_seconds:
                each.append(_seconds(run))
            times.append(statistics.mean(each))
    return samples


def _seconds(run: Callable[[], object]) -> float:
    gc.collect()
    start = time.process_time()
    run()
    return time.process_time() - start


def ratio(numerator: Sample, denominator: Sample) -> str:
    """The median of the rounds' ratios, with the least and the greatest."""
    ratios = [a / b for a, b in zip(numerator, denominator, strict=True)]
    return f"{statistics.median(ratios):.3g} ({min(ratios):.3g} to {max(ratios):.3g})"


def watch_memory() -> Callable[[], float]:
    """A function that tells how far the peak resident size has risen since, in MiB. Linux only."""
    gc.collect()
    getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = _kibibytes("VmRSS")
    return lambda: (_kibibytes("VmHWM") - before) / 1024


def _kibibytes(field: str) -> int:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+)", status)[0])


def heading(*columns: str) -> None:
    print()
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
