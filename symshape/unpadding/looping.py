"""Runs the model itself, one row at a time."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from symshape.errors import UnsupportedError
from symshape.tracer.api import module_of
from symshape.tracer.calls.holders import Holder
from symshape.tracer.calls.trees import Tree, contents, has_parts
from symshape.tracer.exploring.checkpoints import differs, holders_in
from symshape.unpadding.batches import Batch
from symshape.unpadding.results import PartialResult

_WATCHED_ROWS = 2


def shared_write(name: str) -> UnsupportedError:
    return UnsupportedError(
        f"the model writes to {name}, which all rows share, so that has no meaning row by row. Put "
        "a batch norm in eval() mode, or use one with track_running_stats=False or a group norm. "
        "Make any other such write outside the model"
    )


def loop(model: Callable[..., Any], batch: Batch, rows: Sequence[int]) -> Iterator[PartialResult]:
    owner = module_of(model)
    shared = _Shared(torch.nn.Module() if owner is None else owner, batch)
    for position, row in enumerate(rows):
        args, kwargs = batch.arguments(batch.row(row))
        holders = [h for part in contents([*args, *kwargs.values()]) for h in _holders(part)]
        entries = [(holder, holder.entries()) for holder in holders]
        try:
            result = model(*args, **kwargs)
        except Exception as error:
            _name_row(error, batch.describe(row))
            raise
        finally:
            written = shared.restored() if position < _WATCHED_ROWS else []
            changed = [
                (holder, then) for holder, then in entries if differs(holder.entries(), then)
            ]
            for holder, then in changed:
                holder.fill(then.items())
        if written:
            raise shared_write(written[0])
        if changed:
            raise UnsupportedError(
                f"the model changes a {type(changed[0][0].owner).__name__} in its arguments, which "
                "has no meaning row by row. Call it in a function that gives it a copy and returns "
                "that, and pass the function to unpadded"
            )
        leaves: list[Any] = []
        yield PartialResult([row], Tree.of(result, leaves), leaves)


def _holders(value: Any) -> Sequence[Holder]:
    return holders_in(value) if has_parts(type(value)) and not isinstance(value, Tensor) else ()


class _Shared:
    """The buffers, and the tensors among the arguments that all rows share, as they were."""

    def __init__(self, module: torch.nn.Module, batch: Batch) -> None:
        self._module, self._buffers = module, dict(module.named_buffers())
        self._latest = self._buffers
        tensors = self._buffers | {
            batch.name(position): leaf
            for position, leaf in enumerate(batch.leaves)
            if isinstance(leaf, Tensor) and position not in batch.columns
        }
        self._tensors = {name: x for name, x in tensors.items() if x.layout == torch.strided}
        self._values = {name: tensor.detach().clone() for name, tensor in self._tensors.items()}

    def restored(self) -> list[str]:
        """Puts back what rows have written to, and gives the names."""
        written = [name for name, x in self._tensors.items() if _differ(x, self._values[name])]
        for name in written:
            self._tensors[name].detach().copy_(self._values[name])
        # A buffer that one row replaces may be a cache, unless the next gives it other values.
        earlier, self._latest = self._latest, dict(self._module.named_buffers())
        for name, first in self._buffers.items():
            then, now = earlier.get(name, first), self._latest.get(name, first)
            if first is not then and then is not now and _differ(then, now):
                path, _, attribute = name.rpartition(".")
                setattr(self._module.get_submodule(path), attribute, first)
                written.append(name)
        return written


def _differ(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and not ((a == b) | ((a != a) & (b != b))).all()


def _name_row(error: Exception, row: str) -> None:
    """The error keeps its class, so that code which catches it still does."""
    if error.args and isinstance(error.args[0], str):
        error.args = (f"for {row}: {error.args[0]}", *error.args[1:])
    else:
        error.args = (*error.args, f"for {row}")
