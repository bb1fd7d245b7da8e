"""Writes a polynomial with as few operators as a short search finds.

The canonical form multiplies products out, and takes whole parts and signs out of divisions. Here
that is undone wherever it saves an operator. Each way splits one term off a sum, and what is left
is spelled in turn. No way needs facts.
"""

from collections.abc import Iterable, Iterator
from itertools import combinations, starmap
from math import gcd

from symshape.algebra.arithmetic import (
    add,
    coefficient_of,
    multiply,
    scale,
    shift,
    split_linear,
    subtract,
)
from symshape.algebra.division import as_written, floordiv, long_division, mod
from symshape.algebra.nodes import Expr, Node, Quotient, nodes_in
from symshape.algebra.printing import Printer, Product, Text, applied, sum_of
from symshape.algebra.remainders import with_remainders

_MAX_ATOMS = 12
_MAX_PAIRED_TERMS = 12
_MAX_DEGREE = 24
# How many sums are searched for one text. Any others stay as the printer writes them.
_MAX_SUMS = 150


class Speller(Printer):
    """A printer that looks for the shortest way to write each polynomial."""

    def __init__(self) -> None:
        super().__init__()
        self._best: dict[Expr, list[Product]] = {}
        self._sums_left = _MAX_SUMS

    def spell(self, node: Node) -> Text:
        """Like `print`, with a fresh budget."""
        self._sums_left = _MAX_SUMS
        return self.print(node)

    def polynomial(self, expr: Expr) -> Text:
        return sum_of(self._terms(expr))

    def _terms(self, expr: Expr) -> list[Product]:
        if expr not in self._best:
            self._best[expr] = plain = self.products(with_remainders(expr))
            if expr.degree <= _MAX_DEGREE and sum_of(plain).size > 2:
                ways = [plain, *starmap(self._product, _known_factorings(expr))]
                if self._sums_left and len(expr.children) <= _MAX_ATOMS:
                    self._sums_left -= 1
                    ways += self._ways(expr)
                self._best[expr] = min(ways, key=lambda way: sum_of(way).size)
        return self._best[expr]

    def _ways(self, expr: Expr) -> Iterator[list[Product]]:
        for atom in reversed(expr.children):
            if isinstance(atom, Quotient) and (parts := split_linear(expr, atom)):
                for x, d in _divisions_giving(atom):
                    sign = coefficient_of(quotient := floordiv(x, d), (atom.serial,))
                    factor = scale(parts[0], sign)
                    rest = subtract(expr, multiply(factor, quotient))
                    for ways in (self._as_remainder, self._as_quotient) if sign else ():
                        yield from ways(factor, x, d, rest)
        if len(expr.terms) <= _MAX_PAIRED_TERMS:
            yield from starmap(self._product, _factorings(expr))

    def _product(self, first: Expr, second: Expr, rest: Expr) -> list[Product]:
        (a, left), (b, right) = self._factor(first), self._factor(second)
        return [(a * b, [*left, *right]), *self._terms(rest)]

    def _as_quotient(self, factor: Expr, x: Expr, d: Expr, rest: Expr) -> Iterator[list[Product]]:
        """Ways to write `factor*(x // d) + rest`, by `x // d + k == (x + d*k) // d`."""
        algebra, whole = x.algebra, long_division(rest, factor)[0]
        alike = algebra.polynomial({m: c for m, c in whole.terms if m and coefficient_of(x, m)})
        constant = whole.constant_term
        choices = (algebra.zero, algebra.integer(constant), alike, shift(alike, constant))
        for k in dict.fromkeys(choices):
            left = subtract(rest, multiply(factor, k))
            yield from self._divisions("//", factor, add(x, multiply(d, k)), d, left)

    def _as_remainder(self, factor: Expr, x: Expr, d: Expr, rest: Expr) -> Iterator[list[Product]]:
        """Ways to write `factor*(x // d) + rest`, by `d*(x // d) == x - x % d`."""
        if d.value:
            # x // (c*m) == (x // c) // m
            modulus = gcd(d.value, *[c for _, c in factor.terms])
            x, d = floordiv(x, x.algebra.integer(d.value // modulus)), x.algebra.integer(modulus)
        times, left_over = long_division(scale(factor, -1), d)
        if d.value == 1 or times.value == 0:
            return
        rest = subtract(rest, add(multiply(times, x), multiply(left_over, floordiv(x, d))))
        for congruent in dict.fromkeys(_congruent(x, d)):
            yield from self._divisions("%", times, congruent, d, rest)
        if times.value and (g := abs(times.value)) > 1:
            # g*(x % d) + r == (g*x + r) % (g*d), for 0 <= r < g and positive d
            sign = times.value // g
            r = sign * rest.constant_term % g if d.value else 0
            wider = shift(scale(x, g), r), scale(d, g)
            yield from self._divisions("%", x.algebra.integer(sign), *wider, shift(rest, -sign * r))

    def _divisions(
        self, operator: str, factor: Expr, x: Expr, d: Expr, rest: Expr
    ) -> Iterator[list[Product]]:
        """`factor*(x <operator> d) + rest`."""
        coefficient, factors = self._factor(factor)
        # x // d == -x // -d, and x % d == -(-x % -d)
        negative = any(all(c < 0 for c, _ in self._terms(part)) for part in (x, d))
        for sign in (1, -1) if negative else (1,):
            division = applied(operator, [self.polynomial(scale(part, sign)) for part in (x, d)])
            signed = coefficient * sign if operator == "%" else coefficient
            yield [(signed, [*factors, division]), *self._terms(rest)]

    def _factor(self, expr: Expr) -> Product:
        terms = self._terms(expr)
        if len(terms) == 1:
            return terms[0]
        sign = 1 if any(c > 0 for c, _ in terms) else -1
        return sign, [sum_of([(sign * c, factors) for c, factors in terms])]


def _divisions_giving(atom: Quotient) -> Iterable[tuple[Expr, Expr]]:
    """Pairs whose quotient is `±atom` plus a whole part, and is defined wherever `atom` is."""
    x, d = atom.children
    pairs = [(x, d)]
    if d.value:
        pairs.append((subtract(shift(d, -1), x), d))  # x // d == -((d - 1 - x) // d)
    y, e = as_written(atom)
    if (e.value or 0) > 0 or (d.value is None and e in (d, scale(d, -1))):
        # What was written may have more parts, and those may be undefined.
        extra = set(nodes_in(y)).difference(nodes_in(atom))
        if all(type(n) is Expr or (type(n) is Quotient and n.children[1].value) for n in extra):
            pairs.append((y, e))
    return dict.fromkeys(pairs)


def _congruent(x: Expr, divisor: Expr) -> Iterator[Expr]:
    """`x`, and `x` plus multiples of the divisor that give a weight of ±1 or complete a `%`."""
    yield x
    if not (d := divisor.value):
        return

    def reduced(expr: Expr) -> Expr:
        least = {m: -1 if m and c != 1 and (c + 1) % d == 0 else c for m, c in expr.terms if c % d}
        return x.algebra.polynomial(least)

    yield reduced(x)
    for atom in x.children:
        if isinstance(atom, Quotient):
            leading, weight = atom.children[0].terms[0]
            inner = scale(mod(*atom.children), coefficient_of(x, leading) // weight)
            if atom not in (rest := reduced(subtract(x, inner))).children:
                yield add(inner, rest)


def _known_factorings(expr: Expr) -> Iterator[tuple[Expr, Expr, Expr]]:
    """Triples with `expr == first*second + rest`, from the products that have been made."""
    for constant in dict.fromkeys([0, expr.constant_term]):
        if known := expr.algebra.factors.get(shift(expr, -constant)):
            yield *known, expr.algebra.integer(constant)


def _factorings(expr: Expr) -> Iterator[tuple[Expr, Expr, Expr]]:
    """More such triples, from what two terms have in common."""
    algebra = expr.algebra
    shared: dict[Expr, None] = {}
    for (left, a), (right, b) in combinations(expr.terms, 2):
        shared[algebra.integer(gcd(a, b))] = None
        shared.update({algebra.atoms[serial].expr: None for serial in left if serial in right})
    for factor in shared:
        if factor.value != 1:
            cofactor, rest = long_division(expr, factor)
            yield factor, cofactor, rest
            if factor.value is None and rest.terms:
                # The cofactor may divide more: a*(b + 1) + b + 1 == (a + 1)*(b + 1)
                whole, left_over = long_division(expr, cofactor)
                if len(left_over.terms) < len(rest.terms):
                    yield whole, cofactor, left_over
