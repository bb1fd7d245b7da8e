"""The example's formulas, against torch's own counter and against the tensors of an eager run."""

import weakref

import pytest
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

import symshape as ss
from examples.cost import flops, peak_bytes
from tests.models import CASES


@pytest.mark.parametrize("name", ["bert", "gpt2", "llama", "resnet"])
def test_flops_agree_with_torchs_counter(name):
    case = CASES[name]()
    trace = ss.trace(case.module, case.inputs(**case.example), shapes=case.shapes)
    formula = flops(trace)
    for more in (0, 3):
        sizes = {symbol: size + more for symbol, size in case.example.items()}
        with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            case.module(*case.inputs(**sizes))
        assert ss.evaluate(formula, sizes) == counter.get_total_flops() > 0


@pytest.mark.parametrize(
    "program",
    [
        lambda x: x.clone().transpose_(1, 2) @ x,
        nn.ConvTranspose1d(4, 6, 3, stride=2),
        lambda x: torch.linalg.matmul(x.mT, x),
    ],
)
def test_flops_of_other_forms(program):
    formula = flops(ss.trace(program, (torch.randn(2, 4, 5),), shapes="b, 4, n"))
    with FlopCounterMode(display=False) as counter:
        program(torch.randn(3, 4, 7))
    assert ss.evaluate(formula, {"b": 3, "n": 7}) == counter.get_total_flops()


def test_what_has_no_formula_is_not_counted_as_nothing():
    with pytest.raises(NotImplementedError, match="gru"):
        flops(ss.trace(nn.GRU(4, 4), (torch.randn(5, 2, 4),)))


def test_a_resized_tensor_counts_with_its_new_size():
    trace = ss.trace(lambda x: torch.add(x, 1, out=torch.empty(0)), (torch.randn(5),), shapes="n")
    assert ss.evaluate(peak_bytes(trace), {"n": 100}) == 400


class Watched(torch.fx.Interpreter):
    """Runs a graph, freeing as it goes, and adds up the new storages that are still alive."""

    def __init__(self, module):
        super().__init__(module)
        self.peak, self.old, self.new = 0, [], weakref.WeakSet()

    def run_node(self, node):
        value = super().run_node(node)
        if torch.is_tensor(value) and node.op != "call_function":
            self.old.append(value.untyped_storage())
        elif torch.is_tensor(value) and value.untyped_storage() not in self.old:
            self.new.add(value.untyped_storage())
        self.peak = max(self.peak, sum(storage.nbytes() for storage in self.new))
        return value


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(8, 96)

    def forward(self, x):
        query, key, value = self.project(x).chunk(3, -1)
        return x + ((query @ key.mT).softmax(-1) @ value).relu_()[..., :8]


@torch.no_grad()
def test_peak_memory_agrees_with_a_run():
    trace = ss.trace(Attention(), (torch.randn(2, 5, 8),), shapes="b, n, 8")
    formula = peak_bytes(trace)
    for b, n in [(1, 1), (3, 7), (2, 300)]:  # the longest has its peak elsewhere
        run = Watched(trace.graph)
        run.run(torch.randn(b, n, 8))
        assert ss.evaluate(formula, {"b": b, "n": n}) == run.peak
