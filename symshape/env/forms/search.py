"""A best-first search for the equal form with the fewest operators.

A step replaces one part by a guess. Sample points throw out most wrong guesses, and a step is taken
only once the prover has confirmed it, so the result is as sound as `decide`.
"""

from collections.abc import Iterator
from functools import cached_property
from heapq import heappop, heappush
from itertools import islice
from typing import Any, NamedTuple, Protocol, TypeVar

from symshape.algebra import logic
from symshape.algebra.arithmetic import shift, subtract
from symshape.algebra.nodes import Atom, Expr, Node, Predicate, Quotient, fold, nodes_in
from symshape.algebra.printing import Printer, Text
from symshape.algebra.spelling import Speller
from symshape.algebra.substitution import rebuild
from symshape.env.forms.fitting import fits
from symshape.env.forms.guesses import by_equations, guesses
from symshape.env.forms.samples import Samples
from symshape.prover.knowledge.facts import Facts
from symshape.prover.knowledge.ranges import Ranges

N = TypeVar("N", bound=Node)

# A larger value is only compared with its canonical form.
_MAX_SIZE = 120
_MAX_DEPTH = 12  # and degree
_MAX_EQUATIONS = 8
# The budget of one search. A guess costs as much as the form that it changes has operators.
_GUESS_STEPS = 4000
_FITS = 12
_FAILED_PROOFS = 6
# How many forms in a row may bring no gain, and by how many operators one may exceed the best.
_PATIENCE = 4
_SLACK = 1


class Proving(Protocol):
    """A prover, or one whose answers are checked."""

    def proves(self, claim: Predicate) -> bool: ...

    def simplify(self, node: N) -> N: ...


class Form(NamedTuple):
    """A node, and the shortest way that was found to write it."""

    node: Node
    text: Text
    is_respelled: bool  # whether the text differs from the node's own


class _Step(NamedTuple):
    """A form that waits for its turn, and the equations of which any one would justify it."""

    size: int
    order: int
    node: Node
    equations: tuple[tuple[Node, Node], ...]  # none if it is known to be right


def smallest_form(node: Node, judge: Proving, facts: Facts, ranges: Ranges) -> Form:
    """A form that is equal under the facts and never larger. The canonical one wins a tie."""
    return _Search(node, judge, facts, ranges).run()


