"""Norms, recurrent layers, attention and optimizer steps."""

from math import prod
from typing import Any

from onnx import TensorProto

from symshape.onnx.calls import OnnxCall, rule, with_size
from symshape.onnx.spans import require_between
from symshape.onnx.values import Shape, Value


def _require_for_each_channel(call: OnnxCall, *positions: int) -> None:
    for position in positions:
        call.require_same(call[position], call[0][1:2] or [1])


@rule("BatchNormalization")
def _batch_norm(call: OnnxCall) -> list[Shape]:
    _require_for_each_channel(call, 1, 2, 3, 4)
    return [call[0], *[call[3]] * 4]


@rule("InstanceNormalization")
def _instance_norm(call: OnnxCall) -> Shape:
    call.require(len(call[0]) >= 3)
    _require_for_each_channel(call, 1, 2)
    return call[0]


@rule("GroupNormalization")
def _group_norm(call: OnnxCall) -> Shape:
    call.require(call[0][1] % call.attribute("num_groups") == 0)
    _require_for_each_channel(call, *((1, 2) if call.opset >= 21 else ()))
    return call[0]


@rule("LayerNormalization RMSNormalization SimplifiedLayerNormalization")
def _layer_norm(call: OnnxCall) -> list[Value]:
    shape, *others = call.shapes
    axis = call.axis(call.get("axis", -1), len(shape))
    for size in shape[axis:]:
        call.require(size >= 1)
    for other in others:
        call.require_fit(other, shape)
    statistics = (*shape[:axis], *[1] * (len(shape) - axis))
    stash = call.get("stash_type", TensorProto.FLOAT)
    return [Value(shape, call.value(1).dtype), Value(statistics, stash), Value(statistics, stash)]


@rule("RNN GRU LSTM")
def _recurrent(call: OnnxCall) -> list[Shape]:
    is_batch_first, gates = call.get("layout"), {"RNN": 1, "GRU": 3, "LSTM": 4}[call.kind]
    *leading, width = call.rank(0, 3)
    length, batch = leading[::-1] if is_batch_first else leading
    ways = 2 if call.get("direction") == "bidirectional" else 1
    hidden = call.get("hidden_size", call.rank(2, 3)[2])
    state = (batch, ways, hidden) if is_batch_first else (ways, batch, hidden)
    weights = [(ways, gates * hidden, width), (ways, gates * hidden, hidden)]
    expected = [*weights, (ways, 2 * gates * hidden), (batch,), state, state, (ways, 3 * hidden)]
    for position, shape in enumerate(expected, 1):
        if call.has(position):
            call.require_same(call[position], shape)
    if call.has(4):
        require_between(call, 4, 0, length)
    return [(batch, length, ways, hidden) if is_batch_first else (length, *state), state, state]


def by_head(call: OnnxCall, shape: Shape, heads: Any) -> Shape:
    """As `(batch, heads, length, width)`."""
    if len(shape) == 4:
        return shape
    call.require(len(shape) == 3 and shape[2] % heads == 0)
    return shape[0], heads, shape[1], shape[2] // heads


@rule("Attention")
def _attention(call: OnnxCall) -> list[Shape]:
    batch, heads, length, width = by_head(call, call[0], call.get("q_num_heads"))
    key, value = (by_head(call, call[at], call.get("kv_num_heads")) for at in (1, 2))
    call.require_same((key[0], key[3], *key[:3]), (batch, width, *value[:3]))
    call.require(heads % key[1] == 0)
    total = key[2]
    if call.has(4):
        total += (past := call.rank(4, 4)[2])
        call.require_same(
            (*call[4], *call[5]), (*with_size(key, 2, past), *with_size(value, 2, past))
        )
    if call.has(3):  # from opset 24 on, a mask that is too short is padded
        call.require_fit(call[3][:-1], (batch, heads, length))
        call.require(call[3][-1] <= total if call.opset > 23 else call[3][-1] == total)
        if not call.knows(call[3][-1] == total):
            call.runtimes_differ("a mask that is shorter than the keys")
        if len(call[3]) < 2 or not call.knows(call[3][-2] == length):
            call.runtimes_differ("a mask that is broadcast over the queries")
    is_flat = len(call[0]) == 3
    return [
        (batch, length, heads * value[3]) if is_flat else (batch, heads, length, value[3]),
        with_size(key, 2, total),
        with_size(value, 2, total),
        (batch, heads, length, total),
    ]


@rule("FlexAttention", "ai.onnx.preview")
def _flexible_attention(call: OnnxCall) -> Shape:
    query, key, value = (call.rank(at, 4) for at in range(3))
    call.require_same((key[0], key[3], *key[:3]), (query[0], query[3], *value[:3]))
    call.require(query[1] % key[1] == 0)
    return (*query[:3], value[3])


@rule("LinearAttention")
def _linear_attention(call: OnnxCall) -> list[Shape]:
    heads, groups = call.attribute("q_num_heads"), call.attribute("kv_num_heads")
    own = call.get("v_num_heads")
    batch, _, length, width = by_head(call, call.rank(0, 3), heads)
    value = by_head(call, call.rank(2, 3), own or groups)
    call.require_same(
        (*call[1], value[0], value[2]), (batch, length, groups * width, batch, length)
    )
    state = batch, value[1], width, value[3]
    if call.has(3):
        call.require_same(call[3], state)
    for position in filter(call.has, (4, 5)):
        call.require_same(call[position][:2], (batch, length))
    return [(batch, length, (own or heads) * value[3]), state, (batch, length, *state[1:])]


@rule("CausalConvWithState")
def _causal_convolution(call: OnnxCall) -> list[Shape]:
    (batch, channels, _), weight = call.rank(0, 3), call.rank(1, 3)
    state = batch, channels, (weight[2] - 1) * call.get("dilation", 1)
    call.require_same(weight[:2], (channels, 1))
    for position, shape in ((2, (channels,)), (3, state)):
        if call.has(position):
            call.require_same(call[position], shape)
    return [call[0], state]


@rule("RotaryEmbedding")
def _rotary(call: OnnxCall) -> Shape:
    batch, _, length, width = by_head(call, call[0], call.get("num_heads"))
    half = (call.get("rotary_embedding_dim") or width) // 2
    call.require_same(call[1], call[2])
    call.require(call[1][-1] == half)
    call.require_same(call[3] if call.has(3) else call[1][:-1], (batch, length))
    if call.has(3):
        require_between(call, 3, 0, call[1][0] - 1)
    return call[0]


@rule("Adagrad Adam Momentum", "ai.onnx.preview.training")
def _optimizer_step(call: OnnxCall) -> list[Value]:
    """After the rate and the count come the weights, their gradients, and then what is kept."""
    count = len(call.inputs) - 2 - call.outputs
    kept = [*range(2, 2 + count), *range(2 + 2 * count, len(call.inputs))]
    return [Value(call[at], call.value(at).dtype) for at in kept]


@rule("Binarizer Imputer LabelEncoder CategoryMapper Normalizer Scaler", "ai.onnx.ml")
def _feature_by_feature(call: OnnxCall) -> Shape:
    return call[0]


@rule("ArrayFeatureExtractor", "ai.onnx.ml")
def _chosen_features(call: OnnxCall) -> Shape:
    return (*(call[0][:-1] or (1,)), prod(call[1]))


@rule("TreeEnsemble TreeEnsembleRegressor", "ai.onnx.ml")
def _trees(call: OnnxCall) -> Shape:
    return call.rank(0, 2)[0], call.attribute("n_targets")
