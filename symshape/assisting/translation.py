"""Turns torch's expressions, as sympy or as Python text, into nodes."""

import ast
from collections.abc import Callable
from typing import Any, NamedTuple

from symshape.algebra import logic, operators
from symshape.algebra.nodes import Node, Predicate
from symshape.algebra.parsing import parse, syntax_tree
from symshape.algebra.sympy_import import from_sympy, is_dense
from symshape.errors import ContradictionError, LimitError, SymshapeError, UnsupportedError
from symshape.ledger.entries import Role
from symshape.ledger.ledger import Ledger
from symshape.ledger.location import Location

# torch's names for what `parsing` calls something else.
_FUNCTIONS = {
    **{f"math.{name}": name for name in ("floor", "ceil", "trunc")},
    **{"torch.sym_max": "max", "torch.sym_min": "min", "Max": "max", "Min": "min"},
    **{"torch.sym_float": "float", "torch.sym_int": "int"},
}


class Translation(NamedTuple):
    """One of torch's expressions as a node, and the condition under which it has a value."""

    node: Node
    defined: Predicate  # that no divisor in it is zero, and the like

    @property
    def holds(self) -> list[Predicate]:
        """What is known once the expression has been computed and found true."""
        return [*logic.conjuncts(self.defined), operators.as_predicate(self.node)]


class _Needs:
    """Collects what an expression needs, where a ledger would record it."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.defined: Predicate = ledger.algebra.true

    def require(self, condition: Predicate, error: type[SymshapeError], problem: str) -> None:
        self.defined = logic.all_of(self.defined, condition)

    def branch(self, condition: Predicate) -> bool:
        answer = self._ledger.prover.decide(condition)
        if answer is None:
            raise UnsupportedError("the sign of an exponent is not known")
        return answer


def of_expression(expression: Any, ledger: Ledger, lookup: Callable[[Any], Node]) -> Translation:
    needs = _Needs(ledger)
    return Translation(from_sympy(expression, ledger.algebra, lookup, needs), needs.defined)


def of_code(code: str, ledger: Ledger, lookup: Callable[[str], Node]) -> Translation:
    """`lookup` is given each name and each source in the text. The text is never run."""
    needs, parts = _Needs(ledger), dict[str, Node]()

    def named(node: Node) -> ast.Name:
        parts[name := f"_{len(parts)}"] = node
        return ast.Name(name)

    def read(tree: ast.AST) -> Node:
        return parse(ast.unparse(Plain().visit(tree)), ledger.algebra, parts.__getitem__, needs)

    class Plain(ast.NodeTransformer):
        """A rewriter of torch's guard code that puts a symbol in place of each source."""

        def visit(self, tree: ast.AST) -> Any:
            is_source = isinstance(tree, (ast.Name, ast.Subscript, ast.Attribute)) or (
                isinstance(tree, ast.Call) and getattr(tree.func, "attr", "") == "storage_offset"
            )
            return named(lookup(ast.unparse(tree))) if is_source else super().visit(tree)

        def visit_Call(self, tree: ast.Call) -> ast.expr:
            function = ast.unparse(tree.func)
            match function, tree.args:
                case "IsNonOverlappingAndDenseIndicator", args if len(args) % 2 == 0:
                    numbers, rank = [operators.as_integer(read(a)) for a in args], len(args) // 2
                    dense = is_dense(numbers[:rank], numbers[rank:], ledger.algebra)
                    return named(operators.as_integer(dense))
                case "cast_symbool_to_symint_guardless", [condition]:
                    return named(operators.as_integer(read(condition)))
                case (("Mod" | "PythonMod"), [a, b]):
                    return ast.BinOp(self.visit(a), ast.Mod(), self.visit(b))
            name = ast.Name(_FUNCTIONS.get(function, function))
            return ast.Call(name, [self.visit(part) for part in tree.args], tree.keywords)

    try:
        return Translation(read(syntax_tree(code)), needs.defined)
    except RecursionError:
        raise LimitError("the expression is nested too deeply") from None


def record(ledger: Ledger, conditions: list[Predicate], location: Location) -> None:
    """As guards or runtime asserts from `location`, unless they are known already."""
    count = len(ledger.entries)
    with ledger.transaction():
        for condition in conditions:
            ledger.require(condition, ContradictionError, "torch's facts conflict", kind=None)
    ledger.amend(count, location=location)


def assume(ledger: Ledger, condition: Predicate, location: Location) -> None:
    count = len(ledger.entries)
    if not ledger.prover.proves(condition):
        ledger.assume(condition, Role.ASSUMPTION)
    ledger.amend(count, location=location)
