"""`jit`, and what it gives: an object that can stand in for a function or for a module."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypedDict, overload

from torch import nn

from symshape.errors import InputError
from symshape.files.atomic import FilePath
from symshape.shapes.arguments import assumptions
from symshape.tracer.api import require_callable
from symshape.tracer.compiling.backends import Backend
from symshape.tracer.compiling.cache import DEFAULT_MAX_BYTES
from symshape.tracer.compiling.dispatch import Dispatcher, Options
from symshape.tracer.compiling.fronts import Front, ModuleFront
from symshape.tracer.compiling.stats import Stats

if TYPE_CHECKING:
    from typing_extensions import Unpack

DEFAULT_MAX_TRACES = 32


class Jit(Front):
    """A model that runs from its traces. `jit` makes it.

    A copy, or one that was pickled, starts without traces.
    """

    __slots__ = ()
    _title = "jit"

    @property
    def stats(self) -> Stats:
        """What it has had to do."""
        return self._dispatcher.stats  # type: ignore[no-any-return]

    def _recipe(self) -> tuple[Any, ...]:
        return _wrap, (self._dispatcher.model, self._dispatcher.options)


class _JitModule(ModuleFront, Jit):
    """A jitted module."""

    __slots__ = ()
    _of_functions = Jit


class _Options(TypedDict, total=False):
    """The keywords of `jit`."""

    shapes: Any
    assume: Sequence[str] | str | None
    backend: str | Backend
    max_traces: int
    cache_dir: FilePath | None
    cache_max_bytes: int
    strict_cache: bool
    merge_branches: bool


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
    merge_branches: bool = False,
) -> Any:
    """A function that acts as `model` does, and traces it only when no earlier trace covers a call.

    `shapes`, `assume` and `merge_branches` are as for `trace`. `backend` is `"eager"`,
    `"inductor"`, or a function from a pure graph and example inputs to a callable. With
    `cache_dir`, other processes reuse the compiled code; with `strict_cache`, whatever cannot be
    cached is an error.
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
    options = Options(
        shapes,
        assumptions(assume),
        backend,
        max_traces,
        cache_dir,
        cache_max_bytes,
        strict_cache,
        merge_branches,
    )
    return partial(_wrap, options=options) if model is None else _wrap(model, options)


def _wrap(model: Any, options: Options) -> Jit:
    require_callable(model)
    kind = _JitModule if isinstance(model, nn.Module) else Jit
    return kind(Dispatcher(model, options, Stats()))
