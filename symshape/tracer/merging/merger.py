"""Directs a recording so that each call's graph serves all the paths that end as the example's."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from symshape.algebra import logic
from symshape.algebra.nodes import Predicate
from symshape.errors import UnsupportedError
from symshape.ledger.entries import Entry
from symshape.regions.cases import cases
from symshape.shapes.sizes import Size
from symshape.tracer.exploring.budget import SearchBudget
from symshape.tracer.exploring.effects import Effects
from symshape.tracer.exploring.grouping import Path, PathGroup, Raise
from symshape.tracer.exploring.search import ExploredCall, Explorer, InDoubt
from symshape.tracer.fakes.fake import FakeTensor, Storage
from symshape.tracer.merging.reasons import blame, difference
from symshape.tracer.merging.segments import Given, Segment, Unmergeable, add_segment, read_segment
from symshape.tracer.merging.weaving import weave
from symshape.tracer.recording.recorder import ModuleCall


class _Record(NamedTuple):
    """What a path, or a group of them, adds to a trace."""

    segment: Segment
    module_calls: list[ModuleCall]


class Merger(Explorer):
    """An explorer that keeps the graphs."""

    most_values = 32

    def __init__(self, budget: SearchBudget) -> None:
        super().__init__(budget)
        self.records: dict[Path | PathGroup, _Record | str] = {}  # a text says why a group has none
        self.guards: dict[PathGroup, list[Entry]] = {}

    def begin(self, run: Callable[[], Any], roots: list[Any]) -> ExploredCall:
        self.recorder.builder.flush_asserts()
        return _MergingCall(self, run, roots)


class _MergingCall(ExploredCall):
    """A call whose nodes give way to those that are woven from all the paths of its group."""

    _explorer: Merger

    def __init__(self, explorer: Merger, run: Callable[[], Any], roots: list[Any]) -> None:
        super().__init__(explorer, run, roots)
        self._recorder = explorer.recorder
        self._first_node, self._first_call = (
            self._recorder.builder.last,
            len(self._recorder.module_calls),
        )
        self._last_node = self._first_node  # before the latest attempt
        self._own_calls: list[ModuleCall] | None = None  # those of the first attempt
        found = [entry.tensor for entry in self._entry.tensors]
        self._given = [tensor._source for tensor in found]
        self._positions = {t._source: Given(at, t._meta) for at, t in enumerate(found)}
        self._memories = {m: at for at, t in enumerate(found) for m in t._memory.candidates()}

    def result(self) -> Any:
        try:
            return super().result()
        except InDoubt as doubt:
            if self._is_model:
                raise UnsupportedError(doubt.args[0].reason) from None
            raise

    def _attempt(self) -> tuple[Any, BaseException | None]:
        calls, self._last_node = self._recorder.module_calls, self._recorder.builder.last
        del calls[self._first_call :]
        outcome = super()._attempt()
        self._latest_calls = calls[self._first_call :]
        if self._own_calls is None:
            self._own_calls = self._latest_calls
        calls[self._first_call :] = self._own_calls
        return outcome

    def _effects(self, result: Any, replace: Callable[[int], Size] | None = None) -> Effects:
        older = self._explorer.older
        return Effects(result, self._entry, older, self._scalars, replace, self._is_model)

    def _describe(self, path: Path, result: Any) -> None:
        if path.obstacle:
            return
        effects, nodes = self._effects(result), self._recorder.builder.after(self._last_node)[::-1]
        try:
            sources = [tensor._source for tensor in effects.tensors]
            segment = read_segment(self._recorder, nodes, self._positions, sources)
        except Unmergeable as obstacle:
            path.obstacle = str(obstacle)
            return
        path.take(effects)
        path.structure = path.structure, () if self._is_model else self._sharing(effects.tensors)
        self._explorer.records[path] = _Record(segment, self._latest_calls)

    def _sharing(self, tensors: Sequence[FakeTensor]) -> Hashable:
        """With what each may share memory. The caller's writes must mean the same on every path."""
        first: dict[Storage, int] = {}
        return tuple(
            (
                frozenset(
                    self._memories.get(m, m) for m in memories if m.is_real or m in self._memories
                ),
                min([first.setdefault(memory, at) for memory in memories]),
                tensor._memory.varies,
            )
            for at, tensor in enumerate(tensors)
            if (memories := list(tensor._memory.candidates()))
        )

    def _stay_apart(self, reason: str) -> None:
        self._ledger.blame_branches(self._mark.entries, reason)

    def _join(self, group: PathGroup, path: Path, result: Any) -> Any:
        records, recorder = self._explorer.records, self._recorder
        if len(group.paths) == 1:
            (self._guard_group if self._is_model else self._explain_each_guard)(group, path)
            return result
        if group not in records:
            self._go_back(path.example)  # nothing in it may be simplified under one path's guards
            records[group] = self._woven(group)
            self._explorer.follow(path.example)
            for entry in path.guards:
                self._ledger.repeat(entry)
        if isinstance(record := records[group], str):
            self._stay_apart(record)
            return result
        effects = self._widened(group, path, result)
        recorder.builder.rewind(self._first_node)
        nodes = add_segment(recorder, record.segment, self._given)
        for tensor, node in zip(effects.tensors, nodes, strict=True):
            tensor._source = node
        recorder.module_calls[self._first_call :] = record.module_calls
        return effects.result

    def _woven(self, group: PathGroup) -> _Record | str:
        records: Any = {path: self._explorer.records.pop(path) for path in group.paths}
        try:
            segment = weave(
                group, {path: record.segment for path, record in records.items()}, self._at_entry
            )
        except Unmergeable as obstacle:
            return str(obstacle)
        return _Record(segment, _common_calls(group, [r.module_calls for r in records.values()]))

    # The guards that remain.

    def _explain_each_guard(self, group: PathGroup, path: Path) -> None:
        cell, entries = group.tree, self._ledger.entries
        while cell.test is not None:
            way = not self._ledger.hint(cell.test)
            others = [p for p in cell.sides[not way].leaves() if not isinstance(p.ending, Raise)]
            for at in range(self._mark.entries, len(entries)):
                entry = entries[at]
                if others and entry.predicate in (cell.test, logic.negate(cell.test)):
                    reason = difference(path, others[0])
                    entries[at] = entry._replace(kind="branch", unmerged=reason)
            cell = cell.sides[way]

    def _guard_group(self, group: PathGroup, path: Path) -> None:
        ledger, known, sampler = self._ledger, self._explorer.guards, self._explorer.sampler
        self._go_back(path.example)
        if group in known:
            for entry in known[group]:
                ledger.repeat(entry)
            return
        algebra, ours = ledger.algebra, group.paths[0]
        runs = group.tree.condition(
            algebra, lambda p: p.ending == ours.ending or not isinstance(p.ending, Raise)
        )
        for condition in (runs, group.condition):
            for part in logic.conjuncts(self._plainly(condition, path)):
                count, facts = len(ledger.entries), [entry.predicate for entry in ledger.entries]
                if ledger.branch(part) and len(ledger.entries) > count:
                    outside = sampler.find([*facts, logic.negate(part)], path.example.point)
                    ledger.amend(count, **blame(group, outside.point if outside else {}))
        known[group] = ledger.entries[self._mark.entries :]

    def _plainly(self, condition: Predicate, path: Path) -> Predicate:
        """The guards of the whole model are those that its users read."""
        if not self._is_model:
            return condition
        found = cases(self._explorer.sampler.region(self._facts, path.example.point), condition)
        return logic.junction(condition.algebra, False, [case.condition for case in found])


def _common_calls(group: PathGroup, calls: list[list[ModuleCall]]) -> list[ModuleCall]:
    """The calls of modules that every path makes, with shapes that hold on all."""
    by_path = []
    for own in calls:
        seen, keyed = Counter[str](), {}
        for call in own:
            seen[call.path] += 1
            keyed[call.path, seen[call.path], tuple(map(len, call.shapes))] = call
        by_path.append(keyed)

    def shape(shapes: Sequence[Sequence[Size]]) -> tuple[Size, ...]:
        columns = zip(*shapes, strict=True)
        return tuple(group.joined(dict(zip(group.paths, c, strict=True))) for c in columns)

    return [
        call._replace(
            shapes=tuple(map(shape, zip(*[keyed[key].shapes for keyed in by_path], strict=True)))
        )
        for key, call in by_path[0].items()
        if all(key in keyed for keyed in by_path)
    ]
