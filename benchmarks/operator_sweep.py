"""Traces torch's OpInfo database with symbolic sizes, and compares every trace with eager.

Usage: python -m benchmarks.operator_sweep [--samples N] [--dtype NAME] [name ...]
"""

import argparse
import gc
import multiprocessing
import random
import re
import sys
import warnings
from collections import Counter
from collections.abc import Iterator
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from itertools import islice
from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

import symshape as ss

RESIZINGS = 6
SIZE_NAME = re.compile(r"(first|rest|options)\w*_\d+_*")  # not those of strides or data


def tensors(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def copied(value: Any) -> Any:
    return tree_map_only(torch.Tensor, lambda tensor: tensor.detach().clone(), value)


def resized(value: Any, rng: random.Random) -> Any:
    """The same arguments, with one of their sizes changed wherever it occurs."""
    old = rng.choice(sorted({size for t in tensors(value) for size in t.shape if size}) or [0])
    new = rng.choice([1, old + 1, 2 * old, max(old - 1, 1)])

    def resize(tensor: torch.Tensor) -> torch.Tensor:
        for dim, size in enumerate(tensor.shape):
            if size == old > 0:
                tensor = tensor.index_select(dim, torch.arange(new) % old)
        return tensor

    return tree_map_only(torch.Tensor, resize, value)


def disagreement(trace: ss.Trace, arguments: Any, expected: Any) -> str | None:
    """How the trace's shapes and dtypes differ from eager's, if they do."""
    names = [name for name in trace.env.symbols if SIZE_NAME.fullmatch(name)]
    values = dict(zip(names, [n for t in tensors(arguments) for n in t.shape], strict=True))
    wanted = tensors(expected)
    if len(wanted) != len(trace.output_shapes[0]):
        return f"{len(trace.output_shapes[0])} results, not {len(wanted)}"
    for shape, dtype, tensor in zip(trace.output_shapes[0], trace.dtypes, wanted, strict=True):
        if dtype != tensor.dtype or len(shape) != tensor.dim():
            return f"{dtype} {shape}, not {tensor.dtype} {tuple(tensor.shape)}"
        for size, real in zip(shape, tensor.shape, strict=True):
            try:
                fits = ss.evaluate(size, values) == real
            except ss.InputError:  # it depends on data
                fits = trace.env.decide(size == real) is not False
            if not fits:
                return f"{shape} at {values}, not {tuple(tensor.shape)}"
    return None


def examine(info: Any, sample: Any, rng: random.Random) -> Iterator[tuple[str, str]]:
    """The findings for one sample, each as a kind and a detail."""
    arguments = (sample.input, list(sample.args), sample.kwargs)
    dtypes: list[torch.dtype] = []

    def program(first: Any, rest: Any, options: Any) -> Any:
        result = tensors(info.op(first, *rest, **options))
        dtypes[:] = [tensor.dtype for tensor in result]
        return (result,)

    try:
        expected = program(*copied(arguments))
    except Exception:
        return
    try:
        trace = ss.trace(program, copied(arguments))
        trace.dtypes = list(dtypes)
        replayed = trace(*copied(arguments))
    except Exception as error:
        yield "refused", f"{type(error).__name__}: {error}"
        return
    yield "traced", ""
    if [t.shape for t in tensors(replayed)] != [t.shape for t in tensors(expected)]:
        yield "wrong", "the graph gives other shapes"
    if problem := disagreement(trace, arguments, expected):
        yield "wrong", problem
    for _ in range(RESIZINGS):
        other = resized(copied(arguments), rng)
        if not trace.accepts(*other):
            continue
        try:
            expected = program(*copied(other))
        except Exception:
            continue  # the graph raises too: it calls the same operator
        yield "resized", ""
        if problem := disagreement(trace, other, expected):
            yield "wrong", problem


def sweep(position: int, dtype_name: str, sample_count: int) -> list[tuple[str, str]]:
    info, rng, dtype = op_db[position], random.Random(0), getattr(torch, dtype_name)
    supported = sorted(info.supported_dtypes("cpu"), key=str)
    pool = list(
        islice(info.sample_inputs("cpu", dtype if dtype in supported else supported[-1]), 200)
    )
    chosen = rng.sample(pool, min(sample_count, len(pool)))
    return [finding for sample in chosen for finding in examine(info, sample, rng)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="operations to sweep (default: all)")
    parser.add_argument("--samples", type=int, default=12, help="the most for each operation")
    parser.add_argument("--dtype", default="float32", help="used where the operation supports it")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    ss.trace(torch.linalg.cross, (torch.ones(3), torch.ones(3)))  # imports, before any fork
    gc.freeze()  # or each process would copy every page to collect garbage
    totals: Counter[str] = Counter()
    for position, info in enumerate(op_db):
        if not info.supported_dtypes("cpu") or (options.names and info.name not in options.names):
            continue
        # A process each, since some of eager's kernels crash on resized arguments.
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as worker:
            try:
                findings = worker.submit(sweep, position, options.dtype, options.samples).result()
            except BrokenProcessPool:
                findings = [("crashed", "the process died")]
        totals.update(f"samples {kind}" for kind, _ in findings)
        found = dict(reversed(findings))
        totals["operations"] += bool(found)
        totals["operations that trace on every sample"] += (
            "traced" in found and "refused" not in found
        )
        for kind in ("wrong", "refused", "crashed"):
            if kind in found:
                print(f"{kind:8}{info.full_name}: {found[kind].splitlines()[0][:170]}", flush=True)
    for label, count in sorted(totals.items()):
        print(f"{count:7} {label}")
    return 1 if totals["samples wrong"] else 0


if __name__ == "__main__":
    sys.exit(main())
