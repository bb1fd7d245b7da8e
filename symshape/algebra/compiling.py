"""Predicates as fast Python statements.

The code is made of integers, operators and names of our own, so no text of a user's becomes code.
A part that is shared or deeply nested gets a variable, which keeps the code linear in the number of
nodes and within the limits of Python's compiler. The code raises where a part is undefined, even
if the predicate as a whole is not.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import Any, NamedTuple

from symshape.algebra.calls import FUNCTIONS, constant_value
from symshape.algebra.nodes import (
    Algebra,
    Expr,
    Node,
    Predicate,
    RealTest,
    Relation,
    Symbol,
    Term,
    fold,
)
from symshape.algebra.remainders import with_remainders

_MAX_NESTING = 12
# Python nests `a + b + c` to the left, so longer chains are written as calls on a tuple.
_MAX_CHAIN = 12
_INFIX = {"+", "-", "*", "/", "//", "%", "&", "|", "^", "==", "!=", "<", "<=", ">", ">="}
_INFIX |= {"and", "or", "group"}


class _Code(NamedTuple):
    """The code for one node."""

    text: str  # an operand: a name, a literal, a call or something in brackets
    nesting: int


def literal(value: int) -> str:
    return str(value) if value.bit_length() < 64 else hex(value)  # str refuses huge ints


class Function:
    """The source of a generated function. It reaches all but integers through its globals."""

    def __init__(self, name: str, parameter: str) -> None:
        self._name, self._lines = name, [f"def {name}({parameter}):"]
        self._globals: dict[str, Any] = {"prod": math.prod}
        self._depth = 1

    def name_for(self, value: object) -> str:
        self._globals[name := f"g{len(self._globals)}"] = value
        return name

    def add(self, *lines: str) -> None:
        self._lines += ["    " * self._depth + line for line in lines]

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.add(head, "    pass")
        self._depth += 1
        yield
        self._depth -= 1

    def variable_for(self, code: str) -> str:
        variable = f"t{len(self._lines)}"
        self.add(f"{variable} = {code}")
        return variable

    def tests(
        self, predicates: Sequence[Predicate], variables: Mapping[Symbol, str]
    ) -> Iterator[str]:
        """The code for each predicate. The lines that one needs are added when it is asked for."""
        return map(_PredicateCode(self, predicates, variables).code, predicates)

    def compiled(self) -> Callable[..., Any]:
        exec(compile("\n".join(self._lines), f"<{self._name}>", "exec"), self._globals)
        function: Callable[..., Any] = self._globals.pop(self._name)
        return function


def chain(operator: str, operands: Sequence[str]) -> str:
    """The sum (`+`) or the product (`*`) of one or more operands."""
    if len(operands) > _MAX_CHAIN:
        return f"{'sum' if operator == '+' else 'prod'}(({', '.join(operands)}))"
    return operands[0] if len(operands) == 1 else f"({f' {operator} '.join(operands)})"


def _operands(node: Node) -> Iterable[Node]:
    """The nodes that the code for `node` mentions, once for each mention."""
    expr = node.expr if isinstance(node, Relation) else node
    if not isinstance(expr, Expr):
        return node.children
    terms = with_remainders(expr).terms
    return [node.algebra.atoms[s] for monomial, _ in terms for s in dict.fromkeys(monomial)]


class _PredicateCode:
    """The code for some predicates, with one variable for each part that they share."""

    def __init__(
        self, function: Function, roots: Sequence[Node], variables: Mapping[Symbol, str]
    ) -> None:
        self._function, self._variables = function, variables
        self._codes: dict[Node, _Code] = {}
        self._uses = Counter(roots)
        counted: dict[Node, None] = {}
        for root in roots:
            fold(root, lambda node: self._uses.update(_operands(node)), counted, _operands)

    def code(self, predicate: Predicate) -> str:
        return fold(predicate, self._visit, self._codes, _operands).text

    def _visit(self, node: Node) -> _Code:
        text = self._write(node)
        if text.isalnum():
            return _Code(text, 0)
        nesting = 1 + max((self._codes[part].nesting for part in _operands(node)), default=0)
        if nesting < _MAX_NESTING and (self._uses[node] == 1 or not node.symbols):
            return _Code(text, nesting)
        return _Code(self._function.variable_for(text), 0)

    def _write(self, node: Node) -> str:
        match node:
            case Symbol():
                return self._variables[node]
            case Expr():
                return self._sum(node.algebra, with_remainders(node).terms)
            case Relation():
                terms = with_remainders(node.expr).terms
                left = [(m, c) for m, c in terms if m and c > 0]
                right = [(m, -c) for m, c in terms if not m or c < 0]
                if not left and not right[-1][0]:  # `512 >= n` saves a step on `0 >= n - 512`
                    left = [((), -right.pop()[1])]
                sides = [self._sum(node.algebra, side) for side in (left, right)]
                return self._call(node.operator, sides)
        if not node.children:
            return self._function.name_for(constant_value(node))
        parts = [self._codes[child].text for child in node.children]
        called = self._call(node.function, parts)
        return f"(not {called})" if isinstance(node, RealTest) and not node.expected else called

    def _sum(self, algebra: Algebra, terms: Sequence[Term]) -> str:
        added = [self._product(algebra, m, c) for m, c in terms if c > 0]
        taken = [self._product(algebra, m, -c) for m, c in terms if c < 0]
        if not taken:
            return chain("+", added or ["0"])
        return f"({chain('+', added) if added else ''} - {chain('+', taken)})"

    def _product(self, algebra: Algebra, monomial: Sequence[int], coefficient: int) -> str:
        factors = [] if monomial and coefficient == 1 else [literal(coefficient)]
        for serial, repeats in groupby(monomial):
            base, degree = self._codes[algebra.atoms[serial]].text, len(list(repeats))
            if degree == 1 or (degree == 2 and base.isalnum()):
                factors += [base] * degree
            else:
                factors.append(f"({base} ** {degree})")
        return chain("*", factors)

    def _call(self, function: str, parts: Sequence[str]) -> str:
        if function in _INFIX:
            return f"({f' {function} '.join(parts)})"
        if function == "select":
            return f"({parts[1]} if {parts[0]} else {parts[2]})"
        return f"{self._function.name_for(FUNCTIONS[function])}({', '.join(parts)})"
