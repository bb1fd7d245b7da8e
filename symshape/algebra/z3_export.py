"""Nodes as z3 terms with the same values. Importing this module loads z3."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import z3

from symshape.algebra.calls import constant_value
from symshape.algebra.nodes import Expr, Node, Real, RealTest, Relation, Symbol, Term, fold
from symshape.algebra.printing import show
from symshape.errors import UnsupportedError

_OF_MANY = {
    "add": (z3.Z3_mk_add, z3.ArithRef),
    "mul": (z3.Z3_mk_mul, z3.ArithRef),
    "and": (z3.Z3_mk_and, z3.BoolRef),
    "or": (z3.Z3_mk_or, z3.BoolRef),
    "distinct": (z3.Z3_mk_distinct, z3.BoolRef),
}


def _combined(function: str, terms: Sequence[Any]) -> Any:
    """One or more terms under a function. z3's own operators take far longer, to check sorts."""
    (make, kind), context = _OF_MANY[function], terms[0].ctx
    operands = (z3.Ast * len(terms))(*[term.ast for term in terms])
    return kind(make(context.ref(), len(terms), operands), context)


class Translator:
    """A map from nodes to the terms of one z3 context, which shares work between them.

    z3's integers have no floats, bit operations or symbolic powers. Those are refused, unless
    `approximate` is set. Each then becomes an unknown function of its integer operands: whatever
    z3 proves is still true, but a model may not be.
    """

    def __init__(self, context: Any = None, *, approximate: bool = False) -> None:
        self._context, self._approximate = context, approximate
        self._terms: dict[Node, Any] = {}
        self._products: dict[tuple[tuple[Node, ...], int], Any] = {}

    def __call__(self, node: Node) -> Any:
        return fold(node, self._visit, self._terms, _integer_parts)

    def _visit(self, node: Node) -> Any:
        parts = [self._terms[child] for child in _integer_parts(node)]
        match node:
            case Symbol():
                return z3.Int(node.name, self._context)
            case Expr():
                return self._polynomial(node)
            case Relation(operator=operator):
                return self._relation(operator, parts[0])
            case Real() | RealTest():
                return self._unknown(node, parts)
        match node.function:
            case "":
                return z3.BoolVal(constant_value(node), self._context)
            case "and" | "or":
                return _combined(node.function, parts)
            case "//":
                # z3 keeps the remainder non-negative, which is the floor for a positive divisor.
                a, b = parts
                return a / b if constant_value(node.children[1]) else z3.If(b > 0, a / b, -a / -b)
            case "max" | "min":
                best = parts[0]
                for part in parts[1:]:
                    best = z3.If(
                        best >= part if node.function == "max" else best <= part, best, part
                    )
                return best
            case "select":
                return z3.If(*parts)
            case "group":
                return parts[0]
        return self._unknown(node, parts)

    @cached_property
    def _zero(self) -> Any:
        return z3.IntVal(0, self._context)

    def _relation(self, operator: str, term: Any) -> Any:
        if operator == "!=":
            return _combined("distinct", [term, self._zero])
        make = z3.Z3_mk_ge if operator == ">=" else z3.Z3_mk_eq
        return z3.BoolRef(make(term.ctx_ref(), term.ast, self._zero.ast), term.ctx)

    def _polynomial(self, expr: Expr) -> Any:
        products = [self._product(expr, term) for term in expr.terms or (((), 0),)]
        return _combined("add", products) if len(products) > 1 else products[0]

    def _product(self, expr: Expr, term: Term) -> Any:
        key = tuple([expr.algebra.atoms[serial] for serial in term[0]]), term[1]
        if key not in self._products:
            factors = [self._terms[atom] for atom in key[0]]
            if term[1] != 1 or not factors:
                factors.insert(0, z3.IntVal(term[1], self._context))
            self._products[key] = _combined("mul", factors) if len(factors) > 1 else factors[0]
        return self._products[key]

    def _unknown(self, node: Node, parts: list[Any]) -> Any:
        if not self._approximate:
            raise UnsupportedError(
                f"z3's integers cannot express {show(node)}: they have no floats, bit operations "
                "or symbolic powers. env.simplify removes a float where the bounds make it exact"
            )
        if isinstance(node, RealTest):
            operands = " ".join(str(child.serial) for child in node.children)
            test = z3.Bool(f"<{node.function} {operands}>", self._context)
            return test if node.expected else z3.Not(test)
        if not parts:
            return z3.Int(f"<{node.serial}>", self._context)
        integers = [z3.IntSort(self._context)] * (len(parts) + 1)
        return z3.Function(f"<{node.function}>", *integers)(*parts)


def _integer_parts(node: Node) -> tuple[Node, ...]:
    on_floats = isinstance(node, (Real, RealTest)) or any(
        isinstance(c, Real) for c in node.children
    )
    return () if on_floats else node.children
