"""Reads Python expression syntax into nodes. The text is parsed and walked, never run."""

import ast
import os
import re
import warnings
from collections.abc import Callable, Iterable
from threading import RLock
from typing import Any

from symshape.algebra import logic, operators
from symshape.algebra.arithmetic import scale, shift
from symshape.algebra.calls import MATH_FUNCTIONS, constant
from symshape.algebra.nodes import Algebra, Expr, Monomial, Node, Predicate
from symshape.errors import InputError, LimitError, SymshapeError

MAX_CHARACTERS = 50_000
# Some releases of Python count a tree's depth in one place for all threads, and fail if two parse.
_PARSING = RLock()
if hasattr(os, "register_at_fork"):  # a child would wait for a thread that it does not have
    os.register_at_fork(
        before=_PARSING.acquire, after_in_parent=_PARSING.release, after_in_child=_PARSING.release
    )
# Python's parser warns about strings with odd escapes, and about numbers such as `1if`.
_DRAWS_WARNING = re.compile(r"\\|\d\.?[a-zA-Z]")
# A name that is no identifier has the separators of a path, and no sign of arithmetic but `/`.
PATH_NAME = re.compile(r"(?=.*[:./])(?!\d)[\w:./]+", re.ASCII)
_QUOTED = re.compile(r"`([\w:./]+)`", re.ASCII)

