import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend
from torch._inductor.sizevars import SizeVarAllocator
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export import Dim
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._sympy.singleton_int import SingletonInt

import symshape as ss
from symshape import nested
from tests.nested.families import FAMILIES
from tests.nested.graphs import Inspector, assert_no_leak, ragged_symbols
from tests.nested.oracle import assert_rows, assert_same_gradients, check, jagged, random_rows

BATCHES = [[3, 1, 2], [5, 0, 7, 2], [2, 9], [4, 4, 4, 4, 1]]


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    torch.manual_seed(0)


@pytest.fixture
def hints(monkeypatch):
    """Fails if inductor asks for the size hint of a ragged symbol. Lists what it did ask about."""
    asked = []

    def watched(original):
        def method(self, expr, *args, **kwargs):
            for symbol in getattr(expr, "free_symbols", ()):
                assert not isinstance(self.shape_env.backed_var_to_val.get(symbol), SingletonInt)
                asked.append(symbol)
            return original(self, expr, *args, **kwargs)

        return method

    for name in ("optimization_hint", "guarding_hint_or_throw"):
        monkeypatch.setattr(SizeVarAllocator, name, watched(getattr(SizeVarAllocator, name)))
    return asked


@pytest.fixture(params=["inspected", "inductor"])
def backend(request, hints):
    yield Inspector().backend if request.param == "inspected" else request.param


def sin_cos(a, b):
    return (a + b).sin().cos()


@pytest.mark.parametrize("name", ["aot_eager", "inductor"])
def test_one_graph_serves_batches_of_different_sizes(name, hints):
    counter = CompileCounterWithBackend(name)
    compiled = torch.compile(sin_cos, fullgraph=True, dynamic=True, backend=counter)
    # From the cache, inductor would ask for no hints at all.
    with torch._inductor.config.patch(fx_graph_cache=False):
        for lengths in BATCHES:
            a, b = random_rows(lengths, 4), random_rows(lengths, 4)
            found, expected = compiled(jagged(a), jagged(b)), list(map(sin_cos, a, b))
            assert found.shape == jagged(a).shape
            assert_rows(found, expected)
            assert_same_gradients(found.unbind(), expected, a + b)
    assert counter.frame_count == 1
    assert bool(hints) == (name == "inductor")


def test_the_dense_graphs_have_no_ragged_symbol():
    inspector = Inspector()
    a, b = (jagged(random_rows([3, 1, 2], 4)) for _ in "ab")
    torch.compile(sin_cos, fullgraph=True, dynamic=True, backend=inspector.backend)(
        a, b
    ).sum().backward()
    (forward,), (backward,) = inspector.forward, inspector.backward
    assert not any(ragged_symbols(node.meta.get("val")) for node in backward.nodes)
    # The check is able to fail: it sees the unused input, and objects once that has a user.
    size = next(node for node in forward.nodes if ragged_symbols(node.meta.get("val")))
    forward.call_function(torch.sym_float, (size,))
    with pytest.raises(AssertionError, match="is used by"):
        assert_no_leak(forward)


@pytest.mark.parametrize("other", [[2, 2, 2], [3, 1, 3], [3, 3]])
def test_different_offsets_raise_after_compiling_with_equal_ones(backend, other):
    compiled = torch.compile(torch.add, fullgraph=True, dynamic=True, backend=backend)
    x = jagged(random_rows([3, 1, 2], 4, grad=False))
    assert torch.equal(compiled(x, x * 1), 2 * x)
    with pytest.raises(RuntimeError, match="different row lengths"):
        compiled(x, jagged(random_rows(other, 4, grad=False)))


@pytest.mark.parametrize("name", ["aot_eager", "inductor"])
@pytest.mark.parametrize("built_inside", [False, True])
def test_the_ragged_size_is_never_a_number(name, built_inside):
    def wrong_mean(x):
        x = nested.nested_tensor_from_jagged(x.values(), x.offsets()) if built_inside else x
        return x.sum(1) / x.shape[1]

    with pytest.raises(Exception, match=r"ragged|expected int arg|not tracked with proxy"):
        torch.compile(wrong_mean, fullgraph=True, backend=name)(jagged(random_rows([3, 1], 4)))


