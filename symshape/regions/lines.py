"""Solves conditions exactly along a line, where each symbol is `start + slope*k`.

On a short enough piece of an arithmetic progression of k, every size is a plain polynomial of the
position in the piece, and every comparison has one answer. A division or a comparison for which
that is not yet so asks for the piece to be cut, or dealt out by residue, and the parts are tried
again. Floats and bit operations have no such form, so they are tried point by point.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import gcd, inf
from typing import Any, NamedTuple

from symshape.algebra import logic
from symshape.algebra.calls import compute, constant_value
from symshape.algebra.division import as_quotient
from symshape.algebra.nodes import (
    Expr,
    Extremum,
    Group,
    IntCall,
    Junction,
    Node,
    Predicate,
    Quotient,
    RealTest,
    Relation,
    Symbol,
    fold,
)
from symshape.algebra.remainders import lone_remainder
from symshape.errors import LimitError
from symshape.prover.knowledge.budget import Budget, OutOfBudget
from symshape.regions.integer_sets import Stretch, progression
from symshape.regions.points import PointTest
from symshape.regions.polynomials import Polynomial, plus, sign_changes, times, trimmed, value_at

Line = Mapping[Symbol, tuple[int, int]]  # the start and the slope of each symbol

_MAX_DEGREE, _MAX_BITS = 12, 1 << 12
_MAX_RESIDUES = 1 << 13
# A piece up to the first length is quicker to try point by point. Without a polynomial form, one up
# to the second is tried whole, and of a longer one only a sample from its start.
_SHORT, _MAX_POINTS, _SAMPLE = 32, 1 << 16, 1 << 10


class Piece(NamedTuple):
    """`first + step*i` for `0 <= i < length`. The step may be negative, and the length endless."""

    first: int
    step: int
    length: int | None

    def cut(self, at: int) -> list[Piece]:
        rest = None if self.length is None else self.length - at
        return [self._replace(length=at), Piece(self.first + self.step * at, self.step, rest)]

    def every(self, modulus: int, residue: int) -> Piece:
        length = None if self.length is None else max(0, -((residue - self.length) // modulus))
        return Piece(self.first + self.step * residue, self.step * modulus, length)

    def image(self, start: int, slope: int) -> Stretch:
        """The values of `start + slope*k`, for a slope other than 0."""
        first, step = start + slope * self.first, slope * self.step
        endless = inf if step > 0 else -inf
        last = endless if self.length is None else first + step * (self.length - 1)
        stride = 1 if self.length == 1 else abs(step)
        return progression(min(first, last), max(first, last), stride, first)


class Solutions(NamedTuple):
    """The values of k where all conditions hold, and those that could not be settled."""

    sure: list[Piece]
    unsettled: list[Piece]


class _Cut(NamedTuple):
    """What a node needs before it has a polynomial form. The cheapest request sorts first."""

    parts: float  # endless if no split will do
    at: int = 0
    modulus: int = 0
    residues: Sequence[int] = ()


_POINTWISE = _Cut(inf)


class LineSolver:
    """A solver of some conditions along any line through their symbols."""

    def __init__(self, conditions: Sequence[Predicate], symbols: Sequence[Symbol]) -> None:
        self._conditions, self._symbols = [_as_ranges(c) for c in conditions], symbols
        self._holds = PointTest(conditions, symbols)

    def solve(self, line: Line, budget: Budget) -> Solutions:
        found = Solutions([], [])
        pending = [(Piece(-1, -1, None), self._conditions), (Piece(0, 1, None), self._conditions)]
        while pending:
            piece, conditions = pending.pop()
            try:
                pending += self._step(line, piece, conditions, found, budget)
            except (OutOfBudget, LimitError):
                found.unsettled.append(piece)
        return found

    def _step(
        self,
        line: Line,
        piece: Piece,
        conditions: list[Predicate],
        found: Solutions,
        budget: Budget,
    ) -> list[tuple[Piece, list[Predicate]]]:
        """Settles the piece, or gives its parts with the conditions that are still open."""
        if piece.length is not None and piece.length <= _SHORT:
            found.sure.extend(self._try_each(line, piece, budget))
            return []
        forms, requests = _Forms(line, piece, budget), {}
        for condition in conditions:
            answer = forms.of(condition)
            if isinstance(answer, _Cut):
                requests[condition] = answer
            elif not answer:
                return []
        if not requests:
            found.sure.append(piece)
            return []
        # Cutting at the median keeps a thousand comparisons from taking a million steps.
        if cuts := sorted(request.at for request in requests.values() if request.at):
            parts = piece.cut(cuts[len(cuts) // 2])[::-1]
        elif (best := min(requests.values(), key=lambda split: split.parts)).parts <= _MAX_RESIDUES:
            budget.spend(len(best.residues))
            parts = [piece.every(best.modulus, residue) for residue in best.residues]
        else:
            whole = piece.length is not None and piece.length <= _MAX_POINTS
            tried, *rest = [piece] if whole else piece.cut(_SAMPLE)
            found.sure.extend(self._try_each(line, tried, budget))
            found.unsettled.extend(rest)
            return []
        still_open = list(requests)
        return [(part, still_open) for part in parts if part.length != 0]

    def _try_each(self, line: Line, piece: Piece, budget: Budget) -> list[Piece]:
        first, step, length = piece
        assert length is not None
        budget.spend(1 + int(length * self._holds.cost))
        moves = [line[symbol] for symbol in self._symbols]
        runs: list[Piece] = []
        previous = False
        for k in range(first, first + step * length, step):
            holds = self._holds([start + slope * k for start, slope in moves])
            if holds and previous:
                runs[-1] = runs[-1]._replace(length=(k - runs[-1].first) // step + 1)
            elif holds:
                runs.append(Piece(k, step, 1))
            previous = holds
        return runs


def _as_ranges(condition: Predicate) -> Predicate:
    """`x // d == c` is a range of x, which takes no split by residue however large d is."""
    if isinstance(condition, Junction):
        parts = map(_as_ranges, condition.children)
        return logic.junction(condition.algebra, condition.conjunctive, parts)
    if isinstance(condition, Relation) and condition.operator != ">=":
        if as_quotient(condition.expr) is None:
            return condition
        inside = logic.all_of(*[logic.relation(op, condition.expr) for op in (">=", "<=")])
        return inside if condition.operator == "==" else logic.negate(inside)
    return condition


class _Forms:
    """Each node on one piece: a polynomial, a constant, None if undefined, or a `_Cut`."""

    def __init__(self, line: Line, piece: Piece, budget: Budget) -> None:
        self._line, self._piece, self._budget = line, piece, budget
        self._forms: dict[Node, Any] = {}

    def of(self, condition: Predicate) -> Any:
        """For a condition that must hold, so a split may leave out where it does not."""
        if isinstance(condition, Relation) and (plain := self._quadratic(condition.expr)):
            self._budget.spend(2)
            return self._compared(condition.operator, plain)
        form = fold(condition, self._visit, self._forms)
        if isinstance(form, _Cut) and form.modulus and isinstance(condition, Relation):
            return self._congruence(condition) or form
        return form

    def _visit(self, node: Node) -> Any:
        self._budget.spend(1)
        if isinstance(node, Symbol):
            start, slope = self._line[node]
            return trimmed([start + slope * self._piece.first, slope * self._piece.step])
        if (value := constant_value(node)) is not None:
            return (value,) if isinstance(node, Expr) else value
        parts = [self._forms[child] for child in node.children]
        if isinstance(node, Junction) and any(part is (not node.conjunctive) for part in parts):
            return not node.conjunctive
        if node.function == "select":
            return parts[2 - parts[0]] if isinstance(parts[0], bool) else parts[0]
        if requests := [part for part in parts if isinstance(part, _Cut)]:
            return min(requests, key=lambda request: request.parts)
        return None if None in parts else self._combine(node, parts)

    def _combine(self, node: Node, parts: list[Any]) -> Any:
        match node:
            case Expr():
                return self._polynomial(node)
            case Relation():
                return self._compared(node.operator, parts[0])
            case Junction():
                return node.conjunctive
            case Quotient():
                return self._quotient(*parts)
            case Extremum():
                best = parts[0]
                for part in parts[1:]:
                    greater = self._nonnegative(plus(part, best, -1))
                    if isinstance(greater, _Cut):
                        return greater
                    best = part if greater == (node.sign == 1) else best
                return best
            case Group():
                return parts[0]
        return _opaque(node, parts)

    def _congruence(self, relation: Relation) -> _Cut | None:
        """Names the residues of i that a test on `(a*i + b) % m` allows, however large m is."""
        found = lone_remainder(relation.expr)
        if relation.operator == "!=" or found is None:
            return None
        numerator, divisor, sign, offset = found
        form = fold(numerator, self._visit, self._forms)
        if divisor.value is None or type(form) is not tuple or len(form) != 2:
            return None
        low = high = -offset * sign
        if relation.operator == ">=":
            low, high = (low, divisor.value) if sign == 1 else (0, high)
        low, high = max(low, 0), min(high, divisor.value - 1)
        common = gcd(form[1], divisor.value)
        modulus = divisor.value // common
        if modulus < 2 or high - low > common * _MAX_RESIDUES:
            return None
        inverse = pow(form[1] // common, -1, modulus)
        reachable = range(low + (form[0] - low) % common, high + 1, common)
        residues = [(remainder - form[0]) // common * inverse % modulus for remainder in reachable]
        return _Cut(len(residues), modulus=modulus, residues=residues)

    def _quadratic(self, expr: Expr) -> Polynomial | None:
        """As `_polynomial`, without its visits, if no term has more than two symbols."""
        if expr.depth or expr.degree > 2:
            return None
        atoms, start, slope, bend = expr.algebra.atoms, 0, 0, 0
        for monomial, value in expr.terms:
            rise = 0
            for serial in monomial:
                first, step = self._line[atoms[serial]]  # type: ignore[index]
                bend += rise * step
                value, rise = value * first, rise * first + value * step
            start, slope = start + value, slope + rise
        first, step, _ = self._piece
        start, slope = start + (slope + bend * first) * first, slope + 2 * bend * first
        return trimmed([start, slope * step, bend * step * step])

    def _polynomial(self, expr: Expr) -> Polynomial | _Cut:
        total: Polynomial = (0,)
        for monomial, coefficient in expr.terms:
            product: Polynomial = (1,)
            for serial in monomial:
                product = times(product, self._forms[expr.algebra.atoms[serial]])
                if len(product) > _MAX_DEGREE + 1:
                    return _POINTWISE
            total = plus(total, product, coefficient)
        if total[0].bit_length() > _MAX_BITS:
            raise OutOfBudget
        return total

    def _cut(self, p: Polynomial) -> _Cut | None:
        self._budget.spend((len(p) - 2) ** 2 * 8 if len(p) > 2 else 0)
        changes = sign_changes(p, self._piece.length)
        return _Cut(0, at=changes[0]) if changes else None

    def _compared(self, operator: str, p: Polynomial) -> bool | _Cut:
        if operator == ">=":
            return self._nonnegative(p)
        return self._cut(p) or (p[0] == 0) == (operator == "==")

    def _nonnegative(self, p: Polynomial) -> bool | _Cut:
        return self._cut(plus((1,), p, 2)) or p[0] >= 0  # 2*p + 1 is never zero

    def _quotient(self, a: Polynomial, b: Polynomial) -> Polynomial | _Cut | None:
        if (request := self._cut(b)) or not b[0]:
            return request
        if b[0] < 0:
            a, b = plus((0,), a, -1), plus((0,), b, -1)
        length, whole = self._piece.length, a[0] // b[0]
        if len(b) == 1:
            modulus = b[0] // gcd(b[0], *a[1:])
            if modulus == 1:
                return trimmed([coefficient // b[0] for coefficient in a])
            if length is None or abs(value_at(a, length - 1) // b[0] - whole) > modulus:
                return _Cut(modulus, modulus=modulus, residues=range(modulus))
        elif len(a) > len(b):
            return _POINTWISE
        # The quotient takes few values, so the piece is cut where it leaves its first one.
        rest = plus(a, b, -whole)
        answers = self._nonnegative(rest), self._nonnegative(plus(rest, b, -1))
        return min((x for x in answers if isinstance(x, _Cut)), default=(whole,))


def _opaque(node: Any, parts: list[Any]) -> Any:
    if any(type(part) is tuple and len(part) > 1 for part in parts):
        return _POINTWISE
    value = compute(node.function, [part[0] if type(part) is tuple else part for part in parts])
    if value is not None and isinstance(node, RealTest):
        return value == node.expected
    return (value,) if value is not None and isinstance(node, IntCall) else value
