"""The data: polynomials over atoms, predicates and floats, each stored once per `Algebra`.

Nodes are immutable and interned, so `is` decides structural equality. Build them with
`arithmetic`, `logic` and `calls`, which establish the invariants stated here.

A node that divides by zero is *undefined* at that point, and so is whatever contains it, unless a
`Junction` or a `Choice` is settled by its other parts. Rewrites keep every defined value.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from symshape.algebra import blocks
from symshape.algebra.blocks import MAX_NARROW, Multiple, WideAtoms, WideTerms

# Serial numbers of atoms in ascending order, repeated for powers. () is the constant monomial.
Monomial = tuple[int, ...]
Term = tuple[Monomial, int]

_LONG_BITS = 1 << 256

N = TypeVar("N", bound="Node")
T = TypeVar("T")


class Node:
    """Anything in an `Algebra`. Ordering by `serial` keeps results free of hash seeds."""

    __slots__ = ("algebra", "children", "depth", "serial", "symbols")
    function = ""  # what it computes from its children, unless it is a polynomial or a relation

    def __init__(self, algebra: Algebra, children: tuple[Node, ...]) -> None:
        self.algebra = algebra
        self.children = children
        self.serial: int = algebra.next_serial
        algebra.next_serial += 1
        symbols = depth = 0
        for child in children:
            symbols |= child.symbols
            if child.depth > depth:
                depth = child.depth
        # A bit set: one bit for each symbol below this node.
        self.symbols: int = symbols if symbols < _LONG_BITS else algebra.shared(symbols)
        self.depth: int = depth  # how deeply atoms nest: 0 where all of them are symbols


class Expr(Node):
    """An integer polynomial. No coefficient is zero; terms run from the highest degree down.

    The terms and children of a wide sum of symbols are views of its `blocks`, and else tuples.
    """

    __slots__ = ("constant_term", "degree", "primitive", "terms", "value")
    children: tuple[Atom, ...]

    def __init__(self, algebra: Algebra, terms: Sequence[Term], like: Expr | None) -> None:
        # Most nodes are polynomials, so this does without `Node.__init__`.
        self.algebra, self.serial, self.terms = algebra, algebra.next_serial, terms
        algebra.next_serial += 1
        self.degree: int = len(terms[0][0]) if terms else 0
        self.constant_term: int = terms[-1][1] if terms and not terms[-1][0] else 0
        self.value = None if self.degree else self.constant_term
        self.primitive: tuple[Expr, int, int] | None = None  # what `primitive_form` found
        if like is not None:
            self.children, self.symbols, self.depth = like.children, like.symbols, like.depth
            return
        monomials = terms
        if self.degree > 1:
            monomials = sorted({((serial,), 1) for monomial, _ in terms for serial in monomial})
        children, symbols, depth = [], 0, 0
        for monomial, _ in monomials:
            if monomial:
                children.append(atom := algebra.atoms[monomial[0]])
                symbols |= atom.symbols
                if atom.depth > depth:
                    depth = atom.depth
        self.children, self.depth = tuple(children), depth
        self.symbols = symbols if symbols < _LONG_BITS else algebra.shared(symbols)

    @property
    def atom(self) -> Atom | None:
        """The atom that this polynomial consists of, if it is nothing more."""
        if len(self.children) == 1 and self.children[0].expr is self:
            return self.children[0]
        return None


class Atom(Node):
    """An integer that polynomial arithmetic does not look into. `expr` is its polynomial."""

    __slots__ = ("expr",)

    def __init__(self, algebra: Algebra, children: tuple[Node, ...], bit: int = 0) -> None:
        super().__init__(algebra, children)
        if children:
            self.depth += 1
        else:
            self.symbols = bit
        algebra.atoms[self.serial] = self
        self.expr = algebra.ordered((((self.serial,), 1),), algebra.zero)
        self.expr.children, self.expr.symbols, self.expr.depth = (self,), self.symbols, self.depth


class Symbol(Atom):
    """A named unknown with inclusive declared bounds. A backed one has an example value."""

    __slots__ = ("high", "low", "name", "position")

    def __init__(
        self, algebra: Algebra, name: str, low: int | None, high: int | None, *, backed: bool
    ) -> None:
        super().__init__(algebra, (), bit=algebra.shared(1 << len(algebra.symbols)))
        self.name, self.low, self.high = name, low, high
        self.position = len(algebra.symbols)
        algebra.symbols.append(self)
        if not backed:
            algebra.unbacked |= self.symbols
        if low is not None and low == high:
            algebra.fixed |= self.symbols

    def admits(self, value: int) -> bool:
        return (self.low is None or self.low <= value) and (self.high is None or value <= self.high)


class Quotient(Atom):
    """`numerator // divisor`. A constant divisor is at least 2."""

    __slots__ = ()
    function = "//"
    children: tuple[Expr, Expr]


class Remainder(Atom):
    """`numerator % divisor`. Only `remainders.with_remainders` makes these, as a second view."""

    __slots__ = ()
    function = "%"
    children: tuple[Expr, Expr]


class Extremum(Atom):
    """The largest (`sign` 1) or smallest (`sign` -1) of two or more polynomials."""

    __slots__ = ("sign",)
    function: Any = property(lambda self: "max" if self.sign == 1 else "min")
    children: tuple[Expr, ...]

    def __init__(self, algebra: Algebra, children: tuple[Expr, ...], sign: int) -> None:
        super().__init__(algebra, children)
        self.sign = sign


class Choice(Atom):
    """`then if condition else otherwise`, with the children in the order condition, then, else."""

    __slots__ = ()
    function = "select"
    children: tuple[Predicate, Expr, Expr]


class Group(Atom):
    """A sum in brackets: a factor of a product that is too large to multiply out."""

    __slots__ = ()
    function = "group"
    children: tuple[Expr]


class IntCall(Atom):
    """An integer function from `calls.FUNCTIONS` that the algebra has no identities for."""

    __slots__ = ("function",)

    def __init__(self, algebra: Algebra, children: tuple[Node, ...], function: str) -> None:
        super().__init__(algebra, children)
        self.function = function


class Real(Node):
    """A float. Floats round, so they are kept exactly as written and never rearranged."""

    __slots__ = ()


class RealConstant(Real):
    """A float that depends on no symbol."""

    __slots__ = ("value",)

    def __init__(self, algebra: Algebra, value: float) -> None:
        super().__init__(algebra, ())
        self.value = value


class RealCall(Real):
    """A float function from `calls.FUNCTIONS`, applied to its children."""

    __slots__ = ("function",)

    def __init__(self, algebra: Algebra, children: tuple[Node, ...], function: str) -> None:
        super().__init__(algebra, children)
        self.function = function


class Predicate(Node):
    """A truth value in negation normal form."""

    __slots__ = ()


class Truth(Predicate):
    """True or False."""

    __slots__ = ("value",)

    def __init__(self, algebra: Algebra, value: bool) -> None:
        super().__init__(algebra, ())
        self.value = value


class Relation(Predicate):
    """`expr >= 0`, `expr == 0` or `expr != 0`, divided by the gcd of its variable terms."""

    __slots__ = ("expr", "operator")

    def __init__(self, algebra: Algebra, children: tuple[Expr], operator: str) -> None:
        # As with polynomials, there are too many for a call of `Node.__init__`.
        self.algebra, self.serial, self.children = algebra, algebra.next_serial, children
        algebra.next_serial += 1
        self.expr, self.operator = children[0], operator
        self.symbols, self.depth = self.expr.symbols, self.expr.depth


class Junction(Predicate):
    """`and` (when `conjunctive`) or `or` of two or more predicates, none of its own kind."""

    __slots__ = ("conjunctive",)
    function: Any = property(lambda self: "and" if self.conjunctive else "or")
    children: tuple[Predicate, ...]

    def __init__(
        self, algebra: Algebra, children: tuple[Predicate, ...], conjunctive: bool
    ) -> None:
        super().__init__(algebra, children)
        self.conjunctive = conjunctive


class RealTest(Predicate):
    """A test on floats, or its negation: with NaN, `not a < b` differs from `a >= b`."""

    __slots__ = ("expected", "function")

    def __init__(
        self, algebra: Algebra, children: tuple[Node, ...], function: str, expected: bool
    ) -> None:
        super().__init__(algebra, children)
        self.function, self.expected = function, expected


class Algebra:
    """The tables that own a family of nodes. Dropping it frees them all; threads share nothing."""

    def __init__(self) -> None:
        self.next_serial = 0
        self.atoms: dict[int, Atom] = {}
        self.symbols: list[Symbol] = []
        self.unbacked = 0  # the bit set of symbols without an example value
        self.fixed = 0  # the bit set of symbols whose bounds leave one value
        self.factors: dict[Expr, tuple[Expr, Expr]] = {}  # how products of sums were made
        self.opposites: dict[Predicate, Predicate] = {}
        self.memo: dict[Hashable, Any] = {}
        self._nodes: dict[Hashable, Any] = {}
        self.blocks: blocks.Interned = {}
        self._polynomials: dict[Hashable, Expr] = {}
        self._bit_sets: dict[int, int] = {}
        self._constants: dict[int, Expr] = {}
        self.zero = self.ordered(())
        self.true, self.false = Truth(self, True), Truth(self, False)

    def intern(self, kind: type[N], children: tuple[Node, ...], *details: Hashable) -> N:
        key: Any = (kind, children, *details)
        node: N | None = self._nodes.get(key)
        if node is None:
            node = self._nodes[key] = kind(self, children, *details)
        return node

    def polynomial(self, coefficients: Mapping[Monomial, int]) -> Expr:
        terms = sorted(coefficients.items())
        if 0 in coefficients.values():
            terms = [term for term in terms if term[1]]
        if len(terms) > 1:
            if max(map(len, coefficients)) > 1:
                terms.sort(key=term_order)
            elif not terms[0][0]:
                terms.append(terms.pop(0))
        return self.ordered(tuple(terms))

    def ordered(self, terms: tuple[Term, ...], like: Expr | None = None) -> Expr:
        """The polynomial of terms that are in order. `like` has the same atoms, if it is given."""
        expr = self._polynomials.get(terms)
        if expr is None:
            is_wide = len(terms) > MAX_NARROW and terms[MAX_NARROW][0]
            if is_wide and (multiple := self.block_of(terms)):
                return self.sum_of(multiple, 0 if terms[-1][0] else terms[-1][1])
            expr = self._polynomials[terms] = Expr(self, terms, like)
        return expr

    def product_of_terms(self, a: Expr, b: Expr) -> Expr:
        """For two single terms. It takes no Python step for each factor, as there may be many."""
        (left, p), (right, q) = a.terms[0], b.terms[0]
        terms = ((monomial := tuple(sorted(left + right)), p * q),)
        expr = self._polynomials.get(terms)
        if expr is None:
            expr = self._polynomials[terms] = Expr(self, terms, a)
            expr.children = tuple(map(self.atoms.__getitem__, dict.fromkeys(monomial)))
            expr.symbols, expr.depth = a.symbols | b.symbols, max(a.depth, b.depth)
        return expr

    def block_of(self, terms: Sequence[Term]) -> Multiple | None:
        """The variable terms as a tree, if each is a multiple of a symbol."""
        if type(terms) is WideTerms:
            return terms.block, terms.factor
        if len(terms[0][0]) != 1:
            return None
        pairs: list[Any] = [(self.atoms[monomial[0]], c) for monomial, c in terms if monomial]
        if any(atom.depth for atom, _ in pairs):
            return None
        singles = [(blocks.single(self.blocks, symbol.position), c) for symbol, c in pairs]
        return blocks.total(self.blocks, singles)

    def sum_of(self, multiple: Multiple | None, constant: int, symbols: int = 0) -> Expr:
        """The polynomial of a tree. `symbols` is its bit set, if the caller has it at hand."""
        if multiple is None:
            return self.integer(constant)
        expr = self._polynomials.get(key := (*multiple, constant))
        if expr is None:
            block, terms = multiple[0], WideTerms(self.symbols, multiple, constant)
            if block.length <= MAX_NARROW:
                return self.ordered(tuple(terms))
            expr = self._polynomials[key] = Expr(self, (), self.zero)
            expr.terms, expr.degree, expr.constant_term, expr.value = terms, 1, constant, None
            expr.children = WideAtoms(self.symbols, block)  # type: ignore[assignment]
            expr.symbols = self.shared(symbols or block.bits() << block.start)
        return expr

    def integer(self, value: int) -> Expr:
        expr = self._constants.get(value)
        if expr is None:
            terms = (((), value),) if value else ()
            expr = self._constants[value] = self.ordered(terms, self.zero)
        return expr

    def real(self, value: float) -> RealConstant:
        # The hex form tells -0.0 from 0.0, and makes NaN equal to itself.
        constant: RealConstant = self._nodes.setdefault(value.hex(), RealConstant(self, value))
        return constant

    def truth(self, value: bool) -> Truth:
        return self.true if value else self.false

    def shared(self, bits: int) -> int:
        """An equal bit set that was made earlier, or else this one. Long ones fill the memory."""
        if bits < _LONG_BITS:
            return bits
        # The hash of an int repeats with every 61 bits, so it takes the length to tell them apart.
        known = self._bit_sets.setdefault(hash((bits, bits.bit_length())), bits)
        return known if known == bits else bits

    def symbols_in(self, bits: int) -> list[Symbol]:
        found = []
        while bits:
            lowest = bits & -bits
            found.append(self.symbols[lowest.bit_length() - 1])
            bits ^= lowest
        return found


def term_order(term: Term) -> tuple[int, Monomial]:
    """Graded lexicographic order. It survives multiplication, which long division relies on."""
    return -len(term[0]), term[0]


def by_serial(nodes: Iterable[N]) -> tuple[N, ...]:
    return tuple(sorted(nodes, key=lambda node: node.serial))


def symbols_in(nodes: Sequence[Node]) -> list[Symbol]:
    bits = 0
    for node in nodes:
        bits |= node.symbols
    return nodes[0].algebra.symbols_in(bits) if nodes else []


def fold(
    root: Node,
    visit: Callable[[Node], T],
    results: dict[Node, T],
    children: Callable[[Node], Iterable[Node]] | None = None,
) -> T:
    """Fill `results` bottom-up. Each node is visited once, and depth costs no Python stack."""
    stack = [root]
    while stack:
        node = stack[-1]
        if node not in results:
            height = len(stack)
            for child in node.children if children is None else children(node):
                if child not in results:
                    stack.append(child)
            if len(stack) > height:
                stack[height:] = stack[: height - 1 : -1]  # the first child goes first
                continue
            results[node] = visit(node)
        stack.pop()
    return results[root]


def nodes_in(*roots: Node) -> Iterable[Node]:
    """The roots and all that is below them, each once and after its children."""
    found: dict[Node, None] = {}
    for root in roots:
        fold(root, lambda node: None, found)
    return found
