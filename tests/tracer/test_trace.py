"""The arguments, results and guards of `ss.trace`."""

import inspect
import math
from collections import namedtuple
from dataclasses import dataclass

import pytest
import torch
from torch.fx.experimental import symbolic_shapes

import symshape as ss
from tests.tracer.oracle import assert_matches, guards

R = torch.randn
Pair = namedtuple("Pair", "left right")


@dataclass
class Batch:
    ids: torch.Tensor
    scale: float


def test_a_branch_is_guarded_with_its_line():
    def halve(x):
        return x[::2] if x.shape[0] % 2 == 0 else x

    trace = ss.trace(halve, (R(6),), shapes=("n",))
    (guard,) = trace.env.guards
    assert guard.location == (__file__, inspect.getsourcelines(halve)[1] + 1)
    assert str(trace.output_shapes) == "(n // 2,)"
    assert isinstance(trace.graph, torch.fx.GraphModule)
    assert_matches(trace.graph, halve, R(10))
    with pytest.raises(ss.GuardError, match=r"n % 2 == 0 .* n=7"):
        trace(R(7))


def test_nested_and_keyword_arguments():
    def model(pair, batch, *, extra):
        total = pair.left + pair.right[0] * batch.scale
        return {"sum": total, "more": [Batch(batch.ids + extra["bias"], 1.0), total.shape[0]]}

    def arguments(n, m):
        return (Pair(R(n), [R(n)]), Batch(R(m, 2), 0.5)), {"extra": {"bias": R(2)}}

    trace = ss.trace(model, *arguments(3, 4), shapes=(("n", ["n"]), {"ids": "m, _"}))
    assert str(trace.output_shapes["more"][0].ids) == "(m, 2)"
    args, kwargs = arguments(7, 1)
    result, expected = trace(*args, **kwargs), model(*args, **kwargs)
    assert type(result) is dict
    assert result["more"][1] == 7
    assert torch.equal(result["sum"], expected["sum"])
    assert torch.equal(result["more"][0].ids, expected["more"][0].ids)
    assert trace.accepts(pair=args[0], batch=args[1], **kwargs)
    assert not trace.accepts(args[0], Batch(R(4, 2), 0.25), **kwargs)
    assert not trace.accepts(tuple(args[0]), args[1], **kwargs)


def test_every_dimension_is_symbolic_by_default():
    trace = ss.trace(lambda x, y: x @ y, (R(2, 3), R(3, 3)))
    assert str(trace.output_shapes) == "(x_0, y_1)"
    assert trace.accepts(R(1, 7), R(7, 2))
    assert not trace.accepts(R(1, 7), R(6, 2))


def test_spec_formulas_and_assumptions():
    def model(a, b):
        return b[::2] + a

    trace = ss.trace(model, (R(5), R(9)), shapes=("n", "2*n - 1"), assume=["n <= 8"])
    assert guards(trace) == []
    assert_matches(trace, model, R(8), R(15))
    assert not trace.accepts(R(9), R(17))
    assert not trace.accepts(R(5), R(10))


