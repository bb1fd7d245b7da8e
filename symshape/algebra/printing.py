"""Nodes as Python text that a person would write. `parsing` reads it back."""

from collections.abc import Iterable, Sequence
from enum import IntEnum
from itertools import groupby
from typing import NamedTuple

from symshape.algebra.arithmetic import scale, shift
from symshape.algebra.calls import TESTS, constant_value
from symshape.algebra.nodes import Expr, Extremum, Node, RealTest, Relation, Symbol, fold
from symshape.algebra.remainders import lone_remainder, with_remainders

# Shared subexpressions can double the text at every level, so longer parts are elided.
MAX_TEXT = 100_000


class Binding(IntEnum):
    """Python's operator precedence, loosest first."""

    CHOICE, OR, AND, NOT, COMPARISON, BITS, SUM, PRODUCT, SIGN, POWER, ATOM = range(11)


class Text(NamedTuple):
    """A printed node, how tightly its outermost operator binds, and how many operators it has."""

    text: str
    binding: int
    size: int = 0  # a minus sign counts, and `min(a, b, c)` counts as two

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


# A term of a sum: a coefficient and its other factors.
Product = tuple[int, Sequence[Text]]

_INFIX = {
    **dict.fromkeys(("+", "-"), Binding.SUM),
    **dict.fromkeys(("*", "/", "//", "%"), Binding.PRODUCT),
}
_MIRRORED = {">=": "<=", "==": "==", "!=": "!="}


def show(node: Node) -> str:
    return Printer().print(node).text


def quoted(name: str) -> str:
    """A name such as `input:0` stands between backticks in a formula."""
    return name if name.isidentifier() else f"`{name}`"


def _literal(number: int) -> Text:
    # Python refuses to write, or to read, a longer one in decimal.
    text = str(number) if number.bit_length() < 14_000 else hex(number)
    return Text(text, Binding.ATOM) if number >= 0 else Text(text, Binding.SIGN, 1)


def _children(node: Node) -> Iterable[Node]:
    return with_remainders(node).children if isinstance(node, Expr) else node.children


class Printer:
    """The texts of one expression's parts, each made once."""

    def __init__(self) -> None:
        self._texts: dict[Node, Text] = {}

    def print(self, node: Node) -> Text:
        return self._texts.get(node) or fold(node, self._visit, self._texts, _children)

    def products(self, expr: Expr) -> list[Product]:
        atoms = expr.algebra.atoms
        return [(c, [self.print(atoms[serial]) for serial in m]) for m, c in expr.terms]

    def polynomial(self, expr: Expr) -> Text:
        return self._sum(with_remainders(expr))

    def _visit(self, node: Node) -> Text:
        text = self._describe(node)
        return text if len(text.text) <= MAX_TEXT else Text("...", Binding.ATOM, text.size)

    def _describe(self, node: Node) -> Text:
        if isinstance(node, Symbol):
            return Text(quoted(node.name), Binding.ATOM)
        if isinstance(node, Expr):
            return self.polynomial(node)
        if isinstance(node, Relation):
            return self._relation(node.operator, node.expr)
        if isinstance(node, Extremum):
            return self._extremum(node)
        if not node.children:
            text = repr(constant_value(node))
            return Text(text, Binding.SIGN, 1) if text[0] == "-" else Text(text, Binding.ATOM)
        called = applied(node.function, [self._texts[child] for child in node.children])
        if isinstance(node, RealTest) and not node.expected:
            return Text(f"not {called.within(Binding.ATOM)}", Binding.NOT, called.size + 1)
        return called

    def _extremum(self, node: Extremum) -> Text:
        first, last = node.children[0], node.children[-1]
        if node.sign == 1 and len(node.children) == 2 and scale(first, -1) is last:
            return applied("abs", [self._texts[first if first.terms[0][1] > 0 else last]])
        operands = sorted(node.children, key=lambda operand: operand.value is not None)
        return applied(node.function, [self._texts[o] for o in operands])

    def _sum(self, expr: Expr) -> Text:
        return sum_of(self.products(expr))

    def _relation(self, operator: str, expr: Expr) -> Text:
        if residue := self._residue(operator, expr):
            return residue
        expr = with_remainders(expr)
        left = expr.algebra.polynomial({m: c for m, c in expr.terms if m and c > 0})
        right = expr.algebra.polynomial({m: -c for m, c in expr.terms if m and c < 0})
        offset = expr.constant_term
        if left.value is not None:
            left, right, operator = right, expr.algebra.integer(offset), _MIRRORED[operator]
        elif operator == ">=" and offset == -1 and right.value is None:
            operator = ">"
        else:
            right = shift(right, -offset)
        return applied(operator, [self._sum(left), self._sum(right)])

    def _residue(self, operator: str, expr: Expr) -> Text | None:
        """Prints a test for one residue as such: `(n + 6) % 7 >= 6` is `n % 7 == 0`."""
        found = lone_remainder(expr)
        if found is None or found[1].value is None:
            return None
        numerator, divisor, sign, offset = found
        modulus, residue = found[1].value, -offset * sign
        if operator == ">=":
            tightest, loosest = (modulus - 1, 0) if sign == 1 else (0, modulus - 1)
            if residue not in (tightest, loosest + sign):
                return None
            operator, residue = ("==", residue) if residue == tightest else ("!=", loosest)
        if not 0 <= residue < modulus:
            return None
        excess = numerator.constant_term
        remainder = applied("%", [self.print(shift(numerator, -excess)), self.print(divisor)])
        return applied(operator, [remainder, _literal((residue - excess) % modulus)])


