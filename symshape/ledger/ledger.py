"""The state behind a `ShapeEnv`: its symbols, and every condition that the program relied on."""

from __future__ import annotations

import keyword
import os
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple

from symshape.algebra import logic, operators
from symshape.algebra.calls import Number, constant, constant_value
from symshape.algebra.evaluation import Evaluator
from symshape.algebra.extrema import bounds_on_operands
from symshape.algebra.nodes import Algebra, Expr, Node, Predicate, Symbol
from symshape.algebra.parsing import PATH_NAME
from symshape.algebra.printing import quoted, show
from symshape.errors import (
    ContradictionError,
    DataDependentError,
    FrozenError,
    InputError,
    SymshapeError,
)
from symshape.ledger.entries import Answer, Entry, Kind, Origin, Role
from symshape.ledger.location import Location, user_location
from symshape.ledger.witness import Witness
from symshape.prover.knowledge.facts import Contradiction
from symshape.prover.knowledge.interval import Interval
from symshape.prover.learning import learn
from symshape.prover.prover import Prover

if TYPE_CHECKING:
    from symshape.ledger.validation import CheckedProver, Validator


class Trail(NamedTuple):
    """What a search over paths needs besides the entries. Going back takes nothing from it."""

    observed: list[Predicate]  # each condition whose value for the example steered the run
    # For each guard that fixes a number: that number, and the bounds that it had if it is an int.
    pins: dict[Predicate, tuple[Node, Interval | None]]
    # What each prover became on learning a fact. A path that is taken again finds its proofs there.
    provers: dict[tuple[Prover, Predicate], Prover]
    granted: set[Predicate]  # the guards that only sizes beyond any memory break


class Era:
    """A time in which a ledger takes no fact back."""

    is_over = False