def test_a_symbol_that_only_a_formula_gives():
    def model(x):
        return x.new_ones((x.shape[0] + 1) // 2)

    assert_matches(ss.trace(model, (R(9),), shapes="2*n - 1"), model, R(21))


def test_an_int_argument_can_be_symbolic():
    def model(x, count):
        return x.repeat(count)

    assert_matches(ss.trace(model, (R(2), 3), shapes=("n", "k")), model, R(4), 5)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ((R(3).double(), 1), "dtype"),
        ((R(3, 1), 1), "dimension"),
        ((R(3), 2), "is 2, not 1"),
        ((R(3), True), "is True, not 1"),
        ((R(3, device="meta"), 1), "is on meta"),
        (([1.0], 1), "is a list"),
        ((R(3),), "takes the arguments"),
        ((R(0), 1), "outside its bounds"),
    ],
)
def test_other_kinds_of_input_are_refused(other, message):
    trace = ss.trace(lambda x, k: x + k, (R(3), 1))
    assert not trace.accepts(*other)
    with pytest.raises(ss.GuardError, match=message):
        trace(*other)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shapes": ("b, s", "b, s")}, r"dimension 1 of argument 1 \(mask\) is 5"),
        ({"shapes": ("b, 7", None)}, r"dimension 1 of argument 0 \(ids\) is 4"),
        ({"shapes": ("b", None)}, r"argument 0 \(ids\) has 2 dimension"),
        ({"shapes": ("b, 2*k + 1", None)}, "no single whole k"),
        ({"shapes": ("b, s",)}, "1 entries, for 2"),
        ({"shapes": {"idz": "b, s"}}, "idz"),
        ({"shapes": ("b, s", None), "assume": ["s > 10"]}, "false for the example"),
        ({"shapes": ("b, s", None), "assume": ["q > 1"]}, "'q'"),
        ({"shapes": ("b, __import__('os')", None)}, "ids"),
    ],
)
def test_bad_specs_name_the_cause(options, message):
    with pytest.raises(ss.SymshapeError, match=message):
        ss.trace(lambda ids, mask: ids, (R(3, 4), R(3, 5)), **options)


def test_names_stay_out_of_the_generated_code():
    key = '"]); raise SystemExit #'
    model = torch.nn.Module()
    model.register_parameter(key, torch.nn.Parameter(R(1)))
    model.forward = lambda **named: named[key][key] * getattr(model, key) + named["torch"]
    arguments = {key: {key: R(3)}, "torch": R(1)}
    assert_matches(ss.trace(model, kwargs=arguments), model, **arguments)


def test_python_arithmetic_on_sizes():
    def model(x):
        n = x.shape[0]
        sizes = (math.ceil(n / 3), (-n) % 4, abs(3 - n), round(n / 2), n**2, torch.sym_max(n, 5))
        return (*map(x.new_ones, sizes), x * torch.sym_sqrt(n), x[: torch.sym_ite(n > 4, 1, 2)])

    trace = ss.trace(model, (R(7),), shapes="n")
    for n in range(1, 12):
        assert_matches(trace, model, R(n))


def test_torch_helpers_ask_our_prover():
    answers = []

    def model(x):
        n, u = x.shape[0], x.nonzero().shape[0]
        answers.append(symbolic_shapes.statically_known_true((n + 7) // 8 * 8 >= n))
        answers.append(symbolic_shapes.statically_known_true(n > 2))
        answers.extend(symbolic_shapes.has_free_unbacked_symbols(size) for size in (u, n))
        answers.extend(
            [symbolic_shapes.guard_or_true(u > 1), symbolic_shapes.guard_or_false(u > 1)]
        )

    assert guards(ss.trace(model, (R(5),))) == []
    assert answers == [True, False, True, False, True, False]


def test_int_fixes_the_size():
    assert guards(ss.trace(lambda x: x * int(x.shape[0]), (R(5),), shapes="n")) == ["n == 5"]


@pytest.mark.parametrize(
    "risky", [lambda x: x.view(2, -1), lambda x: x * (1 // (x.shape[0] - 5)), lambda x: x[5]]
)
def test_a_caught_error_is_a_branch(risky):
    def model(x):
        try:
            return risky(x)
        except (RuntimeError, IndexError, ZeroDivisionError):
            return -x

    trace = ss.trace(model, (R(5),), shapes="n")
    assert_matches(trace, model, R(5))
    assert not trace.accepts(R(6))


def test_a_layout_that_is_read_is_guarded():
    def model(x):
        return x * x.stride(0) if x.is_contiguous() else -x

    trace = ss.trace(model, (R(3, 4),))
    assert_matches(trace, model, R(5, 6))
    assert not trace.accepts(R(4, 3).t())
    assert ss.trace(torch.neg, (R(3, 4),)).accepts(R(4, 3).t())


def test_the_environment_of_a_trace_is_frozen():
    trace = ss.trace(torch.neg, (R(5),), shapes="n")
    with pytest.raises(ss.FrozenError):
        bool(trace.output_shapes[0] > 2)
