"""Traces torch's OpInfo database with symbolic sizes, and compares every trace with eager.

At other sizes, down to 0, a trace must accept only what eager runs, and call a guard a requirement
only where eager raises. Tracing at sizes that eager rejects must raise an error of eager's class.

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
from contextlib import suppress
from itertools import islice
from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

import symshape as ss

RESIZINGS = 10
ERROR_CLASSES = (IndexError, ValueError, RuntimeError, AssertionError)
# A wrong shape; accepted where eager raises; required where it does not; an error of another class.
FAULTS = ("wrong", "lax", "strict", "misnamed")
SIZE_NAME = re.compile(r"(first|rest|options)\w*_\d+_*")  # not those of strides or data


def tensors(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def copied(value: Any) -> Any:
    return tree_map_only(torch.Tensor, lambda tensor: tensor.detach().clone(), value)


def resized(value: Any, rng: random.Random) -> Any:
    """The same arguments, with one size changed: wherever it occurs, or in one place alone."""
    places = [
        (id(t), dim, size) for t in tensors(value) for dim, size in enumerate(t.shape) if size
    ]
    if not places:
        return value
    *chosen, old = rng.choice(places)
    new, everywhere = rng.choice([0, 1, 1, old + 1, 2 * old, old - 1]), rng.random() < 0.6

    def resize(tensor: torch.Tensor) -> torch.Tensor:
        identity = id(tensor)
        for dim, size in enumerate(tensor.shape):
            if size == old and (everywhere or [identity, dim] == chosen):
                tensor = tensor.index_select(dim, torch.arange(new) % old)
        return tensor

    return tree_map_only(torch.Tensor, resize, value)


def error_for_sizes(program: Any, arguments: Any) -> Exception | None:
    """What eager raises, unless other data of the same sizes gets through."""
    fillings = [
        lambda t: t,
        lambda t: torch.rand_like(t) if t.is_floating_point() else torch.zeros_like(t),
        lambda t: t if t.is_floating_point() else torch.ones_like(t),
    ]
    errors = []
    for fill in fillings:
        try:
            program(*tree_map_only(torch.Tensor, fill, copied(arguments)))
        except Exception as error:
            errors.append(error)
    on_data = any(isinstance(e, torch.linalg.LinAlgError) for e in errors)
    return errors[0] if len(errors) == len(fillings) and not on_data else None


def class_in_a_trace(program: Any, arguments: Any) -> list[type]:
    """Which of the built-in classes an `except` clause in a traced program would catch."""
    caught = []

    def catching(*given: Any) -> None:
        try:
            program(*given)
        except Exception as error:
            caught.extend(kind for kind in ERROR_CLASSES if isinstance(error, kind))

    with suppress(Exception):  # it may be refused
        ss.trace(catching, copied(arguments))
        return caught
    return []


def sizes_of(trace: ss.Trace, arguments: Any) -> dict[str, int]:
    names = filter(SIZE_NAME.fullmatch, trace.env.symbols)
    return dict(zip(names, [n for t in tensors(arguments) for n in t.shape], strict=True))


def disagreement(trace: ss.Trace, arguments: Any, expected: Any) -> str | None:
    """How the trace's shapes and dtypes differ from eager's, if they do."""
    values, wanted = sizes_of(trace, arguments), tensors(expected)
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
        names = filter(SIZE_NAME.fullmatch, ss.trace(program, copied(arguments)).env.symbols)
        trace = ss.trace(program, copied(arguments), assume=[f"{name} >= 0" for name in names])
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
        shapes, accepted = [tuple(t.shape) for t in tensors(other)], trace.accepts(*other)
        try:
            expected = program(*copied(other))
        except Exception:
            if error := error_for_sizes(program, other):
                yield "rejected", ""
                kinds = [kind for kind in ERROR_CLASSES if isinstance(error, kind)]
                if accepted:
                    yield "lax", f"{shapes}: {error}"
                elif (caught := class_in_a_trace(program, other)) and caught != kinds:
                    yield "misnamed", f"{shapes}: {caught[0].__name__} for {error!r}"
                elif not caught:
                    with suppress(Exception):
                        ss.trace(program, copied(other))
                        yield "lax", f"traced at {shapes}: {error}"
            continue
        if not accepted:
            with suppress(ss.InputError):
                if trace.env.explain(sizes_of(trace, other)).kind == "requirement":
                    yield "strict", str(shapes)
            continue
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
        for kind in (*FAULTS, "refused", "crashed"):
            if kind in found:
                print(f"{kind:9}{info.full_name}: {found[kind].splitlines()[0][:170]}", flush=True)
    for label, count in sorted(totals.items()):
        print(f"{count:7} {label}")
    return 1 if any(totals[f"samples {kind}"] for kind in FAULTS) else 0


if __name__ == "__main__":
    sys.exit(main())
