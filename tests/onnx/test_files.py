"""Small ONNX models against onnxruntime at every small size, and files that are not in order."""

import subprocess
import sys
from itertools import product

import onnx
import pytest

import symshape as ss
from symshape.cli.program import main
from tests.onnx import node_cases
from tests.onnx.oracle import assert_agrees


def parsed(body, inputs="float[h, w] x", more=""):
    header = '<ir_version: 9, opset_import: ["" : 18, "own" : 1, "com.microsoft" : 1]>'
    constants = "<int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64 i = {1}>"
    return onnx.parser.parse_model(f"{header} g ({inputs}) => (y) {constants} {{ {body} }} {more}")


HEIGHT = "shape = Shape(x) hs = Gather(shape, zero) ws = Gather(shape, one) h = Squeeze(hs) "
RANGE = HEIGHT + "z = Squeeze(zero) r = Range(z, h, i) "
IMAGE = "axes = Constant<value_ints = [0, 1]>() image = Unsqueeze(x, axes) "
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
    "data": "n = NonZero(x) y = Cast<to = 1>(n)",
}
FUNCTION = (
    '<domain: "own", opset_import: ["" : 18]> '
    "Twice <along> (a) => (b) { b = Concat<axis: int = @along>(a, a) }"
)


@pytest.mark.parametrize("name", MODELS)
def test_formulas_and_accepted_sizes_agree_with_onnxruntime(name):
    model = parsed(MODELS[name], more=FUNCTION)
    graph = ss.from_onnx(model)
    assert graph.exact and not graph.notes and None not in graph.shapes.values()
    assert assert_agrees(
        model, graph, [{"h": h, "w": w} for h, w in product(range(1, 9), repeat=2)]
    )


@pytest.mark.parametrize(
    "body",
    [
        RANGE + "at = CumSum(r, z) y = Gather(x, at)",
        RANGE + "at = Sub(r, r) y = Gather<axis = 1>(x, at)",
        RANGE + "at = Slice(r, one, two) y = Gather<axis = 1>(x, at)",
        HEIGHT
        + "c = Constant<value_ints = [9223372036854775807]>() e = Add(hs, c) y = Slice(x, zero, e)",
        IMAGE
        + 'y = MaxPool<kernel_shape = [2, 2], dilations = [2, 2], auto_pad = "SAME_UPPER">(image)',
        HEIGHT + 'j, y = Loop(h, "", i) <body = b (int64 at, bool on, int64 k) => (go, next, row) '
        "{ go = Identity(on) next = Add(k, i) row = Gather(x, k) }>",
    ],
)
def test_what_was_not_worked_out_is_said_and_refuses_nothing(body):
    graph = ss.from_onnx(parsed(body))
    assert not graph.exact and graph.notes and not graph.env.guards


@pytest.mark.parametrize("name", [b"ws", b"Gather", b"height"])
def test_a_name_that_is_no_text_is_damage(name):
    content = parsed(MODELS["reshape"], "float[height, w] x").SerializeToString()
    with pytest.raises(ss.InputError, match="UTF-8"):
        ss.from_onnx(onnx.load_from_string(content.replace(name, b"\xd1" + name[1:])))


@pytest.mark.parametrize("scale", [0.7, 0.29, 1.1, 1.5])
def test_resize_scales_in_32_bits(scale):
    model = parsed(f's = Constant<value_floats = [1.0, {scale}]>() y = Resize(x, "", s)')
    assert assert_agrees(model, ss.from_onnx(model), [{"h": 1, "w": w} for w in range(4, 400)])


def test_a_size_that_grows_in_a_loop():
    body = "{ go = Identity(on) next = Concat<axis = 0>(s, x) }"
    loop = f'y = Loop(h, "", x) <body = b (int64 at, bool on, float[?, ?] s) => (go, next) {body}>'
    graph = ss.from_onnx(model := parsed(HEIGHT + loop))
    assert str(graph.shapes["y"]) == "(h**2 + h, w)" and not graph.exact
    assert assert_agrees(model, graph, [{"h": 3, "w": 2}])


def test_the_node_tests_of_the_onnx_package():
    operators = node_cases.survey()
    verdicts = [set(cases.values()) for cases in operators.values()]
    assert set().union(*verdicts) <= {"formulas", "bounds", "unknown"}
    assert sum("unknown" not in seen for seen in verdicts) >= 0.95 * len(operators)