def test_a_tensor_built_in_the_graph(backend):
    def function(values, offsets):
        x = nested.nested_tensor_from_jagged(values, offsets)
        y = nested.nested_tensor_from_jagged(values.sin(), lengths=x.lengths())
        return (x * y).view(x.shape[0], x.shape[1], 2, 2), x.mean(1)

    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend=backend)
    for lengths in ([3, 1, 2], [5, 2, 7, 2, 1]):
        rows = random_rows(lengths, 4)
        product, means = compiled(torch.cat(rows), jagged(rows).offsets())
        assert product.shape[1] == jagged(rows).shape[1]
        expected = [(r * r.sin()).view(-1, 2, 2) for r in rows] + [r.mean(0) for r in rows]
        found = [*product.unbind(), *means]
        torch.testing.assert_close(found, expected)
        assert_same_gradients(found, expected, rows)
    with pytest.raises(ss.InputError, match="fall from 9 to 2"):
        compiled(torch.cat(rows), torch.tensor([0, 9, 2, 10, 12, 17]))


def test_outputs_share_offsets_with_inputs_and_get_any_gradient(backend):
    def function(x, z):
        return x, x.mT, z * x.sum(-2, keepdim=True), x.sin(), x.cos()

    compiled = torch.compile(function, fullgraph=True, backend=backend)
    for lengths in BATCHES[:2]:
        xs, zs = random_rows(lengths, 4), random_rows(lengths[::-1], 4)
        # The last output gets no gradient, and the others one that is transposed, or expanded.
        found = compiled(jagged(xs), jagged(zs))[:-1]
        loop = [function(x, z)[:-1] for x, z in zip(xs, zs, strict=True)]
        expected = [torch.cat([row[i].mT if i == 1 else row[i] for row in loop]) for i in range(4)]
        outputs = [found[0], found[1].mT, *found[2:]]
        weights = [torch.randn(4, sum(lengths), dtype=torch.float64).T for _ in range(3)]
        weights.append(torch.randn(4, dtype=torch.float64).expand(sum(lengths), 4))
        seeds = [
            nested.nested_tensor_from_jagged(w, o.offsets())
            for w, o in zip(weights, outputs, strict=True)
        ]
        torch.testing.assert_close(
            torch.autograd.grad(outputs, xs + zs, seeds),
            torch.autograd.grad(expected, xs + zs, weights),
        )
        assert all(
            seed.values().stride() == w.stride() for seed, w in zip(seeds, weights, strict=True)
        )


def test_graph_breaks(backend):
    def function(x):
        y = x.sin()[:, 1:]
        torch._dynamo.graph_break()
        y = y * 2 if y.sum() > -1e9 else y
        return y.cos()

    compiled = torch.compile(function, backend=backend)
    for lengths in BATCHES[:2]:
        rows = random_rows(lengths, 4)
        found, expected = compiled(jagged(rows)), [function(row[None])[0] for row in rows]
        assert_rows(found, expected)
        assert_same_gradients(found.unbind(), expected, rows)


def test_a_recurrent_layer_runs_between_graphs():
    check(
        "gru(x.sin())[0].mean(1)",
        [3, 1, 2],
        lambda f: torch.compile(f, backend=Inspector().backend),
    )


@pytest.mark.filterwarnings("ignore:The tensor attributes self._flat_weights")
def test_a_recurrent_layer_exports():
    class Recurrent(nn.LSTM):
        def forward(self, values, offsets):
            output, (hidden, _) = super().forward(nested.nested_tensor_from_jagged(values, offsets))
            return output.sum(1) + hidden.transpose(0, 1).flatten(1)

    model, free = Recurrent(4, 3, batch_first=True, bidirectional=True), {0: Dim.DYNAMIC}
    example = torch.randn(9, 4), torch.tensor([0, 3, 4, 9])
    program = torch.export.export(model, example, dynamic_shapes=(free, free))
    rows = random_rows([2, 0, 5, 2], 4, dtype=torch.float32)
    loop = [nn.LSTM.forward(model, row) if len(row) else None for row in rows]
    expected = [each[0].sum(0) + each[1][0].flatten() if each else torch.zeros(6) for each in loop]
    found = program.module()(torch.cat(rows), jagged(rows).offsets())
    torch.testing.assert_close(found, torch.stack(expected))
    assert_same_gradients(found, expected, rows)


