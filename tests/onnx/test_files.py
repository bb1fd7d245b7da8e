"""Small ONNX models against onnxruntime at every small size, and files that are not in order."""

import subprocess
import sys
from bisect import bisect_left
from itertools import product

import numpy as np
import onnx
import pytest

import symshape as ss
from symshape.cli.program import main
from tests.onnx import node_cases
from tests.onnx.oracle import assert_agrees, skip_on_an_older_runtime
from tests.onnx.small_models import CUT, FUNCTION, HEIGHT, IMAGE, MODELS, RANGE, parsed


@pytest.mark.parametrize("name", MODELS)
def test_formulas_and_accepted_sizes_agree_with_onnxruntime(name):
    skip_on_an_older_runtime(name)
    model = parsed(MODELS[name], more=FUNCTION)
    graph = ss.from_onnx(model)
    assert graph.exact and None not in graph.shapes.values()
    assert assert_agrees(
        model, graph, [{"h": h, "w": w} for h, w in product(range(1, 9), repeat=2)]
    )


@pytest.mark.parametrize(
    "body",
    [
        RANGE + "at = CumSum(r, z) y = Gather(x, at)",
        HEIGHT + "d = Sub(hs, ws) f = Cast<to = 1>(d) k = Constant<value_float = 0.7>() "
        "p = Mul(f, k) n = Cast<to = 7>(p) y = Slice(x, zero, n)",
        RANGE + "at = Sub(r, r) y = Gather<axis = 1>(x, at)",
        RANGE + "at = Slice(r, one, two) y = Gather<axis = 1>(x, at)",
        HEIGHT
        + "c = Constant<value_ints = [9223372036854775807]>() e = Add(hs, c) y = Slice(x, zero, e)",
        IMAGE + "s = Constant<value_floats = [1., 2., 1., 1.]>() "
        'y = Resize<mode = "cubic">(image, "", s)',
        "m = Neg(one) end = Constant<value_ints = [2147483647]>() y = Slice(x, m, end, one, m)",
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


@pytest.mark.parametrize(("end", "is_exact"), [(2**31 - 1, False), (2**63 - 1, True)])
def test_a_slice_to_the_largest_integer_is_whole_only_as_far_as_that_reaches(end, is_exact):
    ends = f"s = Constant<value_ints = [1]>() e = Constant<value_ints = [{end}]>()"
    graph = ss.from_onnx(parsed(f"{ends} y = Slice(x, s, e, s)"))
    assert str(graph.shapes["y"]) == "(h, w - 1)" and graph.explain({"h": 1, "w": 2**31 - 1}).exact
    assert graph.explain({"h": 1, "w": 2**31}).exact is is_exact


@pytest.mark.parametrize("scale", [0.7, 0.29, 1.1, 1.5])
def test_resize_scales_in_32_bits(scale):
    model = parsed(f's = Constant<value_floats = [1.0, {scale}]>() y = Resize(x, "", s)')
    assert assert_agrees(model, ss.from_onnx(model), [{"h": 1, "w": w} for w in range(4, 400)])


@pytest.mark.parametrize("scale", [0.6, 0.7, 0.29, 0.9, 1 / 3, 1.1, 1.5, 2.0, 3.0, 1 / 7, 2.6])
def test_a_formula_in_floats_is_right_up_to_the_limit_that_it_states(scale):
    model = parsed(f's = Constant<value_floats = [1.0, {scale}]>() y = Resize(x, "", s)')
    graph = ss.from_onnx(model)
    assert "holds while" in str(graph.explain())

    limit = bisect_left(
        range(2**25), True, 1, key=lambda w: not graph.explain({"h": 1, "w": w}).exact
    )
    assert 2**18 < limit < 2**25
    for width in (*range(limit - 300, limit), *range(1, limit, 10_007)):
        expected = int(np.float32(width) * np.float32(scale))
        assert ss.evaluate(graph.shapes["y"][1], {"w": width}) == expected
    assert not ss.from_onnx(model, assume="w <= 4096").notes


def test_a_simple_scale_prints_as_a_fraction():
    model = parsed('s = Constant<value_floats = [0.6, 0.7]>() y = Resize(x, "", s)')
    assert str(ss.from_onnx(model).shapes["y"]) == "(3*h // 5, 7*w // 10)"


def test_a_size_that_is_only_data_in_floats_has_no_limit():
    assert not ss.from_onnx(parsed(HEIGHT + "f = Cast<to = 1>(h) y = Div(x, f)")).notes


@pytest.mark.parametrize(
    "body",
    ["t = Transpose(x) y = PRelu(x, t)", CUT + "t = Transpose(x) y = Concat<axis = 0>(t, cut)"],
)
def test_a_note_says_where_onnxruntime_is_laxer(body):
    assert "onnxruntime" in str(ss.from_onnx(parsed(body)).notes)


def test_a_size_that_grows_in_a_loop():
    body = "{ go = Identity(on) next = Concat<axis = 0>(s, x) }"
    loop = f'y = Loop(h, "", x) <body = b (int64 at, bool on, float[?, ?] s) => (go, next) {body}>'
    graph = ss.from_onnx(model := parsed(HEIGHT + loop))
    assert str(graph.shapes["y"]) == "(h**2 + h, w)" and not graph.exact
    assert assert_agrees(model, graph, [{"h": 3, "w": 2}])


@pytest.mark.long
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


def test_a_node_that_leaves_out_results():
    model = parsed('"", at = TopK(x, one) y = Cast<to = 1>(at)')
    model.graph.node.add(op_type="Relu", input=["x"])
    graph = ss.from_onnx(model)
    assert str(graph.shapes["y"]) == "(h, 1)" and "TopK" in str(graph.explain())
