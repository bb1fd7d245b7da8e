"""Finds a plan for each row of a batch, or makes one, or else runs the model on that row."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from symshape.bridge.internals.subclass import not_compiled
from symshape.display.text import shortened
from symshape.interrupts import delivering_ctrl_c
from symshape.tracer.api import module_of, record
from symshape.tracer.calls.signature import Parameters
from symshape.unpadding.batches import Batch, Dim
from symshape.unpadding.looping import loop, shared_write
from symshape.unpadding.operations import NoPlan
from symshape.unpadding.plans import Plan, SharedWrite
from symshape.unpadding.results import Assembler, PartialResult

MAX_TRACES = 32
Groups = list[list[int]]


@dataclass
class UnpaddedStats:
    """How the rows of an unpadded model's calls have been run."""

    calls: int = 0
    traces: int = 0
    packed_rows: int = 0
    """The rows that ran together, from a trace."""
    looped_rows: int = 0
    """The rows on which the model itself ran."""
    fallbacks: list[str] = field(default_factory=list)
    """Why it did."""


class _Obstacle(NamedTuple):
    """Why there was no plan. A model's state may settle, so another is tried, ever more rarely."""

    reason: str
    next_try: int  # a count of calls
    wait: int


class RowDispatcher:
    """The plans of one model."""

    def __init__(self, model: Callable[..., Any], stats: UnpaddedStats) -> None:
        self.model, self.stats = model, stats
        self.name: str = getattr(model, "__name__", type(model).__name__)
        self._parameters, self._assembler = Parameters.of(model), Assembler()
        self._plans: tuple[Plan, ...] = ()  # the newest first
        self._sizes: dict[Dim, set[int]] = {}  # the first two that each dimension was seen to have
        self._obstacles: dict[Any, _Obstacle] = {}  # for each kind of call
        self._lock = threading.RLock()

    def for_model(self, model: Callable[..., Any]) -> "RowDispatcher":
        return RowDispatcher(model, self.stats)

    @not_compiled
    def call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        batch = Batch(self._parameters, args, kwargs)
        if not batch.count:
            return self.model(*args, **kwargs)
        self.stats.calls += 1
        waiting = groups = batch.groups()
        served: list[tuple[Plan, Groups, Sequence[Any]]] = []
        for plan in self._plans:
            waiting = _claim(plan, batch, waiting, served)
        alone, obstacles = Groups(), dict(self._obstacles)
        while waiting:
            with self._lock:
                made = self._new_plan(batch, waiting, groups, obstacles)
            left = waiting if isinstance(made, str) else _claim(made, batch, waiting, served)
            if left and left[0] is waiting[0]:
                self._note(made if isinstance(made, str) else "a trace refuses its own example")
                alone.append(left[0])
                left = left[1:]
            waiting = left
        parts: list[PartialResult] = []
        for plan, own, values in served:
            try:
                parts.append(plan.run(batch, own, values))
                self.stats.packed_rows += len(parts[-1].rows)
            except Exception as error:  # if the model raises too, the loop finds the row
                alone += own
                self._note(f"the rows together raise {_brief(error)}")
        if rows := sorted(row for group in alone for row in group):
            parts += loop(self.model, batch, rows)
            self.stats.looped_rows += len(rows)
            self._obstacles = obstacles  # only now is it sure that a bad row was not the cause
        lengths = [batch.columns[at][0].shape[dim] for at, dim in batch.ragged]
        return self._assembler.result(parts, lengths if len(groups) == 1 else None)

    def _note(self, reason: str) -> None:
        if reason not in self.stats.fallbacks[-MAX_TRACES:]:
            self.stats.fallbacks.append(reason)

    @delivering_ctrl_c(at_once=True)
    def _new_plan(
        self,
        batch: Batch,
        waiting: Groups,
        groups: Groups,
        obstacles: dict[Any, _Obstacle],
    ) -> Plan | str:
        """One for the first group that is waiting, or why there is none."""
        row = batch.row(waiting[0][0])
        owner = module_of(self.model)
        modes = [] if owner is None else [m.training for m in owner.modules()]
        kind = tuple(batch.tree.paths()), tuple(modes), torch.is_grad_enabled()
        if not all(tensor.numel() for tensor in row):
            return "a row is empty"
        earlier = obstacles.get(kind)
        if earlier and self.stats.calls < earlier.next_try:
            return earlier.reason
        if len(self._plans) >= MAX_TRACES:
            return f"the model has been traced {MAX_TRACES} times, which is the limit"
        # Copies, since a view would give the trace symbols for its offset.
        copies = {id(x): torch.empty_like(x, requires_grad=x.requires_grad) for x in row}
        args, kwargs = batch.arguments(copies[id(x)] for x in row)
        shapes, symbols = self._specs(batch, waiting, groups)
        try:
            guards, captured, examples = record(
                self.model, args, kwargs, shapes, (), keeps_logs=False
            )
            self.stats.traces += 1
            positions = {id(copies[id(x)]): at for at, x in zip(batch.columns, row, strict=True)}
            columns = {at: positions[id(x)] for at, x in enumerate(examples) if id(x) in positions}
            plan = Plan(guards, captured, examples, columns, symbols, batch)
        except SharedWrite as write:
            raise shared_write(write.args[0]) from None
        except Exception as error:
            reason = str(error) if isinstance(error, NoPlan) else f"tracing raises {_brief(error)}"
            wait = 4 * earlier.wait if earlier else 1
            obstacles[kind] = _Obstacle(reason, self.stats.calls + wait, wait)
            return reason
        self._plans = (plan, *self._plans)
        for known in (obstacles, self._obstacles):
            known.pop(kind, None)
        return plan

    def _specs(self, batch: Batch, waiting: Groups, groups: Groups) -> tuple[Any, dict[str, Dim]]:
        """A size is a symbol once it has varied. Those that are equal in each row are one."""
        shapes: dict[Any, Any] = {}
        names: dict[tuple[int, ...], tuple[str, Dim]] = {}
        paths = list(batch.tree.paths())
        for position, rows in batch.columns.items():
            entries, shape = [], rows[waiting[0][0]].shape
            alike = [x.shape for group in groups if (x := rows[group[0]]).dim() == len(shape)]
            for dim, size in enumerate(shape):
                seen = self._sizes.setdefault((position, dim), set())
                seen.update([other[dim] for other in alike] if len(seen) < 2 else ())
                if len(seen) > 1 or (position, dim) in batch.ragged:
                    each = (size, *[other[dim] for other in alike])
                    entries.append(names.setdefault(each, (f"n{len(names)}", (position, dim)))[0])
                else:
                    entries.append(str(size))
            container = shapes
            for key in paths[position][:-1]:
                container = container.setdefault(key.name, {})
            container[paths[position][-1].name] = "".join(f"{entry}, " for entry in entries)
        return shapes, dict(names.values())


def _claim(plan: Plan, batch: Batch, waiting: Groups, served: list[Any]) -> Groups:
    """Adds to `served` the groups that the plan accepts, and gives the others."""
    if not plan.suits(batch):
        return waiting
    own, left, values = Groups(), Groups(), None
    for group in waiting:
        match = plan.guards.match_arguments if own else plan.guards.match  # the model is seen once
        found = match(*batch.arguments(batch.row(group[0])))
        (left if found is None else own).append(group)
        values = values or found
    if own:
        served.append((plan, own, values))
    return left


def _brief(error: Exception) -> str:
    return shortened(f"{type(error).__name__}: {error}".partition("\n")[0], 300)