class Ledger:
    """The symbols of one environment, and the conditions on them in the order they were recorded.

    It works on nodes. `ShapeEnv`, the symbolic values and the torch bridge are its faces.
    """

    def __init__(self, validating: bool = False) -> None:
        self.algebra = Algebra()
        self.symbols: dict[str, Symbol] = {}
        self.hints: dict[str, int] = {}
        # Expected values of symbols without a hint. Following one makes a runtime assert.
        self.guesses: dict[str, int] = {}
        self.declared_at: dict[str, Location] = {}  # for every name in use, ragged ones included
        self.entries: list[Entry] = []  # in order: each may rely on those before it
        self.suppositions: tuple[Entry, ...] = ()  # the scoped assumptions now in force
        self.answers: dict[tuple[Predicate, tuple[Entry, ...]], Answer] = {}  # for `validate`
        # Of operators that depend on no fact: by one operand, the operator, and the other operand.
        self.results: defaultdict[Node, dict[str, dict[Hashable, Any]]] = defaultdict(dict)
        # What the lasting facts have answered. The hottest callers look here first, to save a call.
        self.settled: dict[Predicate, bool] = {}
        self.frozen = False
        self.suppressing = False
        self.check_function = "env.check"  # how the user's program states a fact
        # A tracer keeps these up to date. Each entry takes its `Origin` from them.
        self.module_path = ""
        self.operation: object = None
        self.label: Location | None = None  # a front end's own place, for those of Python
        self.premise: Predicate = self.algebra.true  # under which alone requirements count
        self.trail: Trail | None = None
        self.needs_certainty = False  # whether no check may be left to a graph, as none will run
        self.era = Era()
        self._at_hints = Evaluator(self.hints)
        # The first prover knows the lasting facts; each later one adds a scoped assumption.
        self._witness = Witness(self._at_hints)
        self._provers = [Prover.without_facts(self.algebra, self._witness)]
        self.validator: Validator | None = None
        self._checked: CheckedProver | None = None
        if validating or os.environ.get("SYMSHAPE_VALIDATE", "0") not in ("", "0"):
            from symshape.ledger.validation import Validator

            self.validator = Validator()

    @property
    def prover(self) -> Prover | CheckedProver:
        prover = self._provers[-1]
        if self.validator is None:
            return prover
        if self._checked is None or self._checked.prover is not prover:
            from symshape.ledger.validation import CheckedProver

            premises = [*self.entries, *self.suppositions]
            self._checked = CheckedProver(prover, premises, self.validator)
        return self._checked

    @property
    def lasting_prover(self) -> Prover:
        """The prover that knows no scoped assumption."""
        return self._provers[0]

    def as_it_stands(self) -> Ledger:
        """A copy to read from, which later symbols and entries do not reach."""
        copied = copy(self)
        copied.symbols, copied.entries = dict(self.symbols), list(self.entries)
        return copied

    def here(self) -> Location:
        return self.label or user_location()

    def transaction(self) -> Mark:
        """A block that undoes everything that it did if it raises."""
        return Mark(self)

    def reserve(self, name: str) -> None:
        if not (
            isinstance(name, str)
            and (name.isidentifier() or PATH_NAME.fullmatch(name))
            and not keyword.iskeyword(name)
            and unicodedata.is_normalized("NFKC", name)  # the form that Python's parser gives
        ):
            raise InputError(
                f"a name must be a Python identifier, or one such as input:0; got {name!r}"
            )
        if name in self.declared_at:
            raise InputError(f"the name {name!r} is already declared, at {self.declared_at[name]}")
        self.declared_at[name] = self.here()

    def declare(self, name: str, hint: int | None, low: int | None, high: int | None) -> Expr:
        if low is not None and high is not None and low > high:
            raise InputError(f"{name} has no possible value: min={low} is above max={high}")
        if hint is not None and low is not None and hint < low:
            raise InputError(f"the hint {hint} for {name} is outside its bounds: min={low}")
        if hint is not None and high is not None and hint > high:
            raise InputError(f"the hint {hint} for {name} is outside its bounds: max={high}")
        self.reserve(name)
        symbol = self.symbols[name] = Symbol(self.algebra, name, low, high, backed=hint is not None)
        if hint is not None:
            self.hints[name] = hint
        return symbol.expr

    def unused_name(self, stem: str) -> str:
        first = self.algebra.unbacked.bit_count()
        return next(name for i in count(first) if (name := f"{stem}{i}") not in self.declared_at)

    def lookup(self, name: str) -> Expr:
        if name not in self.symbols:
            known = ", ".join(list(self.symbols)[:20]) or "none"
            raise InputError(f"{name!r} is not an integer symbol here; declared: {known}")
        return self.symbols[name].expr

    def try_example(self, point: Mapping[str, int]) -> None:
        self._witness.guess(self.hints | dict(point), sum(self.symbols[n].symbols for n in point))

    def give_example(self, point: Mapping[str, int]) -> None:
        """Hints for symbols that had none. What was asserted about just those is now a guard."""
        self.hints.update(point)
        self._at_hints.start_again({})
        self._witness.guess({}, 0)
        self.algebra.unbacked &= ~sum(self.symbols[name].symbols for name in point)
        for position, entry in enumerate(self.entries):
            is_decided = not entry.predicate.symbols & self.algebra.unbacked
            if entry.role is Role.RUNTIME_ASSERT and is_decided:
                self.entries[position] = entry._replace(role=Role.GUARD)

    def move_hints(self, point: Mapping[str, int], forced: Collection[Predicate]) -> None:
        """Follow another example from here on, for which the `forced` conditions count as true."""
        self.hints.update(point)
        opposites: dict[Node, bool] = dict.fromkeys(map(logic.negate, forced), False)
        self._at_hints.start_again(opposites | dict.fromkeys(forced, True))

    def observe(self, condition: Predicate) -> None:
        """Notes that what happens next depends on whether `condition` holds for the example."""
        if self.trail is not None and self.hint(condition) is not None:
            self.trail.observed.append(condition)

    def hint(self, node: Node) -> Number | None:
        """The node's value for the example, or None if it depends on data."""
        node = self._hinted_form(node)
        return None if node.symbols & self.algebra.unbacked else self._at_hints(node)

    def guess(self, node: Node) -> Number | None:
        """The hint, or else the value that the guesses lead us to expect."""
        hint = self.hint(node)
        if hint is not None or not self.guesses:
            return hint
        return Evaluator(self.hints | self.guesses)(self._hinted_form(node))

    def _hinted_form(self, node: Node) -> Node:
        return self._provers[0].simplify(node) if node.symbols & self.algebra.unbacked else node

    def branch(self, condition: Predicate, default: bool | None = None) -> bool:
        """Decide; else follow the hints and guard; else fall back on `default`."""
        answer = self.settled.get(condition)
        if answer is not None:
            return answer
        answer = self.prover.decide(condition)
        if answer is not None:
            self._note_answer(condition, answer)
            return answer
        hint = self.guess(condition)
        if hint is not None:
            taken = condition if hint else logic.negate(condition)
            # A guard on each size reads better than one on their minimum, and teaches more.
            parts = bounds_on_operands(taken)
            for part in parts if all(map(self.hint, parts)) else ():
                self.branch(part)
            if not parts or not self.prover.decide(taken):
                self._guard(taken)
            return bool(hint)
        if default is None:
            both_ways = condition, logic.negate(condition)
            text, opposite = (show(self.prover.simplify(way)) for way in both_ways)
            raise DataDependentError(
                f"cannot branch on {text}: {self._data_sources(condition)}. If it always holds, "
                f"say so first with {self.check_function}({text}); if it never does, with "
                f"{self.check_function}({opposite})"
            )
        return default

    def specialize(self, node: Node) -> Number:
        """The one value that a number has from here on."""
        value = constant_value(node)
        if value is None and isinstance(node, Expr):
            if (value := self.prover.only_value(node)) is not None:
                self._note_answer(operators.compare("==", node, self.algebra.integer(value)))
        elif value is None:
            value = constant_value(self.prover.simplify(node))
        if value is None:
            value = self.guess(node)
            if value is None:
                text = show(self.prover.simplify(node))
                raise DataDependentError(
                    f"cannot turn {text} into a plain number: {self._data_sources(node)}. If it "
                    f"has one value, say so first with {self.check_function}({text} == <value>)"
                )
            equal = operators.compare("==", node, constant(self.algebra, value))
            if self.trail is not None:
                bounds = self.prover.bounds(node) if isinstance(node, Expr) else None
                self.trail.pins[equal] = node, bounds
            self._guard(equal if value == value else operators.compare("!=", node, node))  # NaN
        return value

    def require(
        self,
        condition: Predicate,
        error: type[SymshapeError],
        problem: str,
        kind: Kind | None = "requirement",
    ) -> None:
        """Make `condition` a fact, through a guard or a runtime assert, or raise `error`."""
        if self.settled.get(condition):
            return
        answer = self.prover.decide(condition)
        kind = "branch" if error is operators.ComplexResult else kind
        if answer is False:
            raise error(f"{problem}: {self._impossible(condition)}")
        if answer:
            self._note_answer(condition)
        elif self.premise is not self.algebra.true:
            premise, self.premise = self.premise, self.algebra.true
            try:
                self.require(logic.any_of(logic.negate(premise), condition), error, problem, kind)
            finally:
                self.premise = premise
            self._provers[-1] = self._learned(self._provers[-1], condition, supposing=True)
        else:
            hint = self.hint(condition)
            if hint is None:
                self._record(Role.RUNTIME_ASSERT, condition, kind)
            elif hint:
                self._record(Role.GUARD, condition, kind)  # even in `suppress_guards`
            else:
                self.observe(condition)
                raise _unmet(error(f"{problem}: {self._false_for_example(condition)}"), condition)

    def assume(self, condition: Predicate, role: Role = Role.ASSUMPTION) -> None:
        refuted = self.hints and self.hint(condition) is False
        if refuted and self.prover.decide(condition) is not False:
            raise ContradictionError(f"cannot assume it: {self._false_for_example(condition)}")
        self._commit(Entry(role, condition, self.here(), condition, None, self._origin()))

    def repeat(self, entry: Entry) -> None:
        """Record again what going back has taken away."""
        self._commit(entry)
        self._provers[-1].proved[entry.asked] = True

    def amend(self, start: int, **fields: Any) -> None:
        """Give the entries from `start` on what only the caller knows, such as their line."""
        self.entries[start:] = [entry._replace(**fields) for entry in self.entries[start:]]

    def blame_branches(self, start: int, reason: str) -> None:
        """Say why the branches from `start` on were not merged."""
        self.entries[start:] = [
            entry._replace(unmerged=reason) if entry.kind == "branch" else entry
            for entry in self.entries[start:]
        ]

    @contextmanager
    def assuming(self, condition: Predicate) -> Iterator[None]:
        self._provers.append(self._learned(self._provers[-1], condition, supposing=True))
        self.suppositions += (Entry(Role.ASSUMPTION, condition, self.here(), condition),)
        try:
            yield
        finally:
            self._provers.pop()
            self.suppositions = self.suppositions[:-1]

    def _note_answer(self, condition: Predicate, answer: bool = True) -> None:
        if not self.suppositions:
            self.settled[condition] = answer
        claim = condition if answer else logic.negate(condition)
        key = claim, self.suppositions
        if claim.symbols and key not in self.answers:
            self.answers[key] = Answer(claim, len(self.entries), self.suppositions, self.here())

    def _guard(self, condition: Predicate) -> None:
        if not self.suppressing:
            hinted = self.hint(condition) is not None
            self._record(Role.GUARD if hinted else Role.RUNTIME_ASSERT, condition, "branch")

    def _origin(self) -> Origin:
        return Origin(self.module_path, None if self.operation is None else str(self.operation))

    def _record(self, role: Role, condition: Predicate, kind: Kind | None) -> None:
        # Only lasting facts may simplify it, since it outlives any scope and they come before it.
        simplest = self._provers[0].simplify(condition)
        entry = Entry(role, simplest, self.here(), condition, kind, self._origin())
        if self.frozen:
            raise FrozenError(
                f"the environment is frozen, but {entry.location} needs the new "
                f"{role.value} {show(entry.predicate)}"
            )
        if self.validator is not None:
            self.validator.check_entry(entry, self.entries)
        self.observe(condition)
        self._commit(entry)
        self._provers[-1].proved[condition] = True

    def _commit(self, entry: Entry) -> None:
        self._provers = [self._learned(prover, entry.predicate) for prover in self._provers]
        self.entries.append(entry)
        self._witness.meet(entry.predicate)

    def _learned(self, prover: Prover, condition: Predicate, supposing: bool = False) -> Prover:
        known = {} if self.trail is None or supposing else self.trail.provers
        try:
            if (prover, condition) not in known:
                known[prover, condition] = learn(prover, condition, supposing=supposing)
            return known[prover, condition]
        except Contradiction:
            raise ContradictionError(f"contradiction: {self._impossible(condition)}") from None

    def _impossible(self, condition: Predicate) -> str:
        if not condition.symbols:
            return "the condition is false for all sizes"
        known = [
            f"{show(entry.predicate)} ({entry.role.value} at {entry.location})"
            for entry in self.entries
            if entry.predicate.symbols & condition.symbols
        ][-4:]
        known += filter(None, map(describe_bounds, self.algebra.symbols_in(condition.symbols)[:4]))
        if len(self._provers) > 1:
            known.append("the scoped assumptions")
        return f"{show(condition)} cannot hold" + (f" given {', '.join(known)}" if known else "")

    def _false_for_example(self, condition: Predicate) -> str:
        symbols = self.algebra.symbols_in(self._hinted_form(condition).symbols)
        example = ", ".join(f"{symbol.name}={self.hints[symbol.name]}" for symbol in symbols)
        return f"{show(condition)} is false for the example, where {example}"

    def _data_sources(self, node: Node) -> str:
        symbols = self.algebra.symbols_in(self._hinted_form(node).symbols & self.algebra.unbacked)
        if not symbols:
            return "it is undefined for the example values"
        made = ", ".join(f"{s.name} (made at {self.declared_at[s.name]})" for s in symbols)
        return f"it depends on data through {made}"


