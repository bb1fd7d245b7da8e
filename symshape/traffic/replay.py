"""Plays calls through `jit`'s own tracing and guards, without running any graph."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from symshape.env.shape_env import ShapeEnv
from symshape.errors import InputError
from symshape.tracer.api import provenance, record
from symshape.tracer.compiling.backends import Compiled, Compiler
from symshape.tracer.compiling.stats import Stats
from symshape.tracer.recording.examples import Examples
from symshape.traffic.failures import Refusal
from symshape.traffic.sizes import Calls, Sizes


class TraceMade(NamedTuple):
    """A trace, and the sizes of the call that it was made for."""

    sizes: Sizes
    compiled: Compiled

    @property
    def env(self) -> ShapeEnv:
        return self.compiled.guards.env


class Resizable(Examples):
    """A model that can be traced at any sizes, as `jit` would."""

    def __init__(
        self,
        model: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        shapes: Any,
        assume: Sequence[str],
    ) -> None:
        super().__init__(model, args, kwargs, shapes, assume)
        if not self.names:
            raise InputError("shapes names no size, so there is nothing that could vary")
        self._compiler = Compiler("eager", None, Stats())
        self._outcomes: dict[Sizes, TraceMade | Refusal] = {}
        self.attempts = 0

    def trace(self, sizes: Sizes) -> TraceMade | Refusal:
        """What `jit` would make for a call at these sizes, or the error that it would raise."""
        if sizes not in self._outcomes:
            self.attempts += 1
            args, kwargs = self.arguments(sizes)
            try:
                guards, captured, examples = record(
                    self.model, args, kwargs, self.shapes, self.assume
                )
                # Making the graph pure can add guards, so the trace alone would not do.
                compiled = self._compiler.compile(guards, captured, examples)
                guards.env._provenance = provenance(guards, captured)
                refused = guards.refusal(args, kwargs)
                self._outcomes[sizes] = Refusal(refused) if refused else TraceMade(sizes, compiled)
            except Exception as error:  # the model's own errors too
                self._outcomes[sizes] = Refusal.of(error)
        return self._outcomes[sizes]


@dataclass
class Replay:
    """What has become of the calls so far."""

    traces: list[TraceMade] = field(default_factory=list)
    served: Counter[int] = field(default_factory=Counter)  # calls, by the index of the trace
    failures: dict[Sizes, Refusal] = field(default_factory=dict)
    failed: Counter[Sizes] = field(default_factory=Counter)
    unexamined: int = 0  # the calls that no trace served once the limit was reached
    left_open: set[Sizes] = field(default_factory=set)  # their sizes


def replay(
    program: Resizable, traffic: Iterable[Calls], limit: int, stop_early: bool = False
) -> Replay:
    """`limit` bounds the traces, and apart from them the attempts that fail.

    With `stop_early`, it ends after the first call that is not served.
    """
    result, failed_attempts = Replay(), 0
    # As in `jit`, the newest trace that accepts a call serves it. For each size, this has that
    # trace's index, and how many traces have been asked.
    routes: dict[Sizes, tuple[int | None, int]] = {}
    for sizes, repeats in traffic:
        if stop_early and (result.failed or result.unexamined):
            break
        server, asked = routes.get(sizes, (None, 0))
        if sizes not in routes and (problem := program.undeclared(sizes)):
            result.failures[sizes] = Refusal(problem)
            result.failed[sizes] += repeats
            continue
        if asked < len(result.traces):
            args, kwargs = program.arguments(sizes)
            newer = reversed(range(asked, len(result.traces)))
            accepting = (
                i for i in newer if result.traces[i].compiled.match(args, kwargs) is not None
            )
            server = next(accepting, server)
        may_trace = len(result.traces) < limit and failed_attempts < limit
        if server is None and sizes not in result.failures and may_trace:
            outcome = program.trace(sizes)
            if isinstance(outcome, Refusal):
                result.failures[sizes], failed_attempts = outcome, failed_attempts + 1
            else:
                server = len(result.traces)
                result.traces.append(outcome)
        routes[sizes] = server, len(result.traces)
        if server is not None:
            result.served[server] += repeats
        elif sizes in result.failures:
            result.failed[sizes] += repeats
        else:
            result.unexamined += repeats
            result.left_open.add(sizes)
    return result
