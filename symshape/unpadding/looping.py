"""Runs the model itself, one row at a time."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from symshape.errors import UnsupportedError
from symshape.tracer.calls.trees import Tree
from symshape.unpadding.batches import Batch
from symshape.unpadding.results import Part


def shared_write(name: str) -> UnsupportedError:
    return UnsupportedError(
        f"the model writes to {name}, which all rows share, so that has no meaning row by row. Put "
        "a batch norm in eval() mode, or use one with track_running_stats=False or a group norm. "
        "Make any other such write outside the model"
    )


def loop(model: Callable[..., Any], batch: Batch, rows: Sequence[int]) -> Iterator[Part]:
    owner = getattr(model, "__self__", model)
    shared = dict(owner.named_buffers()) if isinstance(owner, torch.nn.Module) else {}
    for position, leaf in enumerate(batch.leaves):
        if isinstance(leaf, torch.Tensor) and position not in batch.columns:
            shared[batch.name(position)] = leaf
    shared = {name: x for name, x in shared.items() if x.layout == torch.strided}
    before = {name: tensor.detach().clone() for name, tensor in shared.items()}
    for row in rows:
        args, kwargs = batch.arguments(batch.row(row))
        try:
            result = model(*args, **kwargs)
        except Exception as error:
            _name_row(error, batch.describe(row))
            raise
        finally:
            changed = _restored(shared, before) if row == rows[0] else []
        if changed:
            raise shared_write(changed[0])
        leaves: list[Any] = []
        yield Part([row], Tree.of(result, leaves), leaves)


def _restored(tensors: dict[str, torch.Tensor], before: dict[str, torch.Tensor]) -> list[str]:
    """Puts back the values of those that have changed, and gives their names."""
    changed = [
        name
        for name, now in tensors.items()
        if now.shape == (then := before[name]).shape
        and not ((now == then) | ((now != now) & (then != then))).all()
    ]
    for name in changed:
        tensors[name].detach().copy_(before[name])
    return changed


def _name_row(error: Exception, row: str) -> None:
    """The error keeps its class, so that code which catches it still does."""
    if error.args and isinstance(error.args[0], str):
        error.args = (f"for {row}: {error.args[0]}", *error.args[1:])
    else:
        error.args = (*error.args, f"for {row}")