def _unmet(error: SymshapeError, condition: Predicate) -> SymshapeError:
    """Notes the guard on the error, by which a forecast groups the calls that raise."""
    vars(error)["_unmet"] = show(condition)
    return error


class Mark:
    """A state of a ledger to go back to. As a block, it goes back if the block raises."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._provers = ledger, ledger._provers.copy()
        self.entries = len(ledger.entries)
        self.names, self._answers = len(ledger.declared_at), len(ledger.answers)

    def __enter__(self) -> None:  # a generator would take three times as long to enter
        pass

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        if failure is not None:
            self.rewind()

    def rewind(self) -> None:
        ledger = self._ledger
        while len(ledger.answers) > self._answers:
            ledger.answers.popitem()
        ledger._provers = self._provers.copy()
        ledger.era.is_over, ledger.era = True, Era()
        ledger.settled.clear()
        del ledger.entries[self.entries :]
        for name in list(ledger.declared_at)[self.names :]:
            for table in (ledger.declared_at, ledger.symbols, ledger.hints, ledger.guesses):
                table.pop(name, None)


def describe_bounds(symbol: Symbol) -> str:
    """The declared bounds as a condition; empty if there are none."""
    name = quoted(symbol.name)
    if symbol.high is None:
        return "" if symbol.low is None else f"{name} >= {symbol.low}"
    upper = f"{name} <= {symbol.high}"
    return upper if symbol.low is None else f"{symbol.low} <= {upper}"
