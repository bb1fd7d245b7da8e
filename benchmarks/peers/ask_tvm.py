"""TVM's `Analyzer` with all its extensions, short of the z3 that its wheel has built in."""

import operator
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import tvm
import tvm_ffi
from tvm import sym, tirx

from benchmarks.peers.language import (
    Answer,
    Case,
    Term,
    assumptions,
    at_least,
    bounds,
    names_in,
    value,
    verdict,
)

ALL_EXTENSIONS = 0b1111


def _typed(x: Any) -> Any:
    return tirx.const(x, "bool" if isinstance(x, bool) else "int64") if isinstance(x, int) else x


def _on_typed(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a, b: function(_typed(a), _typed(b))


OPS = {
    **{op: getattr(operator, op) for op in ("add", "sub", "mul", "floordiv", "mod")},
    **{op: getattr(tirx, op.upper()) for op in ("eq", "ne", "lt", "le", "gt", "ge")},
    **{"and_": tirx.And, "or_": tirx.Or, "min": tirx.min, "max": tirx.max},
}
OPS = {op: _on_typed(function) for op, function in OPS.items()}


def answer(case: Case) -> Answer:
    analyzer = sym.Analyzer()
    analyzer.enabled_extensions = ALL_EXTENSIONS
    symbols = {name: tirx.Var(name, "int64") for name in case["symbols"]}

    def build(term: Any) -> Any:
        return _typed(value(term, symbols, OPS))

    def proves(claim: Term) -> bool:
        if analyzer.can_prove(build(claim), sym.ProofStrength.DEFAULT):
            return True
        if claim.op == "eq":
            return bool(analyzer.can_prove_equal(build(claim.left), build(claim.right)))
        if claim.op not in ("lt", "le", "gt", "ge"):
            return False
        # What the strength SYMBOLIC_BOUND does before it turns to z3.
        least = analyzer.int_set(analyzer.simplify(build(Term("sub", *at_least(claim))))).min_value
        if isinstance(least, tirx.Var) and least.name.endswith("_inf"):
            return False
        return bool(analyzer.const_int_bound(analyzer.simplify(least)).min_value >= 0)

    facts, ranges, defined = assumptions(case), [], set()
    for op, left, right in facts:  # TVM does far more with a definition than with an equality
        if op == "eq" and isinstance(left, str) and left not in defined | names_in(right):
            symbols[left] = build(right)
            defined.add(left)
    for name, (low, high) in case["symbols"].items():
        if name in defined or low is None or high is None:
            ranges += bounds(name, [low, high])
        else:
            analyzer.bind(symbols[name], tvm.ir.Range(_typed(low), _typed(high + 1)))
    with ExitStack() as scopes:
        for fact in map(build, ranges + facts):
            simplified = analyzer.simplify(fact)  # the form that TVM's own passes would enter
            scopes.enter_context(analyzer.constraint_scope(fact))
            if not tvm_ffi.structural_equal(fact, simplified):
                scopes.enter_context(analyzer.constraint_scope(simplified))
        return verdict(case, proves)