def sum_of(products: Sequence[Product]) -> Text:
    if len(products) < 2 and not (products and products[0][1]):
        return _literal(products[0][0] if products else 0)
    terms = list(products)
    # Lead with a positive term where there is one: `m - n`, not `-n + m`.
    leader = next((i for i, term in enumerate(terms) if term[0] > 0), 0)
    terms.insert(0, terms.pop(leader))
    (sign, first), *others = [(c, _product(abs(c), factors)) for c, factors in terms]
    if sign > 0 and not others:
        return first
    if sign > 0:
        text = first.within(Binding.PRODUCT)
    else:
        # -a*b is fine, but -a // b would divide the negated value.
        plain_product = sign != -1 or len(terms[0][1]) > 1
        text = "-" + (first.text if plain_product else first.within(Binding.SIGN))
    size = first.size + (sign < 0)
    for coefficient, product in others:
        text += f" {'+' if coefficient > 0 else '-'} {product.within(Binding.PRODUCT)}"
        size += product.size + 1
    return Text(text, Binding.SUM if others else Binding.PRODUCT, size)


def _product(coefficient: int, factors: Sequence[Text]) -> Text:
    parts = [_literal(coefficient)] if coefficient > 1 or not factors else []
    for factor, repeats in groupby(factors):
        degree = len(list(repeats))
        parts.append(applied("**", [factor, _literal(degree)]) if degree > 1 else factor)
    if len(parts) == 1:
        return parts[0]
    text = "*".join(part.within(Binding.POWER) for part in parts)
    return Text(text, Binding.PRODUCT, sum([part.size + 1 for part in parts]) - 1)


def applied(function: str, parts: Sequence[Text]) -> Text:
    """An operator or a function with its operands."""
    if function == "group":
        return parts[0]
    own = 1 if function == "select" else max(len(parts) - 1, 1)
    text, binding, _ = _written(function, parts)
    return Text(text, binding, own + sum([part.size for part in parts]))


def _written(function: str, parts: Sequence[Text]) -> Text:
    first, last = parts[0], parts[-1]
    if function in ("and", "or"):
        text = f" {function} ".join(part.within(Binding.NOT) for part in parts)
        return Text(text, Binding[function.upper()])
    if function in _INFIX:
        binding = _INFIX[function]
        return Text(f"{first.within(binding)} {function} {last.within(binding + 1)}", binding)
    if function in ("&", "|", "^"):
        text = f"{first.within(Binding.PRODUCT)} {function} {last.within(Binding.PRODUCT)}"
        return Text(text, Binding.BITS)
    if function in ("**", "natural_power"):
        return Text(f"{first.within(Binding.ATOM)}**{last.within(Binding.ATOM)}", Binding.POWER)
    if function in TESTS and len(parts) == 2:
        text = f"{first.within(Binding.SUM)} {function} {last.within(Binding.SUM)}"
        return Text(text, Binding.COMPARISON)
    if function == "neg":
        return Text(f"-{first.within(Binding.POWER)}", Binding.SIGN)
    if function == "select":
        condition, then, otherwise = (part.within(Binding.OR) for part in parts)
        return Text(f"{then} if {condition} else {otherwise}", Binding.CHOICE)
    name = {"round_to": "round", "unknown_float": "float"}.get(function, function)
    return Text(f"{name}({', '.join(part.text for part in parts)})", Binding.ATOM)
