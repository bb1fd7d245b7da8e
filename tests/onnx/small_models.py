"""Models of a few nodes, in ONNX's own syntax."""

import onnx


def parsed(body, inputs="float[h, w] x", more=""):
    header = '<ir_version: 9, opset_import: ["" : 18, "own" : 1, "com.microsoft" : 1]>'
    constants = "<int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64 i = {1}>"
    return onnx.parser.parse_model(f"{header} g ({inputs}) => (y) {constants} {{ {body} }} {more}")


HEIGHT = "shape = Shape(x) hs = Gather(shape, zero) ws = Gather(shape, one) h = Squeeze(hs) "
RANGE = HEIGHT + "z = Squeeze(zero) r = Range(z, h, i) "
IMAGE = "axes = Constant<value_ints = [0, 1]>() image = Unsqueeze(x, axes) "
CUT = HEIGHT + "cut = Slice(x, two, ws, one) "  # empty if w <= 2
MODELS = {
    "broadcast": "t = Transpose(x) y = Add(x, t)",
    "reshape": HEIGHT + "m = Neg(one) to = Concat<axis = 0>(two, m) y = Reshape(x, to)",
    "a zero copies": HEIGHT
    + "less = Sub(hs, one) to = Concat<axis = 0>(less, ws) y = Reshape(x, to)",
    "div truncates": HEIGHT
    + "c = Constant<value_ints = [4]>() d = Sub(hs, c) q = Div(d, two) y = Slice(x, q, ws, one)",
    "backward slice": HEIGHT
    + "m = Neg(one) from = Neg(hs) to = Neg(two) y = Slice(x, from, to, one, m)",
    "floats": HEIGHT
    + "f = Cast<to = 1>(ws) c = Constant<value_float = 3.0>() q = Div(f, c) up = Ceil(q) "
    "n = Cast<to = 7>(up) y = ConstantOfShape(n)",
    "a range indexes": RANGE + "y = Gather<axis = 1>(x, r)",
    "a multiple of a range": RANGE + "at = Mul(r, two) y = Gather<axis = 1>(x, at)",
    "a reversed range": RANGE + "at = Sub(h, r) y = Gather<axis = 1>(x, at)",
    "a negated range": RANGE + "at = Neg(r) y = Gather<axis = 1>(x, at)",
    "relative positions": RANGE
    + "c = Unsqueeze(r, one) at = Sub(c, r) y = Gather<axis = 1>(x, at)",
    "a diagonal": RANGE + "c = Unsqueeze(r, one) at = Concat<axis = 1>(c, c) y = GatherND(x, at)",
    "pairs of indices": "at = Constant<value = int64[2, 2] {0, 4, 2, 1}>() y = GatherND(x, at)",
    "resize to a half": HEIGHT + 'to = Div(shape, two) y = Resize(x, "", "", to)',
    "crop, reflect": 'p = Constant<value_ints = [0, -2, 0, 1]>() y = Pad<mode = "reflect">(x, p)',
    "pool": IMAGE + "y = MaxPool<kernel_shape = [7, 2], strides = [2, 2], ceil_mode = 1>(image)",
    "convolution": IMAGE + "k = Constant<value = float[1, 1, 3, 2] {1, 1, 1, 1, 1, 1}>() "
    'a = Conv<auto_pad = "SAME_UPPER", strides = [2, 2]>(image, k) '
    "b = Conv<pads = [1, 0, 0, 0]>(a, k) y = ConvTranspose<strides = [2, 3]>(b, k)",
    "split": "y, z = Split<num_outputs = 2>(x)",
    "reflect": 'p = Constant<value_ints = [0, 1, 0, 2]>() y = Pad<mode = "edge">(x, p)',
    "branch": HEIGHT + "big = Greater(hs, two) y = If(big) <"
    "then_branch = a () => (u) { t = Transpose(x) u = MatMul(x, x) }, "
    "else_branch = b () => (v) { v = Concat<axis = 0>(x, x) }>",
    "loop": HEIGHT
    + 'y, all = Loop(h, "", x) <body = b (int64 at, bool on, float[?, ?] s) => (go, next, row) '
    "{ go = Identity(on) next = Relu(s) row = Gather<axis = 1>(x, at) }>",
    "function": "y = own.Twice<along = 1>(x)",
    "contrib": "y = com.microsoft.FusedMatMul<transB = 1>(x, x)",
    "a running sum indexes": HEIGHT + "ones = Expand(one, hs) at = CumSum(ones, zero) "
    "y = Gather<axis = 1>(x, at)",
    "one hot": HEIGHT + "d = Sub(h, i) v = Concat<axis = 0>(zero, one) y = OneHot(two, d, v)",
    "global pool": CUT + "image = Unsqueeze(cut, zero) y = GlobalAveragePool(image)",
    "layer norm": CUT + "k = ReduceSum<keepdims = 0>(cut, zero) y = LayerNormalization(cut, k)",
    "scan": "y = Scan<num_scan_inputs = 1, scan_input_axes = [1], "
    "body = b (float[?] row) => (next) { next = Relu(row) }>(x)",
    "reversed sequences": HEIGHT + "three = Add(one, two) n = Expand(three, ws) "
    "y = ReverseSequence(x, n)",
    "same transposed": IMAGE + "k = Constant<value = float[1, 1, 3, 2] {1, 1, 1, 1, 1, 1}>() "
    'y = ConvTranspose<auto_pad = "SAME_LOWER", strides = [2, 2]>(image, k)',
    "data": "n = NonZero(x) y = Cast<to = 1>(n)",
}
FUNCTION = (
    '<domain: "own", opset_import: ["" : 18]> '
    "Twice <along> (a) => (b) { b = Concat<axis: int = @along>(a, a) }"
)
