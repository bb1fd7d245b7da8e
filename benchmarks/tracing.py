"""`ss.trace` beside `torch.export`: peak memory, time, where the gain comes from, guard checks.

Usage: python -m benchmarks.tracing [memory] [time] [guards] [model ...]

Export does more than a trace: it also lifts the weights, verifies the graph and solves its guards
for each dimension. The memory table needs Linux.
"""

import math
import multiprocessing
import statistics
import sys
import warnings
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export import Dim
from torch.export._unlift import _check_input_constraints_pre_hook
from torch.fx.experimental import symbolic_shapes

import symshape as ss
from benchmarks.timing import Sample, heading, ratio, row, sample, watch_memory
from symshape.bridge.scalars import Scalars
from tests.models import CASES, Case, bert, llama

NOT_EXPORTED = {"swin"}  # takes minutes
ROUNDS = 3
CHECKED_INPUTS = 300

Inputs = tuple[torch.Tensor, ...]


def trace_alone(case: Case, inputs: Inputs) -> ss.Trace:
    return ss.trace(case.module, inputs, shapes=case.shapes)


def trace(case: Case, inputs: Inputs) -> ss.Trace:
    """Also makes the graph's Python code, as export does. A trace leaves that to its first call."""
    result = trace_alone(case, inputs)
    assert result.graph.code
    return result


def varying_dims(spec: str) -> list[bool]:
    return [not entry.isdigit() for entry in spec.split(", ")]


def export(case: Case, inputs: Inputs) -> torch.export.ExportedProgram:
    dynamic = tuple(
        {dim: Dim.AUTO for dim, varies in enumerate(varying_dims(spec)) if varies}
        for spec in case.shapes
    )
    return torch.export.export(case.module, inputs, dynamic_shapes=(dynamic,))


def static_fake_forward(case: Case, inputs: Inputs) -> None:
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        case.module(*map(mode.from_tensor, inputs))


def symbolic_fake_forward(case: Case, inputs: Inputs) -> None:
    kinds = symbolic_shapes.DimDynamic
    mode = FakeTensorMode(allow_non_fake_inputs=True, shape_env=symbolic_shapes.ShapeEnv())
    fakes = []
    for tensor, spec in zip(inputs, case.shapes, strict=True):
        sizes = [kinds.DYNAMIC if varies else kinds.STATIC for varies in varying_dims(spec)]
        context = symbolic_shapes.StatelessSymbolicContext(dynamic_sizes=sizes)
        fakes.append(mode.from_tensor(tensor, symbolic_context=context))
    with mode, torch._dispatch.python.enable_python_dispatcher():
        case.module(*fakes)


class WithoutOperators(dict[Hashable, Any]):
    """A memo that keeps arithmetic on sizes, and forgets what each operator gave."""

    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(key[0], str):
            super().__setitem__(key, value)


def trace_without_memo(case: Case, inputs: Inputs) -> None:
    original = Scalars.__init__

    def forgetful(self: Scalars, *args: Any) -> None:
        original(self, *args)
        self.memo = WithoutOperators()

    with mock.patch.object(Scalars, "__init__", forgetful):
        trace(case, inputs)


def median_ratio(numerator: Sample, denominator: Sample) -> float:
    return statistics.median(a / b for a, b in zip(numerator, denominator, strict=True))


def time_tables(names: Sequence[str]) -> None:
    heading("model", "trace, s", "export, s", "export / trace", "static fake / trace")
    factors = {}
    for name in names:
        case = CASES[name]()
        runs = [trace, static_fake_forward]
        if name not in NOT_EXPORTED:
            runs += [export, symbolic_fake_forward, trace_without_memo]
        rivals = [partial(run, case, case.inputs(**case.example)) for run in runs]
        ours, static, *others = sample(*rivals, rounds=ROUNDS, least_seconds=1)
        versus = ["", ""]
        if others:
            exported, symbolic, forgetful = others
            versus = [f"{statistics.median(exported):.2f}", ratio(exported, ours)]
            steps = [
                (exported, ours),
                (exported, symbolic),
                (symbolic, forgetful),
                (forgetful, ours),
            ]
            factors[name] = [median_ratio(*step) for step in steps]
        row(name, f"{statistics.median(ours):.3f}", *versus, ratio(static, ours))
    if not factors:
        return
    heading(
        *("model", "export / trace", "export / torch's symbolic forward"),
        *("that forward / trace without memo (algebra and rules)", "without memo / trace (memo)"),
    )
    means = [statistics.geometric_mean(column) for column in zip(*factors.values(), strict=True)]
    for name, numbers in {**factors, "geometric mean": means}.items():
        row(name, *[f"{number:.1f}" for number in numbers])
    logs = list(map(math.log, means[1:]))
    row("share of the gain, in logarithms", "", *[f"{log / sum(logs):.0%}" for log in logs])