def test_a_refused_size_names_the_node_and_the_nearest():
    graph = ss.from_onnx(parsed("[halves] y, z = Split(x)"), shapes="2*k + n, n", assume="n <= 9")
    verdict = graph.explain({"k": 1, "n": 3})
    assert "node halves" in verdict.reason and verdict.nearest["n"] in (2, 4)
    assert graph.env.guards[0].origin.operation == "Split"
    assert "node halves" in str(graph.explain()) and 4 in graph.env.accepted("n")


def test_an_unknown_operator_is_no_guess():
    graph = ss.from_onnx(parsed("a = own.Magic(x) y = Relu(a) z = Relu(x)"))
    assert (graph.shapes["y"], str(graph.shapes["z"]), graph.exact) == (None, "(h, w)", False)
    assert "no rule for own Magic" in str(graph.explain())


def test_declared_shapes_are_checked_and_replaced():
    model = parsed("a = Concat<axis = 0>(x, x) y = Relu(a)")
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", 1, ["h", 5]))
    graph = ss.from_onnx(model)
    assert graph.notes == ["The file declares y as ('h', 5), but it is (2*h, w)."]
    annotated = graph.annotated()
    onnx.checker.check_model(annotated)
    for value in (*annotated.graph.output, *annotated.graph.value_info):
        assert [dim.dim_param for dim in value.type.tensor_type.shape.dim] == ["2*h", "w"]
    assert not ss.from_onnx(annotated).notes and not model.graph.value_info


def test_any_names_stay_text():
    model = parsed("y, z = Split(x)")
    model.graph.node[0].name = "<script>:1"
    dims = model.graph.input[0].type.tensor_type.shape.dim
    dims[0].dim_param, dims[1].dim_param = "input:0", "<b> size"
    graph = ss.from_onnx(model)
    assert list(graph.env.symbols) == ["input:0", "b_size"]
    assert not graph.env.accepts({"input:0": 3, "b_size": 1})
    page = graph.explain()._repr_html_()
    assert "<script>" not in page and "&lt;script&gt;:1" in page


def test_external_weights_are_not_read(tmp_path):
    model = parsed("y = MatMul(x, k)")
    weight = onnx.helper.make_tensor("k", 1, [2, 3], bytes(24), raw=True)
    model.graph.initializer.append(weight)
    onnx.external_data_helper.set_external_data(model.graph.initializer[-1], "gone.data")
    model.graph.initializer[-1].ClearField("raw_data")
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    assert str(ss.from_onnx(tmp_path / "m.onnx").shapes["y"]) == "(h, 3)"


def test_damage_gets_an_error_of_ours(tmp_path):
    content, path = parsed(MODELS["branch"]).SerializeToString(), tmp_path / "m.onnx"
    for position in range(0, len(content), 3):
        for damaged in (content[:position], content[:position] + b"\x07" + content[position + 1 :]):
            path.write_bytes(damaged)
            try:
                str(ss.from_onnx(path).shapes)
            except (ss.InputError, ss.ShapeError):
                continue
            assert len(damaged) > len(content) - 40  # only the list of opsets may be cut unseen


def test_a_function_that_calls_itself_is_refused():
    function = FUNCTION.replace("Concat<axis: int = @along>(a, a)", "own.Twice(a)")
    with pytest.raises(ss.LimitError, match="nested"):
        ss.from_onnx(parsed("y = own.Twice(x)", more=function))


def test_the_command_line(tmp_path, capsys):
    onnx.save(parsed("y, z = Split(x)"), path := str(tmp_path / "m.onnx"))
    assert main(["check", path]) == 1 and "multiples of 2" in capsys.readouterr().out
    assert main(["check", path, "--assume", "h % 2 == 0"]) == 0
    assert main(["check", path, "--shape", "x=2*n, 3"]) == 0
    assert main(["explain", path, "--at", "h=5"]) == 1 and "node y, z" in capsys.readouterr().out
    without_torch = (
        f"import sys, symshape; sys.modules['torch'] = None; symshape.from_onnx({path!r})"
    )
    subprocess.run([sys.executable, "-c", without_torch], check=True)
