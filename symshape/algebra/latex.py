"""Sizes as mathematics. It typesets the printed form, so the two always have the same shape."""

import ast

from symshape.algebra.parsing import syntax_tree
from symshape.errors import SymshapeError, UnsupportedError

# Past this length a formula is easier to read, and to copy, as text.
_MAX_TEXT = 600

_CHOICE, _OR, _AND, _COMPARISON, _BITS, _MODULO, _SUM, _PRODUCT, _POWER, _ATOM = range(10)
_COMPARISONS = {
    ast.Eq: "=",
    ast.NotEq: r"\ne",
    ast.Lt: "<",
    ast.Gt: ">",
    ast.LtE: r"\le",
    ast.GtE: r"\ge",
}
_BIT_OPERATORS = {ast.BitAnd: r"\mathbin{\&}", ast.BitOr: r"\mathbin{|}", ast.BitXor: r"\oplus"}
_BRACKETS = {
    "abs": (r"\left|", r"\right|"),
    "sqrt": (r"\sqrt{", "}"),
    "floor": (r"\left\lfloor ", r"\right\rfloor"),
    "ceil": (r"\left\lceil ", r"\right\rceil"),
}


def latex(text: str) -> str | None:
    try:
        return f"$\\displaystyle {_set(syntax_tree(text))}$" if len(text) <= _MAX_TEXT else None
    except (SymshapeError, RecursionError):
        return None


def _set(tree: ast.expr, within: int = _CHOICE) -> str:
    text, binding = _typeset(tree)
    return text if binding >= within else rf"\left({text}\right)"


def _typeset(tree: ast.expr) -> tuple[str, int]:
    match tree:
        case ast.Name(id=name):
            return name if len(name) == 1 and name != "_" else _word("mathit", name), _ATOM
        case ast.Constant(value=value):
            return str(value) if type(value) is int else _word("mathrm", repr(value)), _ATOM
        case ast.BinOp():
            return _binary(tree)
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            return rf"\lnot {_set(operand, _ATOM)}", _COMPARISON
        case ast.UnaryOp(operand=operand):
            return f"-{_set(operand, _PRODUCT)}", _PRODUCT
        case ast.Compare(left=left, ops=[op], comparators=[right]):
            sign = _COMPARISONS[type(op)]
            return f"{_set(left, _MODULO)} {sign} {_set(right, _MODULO)}", _COMPARISON
        case ast.BoolOp(op=op, values=values):
            word, binding = (r" \land ", _AND) if isinstance(op, ast.And) else (r" \lor ", _OR)
            return word.join(_set(value, _COMPARISON) for value in values), binding
        case ast.IfExp(test=test, body=body, orelse=orelse):
            first = rf"{_set(body)} & \text{{if }} {_set(test)}"
            return (
                rf"\begin{{cases}} {first} \\ {_set(orelse)} & \text{{else}} \end{{cases}}",
                _CHOICE,
            )
        case ast.Call(func=ast.Name(id=name), args=args):
            usual = _word("operatorname", name) + r"\left(", r"\right)"
            opening, closing = _BRACKETS.get(name, usual)
            return opening + ", ".join(map(_set, args)) + closing, _ATOM
    raise UnsupportedError(f"no mathematics for {ast.unparse(tree)}")


def _binary(tree: ast.BinOp) -> tuple[str, int]:
    left, right = tree.left, tree.right
    match tree.op:
        case ast.Add():
            return f"{_set(left, _SUM)} + {_set(right, _PRODUCT)}", _SUM
        case ast.Sub():
            return f"{_set(left, _SUM)} - {_set(right, _PRODUCT)}", _SUM
        case ast.Mult():
            # Side by side, two names would read as one, and 2 and a fraction as a mixed number.
            first, second = _set(left, _PRODUCT), _set(right, _POWER)
            close = first.isdigit() and not second.startswith((*"0123456789", r"\frac", r"\mathrm"))
            return first + (r"\," if close else r" \cdot ") + second, _PRODUCT
        case ast.Div():
            return rf"\frac{{{_set(left)}}}{{{_set(right)}}}", _POWER
        case ast.FloorDiv():
            return rf"\left\lfloor\frac{{{_set(left)}}}{{{_set(right)}}}\right\rfloor", _ATOM
        case ast.Mod():
            return rf"{_set(left, _POWER)} \bmod {_set(right, _POWER)}", _MODULO
        case ast.Pow():
            return f"{_set(left, _ATOM)}^{{{_set(right)}}}", _POWER
    operator = _BIT_OPERATORS[type(tree.op)]
    return f"{_set(left, _PRODUCT)} {operator} {_set(right, _PRODUCT)}", _BITS


def _word(command: str, name: str) -> str:
    escaped = name.replace("_", r"\_")
    return rf"\{command}{{{escaped}}}"
