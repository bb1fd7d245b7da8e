"""The expressions of a case as small trees, and their values in any system's types."""

import ast
import operator
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any, NamedTuple

Case = dict[str, Any]
Answer = bool | None


class Term(NamedTuple):
    """A binary operation. An operand is a term, an int or the name of a symbol."""

    op: str
    left: Any
    right: Any


_NAMES = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.FloorDiv: "floordiv", ast.Mod: "mod"},
    **{ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"},
    **{ast.And: "and_", ast.Or: "or_"},
}
_PYTHON = {name: getattr(operator, name) for name in _NAMES.values()} | {"min": min, "max": max}
_OPPOSITES = {"eq": "ne", "lt": "ge", "le": "gt", "and_": "or_"}
_OPPOSITES |= {b: a for a, b in _OPPOSITES.items()}
JUNCTIONS = ("and_", "or_")


def read(text: str) -> Any:
    return _term(ast.parse(text, mode="eval").body)


def _term(tree: ast.expr) -> Any:
    match tree:
        case ast.Name():
            return tree.id
        case ast.Constant():
            return tree.value
        case ast.UnaryOp(op=ast.Not()):
            return negation(_term(tree.operand))
        case ast.UnaryOp(op=ast.USub()):
            return _chain("mul", [_term(tree.operand), -1])
        case ast.BinOp(op=ast.Pow(), right=ast.Constant(value=exponent)):
            return _chain("mul", [_term(tree.left)] * exponent or [1])
        case ast.BinOp():
            return _chain(_NAMES[type(tree.op)], [_term(tree.left), _term(tree.right)])
        case ast.BoolOp():
            return _chain(_NAMES[type(tree.op)], [*map(_term, tree.values)])
        case ast.Call(func=ast.Name(id="min" | "max" as name)):
            return _chain(name, [*map(_term, tree.args)])
        case ast.Compare():
            sides = [*map(_term, [tree.left, *tree.comparators])]
            links = [Term(_NAMES[type(op)], *sides[i : i + 2]) for i, op in enumerate(tree.ops)]
            return _chain("and_", links)
    raise ValueError(f"cannot read {ast.unparse(tree)}")


def _chain(op: str, operands: list[Any]) -> Any:
    if all(isinstance(operand, int) for operand in operands):
        return reduce(_PYTHON[op], operands)
    return reduce(lambda left, right: Term(op, left, right), operands)


def negation(claim: Term) -> Term:
    op, left, right = claim
    if op in JUNCTIONS:
        left, right = negation(left), negation(right)
    return Term(_OPPOSITES[op], left, right)


def assumptions(case: Case) -> list[Term]:
    """The assumptions, with each `and` taken apart."""

    def parts(claim: Term) -> list[Term]:
        return parts(claim.left) + parts(claim.right) if claim.op == "and_" else [claim]

    return [part for text in case["assume"] for part in parts(read(text))]


def bounds(name: str, ends: list[int | None]) -> list[Term]:
    return [
        Term(op, name, end) for op, end in zip(("ge", "le"), ends, strict=True) if end is not None
    ]


def names_in(term: Any) -> set[str]:
    if isinstance(term, Term):
        return names_in(term.left) | names_in(term.right)
    return {term} if isinstance(term, str) else set()


def at_least(claim: Term) -> tuple[Any, Any]:
    """`(a, b)` such that an inequality says `a >= b`."""
    op, left, right = claim
    larger, smaller = (left, right) if op in ("ge", "gt") else (right, left)
    return larger, _chain("add", [smaller, 1]) if op in ("gt", "lt") else smaller


def value(term: Any, symbols: Mapping[str, Any], ops: Mapping[str, Callable[..., Any]]) -> Any:
    """Python's operators serve for whatever is not in `ops`, and for plain ints."""
    if not isinstance(term, Term):
        return symbols[term] if isinstance(term, str) else term
    left, right = value(term.left, symbols, ops), value(term.right, symbols, ops)
    plain = isinstance(left, int) and isinstance(right, int)
    return (_PYTHON[term.op] if plain else ops.get(term.op, _PYTHON[term.op]))(left, right)


def proved_by_parts(claim: Term, proves: Callable[[Term], bool]) -> bool:
    """Tries the whole claim, then its simpler parts, as a user of a weak prover would."""
    if proves(claim):
        return True
    op, left, right = claim
    if op in JUNCTIONS:
        parts = [left, right]
    elif op in ("eq", "ne"):
        parts = [Term(side, left, right) for side in (("le", "ge") if op == "eq" else ("lt", "gt"))]
    else:
        return False
    return (all if op in ("and_", "eq") else any)(proved_by_parts(part, proves) for part in parts)


def verdict(case: Case, proves: Callable[[Term], bool]) -> Answer:
    claim = read(case["query"])
    if proved_by_parts(claim, proves):
        return True
    return False if proved_by_parts(negation(claim), proves) else None
