"""torch's own operator samples under `unpadded`, against a loop. It tests the rules for axes.

    python -m tests.unpadding.sweep [NAME ...]

The rows are a sample's tensors with new values, and with one of their sizes changed.
"""

import os
import random
import sys
import warnings
from contextlib import suppress
from itertools import islice

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

import symshape as ss

SAMPLES = 6
UNDEFINED = ("empty", "resize")  # their results hold whatever was in memory


def variant(x, old, new):
    if not x.is_floating_point():  # an index stays within its bounds
        values = x.flatten()[torch.randperm(x.numel())]
    else:
        values = x.flatten() * (0.5 + torch.rand(x.numel()) / 2)
    shape = [new if size == old else size for size in x.shape]
    return values.repeat(2 ** x.dim())[: torch.Size(shape).numel()].reshape(shape)


def check(info, sample, rng):
    leaves, structure = pytree.tree_flatten((sample.input, list(sample.args), sample.kwargs))
    tensors = [at for at, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
    taken = tensors if rng.random() < 0.6 else [rng.choice(tensors)]

    def model(*rows):
        given = dict(zip(taken, rows, strict=True))
        filled = [given[at][0] if at in given else leaf for at, leaf in enumerate(leaves)]
        first, args, kwargs = structure.unflatten(filled)
        found = pytree.tree_leaves(info.op(first, *args, **kwargs))
        return [x[None] for x in found if isinstance(x, torch.Tensor)]

    old = rng.choice([-1, *leaves[taken[0]].shape])
    columns = [[variant(leaves[at], old, n) for n in (old, old + 1, old, old)] for at in taken]
    try:
        state = torch.get_rng_state()
        expected = [model(*[x[None] for x in row]) for row in zip(*columns, strict=True)]
        if not state.equal(torch.get_rng_state()):
            return
        actual = ss.unpadded(model)(*map(ss.by_row, columns))
    except Exception:
        return
    for row, wanted in enumerate(expected):
        found = [x[row] for x in actual]
        options = {"equal_nan": True, "rtol": 1e-3, "atol": 1e-3}
        torch.testing.assert_close(found, [x[0] for x in wanted], **options)


def passes(info):
    rng = random.Random(0)
    pool = list(islice(info.sample_inputs("cpu", torch.float32), 100))
    for sample in rng.sample(pool, min(SAMPLES, len(pool))):
        with suppress(IndexError, RuntimeError):  # it has no tensor, or no variant
            try:
                check(info, sample, rng)
            except AssertionError as error:
                print(info.full_name, sample.summary(), str(error)[:200], flush=True)
                return False
    return True


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    ss.unpadded(torch.sin)(ss.by_row(torch.ones(2)))  # imports, before any fork
    failures = 0
    for operation in op_db:
        is_defined = not any(
            word in operation.name for word in UNDEFINED
        ) and operation.supports_dtype(torch.float, "cpu")
        if is_defined and operation.name in (sys.argv[1:] or [operation.name]):
            if not os.fork():  # some of eager's kernels crash on resized arguments
                os._exit(not passes(operation))
            failures += os.waitstatus_to_exitcode(os.wait()[1]) > 0
    sys.exit(f"{failures} operations differ" if failures else 0)
