"""What front ends use: labels, inspection, fresh symbols, branches and further shape rules."""

import operator
from functools import reduce
from itertools import product

import numpy as np
import pytest

import symshape as ss

OPERATORS = {
    **{"+": operator.add, "*": operator.mul, "//": operator.floordiv, "%": operator.mod},
    **{"min": min, "max": max, "and": operator.and_, "or": operator.or_},
    **{">=": operator.ge, "==": operator.eq, "!=": operator.ne},
}


def walked(x, values):
    if not hasattr(x, "structure"):
        return x
    kind, operands = x.structure
    if kind in ("symbol", "constant"):
        return values.get(operands[0], operands[0])
    parts = [walked(operand, values) for operand in operands]
    return parts[2 - parts[0]] if kind == "select" else reduce(OPERATORS[kind], parts)


@pytest.mark.parametrize(
    "text", ["3*a*b - a % 4 + 1", "max(a // 3, b) % 5", "a if a > b or b == 2 else 7", "a != 2*b"]
)
def test_structure_and_substitution_agree_with_python(text):
    env = ss.ShapeEnv()
    a, b = env.symbol("a"), env.symbol("b")
    x = env.parse(text)
    assert x.symbols == ("a", "b") and {x.key: 1}[env.parse(text).key]
    for p, q in product(range(6), repeat=2):
        assert walked(x, {"a": p, "b": q}) == eval(text, {"a": p, "b": q})
        moved = x.substitute({"a": b + 1, "b": a})
        assert ss.evaluate(moved, {"a": p, "b": q}) == eval(text, {"a": q + 1, "b": p})


def test_a_label_and_a_path_name_reach_reports_and_files():
    env = ss.ShapeEnv()
    n = env.symbol("input:0", 8)
    env.assume(n <= 99)
    with env.label("layer 3", operation="Fold"):
        env.check(n % 4 == 0)
    with env.label("net.dsl", 12):
        env.check(n >= 8)
    env.describe("net", inputs={"x": (n,)}, results={"y": (n // 4,)}, notes=["a note"])
    for known in (env, ss.ShapeEnv.from_json(env.to_json())):
        assert [str(guard.location) for guard in known.guards] == ["layer 3", "net.dsl:12"]
        assert "9 % 4 == 0" in str(known.explain({"input:0": 9}))
        assert known.compile_guards()({"input:0": 12})
    assert all(text in str(env.explain()) for text in ("a note", "`input:0` // 4", "layer 3"))
    assert [env.parse(str(a.condition)).key for a in env.assumptions] == [(n <= 99).key]


def test_fresh_symbols_refuse_no_size_and_an_example_comes_later():
    env = ss.ShapeEnv()
    n = env.symbol("n")
    kept = env.fresh(max=n - 4)
    with env.assuming(n > 10, conditional=True):
        env.check(n % 2 == 0)
    assert env.decide(kept <= n) and not env.guards
    with pytest.raises(ss.ContradictionError, match="no example"):
        env.give_example({"n": 11})
    env.give_example({"n": 12})
    assert len(env.guards) == 1 and kept.hint is None
    for known in (env, ss.ShapeEnv.from_json(env.to_json())):
        assert [k for k in range(15) if not known.accepts({"n": k})] == [11, 13]


RULES = {
    "broadcast": (lambda s: ss.shapes.broadcast(s, s[::-1], exact=True), lambda x: x + x.T),
    "pad": (lambda s: ss.shapes.pad(s, [(1, 2)]), lambda x: np.pad(x, [(0, 0), (1, 2)])),
    "split": (lambda s: ss.shapes.split(s, 2, 1)[1], lambda x: np.split(x, 2, 1)[1]),
    "squeeze": (lambda s: ss.shapes.squeeze(s, [0]), lambda x: x.squeeze(0)),
    "permute": (lambda s: ss.shapes.permute(s, [1, 0]), np.transpose),
    "same": (lambda s: ss.shapes.pooling(s, [3], 2, "same"), lambda x: x[:, ::2]),
    "uneven": (
        lambda s: ss.shapes.pooling(s, [4], 1, [(0, 1)]),
        lambda x: np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (0, 1)]), 4, 1)[
            ..., 0
        ],
    ),
}


@pytest.mark.parametrize("name", RULES)
def test_rules_without_hints_accept_just_what_numpy_does(name):
    rule, operation = RULES[name]
    env = ss.ShapeEnv()
    shape = rule((env.symbol("h"), env.symbol("w")))
    for h, w in product(range(6), repeat=2):
        try:
            expected = operation(np.zeros((h, w))).shape
        except ValueError:
            expected = None
        assert env.accepts(point := {"h": h, "w": w}) == (expected is not None)
        assert expected in (None, tuple(ss.evaluate(size, point) for size in shape))
