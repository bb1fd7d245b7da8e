"""A condition with the numbers filled in: `n % 8 == 0` at 50 is `50 % 8 == 0`, that is `2 == 0`."""

import ast
import re
from collections.abc import Mapping

from symshape.algebra.calls import constant_value
from symshape.algebra.parsing import parse, syntax_tree
from symshape.errors import SymshapeError
from symshape.ledger.ledger import Ledger

# A name that is not being called. Digits before it would make it a float's exponent.
_NAME = re.compile(r"`[^`]+`|(?<![\w.])[^\W\d]\w*(?![\w(])")


def filled(text: str, values: Mapping[str, int]) -> str:
    def number(match: re.Match[str]) -> str:
        value = values.get(match[0].strip("`"))
        return match[0] if value is None else f"({value})" if value < 0 else str(value)

    numbers = _NAME.sub(number, text)
    try:
        reduced = ast.unparse(_with_sides_worked_out(syntax_tree(numbers)))
    except (SymshapeError, RecursionError):  # a symbol has no value, or a part is undefined
        return numbers
    return (
        numbers if reduced == ast.unparse(syntax_tree(numbers)) else f"{numbers}, that is {reduced}"
    )


def _with_sides_worked_out(tree: ast.expr) -> ast.expr:
    if isinstance(tree, ast.BoolOp):
        return ast.BoolOp(tree.op, [_with_sides_worked_out(part) for part in tree.values])
    if isinstance(tree, ast.Compare):
        return ast.Compare(_value(tree.left), tree.ops, [_value(c) for c in tree.comparators])
    return tree


def _value(tree: ast.expr) -> ast.expr:
    ledger = Ledger()
    value = constant_value(parse(ast.unparse(tree), ledger.algebra, ledger.lookup, ledger))
    return tree if value is None else ast.Constant(value)
