"""The operators of onnxruntime's own that optimized and quantized transformers use."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

from onnx import TensorProto

import symshape as ss
from symshape.onnx.calls import RULES, OnnxCall, Rule, rule, with_size
from symshape.onnx.rules.layers import by_head
from symshape.onnx.rules.reductions import product
from symshape.onnx.rules.windows import convolved
from symshape.onnx.spans import require_between
from symshape.onnx.values import CannotTell, Shape, Value


def _contributed(names: str) -> Callable[[Rule], Rule]:
    """They have no schema here, so a result has the first input's type unless a rule says so."""

    def register(function: Rule) -> Rule:
        def typed(call: OnnxCall) -> list[Value]:
            found, dtype = function(call), call.value(0).dtype
            results = found if type(found) is list else [found]
            return [x if isinstance(x, Value) else Value(x, dtype) for x in results]

        return rule(names, "com.microsoft")(typed)

    return register


@_contributed("Gelu FastGelu BiasGelu QuickGelu BiasAdd BiasSoftmax")
def _activation(call: OnnxCall) -> Shape:
    if call.has(1) and call.kind != "BiasSoftmax":
        call.require_same(call[1], call[0][-1:])
    if call.has(2):
        call.require_same(call[2], call[0])
    return call[0]


@_contributed("GroupNorm RotaryEmbedding")
def _same_shape(call: OnnxCall) -> Shape:
    if call.kind == "RotaryEmbedding":
        length = call[0][1 if len(call[0]) == 3 else 2]
        call.require(length <= call[2][0])
        if len(call[1]) == 2:
            call.require_same(call[1], (call[0][0], length))
        # A single position is that of the first item.
        require_between(call, 1, 0, call[2][0] - (1 if len(call[1]) == 2 else length))
    else:
        call.require_same(call[1], [call[0][-1 if call.get("channels_last", 1) else 1]])
    return call[0]


