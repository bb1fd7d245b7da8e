"""Nodes as a flat table of JSON values. A row refers to earlier rows by their positions.

    ["symbol", "n"]                     ["bool", true]        ["float", "0x1.8p+0"]
    ["sum", [2, i, j], [-1]]            2*i*j - 1
    ["//", i, j]    ["max", i, j, ...]  ["min", i, j, ...]    ["if", c, i, j]    ["group", i]
    [">= 0", i]     ["== 0", i]         ["!= 0", i]
    ["and", c, d, ...]                  ["or", c, d, ...]
    ["call", "ceil", x]                 ["not call", "<", x, y]

A shared node is stored once, and depth costs no nesting. Reading goes through the constructors, so
no table can break the invariants of the nodes.
"""

import reprlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from symshape.algebra import arithmetic, logic
from symshape.algebra.calls import MATH_FUNCTIONS, TESTS, call
from symshape.algebra.division import floordiv
from symshape.algebra.nodes import (
    Algebra,
    Expr,
    IntCall,
    Node,
    Predicate,
    Quotient,
    RealCall,
    RealConstant,
    RealTest,
    Relation,
    Symbol,
    Truth,
    by_serial,
    fold,
)
from symshape.errors import InputError, LimitError

MAX_ROWS = 200_000
MAX_DEPTH = 20_000
MAX_INTEGER_BITS = 10_000
MAX_OPERANDS = 2_000_000

Row = list[Any]

_OPERATIONS = (
    *("symbol", "bool", "float", "sum", "//", "max", "min", "if", "group"),
    *(">= 0", "== 0", "!= 0", "and", "or", "call", "not call"),
)

# The operand types that each function takes: i is an integer, f a float and b a condition.
_MIXED = ("ff", "fi", "if")
_SIGNATURES: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("+", "-", "*", "//", "%", *TESTS), _MIXED),
    **dict.fromkeys(("/", "**"), (*_MIXED, "ii")),
    **dict.fromkeys(("&", "|", "^", "natural_power"), ("ii",)),
    **dict.fromkeys(("floor", "ceil", "trunc", "round", "neg", "abs", "is_integer"), ("f",)),
    **dict.fromkeys(("float", "unknown_float", "float_of_bits"), ("i",)),
    **dict.fromkeys(("min", "max"), ("ff",)),
    **dict.fromkeys(MATH_FUNCTIONS, ("f", "i")),
    "round_to": ("fi",),
    "select": ("bff",),
}


class _Meter:
    """Bounds the nodes that a table stands for, which can be far larger than its rows."""

    def __init__(self) -> None:
        self._operands = 0

    def count(self, node: Node) -> None:
        if isinstance(node, Expr):
            self._operands += sum(len(monomial) + 1 for monomial, _ in node.terms)
        else:
            self._operands += len(node.children)
        if self._operands > MAX_OPERANDS:
            raise LimitError(f"saved expressions may have at most {MAX_OPERANDS} operands in all")
        _check_integers(node)


def encode(roots: Sequence[Node]) -> tuple[list[Row], list[int]]:
    """A table that holds `roots`, and the position of each. Refuses what `decode` would."""
    depths: dict[Node, int] = {}
    meter = _Meter()

    def measure(node: Node) -> int:
        if not _is_alias(node):
            meter.count(node)
        return _depth([depths[child] for child in node.children]) - _is_alias(node)

    for root in roots:
        fold(root, measure, depths)
    rows: list[Row] = []
    positions: dict[Node, int] = {}
    for node in by_serial(depths):  # the order of making, which is also the order of printing
        if _is_alias(node):
            positions[node] = positions[node.children[0]]
        else:
            positions[node] = len(rows)
            rows.append(_row(node, positions))
    _check_length(rows)
    return rows, [positions[root] for root in roots]


def _is_alias(node: Node) -> bool:
    """A polynomial that is just an atom shares the atom's row."""
    return isinstance(node, Expr) and node.atom is not None


def _row(node: Node, positions: Mapping[Node, int]) -> Row:
    operands = [positions[child] for child in node.children]
    match node:
        case Symbol():
            return ["symbol", node.name]
        case Truth():
            return ["bool", node.value]
        case RealConstant():
            return ["float", node.value.hex()]
        case Expr():
            atoms = node.algebra.atoms
            return ["sum", *[[c, *[positions[atoms[s]] for s in m]] for m, c in node.terms]]
        case Relation():
            return [f"{node.operator} 0", *operands]
        case RealTest(expected=False):
            return ["not call", node.function, *operands]
        case IntCall() | RealCall() | RealTest():
            return ["call", node.function, *operands]
    return ["if" if node.function == "select" else node.function, *operands]


