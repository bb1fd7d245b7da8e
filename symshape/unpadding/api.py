"""`unpadded`, and what it gives."""

from collections.abc import Callable
from typing import Any

from torch import nn

from symshape.bridge.internals.subclass import not_compiled
from symshape.errors import InputError
from symshape.tracer.api import require_callable
from symshape.tracer.compiling.fronts import Front, ModuleFront
from symshape.unpadding.dispatch import RowDispatcher, UnpaddedStats


class Unpadded(Front):
    """A model that runs on the rows of jagged arguments. `unpadded` makes it."""

    __slots__ = ()
    _title = "unpadded"

    @property
    def stats(self) -> UnpaddedStats:
        """How its rows have been run, and why."""
        return self._dispatcher.stats  # type: ignore[no-any-return]

    def _recipe(self) -> tuple[Any, ...]:
        return unpadded, (self._dispatcher.model,)


class _UnpaddedModule(ModuleFront, Unpadded):
    """An unpadded module."""

    __slots__ = ()
    _of_functions = Unpadded


@not_compiled
def unpadded(model: Callable[..., Any]) -> Unpadded:
    """A model that gives, for a jagged batch, what `model` gives for each row as a batch of one.

    Jagged arguments, and those in `by_row`, are taken by row, and all others are shared. A result
    is jagged where a size varies, and else dense with a batch dimension. For a module, it has the
    same parameters, attributes and methods.
    """
    require_callable(model)
    if isinstance(model, Unpadded):
        return model
    if isinstance(model, nn.parallel.DistributedDataParallel):
        raise InputError("wrap them the other way round: DistributedDataParallel(unpadded(model))")
    kind = _UnpaddedModule if isinstance(model, nn.Module) else Unpadded
    return kind(RowDispatcher(model, UnpaddedStats()))
