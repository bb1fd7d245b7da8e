"""A long graph, which is compiled in sections, acts as one that torch has compiled."""

import copy
import pickle
import traceback
import weakref

import pytest
import torch
from torch import fx, nn

import symshape as ss
from symshape.bridge.internals.graphs import sections


class Long(nn.Module):
    """Values live across many sections, and have the names of operators and of our own helpers."""

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(4, 4) for _ in range(40))
        self._live = nn.Parameter(torch.randn(4))

    def forward(self, input, view):
        x, skipped = input, []
        for layer in self.layers:
            skipped.append(x := layer(x).tanh().view(input.shape[0], -1))
        return sum(skipped[::7]) * self._live + view, skipped[3]


def inputs(n):
    return torch.randn(n, 4), torch.randn(4)


def traced(model):
    return ss.trace(model, inputs(3), shapes=("n, 4", "4")).graph


USES = {
    "as it is": lambda graph: graph,
    "copied": copy.deepcopy,
    "pickled": lambda graph: pickle.loads(pickle.dumps(graph)),
    "recompiled": lambda graph: (graph.recompile(), graph)[1],
    "interpreted": lambda graph: fx.Interpreter(graph).run,
    "traced by fx": fx.symbolic_trace,
    "traced again": traced,
    "compiled": lambda graph: torch.compile(graph, backend="eager", fullgraph=True),
    "exported": lambda graph: torch.export.export(graph, inputs(5)).module(),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_matches_the_model(use):
    model, given = Long(), inputs(5)
    graph = traced(model)
    assert graph.code.count("\n") > 3 * sections.SECTION_LINES
    torch.testing.assert_close(use(graph)(*given), model(*given))


@pytest.mark.parametrize("lines", [1, 2, 3, 7])
def test_a_section_may_end_anywhere(lines, monkeypatch):
    def model(batch, scale):
        kept = batch["x"][batch["x"] > 0]
        torch._check(kept.shape[0] >= 1)
        return {"same": batch["y"], "sum": kept.sum() * scale + batch["y"].view(-1)[0]}

    monkeypatch.setattr(sections, "SECTION_LINES", lines)
    trace = ss.trace(model, ({"x": torch.ones(3), "y": torch.ones(2)}, 2.0))
    batch = {"x": torch.arange(5.0), "y": torch.randn(4)}
    torch.testing.assert_close(trace(batch, 2.0), model(batch, 2.0))


def test_a_traceback_shows_the_line_that_failed():
    graph = traced(Long())
    with pytest.raises(RuntimeError, match="must match") as raised:
        graph.forward(torch.randn(5, 4), torch.randn(3))
    lines = [frame.line for frame in traceback.extract_tb(raised.tb) if "<eval" in frame.filename]
    assert lines[-1] in graph.code
    assert "aten.add.Tensor(mul, view)" in lines[-1]


def test_an_activation_is_freed_at_its_last_use():
    made, most = [], []

    class Watching(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            most.append(sum(reference() is not None for reference in made))
            made.append(weakref.ref(result := func(*args, **(kwargs or {}))))
            return result

    chain = nn.Sequential(*[nn.Tanh() for _ in range(200)])
    trace, x = ss.trace(chain, (torch.randn(3),), shapes="_"), torch.randn(3)
    with Watching():
        trace.graph(x)
    assert (len(most), max(most)) == (200, 1)


def test_literals_survive_in_our_code_and_in_that_of_a_copy():
    def program(x):
        scaled = x * (-3) ** len(x) + torch.full((1,), -float("inf")).exp()
        return scaled * complex(-0.0, -1), x.to("cpu", torch.half)

    graph, x = ss.trace(program, (torch.ones(3),)).graph, torch.ones(4)
    for module in (graph, copy.deepcopy(graph)):
        torch.testing.assert_close(module(x), program(x))
