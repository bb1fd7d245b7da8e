"""The facade: `decide`, `bounds` and `simplify` under one fixed set of facts."""

from typing import Any, TypeVar

from symshape.algebra import arithmetic, logic
from symshape.algebra.division import floordiv
from symshape.algebra.nodes import (
    Choice,
    Expr,
    Extremum,
    IntCall,
    Node,
    Predicate,
    RealCall,
    Relation,
    Symbol,
    Truth,
    fold,
)
from symshape.algebra.substitution import rebuild
from symshape.prover import search
from symshape.prover.facts import Facts
from symshape.prover.interval import Interval
from symshape.prover.presentation import Presenter
from symshape.prover.ranges import Ranges

N = TypeVar("N", bound=Node)

# Integers of smaller magnitude divide as floats without crossing an integer.
_EXACT_FLOATS = Interval(1 - 2**53, 2**53 - 1)
_MAX_COMPARED_OPERANDS = 8


class Prover:
    def __init__(self, facts: Facts, proved: dict[Predicate, bool]) -> None:
        self.facts = facts
        self.ranges = Ranges(facts.ranges)
        self.proved = proved  # carried over to the next prover: proofs survive new facts
        self._unknown: set[Predicate] = set()
        self._normal: dict[Node, Any] = {}
        self._present = Presenter(facts.quotients)

    def decide(self, predicate: Predicate) -> bool | None:
        if isinstance(predicate, Truth):
            return predicate.value
        answer = self.proved.get(predicate)
        if answer is not None or predicate in self._unknown:
            return answer
        answer = self._by_inspection(predicate)
        if answer is None:
            answer = self._by_search(self.normalize(predicate))
        if answer is None:
            self._unknown.add(predicate)
        else:
            self.proved[predicate] = answer
        return answer

    def bounds(self, expr: Expr) -> Interval:
        normal = self.normalize(expr)
        interval = self.ranges.of(expr).meet(self.ranges.of(normal))
        if interval.point is not None:
            return interval
        return interval.meet(search.project(normal, self.facts, self.ranges))

    def simplify(self, node: N) -> N:
        """An equal node that is simpler under the facts, and uses only the user's symbols."""
        return self._present(self.normalize(node))

    def normalize(self, node: N) -> N:
        """An equal node with equalities substituted, and with settled parts folded away."""
        normal: N = self._normal.get(node) or fold(node, self._normalize, self._normal)
        return normal

    def _by_inspection(self, predicate: Predicate) -> bool | None:
        if isinstance(predicate, Relation):
            low, high = self.ranges.of(predicate.expr)
            if predicate.operator == ">=":
                return True if low >= 0 else False if high < 0 else None
            if low > 0 or high < 0 or low == high:
                return (low == high == 0) == (predicate.operator == "==")
        if predicate in self.facts.clauses:
            return True
        return False if logic.negate(predicate) in self.facts.clauses else None

    def _by_search(self, normal: Predicate) -> bool | None:
        if isinstance(normal, Truth):
            return normal.value
        if search.refute(logic.negate(normal), self.facts, self.ranges):
            return True
        return False if search.refute(normal, self.facts, self.ranges) else None

    def _normalize(self, node: Node) -> Node:
        if isinstance(node, Symbol):
            replacement = self.facts.replacements.get(node)
            result: Node = node.expr if replacement is None else self.normalize(replacement)
        else:
            result = rebuild(node, self._normal, node.algebra)
        if isinstance(result, Expr) and result.value is None:
            if isinstance(node, (Extremum, Choice, IntCall)):
                result = self._resolve(result)
            point = self.ranges.of(result).point
            return result if point is None else node.algebra.integer(point)
        if isinstance(result, Predicate) and not isinstance(result, Truth):
            answer = self._by_inspection(result)
            return result if answer is None else node.algebra.truth(answer)
        return result

    def _resolve(self, expr: Expr) -> Expr:
        """Take the branch of an atom that the facts select."""
        atom = expr.atom
        if isinstance(atom, Extremum) and len(atom.children) <= _MAX_COMPARED_OPERANDS:
            contenders = list(atom.children)
            for operand in atom.children:
                leads = [arithmetic.add(rival, operand, -1) for rival in contenders]
                if any(
                    lead.value is None and self._holds(arithmetic.scale(lead, atom.sign))
                    for lead in leads
                ):
                    contenders.remove(operand)
            return arithmetic.extremum(atom.sign, contenders)
        if isinstance(atom, Choice):
            condition, then, otherwise = atom.children
            answer = self._by_search(condition)
            return expr if answer is None else then if answer else otherwise
        if isinstance(atom, IntCall):
            return self._rounded_division(atom) or expr
        return expr

    def _holds(self, nonnegative: Expr) -> bool:
        claim = logic.nonnegative(nonnegative)
        answer = self._by_inspection(claim)
        if answer is None:
            return search.refute(logic.negate(claim), self.facts, self.ranges)
        return answer

    def _rounded_division(self, atom: IntCall) -> Expr | None:
        """`floor(a / b)` and its relatives as integer division, where floats are exact enough."""
        ratio = atom.children[0]
        if not (isinstance(ratio, RealCall) and ratio.function == "/"):
            return None
        a, b = ratio.children
        if not (isinstance(a, Expr) and isinstance(b, Expr)):
            return None
        above, below = self.ranges.of(a), self.ranges.of(b)
        if above.join(below).join(_EXACT_FLOATS) != _EXACT_FLOATS:
            return None
        function = atom.function
        if function == "floor" or (function == "trunc" and above.low >= 0 and below.low >= 0):
            return floordiv(a, b)
        if function == "ceil":
            return arithmetic.scale(floordiv(arithmetic.scale(a, -1), b), -1)
        return None
