"""Custom autograd functions. The operators of a forward do not give its backward.

So the graph keeps the call, and runs the function's own Python again. That is sound only if the
code then finds what it found while tracing. Otherwise the graph holds the operators of the forward,
and the trace refuses to give gradients.
"""

from collections.abc import Iterable, Mapping
from operator import getitem
from types import MethodType
from typing import Any

import torch
from torch import fx
from torch.utils.checkpoint import CheckpointFunction

from symshape.bridge.scalars import TORCH_SCALARS
from symshape.tracer import runtime
from symshape.tracer.calls.reach import Reach
from symshape.tracer.calls.trees import contents
from symshape.tracer.fakes.fake import FakeTensor, History, Storage, tracks_grad
from symshape.tracer.fakes.subclasses import dense_tensors, is_wrapper
from symshape.tracer.ir.graph import LITERALS
from symshape.tracer.ir.info import describe
from symshape.tracer.ir.meta import Sharing
from symshape.tracer.ir.reads import Read
from symshape.tracer.recording.recorder import Recorder

aten = torch.ops.aten

_SEQUENCES = (tuple, list, torch.Size)
_OPERANDS = (torch.Tensor, *TORCH_SCALARS, *LITERALS)


class StaleCall(Exception):
    """A call that the graph kept proved unsound later on. The text says why."""


class CustomFunctions:
    """The calls in one run of a program."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.kept: list[tuple[type, Reach]] = []
        self._written_inside: set[Storage] = set()  # by the calls that are kept

    def apply(self, apply: Any, /, *args: Any, **kwargs: Any) -> Any:
        recorder, given = self._recorder, [*args, *kwargs.values()]
        tensors = dense_tensors(value for value in given if isinstance(value, torch.Tensor))
        if recorder.depth or not (torch.is_grad_enabled() and any(map(tracks_grad, tensors))):
            if torch.is_grad_enabled():
                recorder.read.add(Read.REQUIRES_GRAD)
            elif not recorder.began_with_grad:
                recorder.read.add(Read.GRAD_MODE)
            return apply(*args, **kwargs)
        function, builder = apply.__self__, recorder.builder
        symbols, written = len(recorder.ledger.symbols), recorder.written
        reach = _reach_of(function, given)
        builder.flush_asserts()
        mark, recorder.written = builder.last, set()
        try:
            result = apply(*args, **kwargs)
        finally:
            inside, recorder.written = recorder.written, written | recorder.written
        results = result if type(result) is tuple else (result,)
        takes_wrapper, gives_wrapper = any(map(is_wrapper, given)), any(map(is_wrapper, results))
        only_detaches = all(node.target is aten.detach.default for node in builder.after(mark))
        if only_detaches and takes_wrapper != gives_wrapper:
            _undo_detaching(results, tensors)
            return result
        if takes_wrapper or gives_wrapper:
            problem = "takes or returns a tensor subclass"
        elif any(recorder.memory_of(tensor) in inside for tensor in tensors):
            problem = "writes to an argument"
        elif len(recorder.ledger.symbols) > symbols:
            problem = "reads a number or a size from data"
        elif reach.problem:
            problem = f"can reach {reach.problem} by way of a closure, an object or a container"
        elif Reach(_opaque(results)).problem:
            problem = "returns a traced value inside a container or an object"
        elif reach.has_changed() and _reach_of(function, given).problem:
            problem = "stores a traced value in a container or an object"
        elif not recorder.no_backward:
            builder.rewind(mark)
            self.kept.append((function, reach))
            self._written_inside |= inside
            recorder.written = written
            return self._record_call(function, args, kwargs, result, tensors)
        recorder.no_backward = recorder.no_backward or _reason(function, problem)
        self._note_history(results, tensors, inside)
        return result

    def finish(self) -> None:
        """Once the model is put back as it was, every kept call must find what it found before."""
        recorder = self._recorder
        for function, reach in self.kept:
            if reach.has_changed():
                raise StaleCall(_reason(function, "can reach Python state that the run changes"))
            # A pure graph puts off its writes until the end.
            dense = (t for t in reach.tensors if t.layout == torch.strided and not is_wrapper(t))
            if recorder.written and not recorder.written.isdisjoint(map(recorder.memory_of, dense)):
                raise StaleCall(_reason(function, "can reach a tensor that the program writes to"))
        recorder.written |= self._written_inside

    def _note_history(
        self, results: tuple[Any, ...], given: list[torch.Tensor], written: set[Storage]
    ) -> None:
        """The forward ran without grad, but a real run's results would depend on all of `given`."""
        recorder = self._recorder
        for tensor in given:
            recorder.value(tensor)  # even a weight that only the backward uses
        for tensor in dense_tensors(r for r in results if isinstance(r, torch.Tensor)):
            is_given = any(tensor is source for source in given)
            if is_given:
                memories = recorder.memory_of(tensor).candidates()
                recorder.written_with_grad |= written.intersection(memories)
            if type(tensor) is FakeTensor and is_given:
                tensor._history.tracked = True
            elif type(tensor) is FakeTensor:
                tensor._history, tensor._has_base = History(True), False

    def _record_call(
        self,
        function: Any,
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
        result: Any,
        given: list[torch.Tensor],
    ) -> Any:
        recorder = self._recorder
        named = {name: self._operand(value) for name, value in kwargs.items()}
        # If the class has an `apply` of its own, the graph already holds what that does.
        apply = MethodType(torch.autograd.Function.apply.__func__, function)  # type: ignore[attr-defined]
        operands = map(self._operand, (apply, *args))
        call = recorder.builder.call(runtime.apply_function, *operands, **named)

        def adopt(value: Any, node: fx.Node) -> Any:
            if not isinstance(value, torch.Tensor):
                return value
            memory, meta = recorder.memory_of(value), recorder.meta_of(value)
            tensor = recorder.fake(meta, Storage(memory), History(True))
            tensor._source, tensor._memory.varies = node, True
            describe(node, tensor=meta)
            for source in given:
                if memory.may_be(recorder.memory_of(source)):
                    describe(node, sharing=Sharing.VIEW_OR_COPY, alias=recorder.value(source).name)
            return tensor

        if type(result) is not tuple:
            return adopt(result, call)
        parts = enumerate(result)
        return tuple(adopt(part, recorder.builder.call(getitem, call, i)) for i, part in parts)

    def _operand(self, value: Any) -> Any:
        """A graph would pass any sequence as its own kind of list, so it calls the class."""
        recorder = self._recorder
        if not _holds_sizes(value):
            return recorder.value(value)
        items = [self._operand(item) for item in value]
        return recorder.builder.call(runtime.apply_function, recorder.value(type(value)), items)


