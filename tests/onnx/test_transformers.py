"""The operators that optimized and quantized models use, against onnxruntime at all small sizes."""

from itertools import product

import numpy as np
import onnx
import pytest

import symshape as ss
from symshape.cli.program import main
from tests.onnx.oracle import assert_agrees, skip_on_an_older_runtime
from tests.onnx.small_models import parsed

GROUPED = "float[b, s, 32] q, float[b, s, 16] k, float[b, 1, p, 16] past, int64[b, t] m"
LENGTHS = (
    "n = ReduceSum<keepdims = 0>(m, one) last = Sub(n, one) ends = Cast<to = 6>(last) "
    "all = Shape(m) length = Gather(all, i) total = Cast<to = 6>(length) y, a, c = "
    "com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1"
)
ATTENTION = "com.microsoft.Attention<num_heads = 2>(q, weight, bias"
BYTES = "s = Constant<value_float = 1.0>() z = Constant<value = uint8 {0}>() "
WEIGHTS = {"weight": (4, 12), "bias": (12,), "cos": (4, 8), "table": (3, 4), "gain": (4,)}
CASES = {
    "grouped": (GROUPED, LENGTHS + ">(q, k, k, past, past, ends, total)"),
    "rotary": (GROUPED, LENGTHS + ", do_rotary = 1>(q, k, k, past, past, ends, total, cos, cos)"),
    "mask": ("float[b, s, 4] q, int32[c, t] m", f"y = {ATTENTION}, m)"),
    "bias": ("float[b, s, 4] q, float[c, 2, t, t] m", f'y = {ATTENTION}, "", "", m)'),
    "past": ("float[b, s, 4] q, float[2, c, 2, p, 2] m", f'y, z = {ATTENTION}, "", m)'),
    "two pasts": (
        "float[b, s, 8] q, float[b, 2, p, 4] k, float[c, 2, r, 4] v",
        'y, a, z = com.microsoft.MultiHeadAttention<num_heads = 2>(q, q, q, "", "", "", k, v)',
    ),
    "positions": (
        "int32[b, s] q, int32[c, t] m",
        'y, z = com.microsoft.EmbedLayerNormalization(q, "", table, table, "", gain, gain, "", m)',
    ),
    "quantized product": (
        "uint8[b, n] x, uint8[m, 2] w",
        BYTES + "y = com.microsoft.QGemm(x, s, z, w, s, z)",
    ),
    "quantized join": (
        "uint8[b, n] x, uint8[c, m] w",
        BYTES + "y = com.microsoft.QLinearConcat<axis = 1>(s, z, x, s, z, w, s, z)",
    ),
    "out of order": ("float[b, n] x", "y = MatMul(t, x) t = Relu(u) u = Relu(x)"),
    "spectrum": (
        "float[b, n, 1] x",
        "all = Shape(x) own = Gather(all, i) less = Sub(own, i) y = DFT(x, less)",
    ),
}


def with_weights(inputs, body):
    model = parsed(body, inputs)
    for name, shape in WEIGHTS.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(shape, "f"), name))
    return model


@pytest.mark.parametrize("name", CASES)
def test_formulas_and_accepted_sizes(name):
    skip_on_an_older_runtime(name)
    graph = ss.from_onnx(model := with_weights(*CASES[name]))
    names = list(graph.env.symbols)
    values = [(1, 2) if symbol in "bc" else range(1, 6) for symbol in names]
    points = [dict(zip(names, point, strict=True)) for point in product(*values)]
    assert graph.exact and 0 < assert_agrees(model, graph, points) < len(points)


def test_positions_that_count_a_mask_are_not_said_to_fit(tmp_path, capsys):
    body = "on = Cast<to = 7>(m) at = CumSum(on, i) y = Gather(table, at)"
    graph = ss.from_onnx(model := with_weights("bool[b, s] m", body))
    assert not graph.exact and "may reach s, but only up to 2 fit" in graph.notes[0]
    assert ss.from_onnx(model, assume="s <= 2").exact
    onnx.save(model, path := str(tmp_path / "m.onnx"))
    assert main(["explain", path, "--at", "s=9"]) == 3 and "not exact" in capsys.readouterr().out
    assert main(["explain", path, "--at", "s=2", "--assume", "s <= 2"]) == 0


def test_nodes_that_wait_for_each_other_are_damage():
    with pytest.raises(ss.InputError, match="no node gives the value"):
        ss.from_onnx(parsed("y = Relu(t) t = Relu(y)"))


def test_a_multiple_in_a_dimension_s_name_is_a_formula():
    model = parsed("y = Transpose(x)")
    height, width = model.graph.input[0].type.tensor_type.shape.dim
    height.dim_param, width.dim_param = "4*k", "2*k + 1"
    assert str(ss.from_onnx(model).shapes["y"]) == "(2*k + 1, 4*k)"