@_contributed("BiasSplitGelu")
def _gated(call: OnnxCall) -> Shape:
    call.require_same(call[1], call[0][-1:])
    return (*call[0][:-1], call[0][-1] // 2)


@_contributed("SkipLayerNormalization SkipSimplifiedLayerNormalization")
def _skip_and_norm(call: OnnxCall) -> list[Shape | Value]:
    shape, skip, *others = call.shapes
    call.require_same(skip[-2:], shape[-2:])
    if len(skip) == len(shape) == 3 and not call.knows((skip[0] == shape[0]) | (skip[0] == 1)):
        call.scope.remark("onnxruntime may also take a skip input with another batch")
    call.require_fit(skip, shape)
    for other in others:
        call.require_same(other, shape[-1:])
    mean, deviation = (Value((*shape[:-1], 1), TensorProto.FLOAT) for _ in range(2))
    return [shape, mean, deviation, shape]


@_contributed("EmbedLayerNormalization QEmbedLayerNormalization")
def _embed_and_norm(call: OnnxCall) -> list[Value]:
    (batch, length), is_quantized = call.rank(0, 2), call.kind.startswith("Q")
    dtype = TensorProto.FLOAT if is_quantized else call.value(2).dtype
    for position in filter(call.has, (1, 7)):
        call.require_same(call[position], call[0])
    if call.has(8) and not is_quantized:
        call.require(call.rank(8, 2)[1] == length)
        call.require_fit(call[8][:1], [batch])
        require_between(call, 8, 0, call[3][0] - 1)
    else:
        call.require(length <= call[3][0])
    shape = batch, length, call[2][1]
    return [Value(shape, dtype), Value((batch,), TensorProto.INT32), Value(shape, dtype)]


def _require_mask(call: OnnxCall, position: int, batch: Any, length: Any, total: Any) -> None:
    if not call.has(position):
        return
    if len(mask := call[position]) == 2 and call.kind != "MultiHeadAttention":
        is_single = (mask[1] == 1) & ((mask[0] == batch) | (mask[0] == 1))
        call.require(
            mask[0] == batch
            if call.knows(mask[1] == total)
            else is_single | ((mask[0] == batch) & (mask[1] == total))
        )
    elif len(mask) in (2, 3):
        call.require_same(mask, (batch, total) if len(mask) == 2 else (batch, length, total))
    elif not (len(mask) == 1 and call.knows(mask[0] == batch)):
        call.scope.doubt("its mask has one of several meanings, and was not checked")


def _require_bias(call: OnnxCall, batch: Any, heads: Any, length: Any, total: Any) -> None:
    if call.has(5):
        call.require_fit(call.rank(5, 4)[:2], (batch, heads))
        call.require_same(call[5][2:], (length, total))


@_contributed("Attention QAttention")
def _attention_with_weights(call: OnnxCall) -> list[Value]:
    (batch, length, width), (rows, columns) = call.rank(0, 3), call.rank(1, 2)
    call.require(width == rows)
    hidden, heads = call.get("qkv_hidden_sizes", [columns // 3])[-1], call.attribute("num_heads")
    mask, past = (3, 4) if call.kind == "Attention" else (5, 8)
    total = call[past][3] if call.has(past) else 0
    if call.has(past):
        call.require_same(call[past], (2, batch, heads, total, hidden // heads))
    if call.get("past_present_share_buffer"):
        call.scope.doubt("the used part of its cache is data, so its mask was not checked")
    else:
        _require_mask(call, mask, batch, length, total := total + length)
        if call.kind == "Attention":
            _require_bias(call, batch, heads, length, total)
    dtype = call.value(0 if call.kind == "Attention" else 2).dtype
    present = 2, batch, heads, total, hidden // heads
    return [Value((batch, length, hidden), dtype), Value(present, dtype)]


@_contributed("MultiHeadAttention")
def _multi_head_attention(call: OnnxCall) -> list[Shape]:
    query, heads = call[0], call.attribute("num_heads")
    if 5 in (len(query), call.has(1) and len(call[1])):
        call.scope.doubt("its inputs are packed, and were not checked")
    if len(query) == 5:  # it has the keys and values too
        return [(*query[:2], query[2] * query[4])]
    batch, _, length, width = by_head(call, query, heads)
    if len(call[1]) == 5:
        return [query]
    key, value = by_head(call, call[1], heads), by_head(call, call[2], heads)
    call.require_same((key[0], key[3], *key[:3]), (batch, width, *value[:3]))
    total = key[2] + (call[6][2] if call.has(6) else 0)
    if call.has(6):
        past = call.rank(6, 4)[2]
        call.require_same(
            (*call[6], *call[7]), (*with_size(key, 2, past), *with_size(value, 2, past))
        )
    if call.has(8):  # the cache is one buffer
        call.scope.doubt("the used part of its cache is data, so its mask was not checked")
        return [(batch, length, heads * value[3]), call[6], call[7]]
    _require_mask(call, 4, batch, length, total)
    _require_bias(call, batch, heads, length, total)
    cache = [with_size(key, 2, total), with_size(value, 2, total)]
    return [(batch, length, heads * value[3]), *cache, (batch, heads, length, total)]


@_contributed("GroupQueryAttention")
def _grouped_attention(call: OnnxCall) -> list[Shape]:
    (batch, length, width), heads = call.rank(0, 3), call.attribute("num_heads")
    groups = call.attribute("kv_num_heads")
    each = width // (heads if call.has(1) else heads + 2 * groups)
    for position in filter(call.has, (1, 2)):
        call.require_same(call[position], (batch, length, groups * each))
    if not call.has(6):
        raise CannotTell("the total length is missing")
    (total,) = call.numbers(6)
    call.require(prod(call[5]) == batch)
    call.require(total >= length)
    past = call[3][2] if call.has(3) else 0
    call.require((total == past + length) | (total <= past))
    call.require((batch == 1) | (length == 1) | (length == total))  # no later prompt in a batch
    if call.has(7):
        call.require(total <= call[7][0])
    if call.has(9) or call.has(10):
        call.scope.doubt("its positions and its bias were not checked")
    if call.has(3):  # it may be a buffer that has room for the new items
        call.require_same((*call[3], *call[4]), (batch, groups, past, each) * 2)
        total = ss.sym_max(total, past)
    return [(batch, length, heads * each), *[(batch, groups, total, each)] * 2]


@_contributed("MatMulNBits MatMulBnb4")
def _with_packed_weights(call: OnnxCall) -> Shape:
    return product(call, call[0], (call.attribute("K"), call.attribute("N")))


@_contributed("DynamicQuantizeMatMul MatMulIntegerToFloat")
def _quantized_product(call: OnnxCall) -> Value:
    return Value(product(call, call[0], call[1]), call.value(2).dtype)


@_contributed("FusedMatMul")
def _fused_product(call: OnnxCall) -> Shape:
    def turned(shape: Shape, name: str) -> Shape:
        if call.get(f"transBatch{name}"):
            shape = (*shape[1:-1], shape[0], shape[-1])
        return (*shape[:-2], *shape[:-3:-1]) if call.get(f"trans{name}") else shape

    return product(call, turned(call[0], "A"), turned(call[1], "B"))


@_contributed("FusedConv")
def _fused_convolution(call: OnnxCall) -> Shape:
    shape = convolved(call, call[1], 2)
    if call.has(3):
        call.require_same(call[3], shape)
    return shape


def _as_standard(kind: str, positions: Any, like: int, call: OnnxCall) -> Any:
    """The rule of a standard operator, on the inputs at `positions`. `like` gives the type."""
    if call.get("channels_last"):
        raise CannotTell("it has its channels last")
    chosen = (
        call.inputs[positions]
        if isinstance(positions, slice)
        else [call.value(at) if call.has(at) else None for at in positions]
    )
    # Their elements are scaled, so nothing follows from them.
    inputs = [x and Value(x.shape, x.dtype, on_data=True) for x in chosen]
    found = RULES["", kind](OnnxCall(call.scope, kind, inputs, call.attributes, 1, 21))
    first = found[0] if type(found) is list else found
    dtype = call.value(like).dtype if call.has(like) else TensorProto.FLOAT
    return Value(first.shape if isinstance(first, Value) else first, dtype)


for _name, _standard in {
    "FusedGemm": ("Gemm", (0, 1, 2), 0),
    "QGemm": ("Gemm", (0, 3, 6), 8),
    "QLinearAdd QLinearMul": ("Add", (0, 3), 0),
    "QLinearWhere": ("Where", (0, 1, 4), 1),
    "QLinearConcat": ("Concat", slice(2, None, 3), 1),
    "QLinearAveragePool": ("AveragePool", (0,), 0),
    "QLinearGlobalAveragePool": ("GlobalAveragePool", (0,), 0),
    "QLinearLeakyRelu QLinearSigmoid QLinearSoftmax": ("Relu", (0,), 0),
    "QuantizeLinear": ("QuantizeLinear", (0, 1), 2),
    "DequantizeLinear": ("DequantizeLinear", (0, 1), 1),
}.items():
    _contributed(_name)(partial(_as_standard, *_standard))


@_contributed("DynamicQuantizeLSTM")
def _quantized_recurrence(call: OnnxCall) -> Any:
    """Its two weights are transposed."""
    weights = [Value((ways, gates, width)) for ways, width, gates in (call[1], call[2])]
    inputs = [call.value(0), *weights, *call.inputs[3:8]]
    return RULES["", "LSTM"](
        OnnxCall(call.scope, "LSTM", inputs, call.attributes, call.outputs, 21)
    )


@_contributed("GatherBlockQuantized")
def _quantized_lookup(call: OnnxCall) -> Value:
    shape, axis = call[0], call.axis(call.get("gather_axis", 0), len(call[0]))
    if call.value(0).dtype == TensorProto.UINT8:  # several values share a byte
        shape = (*shape[:-1], shape[-1] * 8 // call.get("bits", 4))
    require_between(call, 1, -shape[axis], shape[axis] - 1)
    return Value(with_size(shape, axis, *call[1]), call.value(2).dtype)