class _Search:
    """The forms of one node that have been reached, and what is left of the budget."""

    def __init__(self, node: Node, judge: Proving, facts: Facts, ranges: Ranges) -> None:
        self._start, self._judge, self._facts = node, judge, facts
        self._samples = Samples(node, facts, ranges)
        # No guess may show the prover's own symbols, or cost a value its example.
        self._barred = sum([symbol.symbols for symbol in facts.quotients])
        if not node.symbols & node.algebra.unbacked:
            self._barred |= node.algebra.unbacked
        self._printer = Printer()
        self._speller = Speller()
        self._queue: list[_Step] = []
        self._seen: set[Node] = set()
        self._guesses: dict[Node, list[Expr]] = {}
        self._steps, self._fits, self._failures = _GUESS_STEPS, _FITS, _FAILED_PROOFS

    def run(self) -> Form:
        starts = dict.fromkeys([self._judge.simplify(self._start), self._start])
        best = min(map(self._form, starts), key=lambda form: form.text.size)
        for node in starts:
            degree = max([part.degree for part in nodes_in(node) if type(part) is Expr], default=0)
            if max(node.depth, degree) <= _MAX_DEPTH and self._size(node) <= _MAX_SIZE:
                self._offer(node)
        least, idle = min(map(self._size, starts)), -len(starts)
        while self._queue and best.text.size and idle < _PATIENCE and self._failures:
            size, _, node, equations = heappop(self._queue)
            if equations and size > least + _SLACK:
                continue
            if equations and not any(self._is_proved(*pair) for pair in equations):
                self._failures -= 1
                continue
            form = self._form(node)
            idle = 0 if size < least else idle + 1
            least, best = min(least, size), form if form.text.size < best.text.size else best
            if equations:
                self._offer(self._judge.simplify(node))
            if best.text.size:
                self._expand(node, least + _SLACK)
        return best

    def _size(self, node: Node) -> int:
        return self._printer.print(node).size

    def _form(self, node: Node) -> Form:
        plain = spelled = self._printer.print(node)
        if isinstance(node, Expr) and node.depth <= _MAX_DEPTH:
            spelled = self._speller.spell(node)
        return Form(node, spelled, True) if spelled.size < plain.size else Form(node, plain, False)

    def _offer(self, node: Node, *equations: tuple[Node, Node]) -> None:
        if node not in self._seen:
            self._seen.add(node)
            heappush(self._queue, _Step(self._size(node), len(self._seen), node, equations))

    def _expand(self, node: Node, largest: int) -> None:
        for part in reversed(list(nodes_in(node))):
            for guess in self._guesses_for(part) if self._steps > 0 else ():
                self._steps -= self._size(node) + 1
                changed = _replaced(node, part, guess)
                if changed in self._seen or not self._samples.agree(node, changed):
                    continue
                if self._size(changed) <= largest and self._is_defined(guess):
                    own = part.expr if isinstance(part, Atom) else part
                    pairs = dict.fromkeys([(own, guess), (node, changed)])
                    self._offer(changed, *[pair for pair in pairs if self._samples.agree(*pair)])

    def _guesses_for(self, part: Node) -> list[Expr]:
        if part not in self._guesses:
            found = [*self._fitted(part), *guesses(part)]
            if isinstance(part, Expr):
                found += by_equations(part, self._equations)
            self._guesses[part] = [x for x in dict.fromkeys(found) if not x.symbols & self._barred]
        return self._guesses[part]

    @cached_property
    def _equations(self) -> list[Expr]:
        """Polynomials that the facts make zero."""
        facts, found = self._facts, []
        for symbol in self._samples.symbols:
            if value := facts.replacements.get(symbol):
                found.append(subtract(symbol.expr, value))
            for fact in islice(facts.about(symbol), _MAX_EQUATIONS):
                if isinstance(fact, Expr) and (point := facts.ranges[fact].point) is not None:
                    found.append(shift(fact, -point))
        return list(dict.fromkeys(found))[:_MAX_EQUATIONS]

    def _fitted(self, part: Node) -> Iterator[Expr]:
        is_sum = isinstance(part, Expr) and part.atom is None
        expr = part.expr if isinstance(part, Atom) else part
        if not (isinstance(expr, Expr) and (is_sum or expr is not part) and self._fits):
            return
        if expr.depth or expr.degree > 1:
            self._fits -= 1
            symbols = [s.expr for s in self._samples.symbols if not s.symbols & self._barred]
            symbols.sort(key=lambda symbol: not symbol.symbols & expr.symbols)
            yield from fits(expr, self._samples, symbols)

    def _is_defined(self, guess: Expr) -> bool:
        """A proof says nothing of the points at which a new divisor is zero."""
        divisors = [part.children[1] for part in nodes_in(guess) if isinstance(part, Quotient)]
        return all(d.value or self._judge.proves(logic.relation("!=", d)) for d in divisors)

    def _is_proved(self, old: Node, new: Node) -> bool:
        if isinstance(old, Expr) and isinstance(new, Expr):
            return self._judge.proves(logic.zero(subtract(old, new)))
        if isinstance(old, Predicate) and isinstance(new, Predicate):
            cases = logic.all_of(old, new), logic.all_of(logic.negate(old), logic.negate(new))
            return self._judge.proves(logic.any_of(*cases))
        return False


def _replaced(node: Node, part: Node, guess: Expr) -> Node:
    images: dict[Node, Any] = {part: guess}
    result: Node = fold(node, lambda inner: rebuild(inner, images, node.algebra), images)
    return result