@pytest.mark.parametrize("grad", [False, True])
def test_an_input_changes_in_place(backend, grad):
    rows = random_rows([3, 1, 2], 4, grad=grad)
    x = jagged(rows) * 1
    torch.compile(lambda x: x.mul_(3).sum(1), fullgraph=True, backend=backend)(x)
    assert_rows(x, [3 * row for row in rows])
    assert_same_gradients(x.unbind(), [3 * row for row in rows], rows)
    assert not torch._functorch.config.disable_guess_zero_tangent_for_mutated_input_subclass
    x = jagged(rows) * 1
    sums = torch.compile(lambda x: x.mul_(3).sum(1), fullgraph=True, backend=backend)(x)
    assert_same_gradients(sums, [3 * row.sum(0) for row in rows], rows)


# These pass a ragged size to a call that has no jagged tensor of that size.
EAGER_ONLY = (
    "F.linear(x.flatten(0,1),W).view(*x.shape[:2],-1)",
    "x.flatten(0,1).sin().unflatten(0,x.shape[:2])",
    "torch.fft.irfft(torch.fft.rfft(x,dim=1),n=x.size(1),dim=1)",
    "F.interpolate(x.mT,size=z.size(1))+z.mT",
    "torch.cat([x,z],1).narrow(1,0,x.size(1))*x",
    "(heads(x).flatten(0,1)@heads(z).flatten(0,1).mT).view(x.size(0),2,x.size(1),z.size(1))",
)


def sampled_expressions():
    """Every sixteenth of each family. With SYMSHAPE_COMPILE_ALL=1, all of them."""
    step = 1 if os.environ.get("SYMSHAPE_COMPILE_ALL") else 16
    # Dynamo does not trace recurrent layers.
    families = [texts for title, texts in FAMILIES.items() if title != "Recurrent layers"]
    return [text for texts in families for text in texts[::step] if text not in EAGER_ONLY]


@pytest.mark.parametrize("text", sampled_expressions())
def test_expressions_compile_without_a_leak(text):
    inspector = Inspector()
    check(
        text, [3, 7, 2, 3, 5], lambda f: torch.compile(f, fullgraph=True, backend=inspector.backend)
    )
    assert len(inspector.forward) == 1


class Classifier(nn.Module):
    def __init__(self, depth=1):
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True) for _ in range(depth))
        )

    def forward(self, x):
        return self.layers(x).mean(1)


def test_an_encoder_trains_in_one_graph_over_twenty_batches(backend):
    # A second layer would double the C++ that inductor compiles. The benchmark runs that model.
    model = Classifier(depth=1 if backend == "inductor" else 2)
    counter = CompileCounterWithBackend(backend)
    compiled = torch.compile(model, fullgraph=True, backend=counter)
    for batch in range(2, 22):
        rows = random_rows(torch.randint(1, 12, (batch,)).tolist(), 8, dtype=torch.float32)
        found, expected = compiled(jagged(rows)), torch.cat([model(row[None]) for row in rows])
        close = {"atol": 1e-4, "rtol": 1e-4}
        torch.testing.assert_close(found, expected, **close)
        assert_same_gradients([found], [expected], [*rows, *model.parameters()], **close)
    assert counter.frame_count == 1


@pytest.mark.parametrize("norm_first", [False, True])
def test_the_layers_compile_for_inference(norm_first):
    layer = nn.TransformerEncoderLayer(8, 2, 16, 0.1, "gelu", 0.01, True, norm_first).eval()
    rows = random_rows([3, 1, 2], 8, dtype=torch.float32)

    def function(x):
        return layer(x) + layer.self_attn(x, x, x, need_weights=False)[0]

    with torch.no_grad():
        found = torch.compile(function, fullgraph=True, backend=Inspector().backend)(jagged(rows))
        assert_rows(found, [function(row[None])[0] for row in rows])


def test_the_fused_path_does_not_drop_is_causal():
    layer, x = Classifier().layers[0].eval(), jagged(random_rows([3, 2], 8, dtype=torch.float32))

    def function(x):
        return layer(x * 2, is_causal=True)

    with torch.no_grad():
        with pytest.raises(Exception, match="set_fastpath_enabled"):
            torch.compile(function, fullgraph=True, backend="aot_eager")(x)
        torch.compiler.reset()
        assert_rows(torch.compile(function, backend="aot_eager")(x), function(x).unbind())


