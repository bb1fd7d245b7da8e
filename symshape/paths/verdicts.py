"""The parts into which a domain divides the declared sizes, each with what happens there."""

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import NamedTuple

from symshape.algebra import logic
from symshape.algebra.evaluation import Evaluator
from symshape.algebra.nodes import Predicate
from symshape.algebra.printing import show
from symshape.display.sources import place
from symshape.display.text import describe_point, printable, shortened
from symshape.ledger.entries import Entry, Role
from symshape.ledger.ledger import Ledger, describe_bounds
from symshape.ledger.location import Location
from symshape.ledger.values import SymBool
from symshape.paths.surveying import Place
from symshape.prover.solver.enumeration import Point
from symshape.regions.cases import Case, cases
from symshape.regions.effort import RationedSolver
from symshape.regions.nearest import closest
from symshape.regions.region import Region
from symshape.shapes.sizes import Shape

_MAX_MESSAGE = 300


class Declared:
    """The sizes that the specs and the assumptions allow. `ledger` has nothing else.

    Sizes so vast that they break a `granted` condition do not count either.
    """

    def __init__(self, ledger: Ledger, granted: Collection[Predicate]) -> None:
        self.ledger, self.granted = ledger, granted

    def excludes(self, values: Point) -> bool:
        """`values` may lack some names."""
        evaluate, ledger = Evaluator(values), self.ledger
        facts = [*[entry.predicate for entry in ledger.entries], *self.granted]
        is_in_bounds = all(ledger.symbols[name].admits(value) for name, value in values.items())
        return not is_in_bounds or any(evaluate(fact) is False for fact in facts)

    def _region(self, *conditions: Predicate) -> Region:
        ledger = self.ledger
        facts = [*[entry.predicate for entry in ledger.entries], *conditions]
        return Region(list(ledger.symbols.values()), facts, ledger.hints, RationedSolver())

    def part(self, condition: Predicate) -> "Part":
        return Part(self, cases(self._region(), condition))

    def smallest(self, condition: Predicate) -> Point | None:
        """The sizes with the least sum at which `condition` holds, if the solver finds any."""
        corner = {name: symbol.low or 0 for name, symbol in self.ledger.symbols.items()}
        return closest(self._region(condition), corner).point

    def accepting(self, condition: Predicate) -> Ledger:
        """A ledger to read from, whose guards say `condition`."""
        ledger, nowhere = self.ledger.as_it_stands(), Location("", 0)
        ledger.entries += [Entry(Role.GUARD, c, nowhere, c) for c in logic.conjuncts(condition)]
        return ledger

    @property
    def words(self) -> list[str]:
        bounds = filter(None, map(describe_bounds, self.ledger.symbols.values()))
        return [*bounds, *[show(entry.predicate) for entry in self.ledger.entries]]


class Part:
    """Some of the declared sizes. It is false if there are sure to be none."""

    def __init__(self, declared: Declared, cases: list[Case]) -> None:
        self.declared, self.words = declared, [case.words for case in cases]
        self.condition = logic.junction(
            declared.ledger.algebra, False, [case.condition for case in cases]
        )

    def __bool__(self) -> bool:
        return bool(self.words)

    @cached_property
    def smallest(self) -> Point | None:
        return self.declared.smallest(self.condition)


class Result(NamedTuple):
    """The shape of each tensor that the model returns, for some of the sizes at which it works."""

    part: Part
    shapes: Mapping[Place, Shape]


class FailureMode:
    """One way in which a model fails: an item of `Domain.failures`.

    Attributes:
        condition: Holds at just those of the declared sizes at which it fails in this way.
        example: The smallest of them.
        error: What eager raises there.
        location: The last line outside torch that the error passes through, if there is one.
        module: The path of the module that is running.
    """

    def __init__(
        self,
        part: Part,
        example: Point,
        error: BaseException,
        location: Location | None,
        module: str,
    ) -> None:
        self._part, self.condition = part, SymBool(part.declared.ledger, part.condition)
        self.example, self.error, self.location, self.module = example, error, location, module

    @property
    def message(self) -> str:
        """The error's class and its first line."""
        first_line = str(self.error).strip().partition("\n")[0]
        text = f"{type(self.error).__name__}: {first_line}".removesuffix(": ")
        return shortened(printable(text), _MAX_MESSAGE)

    def __repr__(self) -> str:
        return f"at {describe_point(self.example)}{_line(self.location)}: {self.message}"


class Unknown:
    """Sizes at which it is not known whether a model works.

    Attributes:
        condition: Holds at just those of the declared sizes.
        example: The smallest of them, or None if the solver finds none.
        reason: What stopped the search.
        location: The line at which it stopped, if there is one.
    """

    def __init__(self, part: Part, reason: str, location: Location | None) -> None:
        self._part, self.condition = part, SymBool(part.declared.ledger, part.condition)
        self.example, self.reason, self.location = part.smallest, printable(reason), location

    def __repr__(self) -> str:
        return f"unknown where {' or '.join(self._part.words)}{_line(self.location)}: {self.reason}"


def _line(location: Location | None) -> str:
    return f" ({place(location)})" if location else ""