def _reason(function: type, problem: str) -> str:
    if issubclass(function, CheckpointFunction):
        return (
            f"it runs a reentrant checkpoint that {problem}. Pass use_reentrant=False to checkpoint"
        )
    return f"it runs the custom autograd function {function.__name__}, which {problem}"


def _holds_sizes(value: Any) -> bool:
    """Whether it is a sequence, perhaps nested, of traced sizes and literals."""
    if type(value) not in _SEQUENCES:
        return False
    kinds = [type(item) for item in contents(value) if type(item) not in (*_SEQUENCES, *LITERALS)]
    return bool(kinds) and all(issubclass(kind, TORCH_SCALARS) for kind in kinds)


def _reach_of(function: type, given: list[Any]) -> Reach:
    """What a call can read, besides the operands that the graph makes for it each time."""
    lists = [part for v in given if _holds_sizes(v) for part in contents(v) if type(part) is list]
    return Reach([function, *_opaque(given)], watched=lists)


def _opaque(values: Iterable[Any]) -> list[Any]:
    """Those that a graph cannot make, and so would hold as they are."""
    return [v for v in values if not (issubclass(type(v), _OPERANDS) or _holds_sizes(v))]


def _undo_detaching(results: tuple[Any, ...], given: list[torch.Tensor]) -> None:
    """A function that only wraps or unwraps a subclass is nothing at all in a dense graph."""
    for tensor in dense_tensors(results):
        for source in given:
            if type(tensor) is type(source) is FakeTensor and tensor._memory is source._memory:
                tensor._source, tensor._history = source._source, source._history
                tensor._has_base = True
