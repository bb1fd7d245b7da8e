"""Finds a trace whose guards accept a call, or makes one, or else runs the model itself."""

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch.compiler import is_compiling

from symshape.bridge.internals.interception import is_tracing
from symshape.bridge.internals.tracing import is_transforming, without_autocast
from symshape.errors import GuardError, LimitError
from symshape.files.atomic import FilePath
from symshape.interrupts import delivering_ctrl_c
from symshape.ledger.entries import CONSEQUENCES
from symshape.tracer.api import record
from symshape.tracer.compiling.backends import Backend, Compiled, Compiler
from symshape.tracer.compiling.cache import DiskCache
from symshape.tracer.compiling.stats import Stats, log
from symshape.tracer.fakes.mode import LastingState
from symshape.tracer.guarding.guards import Guards
from symshape.tracer.state.varying import Varying

_COMPARED_TRACES = 3


class Options(NamedTuple):
    """The keywords of `jit`, checked."""

    shapes: Any
    assume: Sequence[str]
    backend: str | Backend
    max_traces: int
    cache_dir: FilePath | None
    cache_max_bytes: int
    strict_cache: bool
    merge_branches: bool = False


class Dispatcher:
    """The traces of one model."""

    def __init__(self, model: Callable[..., Any], options: Options, stats: Stats) -> None:
        self.model, self.options, self.stats = model, options, stats
        self.name: str = getattr(model, "__name__", type(model).__name__)
        cache = None
        if options.cache_dir is not None:
            cache = DiskCache(
                options.cache_dir, options.cache_max_bytes, options.strict_cache, stats
            )
        self._compiler = Compiler(options.backend, cache, stats)
        self._compiled: tuple[Compiled, ...] = ()  # the newest first
        self._varying = Varying()
        self._unsettled = 0  # the calls in a row that missed because of the model's own doing
        self._problem: str | None = None  # why the latest attempt gave no trace
        self._locks: dict[int, threading.RLock] = {}  # by process: a fork may find one held

    def for_model(self, model: Callable[..., Any]) -> "Dispatcher":
        return Dispatcher(model, self.options, self.stats)

    def call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if is_compiling() or is_tracing():
            return self.model(*args, **kwargs)  # it becomes a part of the outer graph
        self.stats.calls += 1
        if is_transforming():
            return self._fall_back("a transform of torch.func calls it", args, kwargs)
        known = self._compiled
        for compiled in known:
            values = compiled.match(args, kwargs)
            if values is not None:
                self._unsettled = 0
                return self._run(compiled, values, args, kwargs)
        with self._locks.setdefault(os.getpid(), threading.RLock()):
            served = self._miss(args, kwargs, known)
        return self._fall_back(served, args, kwargs) if isinstance(served, str) else served[0]

    def _run(self, compiled: Compiled, values: Sequence[Any], args: Any, kwargs: Any) -> Any:
        if compiled.run is None:
            return self.model(*args, **kwargs)
        if not compiled.guards.autocasts:
            return compiled.run(values)
        with without_autocast():  # a graph holds its own casts
            return compiled.run(values)

    def _fall_back(self, reason: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if (text := f"the model itself runs, since {reason}") not in self.stats.fallbacks:
            self._compiler.fall_back(text)
        return self.model(*args, **kwargs)

    @delivering_ctrl_c(at_once=True)
    def _miss(self, args: Any, kwargs: Any, known: Sequence[Compiled]) -> tuple[Any] | str:
        """The result, or else why the model itself must give it."""
        # Another thread may have traced for a like call in the meantime.
        for compiled in self._compiled[: len(self._compiled) - len(known)]:
            if (values := compiled.match(args, kwargs)) is not None:
                return (self._run(compiled, values, args, kwargs),)
        if problem := self._why_not_to_trace(args, kwargs):
            return problem
        if reason := self._reason(args, kwargs):
            log.info("tracing %s again: %s", self.name, reason)
        options = self.options
        try:
            guards, captured, examples = record(
                self.model,
                args,
                kwargs,
                options.shapes,
                options.assume,
                self._varying,
                options.merge_branches,
            )
        except LastingState as error:
            return self._give_up(str(error).partition(". ")[0])
        self._varying.add(captured.outlook.varying)
        if problem := captured.outlook.problem or captured.outlook.unseen:
            return self._give_up(problem)
        with self._compiler.counting_disk_hits():
            compiled = self._compiler.compile(guards, captured, examples)
            values = compiled.match(args, kwargs)
            if values is None:
                return self._give_up(str(guards.refusal(args, kwargs)))
            self._compiled, self._problem = (compiled, *self._compiled), None
            self.stats.traces += 1
            self.stats.retraces += [reason] if reason else []
            return (self._run(compiled, values, args, kwargs),)

    def _give_up(self, problem: str) -> str:
        self._problem = problem
        return problem

    def _why_not_to_trace(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str | None:
        if torch.jit.is_tracing():  # type: ignore[attr-defined]
            return "torch.jit.trace calls it"
        recent = self._compiled[:_COMPARED_TRACES]
        changed = [self._note_changes(compiled.guards, args, kwargs) for compiled in recent]
        outdated = recent[0].outdated if recent and changed[0] else ()
        problem = self._problem or (f"each call changes {outdated[0]} anew" if outdated else None)
        self._unsettled = self._unsettled + 1 if problem else 0
        # Its state may yet settle, as a window does once it is full. So try ever more rarely.
        if self._unsettled.bit_count() > 1:
            return problem
        if len(self._compiled) < self.options.max_traces:
            return None
        limit = f"{self.name} has been traced {self.options.max_traces} times, which is the limit"
        if self._reason(args, kwargs).endswith(CONSEQUENCES["requirement"]):
            return "its sizes break a requirement, and no more traces are allowed"
        if self._varying or outdated or recent[0].guards.state.changed_state():
            return problem or f"{limit}, and its state or its numbers keep changing"
        raise LimitError(
            f"{limit}, and no trace covers this call: {self._reason(args, kwargs)}. Give what "
            f"varies a name in shapes, or raise max_traces.\n{self._reason(args, kwargs, True)}"
        )

    def _note_changes(self, guards: Guards, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
        """Notes what varies. Tells whether the state, or the arguments' structure, has changed."""
        for difference in guards.state.differences():
            self._varying.note(*difference)
        signature = guards.signature
        with suppress(GuardError):
            values = signature.values(signature.arguments(args, kwargs))
            for leaf, value in zip(signature.leaves, values, strict=True):
                self._varying.note_leaf(leaf, value)
            return guards.state.changed_state() is not None
        return True

    def _reason(self, args: Sequence[Any], kwargs: Mapping[str, Any], in_full: bool = False) -> str:
        refusals = (
            compiled.guards.refusal(args, kwargs, in_full=in_full)
            for compiled in self._compiled[:_COMPARED_TRACES]
        )
        return ("\n" if in_full else "; ").join(dict.fromkeys(filter(None, refusals)))
