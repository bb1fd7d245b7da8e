"""Guards on the Python state that a run read, and on the tensors that its graph holds."""

from __future__ import annotations

import copy
import reprlib
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from operator import is_not
from typing import Any, NamedTuple

import torch

from symshape.bridge.internals import modules as internals
from symshape.tracer.calls.holders import MISSING, same
from symshape.tracer.calls.trees import ATOMS
from symshape.tracer.state.inspections import Inspection, first_outdated
from symshape.tracer.state.reliances import QuickCheck, Reliance


class Difference(NamedTuple):
    """An entry that no longer is what a trace relies on."""

    name: str
    then: Any
    now: Any


class ModelState:
    """What a trace relies on besides its arguments."""

    def __init__(
        self,
        tensors: Mapping[str, torch.Tensor],
        relied_on: Sequence[Reliance] = (),
        codes: Mapping[Any, Any] | None = None,
        empty: Sequence[Any] = (),
        named: Collection[str] = (),
        inspections: Sequence[Inspection] = (),
    ) -> None:
        """`empty` are the tables of hooks and of members that modules must not fill.

        Where a reliance `is_open`, a new attribute counts only if it is `named`.
        """
        self._empty, self._named, self._inspections = empty, named, inspections
        self.tensors, self.relied_on, self._codes = dict(tensors), relied_on, dict(codes or {})
        self.problem: str | None = None  # why no call can be served
        self.is_only_read = False  # whether no call writes to the state, or hands a part of it out
        self._tensors = tuple(tensors.values())
        self._described = list(map(_describe, self._tensors))
        self._tracked = [tensor.requires_grad for tensor in self._tensors]
        self._unchanged = internals.unchanged_test(self._tensors)
        self._strides = [tensor.stride() for tensor in self._tensors]
        self._offsets = [tensor.storage_offset() for tensor in self._tensors]
        self._objects = [r.owner for r in relied_on if r.attribute]
        self._classes = list(map(type, self._objects))
        has_modules = any(issubclass(cls, torch.nn.Module) for cls in set(self._classes))
        self._global_hooks = internals.global_hooks() if has_modules else None
        self._quick: QuickCheck | None = None  # of the latest state that was right

    def __deepcopy__(self, memo: dict[int, Any]) -> ModelState:
        """It watches the copies of the modules, which have the copies of the graph's weights."""
        copy.deepcopy([o for o in self._objects if isinstance(o, torch.nn.Module)], memo)
        tensors = copy.deepcopy(self.tensors, memo)

        def copied(value: Any) -> Any:
            return memo.get(id(value), value)

        relied_on = [
            replace(r, owner=copied(r.owner), values={k: copied(v) for k, v in r.values.items()})
            if id(r.owner) in memo
            else r
            for r in self.relied_on
        ]
        inspections = [i._replace(args=tuple(map(copied, i.args))) for i in self._inspections]
        empty = list(map(copied, self._empty))
        duplicate = ModelState(tensors, relied_on, self._codes, empty, self._named, inspections)
        duplicate.problem, duplicate.is_only_read = self.problem, self.is_only_read
        return duplicate

    def refusal(self, requires_grad: bool, layout: bool, offsets: bool) -> str | None:
        """The flags say which properties of the tensors matter to the graph."""
        if problem := self.problem or self.changed_state():
            return problem
        if offsets and [tensor.storage_offset() for tensor in self._tensors] != self._offsets:
            return "a tensor of the model has changed its storage offset since tracing"
        if self._unchanged(*self._tensors):
            return None
        for index, (name, tensor) in enumerate(self.tensors.items()):
            if _describe(tensor) != self._described[index]:
                return f"{name} has changed its shape, dtype or device since tracing"
            if requires_grad and tensor.requires_grad != self._tracked[index]:
                return f"{name} has changed requires_grad since tracing"
            if layout and tensor.stride() != self._strides[index]:
                return f"{name} has changed its strides since tracing"
        self._unchanged = internals.unchanged_test(self._tensors)  # the change does not matter
        return None

    def changed_state(self) -> str | None:
        if not (self._quick and self._quick.holds()):
            if (change := self._first_change()) and self.is_only_read and self._follow_copies():
                return self.changed_state()
            if change:
                return change
            quick = QuickCheck(self.relied_on, self._codes, self._empty)
            # Another thread may have changed something since the first look.
            self._quick = None if self._first_change() else quick
        if self._inspections and (outdated := first_outdated(self._inspections)):
            return f"{outdated.name} has changed its {outdated.subject} since tracing"
        hooks = self._global_hooks
        if hooks is not None and (hooks or any(internals.GLOBAL_HOOKS)):  # noqa: SIM102
            if internals.global_hooks() != hooks:
                return "a hook on all modules has been added or removed since tracing"
        return None

    def _follow_copies(self) -> bool:
        """Watches each list or dict that has taken another's place, as after `torch.export`."""
        replaced = {
            id(then): now
            for _, then, now in self.differences()
            if type(then) is type(now) and type(now) in (list, dict)
        }
        places = (
            Counter(id(value) for r in self.relied_on for value in r.values.values())
            if replaced
            else {}
        )
        movable = {
            id(r.owner) for r in self.relied_on if r.keys is not None and id(r.owner) in replaced
        }
        moves = {old: replaced[old] for old in movable if places[old] == 1}
        if moves:
            self._quick, self.relied_on = (
                None,
                [
                    replace(
                        r,
                        owner=moves.get(id(r.owner), r.owner),
                        values={
                            key: moves.get(id(value), value) for key, value in r.values.items()
                        },
                    )
                    for r in self.relied_on
                ],
            )
        return bool(moves)

    def _first_change(self) -> str | None:
        for difference in self.differences():
            return _in_words(*difference)
        for r in self.relied_on:
            if r.keys is None or (keys := tuple(r.holder.entries())) == r.keys:
                continue
            others = set(keys) ^ set(r.keys)
            if not r.is_open or any(key in self._named or key in r.values for key in others):
                part = "an attribute" if r.dotted else "an item"
                return f"{r.name or 'the model'} has gained, lost or moved {part} since tracing"
            r.keys = keys
        if any(self._empty):
            filled = next(filter(None, self._empty))
            found = ((r, k) for r in self.relied_on for k, v in r.values.items() if v is filled)
            name = next((r.name_of(key) for r, key in found), "a module")
            return f"{name} has gained a member or a hook since tracing"
        if (classes := list(map(type, self._objects))) != self._classes:
            owner = next(compress(self._objects, map(is_not, classes, self._classes)))
            name = next(r.name for r in self.relied_on if r.owner is owner)
            return f"{name or 'the model'} has changed its class since tracing"
        for function, code in self._codes.items():
            if function.__code__ is not code:
                return f"the code of {function.__qualname__} has changed since tracing"
        return None

    def differences(self) -> Iterator[Difference]:
        for r in self.relied_on:
            now = r.holder.table if r.holder.table is not None else r.holder.entries()
            for key, then in r.values.items():
                if not same(then, dict.get(now, key, MISSING)) and (r.keys is None or key in now):
                    yield Difference(r.name_of(key), then, now.get(key, MISSING))


def _in_words(name: str, then: Any, now: Any) -> str:
    module, _, attribute = name.rpartition(".")
    if attribute == "training":
        return f"{module or 'the model'} has switched between train() and eval() since tracing"
    if then is MISSING or now is MISSING:
        return f"{name} has been {'set' if then is MISSING else 'deleted'} since tracing"
    if {type(then), type(now)} <= ATOMS - {bytes}:
        return f"{name} is {reprlib.repr(now)}, but was {reprlib.repr(then)} while tracing"
    if isinstance(then, (bytes, tuple)):
        return f"{name} has changed since tracing"
    return f"{name} has been replaced by another object since tracing"


def _describe(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.dtype, tensor.device
