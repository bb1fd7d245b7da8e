"""Translation validation: has z3 check the prover's answers against what the program asked."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from symshape.algebra import logic, operators
from symshape.algebra.arithmetic import subtract
from symshape.algebra.nodes import Expr, Node, Predicate, Real
from symshape.algebra.printing import show
from symshape.errors import ValidationError
from symshape.ledger.entries import Answer, Entry
from symshape.ledger.location import user_location
from symshape.prover.knowledge.interval import Interval
from symshape.prover.knowledge.lemmas import margins
from symshape.prover.presentation import Presenter
from symshape.prover.prover import Prover
from symshape.prover.solver.premises import connected
from symshape.prover.solver.solving import Solver

N = TypeVar("N", bound=Node)


@dataclass
class Validation:
    """How many steps the solver confirmed, and those on which it reached its limit."""

    confirmed: int = 0
    undecided: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return not self.undecided


class Validator:
    """A checker of the prover's answers by z3, with its count of them."""

    def __init__(self) -> None:
        self.report = Validation()
        self._solver = Solver()

    def check_entry(self, entry: Entry, earlier: Sequence[Entry]) -> None:
        description = (
            f"the {entry.role.value} {show(entry.predicate)}, recorded at {entry.location} "
            f"for {show(entry.asked)},"
        )
        self.check(description, earlier, operators.compare("==", entry.predicate, entry.asked))

    def check(self, description: str, premises: Sequence[Entry], claim: Predicate) -> None:
        facts = connected([entry.asked for entry in premises], claim.symbols)
        outcome = self._solver.solve([*facts, logic.negate(claim)])
        if isinstance(outcome, dict):
            point = ", ".join(f"{name}={value}" for name, value in outcome.items())
            raise ValidationError(
                f"{description} does not follow from what the program asked: it fails at "
                f"{point or 'all sizes'}. This is a fault in symshape"
            )
        if outcome is None:
            self.report.undecided.append(description)
        else:
            self.report.confirmed += 1


def validate(entries: Sequence[Entry], answers: Iterable[Answer], prover: Prover) -> Validation:
    """Checks the steps in the order of the run, and then whatever the prover holds at its end."""
    validator, pending = Validator(), list(answers)[::-1]
    for count in range(len(entries) + 1):
        earlier = entries[:count]
        while pending and pending[-1].entries <= count:
            claim, _, suppositions, location = pending.pop()
            description = f"the answer {show(claim)}, given at {location} without a guard,"
            validator.check(description, [*earlier, *suppositions], claim)
        if count < len(entries):
            validator.check_entry(entries[count], earlier)
    for name, claim in _beliefs(prover):
        validator.check(f"the {name} {show(claim)}", entries, claim)
    return validator.report


def _beliefs(prover: Prover) -> Iterator[tuple[str, Predicate]]:
    facts = prover.facts
    present = Presenter(facts.quotients)
    for symbol, value in facts.replacements.items():
        yield "replacement", logic.zero(subtract(present(symbol.expr), present(value)))
    declared = {q.expr: Interval.between(q.low, q.high) for q in facts.quotients}
    for form, interval in (*declared.items(), *facts.ranges.items()):
        yield from (("bound", logic.nonnegative(m)) for m in margins(present(form), interval))
    yield from (("fact", present(clause)) for clause in facts.clauses)


class CheckedProver:
    """Stands in for a `Prover`, and has each of its answers checked before it is given."""

    def __init__(self, prover: Prover, premises: Sequence[Entry], validator: Validator) -> None:
        self.prover, self._premises, self._validator = prover, premises, validator
        self._checked: set[Predicate] = set()

    def decide(self, predicate: Predicate) -> bool | None:
        answer = self.prover.decide(predicate)
        if answer is not None:
            self._check(predicate if answer else logic.negate(predicate))
        return answer

    def proves(self, claim: Predicate) -> bool:
        return self.prover.proves(claim) and self.decide(claim) is True

    def bounds(self, expr: Expr) -> Interval:
        interval = self.prover.bounds(expr)
        for margin in margins(expr, interval):
            self._check(logic.nonnegative(margin))
        return interval

    def only_value(self, expr: Expr) -> int | None:
        value = self.prover.only_value(expr)
        if value is not None:
            self._check(operators.compare("==", expr, expr.algebra.integer(value)))
        return value

    def simplify(self, node: N) -> N:
        simpler = self.prover.simplify(node)
        if simpler is not node and not isinstance(node, Real):  # z3 has no say on floats
            self._check(operators.compare("==", node, simpler))
        return simpler

    def _check(self, claim: Predicate) -> None:
        if claim not in self._checked and claim is not claim.algebra.true:
            description = f"the answer {show(claim)}, asked for at {user_location()},"
            self._validator.check(description, self._premises, claim)
            self._checked.add(claim)
