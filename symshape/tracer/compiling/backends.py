"""From a trace to something that runs: through a pure graph, the disk cache and a back end."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import torch
from torch import fx

from symshape.bridge.internals.graphs.modules import graph_module
from symshape.collector import collecting_rarely
from symshape.errors import InputError, LimitError, UnsupportedError
from symshape.tracer.compiling.cache import DiskCache
from symshape.tracer.compiling.inductor import Inductor
from symshape.tracer.compiling.keys import trace_key
from symshape.tracer.compiling.stats import Stats, log
from symshape.tracer.functional import Impure, Program, functionalize
from symshape.tracer.guarding.guards import Guards, Match
from symshape.tracer.ir.reads import Read
from symshape.tracer.recording.capture import Capture
from symshape.tracer.saving.programs import dump_program, parse_program
from symshape.tracer.saving.values import DAMAGE

Backend = Callable[[fx.GraphModule, list[Any]], Callable[..., Sequence[Any]]]
Flat = Callable[[Sequence[Any]], Sequence[Any]]


class Compiled(NamedTuple):
    """One trace, ready to serve the calls that match it."""

    guards: Guards
    match: Match
    # From the values of the leaves to the model's result. None if the model itself must run.
    run: Callable[[Sequence[Any]], Any] | None
    outdated: Sequence[str]  # what a call changes, so that the next one may not match


class Compiler:
    """The back end and the cache of one `jit` function."""

    def __init__(self, backend: str | Backend, cache: DiskCache | None, stats: Stats) -> None:
        self._backend, self._cache, self.stats = backend, cache, stats
        self._inductor = Inductor(cache, stats, self.fall_back)

    @contextmanager
    def counting_disk_hits(self) -> Iterator[None]:
        cache = self._cache
        hits, misses = (cache.hits, cache.misses) if cache else (0, 0)
        yield
        self.stats.disk_hits += bool(cache and cache.hits > hits and cache.misses == misses)

    @collecting_rarely()
    def compile(self, guards: Guards, captured: Capture, examples: Sequence[Any]) -> Compiled:
        inputs = guards.signature.graph_inputs()
        tensors, results = list(guards.state.tensors.values()), captured.results
        tracked = [leaf.requires_grad for leaf in guards.signature.leaves]
        history = torch.is_grad_enabled() and any(tracked + [t.requires_grad for t in tensors])
        if results.no_backward:
            guards.read.update((Read.REQUIRES_GRAD, Read.GRAD_MODE))
        if results.no_backward and history:
            self.fall_back(f"the model itself must give the gradients, since {results.no_backward}")
            guards.seal(examples)
            return Compiled(guards, guards.match, None, captured.outlook.outdated)
        try:
            program = self._pure_program(guards, captured, examples, history)
        except Impure as reason:
            self.fall_back(f"the graph stays as it was traced, since {reason}")
            guards.seal(examples)
            traced = graph_module(captured.attributes, captured.graph).forward
            flat: Flat = lambda given: traced(*given[: len(inputs)])  # noqa: E731
        else:
            if self._backend == "inductor":
                guards.read.add(Read.WEIGHTS)
            guards.seal(examples)
            given = [examples[index] for index in inputs] + tensors
            flat = program.runner(self._run_backend(program, given, len(inputs)))
        single = results.is_plain and results.tree.cls is None
        all_inputs = len(inputs) == len(examples)

        def run(values: Sequence[Any]) -> Any:
            outputs = flat([*(values if all_inputs else map(values.__getitem__, inputs)), *tensors])
            return outputs[0] if single else results.build(outputs, values)

        return Compiled(guards, guards.match, run, captured.outlook.outdated)

    def fall_back(self, reason: str) -> None:
        if self._cache is not None:
            self._cache.misses += 1
            self._cache.bypass(reason)
        self.stats.fallbacks.append(reason)
        # The eager back end loses nothing by it.
        (log.info if self._backend == "eager" else log.warning)("not compiling: %s", reason)

    def _run_backend(self, program: Program, given: Sequence[Any], argument_count: int) -> Any:
        if self._backend == "inductor":
            fixed = [source.given >= argument_count for source in program.inputs]
            return self._inductor.compile(program.graph, program.attributes, fixed)
        module = graph_module(program.attributes, program.graph)
        if isinstance(self._backend, str):
            return module.forward
        if self._cache is not None:
            self._cache.misses += 1
            self._cache.bypass("what a function as a back end returns cannot be stored")
        compiled = self._backend(module, program.graph_inputs(given))
        if not callable(compiled):
            raise InputError(f"the back end must return a callable, got {type(compiled).__name__}")
        self.stats.compiles += 1
        return compiled

    def _pure_program(
        self, guards: Guards, captured: Capture, examples: Sequence[Any], history: bool
    ) -> Program:
        ledger = guards.env._ledger
        _require_no_overlap(guards, examples)
        cache = None if callable(self._backend) else self._cache
        key = trace_key(guards, captured, history) if cache else ""
        found = cache and _cached_program(cache, key, guards, captured)
        known = len(ledger.entries)
        program, read = found or functionalize(captured, ledger, history)
        guards.read |= read
        _require_no_overlap(guards, examples)  # `as_strided` reaches further than a tensor does
        if cache and not found:
            cache.misses += 1
            conditions = [entry.predicate for entry in ledger.entries[known:]]
            try:
                text = dump_program(program, read, conditions)
            except (LimitError, UnsupportedError) as error:
                cache.bypass(f"the graph cannot be stored: {error}")
            else:
                cache.store(key, text, text.encode())
        return program


def _require_no_overlap(guards: Guards, examples: Sequence[Any]) -> None:
    overlaps = guards.find_overlaps()
    if overlaps.among(examples) or overlaps.among_attributes():
        raise Impure("it writes to an input that overlaps another")


def _cached_program(
    cache: DiskCache, key: str, guards: Guards, captured: Capture
) -> tuple[Program, set[Read]] | None:
    for path, payload in cache.variants(key):
        with suppress(*DAMAGE):
            program, read, conditions = parse_program(payload, guards.env, captured.attributes)
            if all(condition.hint for condition in conditions):
                for condition in conditions:
                    bool(condition)  # asked only for the guard
                cache.note_hit(path)
                return program, read
    return None
