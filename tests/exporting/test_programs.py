"""What `Trace.export` carries over, and what it refuses."""

import copy
import dataclasses
import math
from collections import namedtuple

import pytest
import torch
import transformers as hf
from torch import nn
from torch.nn import functional as F

import symshape as ss
from tests.exporting.oracle import REFUSALS, assert_alike, assert_refuses, forms, reloaded
from tests.models import VOCABULARY, tokens

R = torch.randn


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.save_for_backward(x)
        return x * x * factor, x[1:] + 1

    @staticmethod
    def backward(ctx, grad, _):
        return grad * 2 * ctx.saved_tensors[0], None


def checked_length(x):
    n = (x[:, 0] > 0).sum().item()
    torch._check(n <= x.shape[0])
    return x[:n].sum(0), torch.ones(n + 1)


def writes(x):
    x[0] += 1
    x.t()[-1].mul_(2)
    return x.sum(0)


def without_grad(x):
    with torch.no_grad():
        y = x * 2
    return y + x


def autocast(x):
    with torch.autocast("cpu", torch.bfloat16):
        return x @ x.t()


FUNCTIONS = {
    "sizes as results": lambda x: (x, x.shape[0] * 2, x.shape[1] / 4, None, 3),
    "structure": lambda x: {"a": [x + 1, (x,)], "b": {"c": x.sum()}},
    "one result twice": lambda x: ((y := x + 1), y),
    "negative quotients": lambda x: x + (2 - x.shape[0]) // 3 + (1 - x.shape[1]) % 4,
    "floats": lambda x: x * x.shape[0] ** -0.5 + math.ceil(x.shape[1] / 3) + round(x.shape[0] / 2),
    "roundings": lambda x: (
        *[f((3 - x.shape[0]) * 0.5) for f in (math.floor, math.ceil, round, abs)],
        x[:, : math.ceil(x.shape[1] * 0.3)],
    ),
    "extrema": lambda x: x[: torch.sym_min(x.shape[0], 3), : torch.sym_max(x.shape[1] - 2, 1)],
    "clamped slices": lambda x: x[2:5, -3:] * 2,
    "mask": lambda x: x[x > 0].cumsum(0),
    "nonzero": lambda x: (x > 0).nonzero(as_tuple=True),
    "unique": lambda x: x.round().unique(return_counts=True),
    "checked length": checked_length,
    "float from data": lambda x: x * x.max().item(),
    "several results": lambda x: (x.max(1).indices, *x.sort(0), *torch.cat([x, x]).chunk(2)),
    "uneven parts": lambda x: (*x.tensor_split(2), *x.split([1, x.shape[1] - 1], 1)),
    "views in a branch": lambda x: x @ x.t() if x.shape[0] > 3 else x.t()[:1].t() + x[:, 0],
    "constants": lambda x: x[:, :1] * torch.tensor([1.0, 2.0]) + torch.arange(2),
    "writes": writes,
    "without grad": without_grad,
    "autocast": autocast,
    "attention": lambda x: F.scaled_dot_product_attention(*[x[None, None]] * 3, is_causal=True),
    "custom function": lambda x: Square.apply(x * nn.Parameter(torch.ones(())), 2),
    "noise": lambda x: x + torch.rand_like(x),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_acts_as_in_eager_in_every_form(name):
    function = FUNCTIONS[name]
    for module in forms(ss.export(function, R(4, 6), shapes="h, w")):
        for size in [(4, 6), (1, 1), (2, 9), (7, 2)]:
            assert_alike(module, function, R(size))


def test_each_guard_is_a_check_that_names_its_line():
    def function(x):
        return x.view(-1, 4) if x.shape[0] > 8 else x

    for module in forms(ss.trace(function, R(12), shapes="n").export()):
        assert_alike(module, function, R(16))
        assert_refuses(module, R(8))
        assert_refuses(module, R(14))
    unchecked = ss.trace(function, R(12), shapes="n").export().module(check_guards=False)
    assert_refuses(unchecked, R(14), match=r"n % 4 == 0, for .*test_programs.py:\d+")


def test_the_specs_are_checked():
    def function(x, y):
        return x.sum() + y.sum()

    modules = forms(ss.export(function, (R(5, 3), R(4)), shapes=("2*n + 1, 3", "n*n")))
    for module in modules:
        assert_alike(module, function, R(7, 3), R(9))
        for x, y in [(R(6, 3), R(4)), (R(5, 3), R(9)), (R(5, 2), R(4)), (R(1, 3), R(0))]:
            assert_refuses(module, x, y)
        assert_refuses(module, R(5, 3).double(), R(4))
    for module in modules[:2]:
        assert_refuses(module, R(5, 3, 1), R(4))


def through_reshape(x):
    y = x * 1
    y[:, :2].reshape(-1).zero_()
    return y


@pytest.mark.parametrize(
    "function", [through_reshape, lambda x: torch.linspace(0, 1, x.shape[1]), nn.LSTM(6, 2)]
)
def test_what_a_decomposition_assumes_is_checked(function):
    shapes = "h, 6" if isinstance(function, nn.LSTM) else "h, w"
    module = ss.export(function, R(4, 6), shapes=shapes).run_decompositions().module()
    assert_alike(module, function, R(4, 6))
    for size in [(5, 2), (1, 6), (9, 6), (4, 9)]:
        try:
            module(R(size))
        except REFUSALS:
            continue
        assert_alike(module, function, R(size))


def test_a_constant_keeps_its_type():
    def function(x, mask, scale):
        return x * scale if mask is None else x * mask

    for module in forms(ss.export(function, (R(3), None, 1), shapes=("n", None, None))):
        assert_alike(module, function, R(2), None, 1)
        assert_refuses(module, R(2), R(2), 1)
        assert_refuses(module, R(2), None, 1.0)


def test_one_tensor_for_two_arguments():
    def asks(a, b):
        return a * 2 if a is b else a * 3

    x, y, shapes = R(3), R(3), ("n", "n")
    for example, other in [((x, y), (y, y)), ((y, y), (x, y))]:
        for module in forms(ss.export(asks, example, shapes=shapes)):
            assert_alike(module, asks, *example)
            assert_refuses(module, *other)
        assert_alike(ss.export(torch.sub, example, shapes=shapes).module(), torch.sub, *other)


def test_a_result_may_hold_a_shape_or_an_argument():
    program = ss.export(lambda x, y: (x.shape, y), (R(3, 2), R(1)), shapes=("n, 2", None))
    for module in forms(program):
        shape, y = module(R(5, 2), torch.ones(1))
        assert (tuple(shape), y.item()) == ((5, 2), 1)


def test_a_runtime_assert_is_checked():
    def function(x):
        positive = x[x > 0]
        torch._check(positive.shape[0] >= 2)
        return positive[1]

    for module in forms(ss.export(function, torch.ones(4), shapes="n")):
        assert module(torch.arange(5.0)) == 2
        assert_refuses(module, torch.tensor([1.0, -1, -1]))


def test_a_read_of_strides_is_checked():
    def function(x):
        return x + 1 if x.is_contiguous() else x - 1

    module = reloaded(ss.export(function, R(3, 4), shapes="h, w")).module()
    assert_alike(module, function, R(2, 5))
    assert_refuses(module, R(5, 2).t(), match="laid out")


def test_ints_and_keywords():
    def function(x, k, scale=1.0, *, mode, extra=None):
        return x[:k].repeat(k) * scale if mode == "repeat" else x

    options = {"scale": 2.0, "mode": "repeat", "extra": None}
    program = ss.export(function, (R(6), 3), options, shapes={"x": "n", "k": "k"})
    for module in forms(program):
        for n, k in [(6, 3), (2, 5), (4, 1)]:
            assert_alike(module, function, R(n), k, **options)
        assert_refuses(module, R(6), 0, **options)
        assert_refuses(module, R(6), 3, **options | {"mode": "other"})
        assert_refuses(module, R(6), 3, **options | {"scale": 3.0})


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.norm = nn.Embedding(9, 4), nn.BatchNorm1d(4)
        self.head, self.unused = nn.Linear(4, 9, bias=False), nn.Linear(1, 1)
        self.head.weight, self.table = self.embed.weight, torch.arange(9.0)
        self.register_buffer("calls", torch.zeros(()), persistent=False)

    def forward(self, ids):
        self.calls += ids.shape[0]
        return self.head(self.norm(self.embed(ids))) + self.table + self.calls


def test_weights_keep_their_names_and_buffers_their_writes():
    for form in range(3):
        model, ids = Tied(), torch.arange(5)
        twin, program = copy.deepcopy(model), ss.export(model, ids, shapes="n")
        assert program.state_dict.keys() == model.state_dict().keys()
        module = forms(program)[form]
        for n in (5, 2, 8):
            torch.testing.assert_close(module(torch.arange(n)), twin(torch.arange(n)))
        torch.testing.assert_close(module.norm.running_var, twin.norm.running_var)
        assert_refuses(module, torch.arange(1))  # as the norm does in training


def test_a_program_trains():
    model = Tied()
    twin, module = copy.deepcopy(model), ss.export(model, torch.arange(5), shapes="n").module()
    for network in (module, twin):
        network(torch.arange(7)).square().sum().backward()
    torch.testing.assert_close(module.embed.weight.grad, twin.embed.weight.grad)


def test_nodes_have_shapes_modules_and_lines():
    program = ss.export(Tied(), torch.arange(5), shapes="n", assume="n <= 9")
    (node,) = program.graph.find_nodes(op="call_function", target=torch.ops.aten.embedding.default)
    n, width = node.meta["val"].shape
    bounds = program.range_constraints[n.node.expr]
    assert (bounds.lower, bounds.upper, width) == (2, 9, 4)
    assert list(node.meta["nn_module_stack"].values())[-1][0] == "embed"
    assert "self.head(self.norm(self.embed(ids)))" in node.meta["stack_trace"]
    assert "torch.ops.aten.embedding" in str(program)


def test_a_program_unflattens_into_its_modules():
    model = nn.Sequential(nn.Linear(3, 4), nn.Sequential(nn.ReLU(), nn.Flatten(0)))
    nested = torch.export.unflatten(ss.export(model, R(2, 3), shapes="b, 3"))
    assert_alike(nested, model, R(5, 3))
    assert {"0", "1", "1.0"} <= dict(nested.named_modules()).keys()


def test_a_loaded_trace_exports(tmp_path):
    model = Tied().eval()
    ss.trace(model, torch.arange(5), shapes="n").save(tmp_path / "t")
    program = reloaded(ss.load(tmp_path / "t").export())
    assert_alike(program.module(), model, torch.arange(3))
    assert "norm.weight" in program.state_dict


def test_an_lstm_keeps_its_length():
    model = nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True)
    module = reloaded(ss.export(model, R(1, 5, 3), shapes="b, s, 3")).module()
    for size in [(1, 1), (3, 9)]:
        assert_alike(module, model, R(*size, 3))


