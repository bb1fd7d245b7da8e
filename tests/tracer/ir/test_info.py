"""The record on each node: traced, pure and loaded."""

import contextlib
import copy
from pathlib import Path

import pytest
import torch
from torch import nn

import symshape as ss
from symshape.tracer import Sharing
from symshape.tracer.ir.info import describe
from symshape.tracer.saving.programs import parse_program
from tests.models import CASES
from tests.tracer.functional.test_aliasing import detach_then_write
from tests.tracer.verifier import verify, verify_run, verifying_backend

R = torch.randn
DATA = Path(__file__).parents[2] / "data"


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(4)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls.add_(1)
        y = self.norm(x)
        y[:, 0].mul_(2)
        left, right = y.chunk(2, 1)[0], y[:, 2:]
        with torch.no_grad():
            frozen = x.t()
        return (left * right).t().reshape(-1), frozen, x[x > 0].sum().item()


FIRST_LINE = Block.forward.__code__.co_firstlineno


def traced():
    return ss.trace(nn.Sequential(Block()), (R(3, 4),), shapes="b, 4")


def infos(trace):
    return {node.name: node.meta["info"] for node in trace.graph.graph.nodes}


def test_each_node_knows_its_module_line_and_effects():
    info = infos(traced())
    assert [info[name].module for name in ("input_1", "add", "batch_norm")] == ["", "0", "0.norm"]
    assert info["batch_norm"].location == (__file__, FIRST_LINE + 2)
    assert info["batch_norm"].writes == ("norm_running_mean", "norm_running_var")
    assert (info["select"].sharing, info["select"].alias) == (Sharing.VIEW, "batch_norm")
    assert (info["mul"].sharing, info["mul"].writes) == (Sharing.SELF, ("select",))
    assert (info["reshape"].sharing, str(info["reshape"].tensor)) == (
        Sharing.VIEW_OR_COPY,
        "float32[2*b]",
    )
    assert info["item"].reads_data and isinstance(info["item"].number, ss.SymFloat)


def test_records_survive_saving_and_copying(tmp_path):
    trace = traced()
    trace.save(tmp_path / "t")
    loaded = ss.load(tmp_path / "t")
    assert list(map(repr, infos(loaded).values())) == list(map(repr, infos(trace).values()))
    for module in (trace.graph, loaded.graph, copy.deepcopy(trace.graph)):
        verify(module.graph)
        verify_run(module, R(5, 4))


def test_a_pure_graph_has_a_shape_and_a_line_for_every_tensor():
    def backend(module, examples):
        calls = [node for node in module.graph.nodes if node.op == "call_function"]
        lines.extend(node.meta["info"].location for node in calls)
        return verifying_backend(module, examples)

    lines, fast = [], ss.jit(Block(), shapes="b, 4", backend=backend)
    with torch.no_grad():
        fast(R(3, 4)), fast(R(6, 4))
    assert fast.stats.fallbacks == []
    assert {line.lineno - FIRST_LINE for line in lines} >= {1, 2, 3, 4, 7}


@pytest.mark.parametrize("name", ["bert", "resnet", "llama"])
def test_the_records_of_a_model_agree_with_eager(name):
    case = CASES[name]()
    trace = ss.trace(case.module, case.inputs(**case.example), shapes=case.shapes)
    verify_run(trace.graph, *case.inputs(**{k: v + 1 for k, v in case.example.items()}))
    paths = dict(case.module.named_modules())
    assert len({info.module for info in infos(trace).values()} & paths.keys()) > 10


def test_version_1_of_a_trace_admits_what_it_never_stored():
    trace = ss.load(DATA / "trace_v1.zip")
    verify_run(trace.graph, R(2, 4))
    calls = [n.meta["info"] for n in trace.graph.graph.nodes if n.op == "call_function"]
    assert {info.sharing for info in calls if info.tensor} == {Sharing.UNKNOWN, Sharing.SELF}
    assert any(info.writes for info in calls) and not any(info.location for info in calls)
    assert {guard.kind for guard in trace.env.guards} == {None}


def test_the_samples_of_version_2_load():
    trace = ss.load(DATA / "trace_v2.zip")
    x = torch.tensor([[1.0, 2.0, 3.0, 4.0]])
    assert (trace(x).tolist(), x.tolist()) == ([[7.0]], [[2.0, 2.0, 3.0, 4.0]])
    assert [guard.kind for guard in trace.env.guards] == ["requirement", "branch"]
    assert infos(trace)["mul"].location == ("model.py", 5)
    assert infos(trace)["mul"].writes == ("select",)

    env = ss.trace(detach_then_write, (R(2),)).env
    program, _, _ = parse_program((DATA / "program_v2.json").read_text(), env, {})
    verify(program.graph, pure=True)
    run = program.runner(verifying_backend(torch.fx.GraphModule({}, program.graph), ()))
    x = R(5)
    torch.testing.assert_close(
        run([x.clone()]), [*torch.utils._pytree.tree_leaves(detach_then_write(x))]
    )


@pytest.mark.parametrize(
    ("name", "lie"),
    [
        ("select", {"sharing": None, "alias": None}),
        ("mul", {"writes": ()}),
        ("batch_norm", {"writes": ()}),
        ("batch_norm", {"sharing": Sharing.VIEW, "alias": "input_1"}),
        ("reshape", {"tensor": None}),
    ],
)
def test_the_verifier_finds_a_false_record(name, lie):
    module = traced().graph
    describe(next(node for node in module.graph.nodes if node.name == name), **lie)
    with pytest.raises(AssertionError):
        verify(module.graph)
        verify_run(module, R(5, 4))


def test_each_form_of_batch_norm_writes_its_statistics():
    def model(x, mean, variance):
        before = mean.clone()
        torch._batch_norm_impl_index(x, None, None, mean, variance, True, 0.5, 1e-5, False)
        return mean - before

    x = torch.randn(4, 3)
    ours, eager = (f(x, torch.zeros(3), torch.ones(3)) for f in (ss.jit(model), model))
    torch.testing.assert_close(ours, eager)


def only_even(x):
    if x.shape[0] % 2:
        raise ValueError("odd")
    return x


@pytest.mark.parametrize(
    ("program", "kinds"),
    [(only_even, {"requirement"}), (lambda x: x * (x.shape[0] - 2) ** 0.5, {"branch"})],
)
def test_kinds_for_the_truth_of_a_size_and_for_a_complex_power(program, kinds):
    assert {guard.kind for guard in ss.trace(program, (torch.randn(4),)).env.guards} == kinds


def test_a_module_that_raises_is_left():
    class Trying(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.unfinished = torch.nn.Module()

        def forward(self, x):
            with contextlib.suppress(NotImplementedError):
                x = self.unfinished(x)
            return x.view(-1, 2)

    assert [guard.origin.module for guard in ss.trace(Trying(), (torch.ones(4),)).env.guards] == [
        ""
    ]
