"""Translation validation: has z3 check the prover's answers against what the program asked."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from symshape.algebra import logic, operators
from symshape.algebra.arithmetic import subtract
from symshape.algebra.nodes import Expr, Node, Predicate, Real
from symshape.algebra.printing import show
from symshape.env.location import user_location
from symshape.errors import ValidationError
from symshape.prover.interval import Interval
from symshape.prover.lemmas import margins
from symshape.prover.presentation import Presenter
from symshape.prover.prover import Prover
from symshape.prover.solving import Solver, connected

if TYPE_CHECKING:
    from symshape.env.ledger import Entry, Ledger

N = TypeVar("N", bound=Node)


@dataclass
class Validation:
    """How many steps the solver confirmed, and those on which it reached its limit."""

    confirmed: int = 0
    undecided: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return not self.undecided


class _Step(NamedTuple):
    description: str
    premises: Sequence[Entry]
    claim: Predicate


class Validator:
    def __init__(self) -> None:
        self.report = Validation()
        self._solver = Solver()

    def check_entry(self, entry: Entry, earlier: Sequence[Entry]) -> None:
        self.check(_entry_step(entry, earlier))

    def check(self, step: _Step) -> None:
        facts = connected([entry.asked for entry in step.premises], step.claim.symbols)
        outcome = self._solver.solve([*facts, logic.negate(step.claim)])
        if isinstance(outcome, dict):
            point = ", ".join(f"{name}={value}" for name, value in outcome.items())
            raise ValidationError(
                f"{step.description} does not follow from what the program asked: it fails at "
                f"{point or 'all sizes'}. This is a fault in symshape"
            )
        if outcome is None:
            self.report.undecided.append(step.description)
        else:
            self.report.confirmed += 1


def validate(ledger: Ledger) -> Validation:
    validator = Validator()
    for step in _steps(ledger):
        validator.check(step)
    return validator.report


def _steps(ledger: Ledger) -> Iterator[_Step]:
    """In the order of the run, and then whatever the prover holds at its end."""
    answers = list(ledger.answers.values())[::-1]
    for count in range(len(ledger.entries) + 1):
        earlier = ledger.entries[:count]
        while answers and answers[-1].entries <= count:
            claim, _, suppositions, location = answers.pop()
            description = f"the answer {show(claim)}, given at {location} without a guard,"
            yield _Step(description, [*earlier, *suppositions], claim)
        if count < len(ledger.entries):
            yield _entry_step(ledger.entries[count], earlier)
    for name, claim in _beliefs(ledger.lasting_prover):
        yield _Step(f"the {name} {show(claim)}", ledger.entries, claim)


def _entry_step(entry: Entry, earlier: Sequence[Entry]) -> _Step:
    description = (
        f"the {entry.kind.value} {show(entry.predicate)}, recorded at {entry.location} "
        f"for {show(entry.asked)},"
    )
    return _Step(description, earlier, operators.compare("==", entry.predicate, entry.asked))


def _beliefs(prover: Prover) -> Iterator[tuple[str, Predicate]]:
    facts = prover.facts
    present = Presenter(facts.quotients, cancelling=False)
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
            self._validator.check(_Step(description, self._premises, claim))
            self._checked.add(claim)
