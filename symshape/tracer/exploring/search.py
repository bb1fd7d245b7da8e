"""Runs each call of a module along all its paths, and joins those that end alike.

A call runs for the current example first. For each guard that it records, a solver finds sizes on
the other side, and the call runs again for those, from the state at its entry. Then its guards give
way to the condition under which it ends as it did, and its sizes to formulas that hold on all such
paths. So the caller sees one branch for each way to end, and most often none.
"""

from __future__ import annotations

import traceback
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterator
from math import inf, prod
from typing import Any, ClassVar, NamedTuple

from torch import nn

from symshape.algebra import logic, operators
from symshape.algebra.nodes import Predicate
from symshape.errors import DataDependentError, ShapeError, SymshapeError
from symshape.ledger.entries import Entry, Role
from symshape.ledger.ledger import Trail
from symshape.ledger.location import raised_at, user_location
from symshape.ledger.values import SymInt
from symshape.prover.knowledge.interval import End, Interval
from symshape.shapes.sizes import Size
from symshape.tracer.calls.reach import is_library
from symshape.tracer.exploring.budget import SearchBudget
from symshape.tracer.exploring.checkpoints import Checkpoint, OlderState
from symshape.tracer.exploring.decisions import Cell
from symshape.tracer.exploring.effects import Effects
from symshape.tracer.exploring.grouping import Doubt, Path, PathGroup, Raise, grouped
from symshape.tracer.exploring.sampling import PathExample, Sampler
from symshape.tracer.fakes.inference import Rejected
from symshape.tracer.recording.recorder import Recorder
from symshape.tracer.state.attributes import unheard
from symshape.tracer.state.surroundings import Surroundings

# How often the search takes the other side of a line whose outcomes may be endless, or too many.
_MAX_TURNS, _MAX_PINNED_VALUES = 32, 3
ON_DATA = "this line needs the values in a tensor, so it depends on data"


# A cell, the conditions that lead to it, and the guards at which it leaves the earlier paths.
_Unexplored = tuple[Cell[Path], tuple[Predicate, ...], tuple[Entry, ...]]


class InDoubt(BaseException):
    """Ends a run that cannot be followed further. No model catches it."""


class Paths(NamedTuple):
    """All the paths through one call, each with its group."""

    tree: Cell[Path]
    groups: dict[Path, PathGroup]


class Explorer(ABC):
    """The director of a run that follows every path."""

    most_values: ClassVar[int]  # of a size that each need a path, for it to try them all

    def __init__(self, budget: SearchBudget) -> None:
        self.budget = budget

    def start(self, recorder: Recorder, around: Surroundings, given: list[Any]) -> None:
        self.recorder, self.ledger, self.older = recorder, recorder.ledger, OlderState(around)
        self.trail = self.ledger.trail = Trail([], {}, {}, set())
        self.sampler, self._given = Sampler(self.ledger, self.budget), given
        self.example = PathExample(dict(self.ledger.hints))
        self.known: dict[Hashable, Paths] = {}  # by the place of a call, and the facts there
        self.calls: list[ExploredCall] = []

    def follow(self, example: PathExample) -> None:
        self.example = example
        self.ledger.move_hints(*example)

    def call(self, run: Callable[[], Any], callee: Any, arguments: Any) -> Any:
        if self.calls and (self.recorder.depth or self.ledger.suppositions or _is_basic(callee)):
            return run()
        with unheard():
            call = self.begin(run, [callee, arguments, self._given])
        self.calls.append(call)
        try:
            return call.result()
        finally:
            self.calls.pop()

    @abstractmethod
    def begin(self, run: Callable[[], Any], roots: list[Any]) -> ExploredCall:
        """`roots` lead to all that the call is given."""


def _is_basic(module: nn.Module) -> bool:
    """Such a layer is little more than an operator, so its caller can explore its guards."""
    return is_library(type(module).__module__) and next(nn.Module.children(module), None) is None