def decode(rows: Sequence[object], algebra: Algebra, lookup: Callable[[str], Node]) -> list[Node]:
    """The node of each row. `lookup` gives the node for a symbol's name."""
    _check_length(rows)
    depths: list[int] = []
    for position, row in enumerate(rows):  # the cheap checks first, for a quick refusal
        if not (isinstance(row, list) and row and row[0] in _OPERATIONS):
            raise _damaged(position, row, f"it must start with one of {', '.join(_OPERATIONS)}")
        references = _references(row)
        if not all(type(index) is int and 0 <= index < position for index in references):
            raise _damaged(position, row, "it may refer only to earlier rows")
        depths.append(_depth([depths[index] for index in references]))
    nodes: list[Node] = []
    meter = _Meter()
    for position, row in enumerate(rows):
        node = _node(row, nodes, algebra, lookup, meter)
        if node is None:
            raise _damaged(position, row, "no operation has this name and such operands")
        meter.count((node.atom or node) if isinstance(node, Expr) else node)
        nodes.append(node)
    return nodes


def _references(row: object) -> list[Any]:
    match row:
        case ["symbol" | "bool" | "float", *_]:
            return []
        case ["sum", *terms]:
            return [index for term in terms if isinstance(term, list) for index in term[1:]]
        case ["call" | "not call", _, *operands] | [_, *operands]:
            return operands
    return []


def _node(
    row: object,
    nodes: Sequence[Node],
    algebra: Algebra,
    lookup: Callable[[str], Node],
    meter: _Meter,
) -> Node | None:
    operands: list[Any] = [nodes[index] for index in _references(row)]
    types = "".join(
        "i" if isinstance(node, Expr) else "b" if isinstance(node, Predicate) else "f"
        for node in operands
    )
    match row:
        case ["symbol", str(name)]:
            return lookup(name)
        case ["bool", bool(value)]:
            return algebra.truth(value)
        case ["float", str(digits)]:
            return _float(digits, algebra)
        case ["sum", *terms] if set(types) <= {"i"}:
            return _sum(terms, nodes, algebra, meter)
        case ["//", *_] if types == "ii" and operands[1].value != 0:
            return floordiv(*operands)
        case ["max" | "min" as name, *_] if set(types) == {"i"}:
            return arithmetic.extremum(1 if name == "max" else -1, operands)
        case ["if", *_] if types == "bii":
            return logic.choose(*operands)
        case ["group", _] if types == "i":
            return arithmetic.group(operands[0])
        case [">= 0" | "== 0" | "!= 0" as test, _] if types == "i":
            return logic.relation(test[:2], operands[0])
        case ["and" | "or" as name, *_] if set(types) == {"b"}:
            return logic.junction(algebra, name == "and", operands)
        case ["call", str(function), *_] if types in _SIGNATURES.get(function, ()):
            return call(function, *operands)
        case ["not call", str(function), *_] if types in _SIGNATURES.get(function, ()):
            result = call(function, *operands)
            return logic.negate(result) if isinstance(result, Predicate) else None
    return None


def _float(digits: str, algebra: Algebra) -> Node | None:
    try:
        value = float.fromhex(digits)
    except (ValueError, OverflowError):
        return None
    return algebra.real(value) if value.hex() == digits else None  # "1.5" would read as 1.3125


def _sum(
    terms: Sequence[Any], nodes: Sequence[Any], algebra: Algebra, meter: _Meter
) -> Expr | None:
    products = []
    for term in terms:
        if not (isinstance(term, list) and term and type(term[0]) is int):
            return None
        factors = [nodes[index] for index in term[1:]]
        if len(factors) > arithmetic.MAX_DEGREE:
            raise LimitError(f"a saved product may have at most {arithmetic.MAX_DEGREE} factors")
        serials = sorted(factor.atom.serial for factor in factors if factor.atom)
        product = algebra.polynomial({tuple(serials): 1})
        for factor in factors:
            if not factor.atom:  # written by a person, or by a version with another normal form
                product = arithmetic.multiply(product, factor)
                meter.count(product)
        products.append((product, term[0]))
    return arithmetic.linear_combination(algebra, products)


def _check_length(rows: Sequence[object]) -> None:
    if len(rows) > MAX_ROWS:
        raise LimitError(f"a saved table of expressions may have at most {MAX_ROWS} rows")


def _depth(below: Sequence[int]) -> int:
    depth = 1 + max(below, default=0)
    if depth > MAX_DEPTH + 1:
        raise LimitError(f"a saved expression may be nested at most {MAX_DEPTH} operations deep")
    return depth


def _check_integers(node: Node) -> None:
    # Nested divisions merge, so a divisor can grow without any row that states it.
    divisors = [part.children[1] for part in (node, *node.children) if isinstance(part, Quotient)]
    terms = [term for part in (node, *divisors) if isinstance(part, Expr) for term in part.terms]
    if any(coefficient.bit_length() > MAX_INTEGER_BITS for _, coefficient in terms):
        raise LimitError(f"a saved integer may have at most {MAX_INTEGER_BITS} bits")


def _damaged(position: int, row: object, reason: str) -> InputError:
    return InputError(f"row {position} of the nodes, {reprlib.repr(row)}, is damaged: {reason}")
