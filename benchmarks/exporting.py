"""A program from a trace, beside `torch.export` with `Dim.AUTO`.

Usage: python -m benchmarks.exporting [model ...]

`ss.export` does more than the other two: it merges the branches, and tries each guard's other side.
"""

import statistics
import sys
import warnings
from collections.abc import Sequence
from functools import partial

import torch

import symshape as ss
from benchmarks.timing import heading, ratio, row, sample
from benchmarks.tracing import Inputs, export, median_ratio
from tests.models import CASES, Case, bert

ROUNDS = 3
SLOW = {"swin"}  # torch takes minutes, so it gets one round and stays out of the mean
ASSUMED = {"swin": "h > 224 and w > 224"}


def one_path(case: Case, inputs: Inputs) -> object:
    return ss.trace(case.module, inputs, shapes=case.shapes).export()


def all_paths(assume: str | None, case: Case, inputs: Inputs) -> object:
    return ss.export(case.module, inputs, shapes=case.shapes, assume=assume)


def main(names: Sequence[str]) -> None:
    if unknown := [name for name in names if name not in CASES]:
        sys.exit(f"{unknown[0]} is none of {', '.join(CASES)}")
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    one_layer = bert(1)
    for run in (one_path, partial(all_paths, None), export):  # so that no side pays for imports
        run(one_layer, one_layer.inputs(**one_layer.example))
    heading(
        *("model", "trace and export(), s", "ss.export, s", "torch.export, s"),
        *("torch.export / trace and export()", "torch.export / ss.export"),
    )
    gains = []
    for name in names or CASES:
        case, runs = CASES[name](), (one_path, partial(all_paths, ASSUMED.get(name)), export)
        rivals = [partial(run, case, case.inputs(**case.example)) for run in runs]
        one, whole, theirs = sample(*rivals, rounds=1 if name in SLOW else ROUNDS, least_seconds=1)
        times = [f"{statistics.median(each):.2f}" for each in (one, whole, theirs)]
        row(name, *times, ratio(theirs, one), ratio(theirs, whole))
        gains += [] if name in SLOW else [(median_ratio(theirs, one), median_ratio(theirs, whole))]
    if gains:
        means = [f"{statistics.geometric_mean(column):.3g}" for column in zip(*gains, strict=True)]
        row("geometric mean, without Swin", "", "", "", *means)


if __name__ == "__main__":
    main(sys.argv[1:])