def peak_here(make: Callable[[], Case], run: Callable[[Case, Inputs], object]) -> float:
    case, one_layer = make(), bert(1)
    inputs = case.inputs(**case.example)
    # A new process maps the pages of its libraries only as it uses them.
    run(one_layer, one_layer.inputs(**one_layer.example))
    case.module(*inputs)
    risen = watch_memory()
    run(case, inputs)
    return risen()


def peak_mebibytes(make: Callable[[], Case], run: Callable[[Case, Inputs], object]) -> float:
    """How far the resident memory rises over the model's own, in a process of its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as worker:
        return worker.submit(peak_here, make, run).result()


def memory_tables(names: Sequence[str]) -> None:
    heading(
        "model",
        "trace, MiB",
        "with its code, MiB",
        "export, MiB",
        "trace / export",
        "with its code / export",
    )
    for name in names:
        if name not in NOT_EXPORTED:
            *ours, theirs = (peak_mebibytes(CASES[name], r) for r in (trace_alone, trace, export))
            row(name, *[f"{n:.1f}" for n in (*ours, theirs)], *[f"{n / theirs:.2f}" for n in ours])
    heading("model", "layers", "trace with its code, MiB", "at ten times the layers", "growth")
    for make, layers in ((bert, 12), (llama, 32)):
        if make.__name__ in names:
            few, many = (peak_mebibytes(partial(make, n), trace) for n in (layers, 10 * layers))
            row(make.__name__, layers, f"{few:.1f}", f"{many:.1f}", f"{many / few:.1f}")


def guard_row(name: str) -> None:
    case = CASES[name]()
    example = case.inputs(**case.example)
    traced, exported = trace(case, example), export(case, example).module()

    def export_check(inputs: Inputs) -> None:
        _check_input_constraints_pre_hook(exported, inputs, {})
        exported._guards_fn(*inputs)

    def new_inputs(batch: int) -> Inputs:
        return tuple(x[:1].expand(batch, *x.shape[1:]).contiguous() for x in example)

    # The images would take gigabytes, so those come round again. Neither side remembers sizes.
    distinct = [new_inputs(batch) for batch in range(2, 22)]
    calls = distinct * (CHECKED_INPUTS // len(distinct))
    assert all(traced.accepts(*inputs) and traced.accepts_arguments(*inputs) for inputs in distinct)
    theirs, arguments, whole = sample(
        lambda: [export_check(inputs) for inputs in calls],
        lambda: [traced.accepts_arguments(*inputs) for inputs in calls],
        lambda: [traced.accepts(*inputs) for inputs in calls],
        rounds=9,
    )
    times = [f"{statistics.median(t) / len(calls) * 1e6:.1f}" for t in (theirs, arguments, whole)]
    row(name, *times, ratio(theirs, arguments), ratio(theirs, whole))


def guard_table(names: Sequence[str]) -> None:
    """`accepts` also looks for changes to each module and weight, which export's check does not."""
    heading(
        *("model", "export's input check, µs", "accepts_arguments, µs", "accepts, µs"),
        *("export / accepts_arguments", "export / accepts"),
    )
    for name in names:
        if name not in NOT_EXPORTED:
            guard_row(name)


TABLES = {"memory": memory_tables, "time": time_tables, "guards": guard_table}


def main(words: Sequence[str]) -> None:
    if unknown := [word for word in words if word not in TABLES and word not in CASES]:
        sys.exit(f"{unknown[0]} is none of {', '.join([*TABLES, *CASES])}")
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    one_layer = bert(1)
    for run in (trace, export, static_fake_forward):  # so that no side pays for imports
        run(one_layer, one_layer.inputs(**one_layer.example))
    for table in [word for word in TABLES if word in words] or TABLES:
        TABLES[table]([word for word in words if word in CASES] or list(CASES))


if __name__ == "__main__":
    main(sys.argv[1:])
