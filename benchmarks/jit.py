"""The time that a cache hit adds to a call, for `ss.jit` and for `torch.compile`.

Usage: python -m benchmarks.jit

With a back end that does nothing, a call is all overhead. With inductor both sides run the same
kernels on tiny tensors, so the difference between them is overhead too.
"""

import statistics
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn

import symshape as ss
from benchmarks.timing import ratio, sample
from tests.models import bert

CALLS = 1000
R = torch.randn


def idle_backend(graph: torch.fx.GraphModule, examples: Sequence[Any]) -> Callable[..., Any]:
    results: list[Any] = []

    def run(*inputs: Any) -> Any:
        if not results:
            results.append(graph(*inputs))
        return results[0]

    return run


def pointwise(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return (a + b).sin()


def compare(name: str, model: Any, calls: Sequence[tuple[Any, ...]], backend: Any) -> None:
    torch.compiler.reset()
    ours = ss.jit(model, backend=backend)
    theirs = torch.compile(model, backend=backend, dynamic=True, fullgraph=True)
    repeated = list(calls) * (CALLS // len(calls))

    def run_all(function: Callable[..., Any]) -> None:
        for arguments in repeated:
            function(*arguments)

    run_all(ours), run_all(theirs)
    with torch.compiler.set_stance("fail_on_recompile"):
        times = sample(lambda: run_all(ours), lambda: run_all(theirs), rounds=9)
    assert (ours.stats.traces, ours.stats.fallbacks) == (1, [])
    each = [f"{statistics.median(t) / len(repeated) * 1e6:.1f}" for t in times]
    kind = backend if isinstance(backend, str) else "none"
    print(f"| {name} | {kind} | {each[0]} | {each[1]} | {ratio(*times[::-1])} |", flush=True)


def main() -> None:
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    layers = nn.Sequential(*[m for _ in range(4) for m in (nn.Linear(8, 8), nn.ReLU())])
    encoder, sizes = bert(), range(5, 15)
    print("| model | back end | ss.jit, µs | torch.compile, µs | torch.compile / ss.jit |")
    print("| --- | --- | --- | --- | --- |")
    with torch.no_grad():
        for backend in (idle_backend, "inductor"):
            compare("two tensors", pointwise, [(R(n), R(n)) for n in sizes], backend)
            compare("four layers", layers, [(R(n, 8),) for n in sizes], backend)
        compare("BERT", encoder.module, [encoder.inputs(b=3, s=n) for n in sizes], idle_backend)


if __name__ == "__main__":
    main()