def test_attention_dropout_is_the_same_in_both_passes():
    def attend(x, v):
        return F.scaled_dot_product_attention(x, x, v, dropout_p=0.5)

    compiled = torch.compile(attend, fullgraph=True, backend=Inspector().backend)
    for function in (attend, compiled):
        rows = random_rows([6, 3, 6], 4)
        result = function(jagged(random_rows([6, 3, 6], 4)), jagged(rows)).sum()
        # The result is linear in the values, under the weights that the forward pass kept.
        slopes = torch.autograd.grad(result, rows)
        torch.testing.assert_close((torch.cat(slopes) * torch.cat(rows)).sum(), result)


@pytest.mark.parametrize("strict", [False, True])
def test_export_with_dense_inputs(strict):
    class Packed(Classifier):
        def forward(self, values, offsets):
            x = nested.nested_tensor_from_jagged(values, offsets)
            return super().forward(x) + x[:, 1:].sum(1)

    model, free = Packed(), {0: Dim.DYNAMIC}
    example = torch.randn(9, 8), torch.tensor([0, 3, 4, 9])
    program = torch.export.export(model, example, dynamic_shapes=(free, free), strict=strict)
    assert_no_leak(program.graph)
    rows = random_rows([2, 7, 1, 4, 3], 8, dtype=torch.float32)
    found = program.module()(torch.cat(rows), jagged(rows).offsets())
    expected = torch.cat([Classifier.forward(model, r[None]) + r[1:].sum(0) for r in rows])
    torch.testing.assert_close(found, expected)
    assert_same_gradients([found], [expected], rows, atol=1e-4, rtol=1e-4)


def test_unflatten_gives_a_symbolic_or_a_real_size_as_its_tensors_are():
    x = jagged(random_rows([3, 1, 2], 4, grad=False))
    names, context = x.__tensor_flatten__()
    real = {name: getattr(x, name) for name in names}
    assert all(type(tensor) is torch.Tensor for tensor in real.values()) and context == (0, 1)
    mode = FakeTensorMode(shape_env=ShapeEnv())
    fake = {name: mode.from_tensor(tensor) for name, tensor in real.items()}
    unflatten = nested.NestedTensor.__tensor_unflatten__
    for traced in (unflatten(fake, context, x.shape, x.stride()), mode.from_tensor(x)):
        assert traced.shape[1].node.is_symbolic() and traced.shape[1].node.is_nested_int()
        back = unflatten(real, traced.__tensor_flatten__()[1], traced.shape, traced.stride())
        assert isinstance(back.shape[1].dim, ss.RaggedDim) and back.shape == x.shape
        assert type(back.shape[0]) is int and torch.equal(back, x)


SECOND_PROCESS = """
import sys, torch
from torch._dynamo.utils import counters
from symshape import nested

def step(x, values):
    return (x * nested.nested_tensor_from_jagged(values, x.offsets())).sum(1)

lengths = eval(sys.argv[1])
# Other tensors first, so that the ragged size has another name in each process.
earlier = [nested.nested_tensor([torch.ones(n + 50)]) for n in lengths]
x = nested.nested_tensor([torch.ones(n) for n in lengths], requires_grad=True)
sums = torch.compile(step, fullgraph=True, dynamic=True)(x, torch.ones(sum(lengths)))
sums.sum().backward()
assert sums.tolist() == lengths and x.grad.sum(1).tolist() == lengths
print(sorted(name for name in counters["aot_autograd"] if "cache" in name))
"""


def test_a_second_process_hits_the_disk_cache(tmp_path):
    # The marker makes the first run a miss, and leaves the C++ compiler's cache in use.
    environment = os.environ | {"TORCH_COMPILE_CACHE_KEY_TAG": f"{tmp_path}{os.getpid()}"}

    def run(lengths):
        command = [sys.executable, "-c", SECOND_PROCESS, str(lengths)]
        return subprocess.run(
            command, env=environment, text=True, stdout=subprocess.PIPE, check=True
        )

    assert run([3, 1, 2]).stdout.strip() == "['autograd_cache_miss', 'autograd_cache_saved']"
    assert run([4, 5, 1, 7]).stdout.strip() == "['autograd_cache_hit']"
