"""`prove`: a verdict on a claim, with the facts behind it or a counterexample."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, reduce

from symshape.algebra import logic
from symshape.algebra.nodes import Algebra, IntCall, Predicate, Real, nodes_in, symbols_in
from symshape.algebra.printing import show
from symshape.algebra.substitution import Copier
from symshape.display.text import describe_point
from symshape.errors import ContradictionError
from symshape.ledger.entries import Entry
from symshape.ledger.guard import Guard, guard_for
from symshape.ledger.ledger import Ledger
from symshape.ledger.values import SymBool
from symshape.prover.knowledge.facts import Contradiction
from symshape.prover.knowledge.interval import Interval
from symshape.prover.knowledge.lemmas import margins
from symshape.prover.learning import learn
from symshape.prover.prover import Prover
from symshape.prover.solver.enumeration import Outcome, holds_at, nearest_point
from symshape.prover.solver.premises import connected, fewest
from symshape.prover.solver.solving import Solver

# Up to this many facts are each tried for whether the proof can do without them.
_MAX_MINIMIZED_FACTS = 40


class Proof:
    """What `ShapeEnv.prove` found out about `claim`.

    `holds` is True, False, or None if the solver reached its limit. When it is False,
    `counterexample` gives every symbol a value that meets every fact and breaks the claim.
    """

    def __init__(
        self,
        claim: SymBool,
        holds: bool | None,
        counterexample: dict[str, int] | None = None,
        find_facts: Callable[[], list[Guard]] = list,
    ) -> None:
        self.claim, self.holds, self.counterexample = claim, holds, counterexample
        self._find_facts = find_facts

    @cached_property
    def facts(self) -> list[Guard]:
        """The bounds, assumptions and guards that a proof rests on, each with its line."""
        return self._find_facts()

    def __bool__(self) -> bool:
        return self.holds is True

    def _repr_html_(self) -> str:
        from symshape.explain.reasons import Reasons

        return Reasons(self)._repr_html_()

    def __repr__(self) -> str:
        if self.holds is None:
            return f"unknown: {self.claim}\n  {why_unknown(self.claim._node)}"
        if self.counterexample is not None:
            return f"refuted: {self.claim}\n  at {describe_point(self.counterexample)}"
        return "\n".join([f"proved: {self.claim}", *[f"  given {fact}" for fact in self.facts]])


def why_unknown(claim: Predicate) -> str:
    if any(isinstance(node, (Real, IntCall)) for node in nodes_in(claim)):
        return "the solver cannot see into floats, bit operations and symbolic powers"
    return "the solver reached its limit"


def prove(ledger: Ledger, claim: Predicate) -> Proof:
    entries = [*ledger.entries, *ledger.suppositions]
    facts, solver = [entry.predicate for entry in entries], Solver()
    symbols, denial = list(ledger.symbols.values()), logic.negate(claim)
    outcome: Outcome = False
    if not ledger.prover.proves(claim):
        outcome = solver.solve_all([denial, *facts], symbols)
        if outcome is None and (simpler := ledger.prover.simplify(denial)) is not denial:
            outcome = solver.solve_all([simpler, *facts], symbols)
        if outcome is False and solver.solve_all(facts, symbols) is False:
            listed = ", ".join(show(fact) for fact in facts[-6:])
            raise ContradictionError(f"the facts contradict each other; the last are {listed}")
    if outcome is False:
        return Proof(SymBool(ledger, claim), True, None, lambda: _support(ledger, entries, claim))
    point = nearest_point(symbols, ledger.hints) if outcome is None else outcome
    if holds_at([*facts, denial], point):
        return Proof(SymBool(ledger, claim), False, point)
    return Proof(SymBool(ledger, claim), None)


def _support(ledger: Ledger, entries: Sequence[Entry], claim: Predicate) -> list[Guard]:
    guards = {entry.predicate: guard_for(ledger, entry) for entry in reversed(entries)}
    stated = list(dict.fromkeys(entry.predicate for entry in entries))
    facts, solver = connected(stated, claim.symbols), Solver()
    if len(facts) > _MAX_MINIMIZED_FACTS // 4:
        core = solver.smt.core(facts, claim, symbols_in([claim, *facts]))
        facts = facts if core is None else core
    bounds = []
    for symbol in symbols_in([claim, *facts]):
        for margin in margins(symbol.expr, Interval.between(symbol.low, symbol.high)):
            bounds.append(bound := logic.nonnegative(margin))
            guards.setdefault(bound, Guard(SymBool(ledger, bound), ledger.declared_at[symbol.name]))
    used = list(dict.fromkeys(bounds + facts))
    if len(used) <= _MAX_MINIMIZED_FACTS:
        smt = None if _follows(used, claim, None) else solver
        used = fewest(
            used[::-1], lambda some: _follows([f for f in used if f in some], claim, smt)
        )[::-1]
    return [guards[fact] for fact in used]


def _follows(facts: Sequence[Predicate], claim: Predicate, solver: Solver | None) -> bool:
    """Whether `facts` give `claim` for symbols that have no declared bounds."""
    scratch = Algebra()
    *premises, goal = map(Copier(scratch, {}, bounded=False), (*facts, claim))
    if solver is not None:
        return solver.smt.core(premises, goal, []) is not None
    try:
        return reduce(learn, premises, Prover.without_facts(scratch)).proves(goal)
    except Contradiction:
        return True