_OPERATORS: dict[type[ast.AST], str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%"},
    **{ast.Pow: "**", ast.LShift: "<<", ast.RShift: ">>"},
    **{ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^"},
    **{ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="},
    **{ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert"},
}
# `a <operator> b` holds just when `sign*(a - b) + constant >= 0`.
_MARGINS = {ast.GtE: (1, 0), ast.Gt: (1, -1), ast.LtE: (-1, 0), ast.Lt: (-1, -1)}
# An integer as it is read: a plain one, a node, or the coefficients of a sum that is still open.
# Partial sums and constants are most of a text, and so they never become nodes.
_Sum = dict[Monomial, int]
_INTEGERS = (int, Expr, dict)
_UNARY_FUNCTIONS = {
    **{name: name for name in ("abs", "floor", "ceil", "trunc", "round", "float", *MATH_FUNCTIONS)},
    "int": "trunc",
}


def parse(
    text: str, algebra: Algebra, lookup: Callable[[str], Node], domain: operators.Arbiter
) -> Node:
    tree = syntax_tree(text)
    try:
        return _TextReader(algebra, lookup, domain, algebra.true).read(tree)
    except RecursionError:
        raise _too_deep(text) from None


def names_in(formulas: Iterable[str]) -> list[str]:
    """The symbols that formulas mention, in order of first mention."""
    names: dict[str, None] = {}
    for formula in formulas:
        nodes = list(ast.walk(syntax_tree(formula)))
        called = {node.func for node in nodes if isinstance(node, ast.Call)}
        found = [node for node in nodes if isinstance(node, ast.Name) and node not in called]
        names |= {node.id: None for node in sorted(found, key=lambda n: (n.lineno, n.col_offset))}
    return list(names)


def syntax_tree(text: str) -> ast.expr:
    if not isinstance(text, str):
        raise InputError(f"expected the text of an expression, got {type(text).__name__}")
    if len(text) > MAX_CHARACTERS:
        raise LimitError(f"an expression may have at most {MAX_CHARACTERS} characters")
    if "`" in text and (names := _QUOTED.findall(text)):
        return _with_quoted_names(text, names)
    try:
        with _PARSING:
            if not _DRAWS_WARNING.search(text):
                return ast.parse(text.strip(), mode="eval").body
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return ast.parse(text.strip(), mode="eval").body
    except (RecursionError, MemoryError):
        raise _too_deep(text) from None
    except (SyntaxError, ValueError) as error:
        reason = error.msg if isinstance(error, SyntaxError) else str(error)
        raise InputError(f"cannot parse {_excerpt(text)}: {reason}") from None


def _with_quoted_names(text: str, names: list[str]) -> ast.expr:
    """Each is parsed as an identifier that the text does not have."""
    stem = "_" * (1 + max(map(len, re.findall("_+", text)), default=0))
    stand_ins = {name: f"{stem}{number}" for number, name in enumerate(dict.fromkeys(names))}
    tree = syntax_tree(_QUOTED.sub(lambda found: stand_ins[found[1]], text))
    originals = {stand_in: name for name, stand_in in stand_ins.items()}
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = originals.get(node.id, node.id)
    return tree


def _too_deep(text: str) -> LimitError:
    return LimitError(
        f"{_excerpt(text)} is nested too deeply, or has too long a chain of operators. Parse it "
        "in parts, and join those in Python, as with sym_sum"
    )


def _excerpt(text: str) -> str:
    return repr(text if len(text) <= 80 else text[:77] + "...")


class _TextReader:
    """Reads the parts of an expression that Python evaluates when `reached` holds.

    In `m != 0 and n // m > 2` the division is not reached at `m == 0`, so it requires nothing.
    """

    def __init__(
        self,
        algebra: Algebra,
        lookup: Callable[[str], Node],
        domain: operators.Arbiter,
        reached: Predicate,
    ) -> None:
        self._algebra, self._lookup, self._domain, self._reached = algebra, lookup, domain, reached

    def require(self, condition: Predicate, error: type[SymshapeError], problem: str) -> None:
        self._domain.require(self._if_reached(condition), error, problem)

    def branch(self, condition: Predicate) -> bool:
        return self._domain.branch(self._if_reached(condition))

    def _if_reached(self, condition: Predicate) -> Predicate:
        if self._reached is self._algebra.true:
            return condition
        return logic.any_of(logic.negate(self._reached), condition)

    def _when(self, condition: Predicate) -> "_TextReader":
        reached = logic.all_of(self._reached, condition)
        return _TextReader(self._algebra, self._lookup, self._domain, reached)

    def read(self, tree: ast.expr) -> Node:
        return self._node(self._part(tree))

    def _node(self, part: Any) -> Node:
        if type(part) is dict:
            return self._algebra.polynomial(part)
        return self._algebra.integer(part) if type(part) is int else part

    def _part(self, tree: ast.expr) -> Node | _Sum | int:
        # The common parts come first, since a class pattern takes several times as long.
        if type(tree) is ast.Name:
            return self._lookup(tree.id)
        if type(tree) is ast.BinOp:
            return self._binary(tree)
        if type(tree) is ast.Constant and isinstance(value := tree.value, (int, float)):
            return value if type(value) is int else constant(self._algebra, value)
        if type(tree) is ast.Compare:
            return self._comparison(tree)
        if type(tree) is ast.UnaryOp and type(tree.op) is ast.USub:
            part = self._part(tree.operand)
            is_integer = type(part) in _INTEGERS
            return _times(part, -1) if is_integer else operators.unary("neg", self._node(part))
        match tree:
            case ast.UnaryOp(op=op, operand=operand):
                value_node = self.read(operand)
                logical = isinstance(op, ast.Invert) and isinstance(value_node, Predicate)
                if logical or isinstance(op, ast.Not):
                    return logic.negate(operators.as_predicate(value_node))
                return operators.unary(_OPERATORS[type(op)], value_node)
            case ast.BoolOp(op=op, values=values):
                return self._short_circuit(isinstance(op, ast.And), values)
            case ast.IfExp(test=test, body=body, orelse=orelse):
                condition = operators.as_predicate(self.read(test))
                then = self._when(condition).read(body)
                otherwise = self._when(logic.negate(condition)).read(orelse)
                return operators.if_else(condition, then, otherwise)
            case ast.Call(func=ast.Name(id="min" | "max" as name), args=[_, _, *_], keywords=[]):
                return operators.extremum(name, [self.read(argument) for argument in tree.args])
            case ast.Call(func=ast.Name(id=name), args=[argument], keywords=[]) if (
                name in _UNARY_FUNCTIONS
            ):
                return operators.unary(_UNARY_FUNCTIONS[name], self.read(argument))
            case ast.Call(func=ast.Name(id="round"), args=[number, digits], keywords=[]):
                places = self.read(digits)
                if type(places) is Expr and places.value is not None:
                    return operators.round_to(self.read(number), places.value)
        raise _refusal(tree)

    def _binary(self, tree: ast.expr) -> Node | _Sum | int:
        # A long sum nests to the left. Walking down that side in a loop keeps the stack flat.
        spine = []
        while type(tree) is ast.BinOp:
            spine.append(tree)
            tree = tree.left
        result: Any = self._part(tree)
        for step in reversed(spine):
            operator = _operator(step.op, step)
            right: Any = self._part(step.right)
            are_integers = type(result) in _INTEGERS and type(right) in _INTEGERS
            if are_integers and operator in "+-":
                result = _plus(result, right, 1 if operator == "+" else -1)
            elif are_integers and operator == "*" and int in (type(result), type(right)):
                result = _times(result, right) if type(right) is int else _times(right, result)
            else:
                result = operators.binary(operator, self._node(result), self._node(right), self)
        return result  # type: ignore[no-any-return]

    def _comparison(self, tree: ast.Compare) -> Node:
        if len(tree.ops) == 1 and type(tree.ops[0]) in (ast.In, ast.NotIn):
            holds = self._membership(self.read(tree.left), tree.comparators[0])
            return holds if type(tree.ops[0]) is ast.In else logic.negate(holds)
        first, second = self._part(tree.left), self._part(tree.comparators[0])
        if len(tree.ops) == 1 and type(first) in _INTEGERS and type(second) in _INTEGERS:
            sign, least = _MARGINS.get(type(tree.ops[0]), (0, 0))
            gap = _plus(second, first, -1) if sign < 0 else _plus(first, second, -1)
            test = ">=" if sign else _operator(tree.ops[0], tree)
            return logic.relation(test, self._node(_plus(gap, least, 1) if least else gap))  # type: ignore[arg-type]
        left, right = self._node(first), self._node(second)
        holds = operators.compare(_operator(tree.ops[0], tree), left, right)
        for position in range(1, len(tree.ops)):
            left, right = right, self._when(holds).read(tree.comparators[position])
            link = operators.compare(_operator(tree.ops[position], tree), left, right)
            holds = logic.all_of(holds, link)
        return holds

    def _membership(self, value: Node, collection: ast.expr) -> Predicate:
        if not isinstance(collection, (ast.Tuple, ast.List, ast.Set)):
            raise InputError(
                f"`in` takes a list of values, as in (32, 48, 112), but got "
                f"{_excerpt(ast.unparse(collection))}"
            )
        members = [self.read(member) for member in collection.elts]
        equalities = [operators.compare("==", value, member) for member in members]
        is_one = logic.junction(self._algebra, False, equalities)
        numbers = [m.value for m in members if type(m) is Expr and m.value is not None]
        if len(numbers) != len(members) or len(numbers) < 2 or type(value) is not Expr:
            return is_one
        # The ends follow from the set. Stated, they give a symbol its range.
        above, below = shift(value, -min(numbers)), shift(scale(value, -1), max(numbers))
        return logic.all_of(logic.nonnegative(above), logic.nonnegative(below), is_one)

    def _short_circuit(self, conjunctive: bool, trees: list[ast.expr]) -> Node:
        result = self.read(trees[0])
        for tree in trees[1:]:
            truth = operators.as_predicate(result)
            goes_on = truth if conjunctive else logic.negate(truth)
            operand = self._when(goes_on).read(tree)
            if isinstance(result, Predicate) and isinstance(operand, Predicate):
                result = logic.junction(self._algebra, conjunctive, (result, operand))
            else:
                result = operators.if_else(goes_on, operand, result)
        return result


def _plus(a: Any, b: Any, sign: int) -> _Sum | int:
    """`a + sign*b`. This uses `a` up."""
    if type(a) is int and type(b) is int:
        return a + sign * b
    total: _Sum = a if type(a) is dict else {(): a} if type(a) is int else dict(a.terms)
    for monomial, c in (((), b),) if type(b) is int else b.items() if type(b) is dict else b.terms:
        total[monomial] = total.get(monomial, 0) + sign * c
    return total


def _times(a: Any, factor: int) -> _Sum | int:
    if type(a) is int:
        return a * factor
    return {monomial: c * factor for monomial, c in (a.items() if type(a) is dict else a.terms)}


def _operator(op: ast.AST, tree: ast.expr) -> str:
    if type(op) not in _OPERATORS:
        raise _refusal(tree)
    return _OPERATORS[type(op)]


def _refusal(tree: ast.expr) -> InputError:
    return InputError(
        f"{_excerpt(ast.unparse(tree))} is not size arithmetic: use numbers, symbols, operators, "
        f"min or max of two or more values, or one of {', '.join(_UNARY_FUNCTIONS)}"
    )
