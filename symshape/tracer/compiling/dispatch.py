"""`jit`: finds a trace whose guards accept a call, or makes one."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from types import MethodType
from typing import TYPE_CHECKING, Any, TypedDict, overload

from symshape.bridge.internals.interception import is_tracing
from symshape.bridge.internals.tracing import autocasts, without_autocast
from symshape.errors import InputError, LimitError, SymshapeError
from symshape.files.atomic import FilePath
from symshape.shapes.arguments import assumptions
from symshape.tracer.api import record, require_callable
from symshape.tracer.compiling.backends import Backend, Compiled, Compiler
from symshape.tracer.compiling.cache import DEFAULT_MAX_BYTES, DiskCache
from symshape.tracer.compiling.stats import Stats, log

if TYPE_CHECKING:
    from typing_extensions import Unpack

DEFAULT_MAX_TRACES = 32


class Jit:
    """A model that runs from its traces. `jit` makes it. `stats` says what it has had to do."""

    def __init__(
        self,
        model: Callable[..., Any],
        shapes: Any,
        assume: Sequence[str],
        compiler: Compiler,
        max_traces: int,
    ) -> None:
        functools.update_wrapper(self, model, updated=())
        self._model, self.stats = model, compiler.stats
        self._shapes, self._assume, self._compiler = shapes, assume, compiler
        self._max_traces = max_traces
        self._name: str = getattr(model, "__name__", type(model).__name__)
        self._compiled: tuple[Compiled, ...] = ()  # the newest first
        self._lock = threading.RLock()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_tracing():
            return self._model(*args, **kwargs)  # it becomes a part of the outer trace
        self.stats.calls += 1
        known = self._compiled
        for compiled in known:
            values = compiled.match(args, kwargs)
            if values is not None:
                return self._run(compiled, values, args, kwargs)
        return self._miss(args, kwargs, known)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        is_method = instance is not None and hasattr(self._model, "__get__")
        return MethodType(self, instance) if is_method else self

    def __repr__(self) -> str:
        return f"jit({self._name}, {self.stats})"

    def _run(self, compiled: Compiled, values: Sequence[Any], args: Any, kwargs: Any) -> Any:
        if compiled.run is None:
            return self._model(*args, **kwargs)
        if not autocasts():
            return compiled.run(values)
        with without_autocast():  # a graph holds its own casts
            return compiled.run(values)

    def _miss(self, args: Sequence[Any], kwargs: Mapping[str, Any], known: Sequence[Any]) -> Any:
        with self._lock:
            # Another thread may have traced for a like call in the meantime.
            for compiled in self._compiled[: len(self._compiled) - len(known)]:
                if (values := compiled.match(args, kwargs)) is not None:
                    return self._run(compiled, values, args, kwargs)
            reason = self._reason(args, kwargs)
            if len(self._compiled) >= self._max_traces:
                raise LimitError(
                    f"{self._name} has been traced {self._max_traces} times, which is the limit, "
                    f"and no trace covers this call: {reason}. Give what varies a name in shapes, "
                    f"or raise max_traces.\n{self._reason(args, kwargs, in_full=True)}"
                )
            if reason:
                log.info("tracing %s again: %s", self._name, reason)
            guards, captured, examples = record(
                self._model, args, kwargs, self._shapes, self._assume
            )
            with self._compiler.counting_disk_hits():
                compiled = self._compiler.compile(guards, captured, examples)
                values = compiled.match(args, kwargs)
                if values is None:
                    problem = guards.refusal(args, kwargs)
                    raise SymshapeError(f"no trace can serve this call: {problem}")
                self._compiled = (compiled, *self._compiled)
                self.stats.traces += 1
                self.stats.retraces += [reason] if reason else []
                return self._run(compiled, values, args, kwargs)

    def _reason(self, args: Sequence[Any], kwargs: Mapping[str, Any], in_full: bool = False) -> str:
        refusals = (
            compiled.guards.refusal(args, kwargs, in_full=in_full)
            for compiled in self._compiled[:3]
        )
        return ("\n" if in_full else "; ").join(dict.fromkeys(filter(None, refusals)))


class _Options(TypedDict, total=False):
    """The keywords of `jit`."""

    shapes: Any
    assume: Sequence[str] | str | None
    backend: str | Backend
    max_traces: int
    cache_dir: FilePath | None
    cache_max_bytes: int
    strict_cache: bool


@overload
def jit(model: Callable[..., Any], **options: Unpack[_Options]) -> Jit: ...
@overload
def jit(model: None = None, **options: Unpack[_Options]) -> Callable[[Callable[..., Any]], Jit]: ...
def jit(
    model: Callable[..., Any] | None = None,
    *,
    shapes: Any = None,
    assume: Sequence[str] | str | None = (),
    backend: str | Backend = "eager",
    max_traces: int = DEFAULT_MAX_TRACES,
    cache_dir: FilePath | None = None,
    cache_max_bytes: int = DEFAULT_MAX_BYTES,
    strict_cache: bool = False,
) -> Any:
    """A function that acts as `model` does, and traces it only when no earlier trace covers a call.

    `shapes` and `assume` are as for `trace`. `backend` is `"eager"`, `"inductor"`, or a function
    from a pure graph and example inputs to a callable. With `cache_dir`, other processes reuse the
    compiled code; with `strict_cache`, whatever cannot be cached is an error.
    """
    if not (callable(backend) or (isinstance(backend, str) and backend in ("eager", "inductor"))):
        raise InputError(f'backend must be "eager", "inductor" or a function, got {backend!r}')
    for name, value in (("max_traces", max_traces), ("cache_max_bytes", cache_max_bytes)):
        if type(value) is not int or value < 1:
            raise InputError(f"{name} must be a positive int, got {value!r}")
    if strict_cache and cache_dir is None:
        raise InputError("strict_cache needs a cache_dir")
    if not isinstance(shapes, (str, tuple, list, Mapping, type(None))):
        raise InputError(f"shapes must be a tuple, a dict or a spec, got {type(shapes).__name__}")
    texts = assumptions(assume)

    def wrap(model: Callable[..., Any]) -> Jit:
        require_callable(model)
        stats = Stats()
        cache = (
            None
            if cache_dir is None
            else DiskCache(cache_dir, cache_max_bytes, strict_cache, stats)
        )
        return Jit(model, shapes, texts, Compiler(backend, cache, stats), max_traces)

    return wrap if model is None else wrap(model)
