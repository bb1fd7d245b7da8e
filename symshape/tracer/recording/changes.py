"""Turns what a run did to Python state into a part of its results, and into guards."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from symshape.bridge.internals.undo import Undo, replace, with_undo
from symshape.bridge.scalars import TORCH_SCALARS
from symshape.errors import InputError, UnsupportedError
from symshape.tracer.calls.holders import MISSING, same
from symshape.tracer.calls.results import Results, sources_of
from symshape.tracer.calls.trees import Tree, contents, has_parts, is_structure
from symshape.tracer.fakes.fake import FakeTensor
from symshape.tracer.fakes.functions import run_in
from symshape.tracer.fakes.mode import FakeMode
from symshape.tracer.recording.inputs import Inputs
from symshape.tracer.state.effects import Edit, edits_in, put_back
from symshape.tracer.state.reliances import Reliance, reliances
from symshape.tracer.state.surroundings import Surroundings
from symshape.tracer.state.tables import Table
from symshape.tracer.state.varying import Varying


@dataclass
class Outlook:
    """What a run's use of Python state means for later ones."""

    problem: str | None = None  # why its graph cannot do to that state what it did
    outdated: list[str] = field(default_factory=list)  # what it read, and then changed for good
    outdated_state: list[str] = field(default_factory=list)  # those that are not in its arguments
    varying: Varying = field(default_factory=Varying)  # the numbers and tensors that it changed
    changed_arguments: list[int] = field(default_factory=list)  # among a call's containers
    changed_state: list[Any] = field(default_factory=list)  # the owners
    kept_tensor: str | None = None  # one of those that now holds a tensor
    unseen: str | None = None  # state that it may depend on, and that no guard covers


class ChangedConstants(Exception):
    """The run changed objects in its arguments that were taken for constants. It has their ids."""


