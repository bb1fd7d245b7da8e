"""Times exports that work without `ss.assist()`, with it and without it, in turn.

For the models, it also compares `ss.from_torch(...).accepts` with each program's own input check.
Usage: python -m benchmarks.assist [name ...]
"""

import cProfile
import statistics
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch.export import Dim, ExportedProgram

import symshape as ss
from benchmarks.timing import ratio, sample
from tests.assisting.checks import compare_on_model, export_model
from tests.models import CASES

NOT_EXPORTED = {"swin"}  # takes minutes


class Experts(torch.nn.Module):
    """Routing makes sizes that depend on data, so torch has many questions that it leaves open."""

    def __init__(self) -> None:
        super().__init__()
        self.gate = torch.nn.Linear(16, 12)
        self.experts = torch.nn.ModuleList(torch.nn.Linear(16, 16) for _ in range(12))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        choice, out = self.gate(x).argmax(1), torch.zeros_like(x)
        for index, expert in enumerate(self.experts):
            (rows,) = torch.where(choice == index)
            out = out.index_add(0, rows, expert(x[rows]).view(-1, 4, 4).softmax(2).flatten(1))
        return out


class Segments(torch.nn.Module):
    def forward(self, x: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        return torch.stack([part[1:].sum(0) for part in x.split(lengths.tolist())])


def small(module: torch.nn.Module, *inputs: torch.Tensor) -> Callable[[], ExportedProgram]:
    shapes = ({0: Dim("n", min=2, max=4096)}, *[None] * (len(inputs) - 1))
    return partial(torch.export.export, module, inputs, dynamic_shapes=shapes)


OTHERS = {
    "one layer": lambda: small(torch.nn.Linear(16, 16), torch.randn(8, 16)),
    "experts": lambda: small(Experts(), torch.randn(40, 16)),
    "segments": lambda: small(Segments(), torch.randn(36, 4), torch.full((12,), 3)),
}


def assisted(export: Callable[[], ExportedProgram]) -> None:
    with ss.assist():
        export()


def calls(run: Callable[[], object]) -> int:
    """A measure of work that, unlike time, does not vary with what else the machine is doing."""
    profile = cProfile.Profile()
    profile.runcall(run)
    return sum(entry.callcount for entry in profile.getstats())


def agreement(name: str, exported: ExportedProgram) -> str:
    with tempfile.TemporaryDirectory() as folder:
        torch.export.save(exported, path := Path(folder) / "model.pt2")
        envs = [ss.from_torch(form) for form in (exported, path, torch.export.load(path))]
    accepted, refused, differing = compare_on_model(CASES[name](), exported, envs)
    return f"{accepted} | {refused} | {len(differing)}"


def measure(name: str) -> str:
    export = partial(export_model, CASES[name]()) if name in CASES else OTHERS[name]()
    exported = export()  # also fills torch's caches, for both sides alike
    plain, helped = sample(export, partial(assisted, export), rounds=7 if name in CASES else 21)
    sizes = agreement(name, exported) if name in CASES else "| |"
    work = calls(partial(assisted, export)) / calls(export)
    seconds = statistics.median(plain)
    return f"| {name} | {seconds:.3f} | {ratio(helped, plain)} | {work:.3f} | {sizes} |"


if __name__ == "__main__":
    torch.set_num_threads(1)
    print("| program | export, s | time ratio | calls ratio | accepted | refused | disagreements |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    for program in sys.argv[1:] or [*OTHERS, *[name for name in CASES if name not in NOT_EXPORTED]]:
        print(measure(program), flush=True)
