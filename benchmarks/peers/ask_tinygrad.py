"""tinygrad's symbolic rewrites. Its bounds are finite, so an open end becomes that of an int32."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

from tinygrad.uop.ops import UOp, graph_rewrite
from tinygrad.uop.symbolic import sym, uop_given_valid

from benchmarks.peers.language import JUNCTIONS, Answer, Case, Term, assumptions, value, verdict

OPEN_END = 2**31 - 1


def _uop(x: Any) -> UOp:
    return UOp.const(x) if isinstance(x, int) else x


def _method(name: str) -> Callable[..., UOp]:
    return lambda a, b: getattr(_uop(a), name)(_uop(b))


OPS = {"min": _method("minimum"), "max": _method("maximum")}
OPS |= {"eq": _method("eq"), "ne": _method("ne")}


def answer(case: Case) -> Answer:
    symbols = {}
    for name, (low, high) in case["symbols"].items():
        ends = -OPEN_END if low is None else low, OPEN_END if high is None else high
        symbols[name] = UOp.variable(name, *ends, param=True)

    def simplified(term: Any) -> UOp:
        return graph_rewrite(_uop(value(term, symbols, OPS)), sym)

    clauses = [simplified(clause) for fact in assumptions(case) for clause in _clauses(fact)]
    valid = reduce(operator.and_, clauses) if clauses else None

    def holds(claim: Term) -> bool:
        result = simplified(claim)
        if valid is not None and result.vmin != result.vmax:
            result = graph_rewrite(uop_given_valid(valid, result), sym)
        return bool(result.vmin)

    def proves(claim: Term) -> bool:
        op, left, right = claim
        if op in JUNCTIONS:
            return holds(claim)
        if op in ("eq", "le", "ge") and simplified(left) is simplified(right):
            return True
        return holds(claim) or holds(Term(op, Term("sub", left, right), 0))

    return verdict(case, proves)


def _clauses(fact: Term) -> list[Term]:
    """The fact as `x < constant` and `x >= constant`, the only forms that tinygrad learns from."""
    op, left, right = fact
    if op in ("ne", "or_"):
        return []
    if not isinstance(right, int):
        left, right = Term("sub", left, right), 0
    below = [Term("lt", left, right + (op != "lt"))] if op in ("eq", "lt", "le") else []
    above = [Term("ge", left, right + (op == "gt"))] if op in ("eq", "gt", "ge") else []
    return below + above
