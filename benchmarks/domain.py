"""`ss.domain` and a merged trace, beside one plain trace of the same model.

Usage: python -m benchmarks.domain [model ...]
"""

import statistics
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial

import torch

import symshape as ss
from benchmarks.timing import heading, ratio, row, sample
from benchmarks.tracing import ROUNDS, trace
from tests.models import Case, bert, gpt2, swin, t5, wav2vec2
from tests.paths.networks import WHOLE_MODELS, conditional_unet, resizing_unet, unet

# Each takes how many times its usual layers to have.
DEEPER: dict[str, Callable[[int], Case]] = {
    "unet": lambda times: unet(layers=times),
    "resizing_unet": lambda times: resizing_unet(layers=times),
    "swin": lambda times: swin([2 * times, 2 * times, 6 * times, 2 * times]),
    "conditional_unet": conditional_unet,
    "bert": lambda times: bert(12 * times),
    "gpt2": lambda times: gpt2(12 * times),
    "t5": lambda times: t5(6 * times),
    "wav2vec2": lambda times: wav2vec2(12 * times),
}


def explore(case: Case) -> None:
    inputs = case.inputs(**case.example)
    assert ss.domain(case.module, inputs, shapes=case.shapes, progress=False).complete


def merge(case: Case) -> None:
    inputs = case.inputs(**case.example)
    assert ss.trace(case.module, inputs, shapes=case.shapes, merge_branches=True).graph.code


def main(names: Sequence[str]) -> None:
    if unknown := [name for name in names if name not in WHOLE_MODELS]:
        sys.exit(f"{unknown[0]} is none of {', '.join(WHOLE_MODELS)}")
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    merge(resizing_unet())  # so that no side pays for imports
    heading(
        "model", "domain, s", "domain / trace", "merged / trace", "ten times the layers / domain"
    )
    for name in names or WHOLE_MODELS:
        case, deep = WHOLE_MODELS[name](), DEEPER[name](10)
        plain = partial(trace, case, case.inputs(**case.example))
        rivals = plain, partial(explore, case), partial(merge, case), partial(explore, deep)
        one, ours, merged, deeper = sample(*rivals, rounds=ROUNDS, least_seconds=1)
        seconds = f"{statistics.median(ours):.2f}"
        row(name, seconds, ratio(ours, one), ratio(merged, one), ratio(deeper, ours))


if __name__ == "__main__":
    main(sys.argv[1:])
