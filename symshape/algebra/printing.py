"""Nodes as Python text that a person would write. `parsing` reads it back."""

from collections.abc import Iterable
from enum import IntEnum
from itertools import groupby
from typing import NamedTuple

from symshape.algebra.arithmetic import scale, shift
from symshape.algebra.calls import TESTS, constant_value
from symshape.algebra.nodes import Expr, Extremum, Monomial, Node, RealTest, Relation, Symbol, fold
from symshape.algebra.remainders import lone_remainder, with_remainders

# Shared subexpressions can double the text at every level, so longer parts are elided.
MAX_TEXT = 100_000


class Binding(IntEnum):
    """Python's operator precedence, loosest first."""

    CHOICE, OR, AND, NOT, COMPARISON, BITS, SUM, PRODUCT, SIGN, POWER, ATOM = range(11)


class Text(NamedTuple):
    """A printed node, and how tightly its outermost operator binds."""

    text: str
    binding: int

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


_INFIX = {
    **dict.fromkeys(("+", "-"), Binding.SUM),
    **dict.fromkeys(("*", "/", "//", "%"), Binding.PRODUCT),
}
_MIRRORED = {">=": "<=", "==": "==", "!=": "!="}


def show(node: Node) -> str:
    return _Printer().print(node).text


def quoted(name: str) -> str:
    """A name such as `input:0` stands between backticks in a formula."""
    return name if name.isidentifier() else f"`{name}`"


def _digits(number: int) -> str:
    """Python refuses to write, or to read, a longer one in decimal."""
    return str(number) if number.bit_length() < 14_000 else hex(number)


def _children(node: Node) -> Iterable[Node]:
    return with_remainders(node).children if isinstance(node, Expr) else node.children


class _Printer:
    """The texts of one expression's parts, each made once."""

    def __init__(self) -> None:
        self._texts: dict[Node, Text] = {}

    def print(self, node: Node) -> Text:
        return fold(node, self._visit, self._texts, _children)

    def _visit(self, node: Node) -> Text:
        text = self._describe(node)
        return text if len(text.text) <= MAX_TEXT else Text("...", Binding.ATOM)

    def _describe(self, node: Node) -> Text:
        if isinstance(node, Symbol):
            return Text(quoted(node.name), Binding.ATOM)
        if isinstance(node, Expr):
            return self._sum(with_remainders(node))
        if isinstance(node, Relation):
            return self._relation(node.operator, node.expr)
        if isinstance(node, Extremum):
            return self._extremum(node)
        if not node.children:
            text = repr(constant_value(node))
            return Text(text, Binding.SIGN if text.startswith("-") else Binding.ATOM)
        called = _call(node.function, [self._texts[child] for child in node.children])
        if isinstance(node, RealTest) and not node.expected:
            return Text(f"not {called.within(Binding.ATOM)}", Binding.NOT)
        return called

    def _extremum(self, node: Extremum) -> Text:
        first, last = node.children[0], node.children[-1]
        if node.sign == 1 and len(node.children) == 2 and scale(first, -1) is last:
            return _call("abs", [self._texts[first if first.terms[0][1] > 0 else last]])
        operands = sorted(node.children, key=lambda operand: operand.value is not None)
        return _call(node.function, [self._texts[o] for o in operands])

    def _sum(self, expr: Expr) -> Text:
        if expr.value is not None:
            return Text(_digits(expr.value), Binding.ATOM if expr.value >= 0 else Binding.SIGN)
        terms = list(expr.terms)
        # Lead with a positive term where there is one: `m - n`, not `-n + m`.
        leader = next((i for i, term in enumerate(terms) if term[1] > 0), 0)
        terms.insert(0, terms.pop(leader))
        first, *others = [(c, self._product(expr, m, abs(c))) for m, c in terms]
        if first[0] > 0 and not others:
            return first[1]
        if first[0] > 0:
            text = first[1].within(Binding.PRODUCT)
        else:
            # -a*b is fine, but -a // b would divide the negated value.
            plain_product = terms[0][1] != -1 or len(terms[0][0]) > 1
            text = "-" + (first[1].text if plain_product else first[1].within(Binding.SIGN))
        for coefficient, product in others:
            text += f" {'+' if coefficient > 0 else '-'} {product.within(Binding.PRODUCT)}"
        return Text(text, Binding.SUM if others else Binding.PRODUCT)

    def _product(self, expr: Expr, monomial: Monomial, coefficient: int) -> Text:
        factors = (
            [Text(_digits(coefficient), Binding.ATOM)] if coefficient > 1 or not monomial else []
        )
        for serial, repeats in groupby(monomial):
            factor, degree = self.print(expr.algebra.atoms[serial]), len(list(repeats))
            if degree > 1:
                factor = Text(f"{factor.within(Binding.ATOM)}**{degree}", Binding.POWER)
            factors.append(factor)
        if len(factors) == 1:
            return factors[0]
        return Text("*".join(factor.within(Binding.POWER) for factor in factors), Binding.PRODUCT)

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
        return _call(operator, [self._sum(left), self._sum(right)])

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
        remainder = _call("%", [self.print(shift(numerator, -excess)), self.print(divisor)])
        return _call(
            operator, [remainder, Text(_digits((residue - excess) % modulus), Binding.ATOM)]
        )


def _call(function: str, parts: list[Text]) -> Text:
    first, last = parts[0], parts[-1]
    if function == "group":
        return first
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