class ExploredCall:
    """One call in progress, with all that is needed to run it again."""

    def __init__(self, explorer: Explorer, run: Callable[[], Any], roots: list[Any]) -> None:
        self._explorer, self._run = explorer, run
        self._ledger, self._scalars = explorer.ledger, explorer.recorder.scalars
        self._is_model = not explorer.calls
        self._entry = Checkpoint(explorer.older, roots)
        self._mark, self._memo_mark = self._ledger.transaction(), object()
        self._scalars.memo[self._memo_mark] = None
        self._refusals, self._children = len(self._scalars.refusals), 0
        self._at_entry = self._ledger.lasting_prover
        self._facts = [entry.predicate for entry in self._ledger.entries]
        self._key: Hashable = None
        if explorer.calls:
            caller = explorer.calls[-1]
            caller._children += 1
            self._key = caller._key, caller._children, tuple(self._facts)

    def result(self) -> Any:
        """What the call gives for the current example, in a form that holds for more sizes."""
        known = self._explorer.known
        result, error = self._attempt()
        if len(self._ledger.entries) > self._mark.entries and self._can_run_again:
            with unheard():
                path = self._path(result, error)
            if path.obstacle:
                self._stay_apart(path.obstacle)
            else:
                if self._key not in known:
                    known[self._key] = self._explore_and_return(path, result)
                with unheard():
                    result = self._generalize(known[self._key], path, result, error)
        if error is not None:
            try:
                raise error
            finally:
                del error  # or this frame and the traceback would keep each other alive
        return result

    def _stay_apart(self, reason: str) -> None:
        """The guards of the call's own path remain."""

    @property
    def _can_run_again(self) -> bool:
        return self._entry.can_restore and not self._explorer.older.around.unseen

    def _attempt(self) -> tuple[Any, BaseException | None]:
        graph, self._children = self._explorer.recorder.builder.graph, 0
        self._explorer.budget.count_nodes(len(graph.nodes))
        try:
            return self._run(), None
        except (Exception, InDoubt) as error:
            return None, error
        finally:
            self._explorer.budget.count_nodes(len(graph.nodes))

    def _path(self, result: Any, error: BaseException | None) -> Path:
        ledger, explorer = self._ledger, self._explorer
        entries = ledger.entries[self._mark.entries :]
        path = Path(self._ending(error, entries), example=explorer.example)
        path.guards = [entry for entry in entries if entry.role is Role.GUARD]
        path.prover = ledger.lasting_prover
        if isinstance(path.ending, Doubt):
            path.structure = path.ending
        else:
            if len(path.guards) < len(entries) or len(ledger.declared_at) > self._mark.names:
                path.obstacle = "a size or a check in the same call depends on data"
            elif error is not None and _carries_values(error):
                path.obstacle = "it raises an error that carries values"
            self._describe(path, result)
        return path

    def _describe(self, path: Path, result: Any) -> None:
        if not path.obstacle:
            path.take(self._effects(result))

    def _effects(self, result: Any, replace: Callable[[int], Size] | None = None) -> Effects:
        return Effects(result, self._entry, self._explorer.older, self._scalars, replace)

    def _ending(self, error: BaseException | None, entries: list[Entry]) -> Raise | Doubt | None:
        refusals = self._scalars.refusals[self._refusals :]
        if isinstance(error, InDoubt):
            return error.args[0]  # type: ignore[no-any-return]
        is_refusal = isinstance(error, SymshapeError) and not _is_in_eager_too(error)
        if (error and is_refusal) or refusals:
            problem = error if error and is_refusal else refusals[0]
            is_data = isinstance(problem, DataDependentError)
            return Doubt(
                ON_DATA if is_data else str(problem).partition(". ")[0], raised_at(problem)
            )
        return None if error is None else Raise(type(error), raised_at(error), _source_of(error))

    def _explore_and_return(self, first: Path, result: Any) -> Paths:
        """Afterwards the Python state is again the one that `first` left."""
        with unheard():
            held = [value for _, value in self._entry.objects.values()]
            exit_state = Checkpoint(self._explorer.older, [*held, result])
        tree = self._explore(first)
        self._go_back(first.example)
        with unheard():
            exit_state.restore()
            for entry in first.guards:
                self._ledger.repeat(entry)
        return Paths(tree, grouped(tree, self._ledger, self._explorer.follow))

    def _go_back(self, example: PathExample) -> None:
        self._mark.rewind()
        self._explorer.follow(example)
        memo = self._scalars.memo
        while memo and memo.popitem()[0] is not self._memo_mark:
            pass
        memo[self._memo_mark] = None
        del self._scalars.refusals[self._refusals :]

    def _explore(self, first: Path) -> Cell[Path]:
        explorer, tree = self._explorer, Cell[Path]()
        builder, budget = explorer.recorder.builder, explorer.budget
        pending = deque(self._place(first, tree, (), ()))
        last_node = builder.last
        while pending:
            cell, region, turns = pending.popleft()
            example = explorer.sampler.find([*self._facts, *region], first.example.point)
            if example is None:
                continue
            if doubt := self._why_not(turns):
                cell.leaf = Path(doubt, doubt)
                continue
            self._go_back(example)
            with unheard():
                self._entry.restore()
            path = self._entry.context.copy().run(self._another_path)
            with unheard():
                pending += self._place(path, cell, region, turns)
                self._go_back(first.example)
                builder.rewind(last_node)
            budget.count_path(len(builder.graph.nodes), len(region))
        return tree

    def _another_path(self) -> Path:
        outcome = self._attempt()
        with unheard():
            return self._path(*outcome)

    def _place(
        self, path: Path, cell: Cell[Path], region: tuple[Predicate, ...], turns: tuple[Entry, ...]
    ) -> list[_Unexplored]:
        """Puts a path in the cell in which its example lies, and gives the rest of that cell."""
        found, trail = list[_Unexplored](), self._explorer.trail
        for entry in path.guards:
            is_granted = entry.asked in trail.granted
            if (
                entry.predicate in region
                or entry.asked in region
                or (is_granted and self._ledger.needs_certainty)
            ):
                continue
            cell, other = cell.divide(entry.predicate)
            outside = (*region, logic.negate(entry.predicate), logic.negate(entry.asked))
            region = (*region, entry.predicate, entry.asked)
            if is_granted:
                other.leaf = Path(doubt := Doubt("its sizes exceed 2**53", entry.location), doubt)
                continue
            for part, conditions in self._by_value(other, entry):
                found.append((part, (*outside, *conditions), (*turns, entry)))
        cell.leaf = path
        return found

    def _by_value(self, cell: Cell[Path], entry: Entry) -> Iterator[tuple[Cell[Path], list[Any]]]:
        """If `entry` fixes a size that has few values, `cell` is halved until each has a part."""
        size, bounds = self._explorer.trail.pins.get(entry.asked, (None, None))
        if not (size and bounds and _count(bounds) <= self._explorer.most_values):
            yield cell, []
            return
        pending = [(cell, int(bounds.low), int(bounds.high))]
        while pending:
            cell, low, high = pending.pop()
            if low == high:
                yield cell, [operators.compare("==", size, size.algebra.integer(low))]
                continue
            middle = (low + high) // 2
            below, above = cell.divide(operators.compare("<=", size, size.algebra.integer(middle)))
            pending += [(above, middle + 1, high), (below, low, middle)]

    def _why_not(self, turns: tuple[Entry, ...]) -> Doubt | None:
        last, budget = turns[-1], self._explorer.budget
        times = Counter(entry.location for entry in turns)[last.location]
        most, pins = self._explorer.most_values, self._explorer.trail.pins
        symbols = self._ledger.algebra.symbols_in(last.predicate.symbols)
        ranges = [self._at_entry.bounds(symbol.expr) for symbol in symbols]
        if last.asked in pins:
            bounds = pins[last.asked][1]
            count = min(_count(bounds) if bounds else inf, prod(map(_count, ranges)))
            if times > _MAX_PINNED_VALUES and count > most:
                reason = "this line needs a size as a plain number, so each value is a path"
                return Doubt(
                    f"{reason}: bound it with assume. {last.advice}".strip(), last.location
                )
        elif times > _MAX_TURNS and any(_count(bounds) > most for bounds in ranges):
            reason = f"this line has over {_MAX_TURNS} outcomes: bound its sizes with assume"
            return Doubt(reason, last.location)
        return Doubt(budget.complaint, last.location) if budget.is_spent else None

    def _generalize(self, paths: Paths, path: Path, result: Any, error: Any) -> Any:
        """Gives `result` in the form that holds for all the paths that end as `path` does."""
        known = paths.tree.leaf_where(self._ledger.hint)
        if known and isinstance(known.ending, Doubt):
            self._guard_group(paths.groups[known], path)
            raise InDoubt(known.ending)
        return (
            self._join(paths.groups[known], path, result)
            if known and path.may_join(known)
            else result
        )

    def _join(self, group: PathGroup, path: Path, result: Any) -> Any:
        return self._widened(group, path, result).result

    def _widened(self, group: PathGroup, path: Path, result: Any) -> Effects:
        sizes = group.sizes
        self._guard_group(group, path)
        return self._effects(result, list(map(_plain_if_fixed, sizes)).__getitem__)

    def _guard_group(self, group: PathGroup, path: Path) -> None:
        """The guards of `path` give way to the condition of its group."""
        self._go_back(path.example)
        for part in logic.conjuncts(group.condition):
            self._ledger.branch(part)
        line = path.guards[-1].location if path.guards else user_location()
        self._ledger.amend(self._mark.entries, location=line)


def _count(bounds: Interval) -> End:
    return bounds.high - bounds.low + 1


def _plain_if_fixed(size: Size) -> Size:
    value = (
        size._ledger.lasting_prover.ranges.of(size._node).point
        if isinstance(size, SymInt)
        else None
    )
    return size if value is None else value


def _is_in_eager_too(error: BaseException | None) -> bool:
    return isinstance(error, (ShapeError, Rejected, ZeroDivisionError))


def _source_of(error: BaseException) -> Hashable:
    frame, line = list(traceback.walk_tb(error.__traceback__))[-1]
    return vars(error).get("operation") or (frame.f_code, line)


def _carries_values(error: BaseException) -> bool:
    """Whether code that catches it can find more in it than a message."""
    is_ours = _is_in_eager_too(error) or "operation" in vars(error)
    return not is_ours and (bool(vars(error)) or any(type(arg) is not str for arg in error.args))