class Changes:
    """The edits of one run. `made` are the containers of its arguments."""

    def __init__(
        self, around: Surroundings, edits: list[Edit], inputs: Inputs, made: list[Any]
    ) -> None:
        self._around, self._edits, self._inputs, self._made = around, edits, inputs, made
        self.outlook = outlook = Outlook()
        self._exempt: set[tuple[Table, Any]] = {
            (table, key)
            for _, (owner, attribute), key, _ in inputs.signature.held
            if (table := around.tables.get((id(owner), attribute)))
        }
        self._outdated: list[tuple[Table, Any]] = []
        self._cached: set[tuple[Table, Any]] = set()
        self._now = {edit.table: edit.now for edit in edits}
        positions = {id(container): position for position, container in enumerate(made)}
        constants = (
            {id(part) for value in inputs.values for part in contents(value)} if edits else ()
        )
        unopened = []
        for edit in edits:
            table, owner = edit.table, edit.table.owner
            if id(owner) in positions:
                outlook.changed_arguments.append(positions[id(owner)])
            elif not table.guarded:
                unopened.append(owner)
            else:
                outlook.changed_state.append(owner)
            if id(owner) in constants and table.guarded:
                outlook.problem = f"it changes {table.name}, which is in its arguments too"
            for key in edit.keys:  # a later trace will meet other values there
                if issubclass(type(edit.now.get(key)), TORCH_SCALARS):
                    outlook.varying.setdefault(table.name_of(key), frozenset())
            for key in edit.outdated:
                name, then = table.name_of(key), table.before.get(key, MISSING)
                outlook.varying.note(name, then, edit.now.get(key, MISSING))
                self._outdated += [] if (table, key) in self._exempt else [(table, key)]
        if changed := frozenset(map(id, unopened)) - inputs.plan.changed:
            raise ChangedConstants(changed)
        if unopened:
            outlook.problem = f"it changes a {type(unopened[0]).__name__} in its arguments"
        outlook.unseen = around.unseen
        outlook.outdated = [table.name_of(key) for table, key in self._outdated]
        outlook.outdated_state = [t.name_of(key) for t, key in self._outdated if t.guarded]

    def excuse(self, repeats: Callable[[], bool]) -> None:
        """Finds the entries that a later run reads, and that yet make no difference to it.

        `repeats` runs the program again on the state as it is, and tells if the result is the same.
        """
        entries = {entry for entry in self._outdated if entry[0].guarded}
        edits = [edit for edit in self._edits if edit.table.guarded and not edit.is_log]
        stored = {(e.table, key): _fakes_in(e.now.get(key)) for e in edits for key in e.keys}
        kept = [entry for entry in self._outdated if stored.get(entry)]
        fakes = [fake for entry in stored.keys() - self._exempt for fake in stored[entry]]
        varying = [fake for fake in fakes if fake._memory.varies]
        is_alike = False
        # It may only pass through an entry, as through a dict of features. Or that is a cache.
        for unusable in (fakes, varying) if entries else ():
            is_alike, rewritten = with_undo(partial(self._rehearse, repeats, unusable))
            passing = {entry for entry, held in stored.items() if _overlap(held, unusable)}
            if is_alike and rewritten is not None and (entries & rewritten) <= passing:
                self._cached = stored.keys() - rewritten - passing - self._exempt
                self._exempt |= entries
                self.outlook.outdated, self.outlook.outdated_state = [], []
                return
        if kept and not is_alike:
            self.outlook.kept_tensor = kept[0][0].name_of(kept[0][1])

    def _rehearse(
        self, repeats: Callable[[], bool], unusable: list[FakeTensor], undo: Undo
    ) -> tuple[bool, set[tuple[Table, Any]] | None]:
        """Whether the result repeats, and what it wrote again: None if that is anything new."""
        for fake in unusable:
            for name in ("_owner", "_size"):  # any use of it now raises
                replace(vars(fake), name, None, undo)
        undo.append(self._return_to_first_run)
        self._around.assigned.clear()
        is_alike, rewritten = repeats(), set(self._around.assigned)
        for edit in edits_in(self._around):
            first = self._now.get(edit.table, edit.table.before)
            keys = [k for k in first | edit.now if not same(first.get(k), edit.now.get(k))]
            rewritten.update((edit.table, key) for key in keys)
            is_new = {(edit.table, key) for key in edit.outdated}.difference(
                self._outdated, self._exempt
            )
            if edit.table.guarded and not edit.is_log and (edit.fills or is_new):
                return is_alike, None
        return is_alike, rewritten

    def _return_to_first_run(self) -> None:
        for edit in edits_in(self._around):
            put_back(edit, self._now.get(edit.table, edit.table.before))

    def results(self, result: Any, mode: FakeMode) -> tuple[Results, list[Any]] | None:
        """The result together with the rows that repeat the edits, and the leaves of both."""
        made, leaves, opened = list(self._made), list[Any](), set(map(id, self._made))

        def opens(value: Any) -> bool:
            """A container is built once, so that all who hold it in a call hold the same one."""
            cls = type(value)
            if cls is tuple or issubclass(cls, torch.Tensor) or not has_parts(cls):
                return is_structure(value)
            is_new = id(value) not in opened and not self._around.existed(value)
            opened.add(id(value))
            return is_new

        rows = [row for edit in self._edits for row in edit.rows(self._cached)]
        try:
            tree = run_in(mode, partial(Tree.of, (result, rows), leaves, opens, made))
            sources = sources_of(leaves, self._inputs.values, self._around.existed, made)
        except (InputError, UnsupportedError):
            names = ", ".join(e.table.name_of(key) for e in self._edits[:4] for key in e.keys[:4])
            self.outlook.problem = f"a graph cannot make what it stores in {names}"
        return (
            None if self.outlook.problem else (Results(tree, sources, changes_state=True), leaves)
        )

    def reliances(self) -> list[Reliance]:
        return reliances(self._around, self._edits, self._exempt)


def _fakes_in(value: Any) -> list[FakeTensor]:
    return [part for part in contents(value) if type(part) is FakeTensor]


def _overlap(some: list[FakeTensor], others: list[FakeTensor]) -> bool:
    return not set(map(id, some)).isdisjoint(map(id, others))