Pair = namedtuple("Pair", "low high")


@dataclasses.dataclass
class Box:
    x: torch.Tensor
    scale: int = 2


def test_objects_stay_objects_here_and_are_plain_in_a_file():
    def function(box):
        return Box(box.x * box.scale), Pair(box.x.min(), box.x.max())

    program, x = ss.export(function, (Box(R(3)),)), torch.arange(4.0)
    box, pair = program.module()(Box(x))
    assert type(box) is Box and box.x.equal(2 * x) and pair.high == 3
    assert_refuses(program.module(), Box(x, 3))
    box, pair = reloaded(program).module()({"x": x, "scale": 2})
    assert box["x"].equal(2 * x) and pair[1] == 3


def test_a_decode_step_with_a_cache():
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = hf.LlamaConfig(vocab_size=VOCABULARY, num_hidden_layers=2, **sizes)
    model = hf.LlamaForCausalLM(config).eval()

    def step(b, past):
        with torch.no_grad():
            cache = model(tokens(b, past)).past_key_values
        return {"input_ids": tokens(b, 1), "past_key_values": cache}

    shapes = {"input_ids": "b, 1", "past_key_values": "b, 2, past, 8"}
    program = ss.export(model, (), step(2, 5), shapes=shapes)
    ours = step(3, 1)
    theirs = copy.deepcopy(ours)
    for length in (2, 3):
        torch.testing.assert_close(program.module()(**ours).logits, model(**theirs).logits)
        assert ours["past_key_values"].get_seq_length() == length


def seeds(x):
    torch.manual_seed(1)
    return torch.rand_like(x)


@pytest.mark.parametrize(
    ("function", "args", "cause"),
    [
        (seeds, (R(3),), r"test_programs.py:\d+: it seeds"),
        (lambda x: (x, torch.float32), (R(3),), "returns a dtype"),
        (lambda x: x.shape[0] > 2, (R(3),), "returns a bool"),
        (lambda x, dtype: x.to(dtype), (R(3), torch.half), "takes only tensors, numbers"),
        (lambda torch: torch + 1, (R(3),), "an argument 'torch'"),
        (lambda x, box: box.append(x + 1), (R(3), []), "stores a result"),
        (lambda x: x.values(), (ss.nested.nested_tensor([R(2), R(3)]),), "subclass"),
    ],
)
def test_what_cannot_be_exported_is_refused_with_the_cause(function, args, cause):
    with pytest.raises(ss.UnsupportedError, match=cause):
        ss.trace(function, args).export()


def test_a_model_that_has_changed_is_refused():
    model = nn.Dropout().eval()
    trace = ss.trace(model, R(3))
    model.train()
    with pytest.raises(ss.GuardError, match="has changed"):
        trace.export()
