"""Plays calls through `jit`'s own tracing and guards, without running any graph."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any, NamedTuple

import torch

from symshape.algebra.evaluation import Evaluator
from symshape.algebra.nodes import Symbol
from symshape.algebra.printing import show
from symshape.display.text import printable, shortened
from symshape.env.shape_env import ShapeEnv
from symshape.errors import InputError, LimitError, UnsupportedError
from symshape.ledger.acceptance import first_broken
from symshape.ledger.ledger import describe_bounds
from symshape.ledger.values import SymInt
from symshape.tracer.api import provenance, record
from symshape.tracer.compiling.backends import Compiled, Compiler
from symshape.tracer.compiling.stats import Stats
from symshape.tracer.recording.inputs import Inputs
from symshape.traffic.sizes import Calls, Sizes

Arguments = tuple[list[Any], dict[str, Any]]


class TraceMade(NamedTuple):
    """A trace, and the sizes of the call that it was made for."""

    sizes: Sizes
    compiled: Compiled

    @property
    def env(self) -> ShapeEnv:
        return self.compiled.guards.env


class Resizable:
    """A model whose example arguments can be made again at other sizes."""

    def __init__(
        self,
        model: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        shapes: Any,
        assume: Sequence[str],
    ) -> None:
        self._model, self._shapes, self._assume = model, shapes, assume
        self._declared = ShapeEnv()
        self._inputs = Inputs(self._declared, model, args, kwargs, shapes, assume)
        leaves = self._inputs.signature.leaves
        if any(leaf.inner for leaf in leaves):
            raise UnsupportedError(
                "a forecast needs plain tensors: sizes do not describe a subclass"
            )
        sizes = [size for leaf in leaves for size in leaf.shape or () if isinstance(size, SymInt)]
        named = {s.name for x in sizes for s in x._node.algebra.symbols_in(x._node.symbols)}
        self.names = [name for name in self._declared.symbols if name in named]
        if not self.names:
            raise InputError("shapes names no size, so there is nothing that could vary")
        self._compiler = Compiler("eager", None, Stats())
        self._outcomes: dict[Sizes, TraceMade | str] = {}
        self.attempts = 0

    def point(self, sizes: Sizes) -> dict[str, int]:
        return dict(zip(self.names, sizes, strict=True))

    def _shapes_at(self, sizes: Sizes) -> list[list[Any]]:
        evaluate = Evaluator(self.point(sizes))
        return [
            [evaluate(s._node) if isinstance(s, SymInt) else s for s in leaf.shape or ()]
            for leaf in self._inputs.signature.leaves
        ]

    def elements(self, sizes: Sizes) -> int:
        """How large the inputs are that vary."""
        leaves = zip(self._inputs.signature.leaves, self._shapes_at(sizes), strict=True)
        return sum(prod(shape) for leaf, shape in leaves if _varies(leaf.shape))

    def undeclared(self, sizes: Sizes) -> str | None:
        """Why these sizes break the specs or the assumptions, if they do."""
        ledger, point = self._declared._ledger, self.point(sizes)
        broken = None if self._shapes is None else first_broken(ledger, point)
        # Without the sizes themselves, so that calls that fail in one way are counted together.
        if isinstance(broken, Symbol):
            return f"{broken.name} is outside its bounds, {describe_bounds(broken)}"
        if broken is not None:
            return f"the sizes break the {broken.role.value} {show(broken.predicate)}"
        if any(size is None or size < 0 for shape in self._shapes_at(sizes) for size in shape):
            return "a spec gives a size that is negative or undefined"
        return None

    def arguments(self, sizes: Sizes) -> Arguments:
        """The tensors are never read or written, so the system gives them no real memory."""
        signature, values = self._inputs.signature, list(self._inputs.values)
        for index, (leaf, shape) in enumerate(
            zip(signature.leaves, self._shapes_at(sizes), strict=True)
        ):
            if leaf.same_as is not None:
                values[index] = values[leaf.same_as]
            elif leaf.size is not None:
                values[index] = shape[0]
            elif leaf.meta and _varies(leaf.shape):
                try:
                    empty = torch.empty_permuted(
                        shape, leaf.meta.order, dtype=leaf.meta.dtype, device=leaf.meta.device
                    )
                except (RuntimeError, TypeError):
                    raise LimitError(
                        f"{leaf.label} cannot have the shape {tuple(shape)}: it is too large"
                    ) from None
                values[index] = empty.requires_grad_(leaf.requires_grad)
        remaining = iter(values)
        built = [(name, tree.build(remaining)) for name, tree in signature.trees.items()]
        count = signature.positional_count
        return [value for _, value in built[:count]], dict(built[count:])

    def trace(self, sizes: Sizes) -> TraceMade | str:
        """What `jit` would make for a call at these sizes, or the error that it would raise."""
        if sizes not in self._outcomes:
            self.attempts += 1
            args, kwargs = self.arguments(sizes)
            try:
                guards, captured, examples = record(
                    self._model, args, kwargs, self._shapes, self._assume
                )
                # Making the graph pure can add guards, so the trace alone would not do.
                compiled = self._compiler.compile(guards, captured, examples)
                guards.env._provenance = provenance(guards, captured)
                self._outcomes[sizes] = guards.refusal(args, kwargs) or TraceMade(sizes, compiled)
            except Exception as error:  # the model's own errors too
                first_line = str(error).partition("\n")[0]
                self._outcomes[sizes] = shortened(
                    printable(f"{type(error).__name__}: {first_line}"), 300
                )
        return self._outcomes[sizes]


def _varies(shape: Sequence[Any] | None) -> bool:
    return any(isinstance(size, SymInt) for size in shape or ())


@dataclass
class Replay:
    """What has become of the calls so far."""

    traces: list[TraceMade] = field(default_factory=list)
    served: Counter[int] = field(default_factory=Counter)  # calls, by the index of the trace
    failures: dict[Sizes, str] = field(default_factory=dict)
    failed: Counter[Sizes] = field(default_factory=Counter)
    unexamined: int = 0  # the calls that no trace served once the limit was reached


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
            result.failures[sizes] = problem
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
            if isinstance(outcome, str):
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
    return result
