"""RNN, GRU and LSTM.

With the rows sorted by length, the steps between two distinct lengths form a dense block. Torch's
own kernel runs on each block in turn, and hands its state to the next, narrower one.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from symshape.errors import ShapeError
from symshape.nested.core.registry import name_of, rule
from symshape.nested.core.rows import Rows, on_device, remembered
from symshape.nested.core.tensor import NestedTensor, unwrap, wrap
from symshape.nested.kernels.buckets import Operand, by_length, kernel


class _Schedule(NamedTuple):
    """The order in which a recurrent layer visits the items of a batch."""

    longest_first: Tensor
    # The shape of each block, as (steps, rows).
    blocks: list[tuple[int, int]]
    # Where each item goes in the blocks, when its row is read forwards and when backwards.
    places: tuple[Tensor, Tensor]


@remembered
def _schedule(rows: Rows) -> _Schedule:
    assert rows.host is not None
    ascending = np.sort(rows.host.each)
    running = rows.batch - np.searchsorted(ascending, np.arange(rows.host.longest), side="right")
    ends = itertools.pairwise(np.union1d([0], ascending).astype(int).tolist())
    step_starts = on_device(running.cumsum() - running, rows.offsets.device)
    longest_first = rows.lengths().argsort(descending=True, stable=True)
    rank, step = longest_first.argsort()[rows.row_ids()], rows.positions()
    from_end = rows.spread(rows.lengths()) - 1 - step
    return _Schedule(
        longest_first,
        [(stop - start, int(running[start])) for start, stop in ends],
        (step_starts[step] + rank, step_starts[from_end] + rank),
    )


def _run(
    func: Any, values: Tensor, rows: Rows, backwards: int, state: list[Tensor], *options: Any
) -> tuple[Tensor, list[Tensor]]:
    """One layer in one direction. Each tensor of `state` is `(1, batch, features)`."""
    schedule = _schedule(rows)
    places = schedule.places[backwards]
    ordered = values.new_empty(values.shape).index_copy(0, places, values)
    state = [part.index_select(1, schedule.longest_first) for part in state]
    blocks = ordered.split([steps * width for steps, width in schedule.blocks] or [0])
    outputs, finished = [], []
    for block, (steps, width) in zip(blocks, schedule.blocks, strict=False):
        finished.append([part[:, width:] for part in state])
        state = [part[:, :width].contiguous() for part in state]
        hidden = state if func is torch.lstm else state[0]
        output, *state = func(block.unflatten(0, (steps, width)), hidden, *options)
        outputs.append(output.flatten(0, 1))
    inverse = schedule.longest_first.argsort()
    final = [torch.cat(parts, 1)[:, inverse] for parts in zip(state, *finished[::-1], strict=True)]
    if not outputs:
        return values[:, :1].expand(-1, state[0].shape[-1]), final
    return torch.cat(outputs).index_select(0, places), final


@kernel
def _recur(block: Tensor, *rest: Tensor, name: str, backwards: int, options: Any) -> list[Tensor]:
    """The tensors after the block are the state, as `(rows, features)`, and then the weights."""
    count = 1 + (name == "lstm")
    if not block.shape[1]:
        return [block.new_empty(*block.shape[:2], rest[0].shape[1]), *rest[:count]]
    state, steps = [part[None].contiguous() for part in rest[:count]], block.transpose(0, 1)
    hidden, steps = state if count > 1 else state[0], steps.flip(0) if backwards else steps
    output, *state = getattr(torch, name)(steps, hidden, rest[count:], *options)
    return [(output.flip(0) if backwards else output).transpose(0, 1), *(p[0] for p in state)]


def _run_in_graph(
    func: Any, values: Tensor, rows: Rows, backwards: int, state: list[Tensor], *options: Any
) -> tuple[Tensor, list[Tensor]]:
    """As `_run`, whose schedule depends on data. Here each distinct length is a call of its own."""
    weights, *rest = options
    operands = [Operand(values, (rows,)), *(Operand(part[0]) for part in state)]
    operands += [Operand(weight, shared=True) for weight in weights]
    results = [(rows,), *[()] * len(state)]
    output, *final = by_length(
        _recur, operands, results, name=name_of(func), backwards=backwards, options=rest
    )
    return output, [part[None] for part in final]


@rule(torch.gru, torch.lstm, torch.rnn_tanh, torch.rnn_relu)
def _recurrent(
    func: Any,
    x: NestedTensor,
    hx: Tensor | Sequence[Tensor],
    params: Sequence[Tensor],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Tensor, ...]:
    expected = (0, 1) if batch_first else (1, 0)
    if not isinstance(x, NestedTensor) or x.dim() != 3 or x._packing.outer_dims != expected:
        raise ShapeError(f"{name_of(func)} takes (batch, ragged, features) with batch_first=True")
    rows, values = x._packing.rows[0], unwrap(x)
    run = _run_in_graph if rows.host is None else _run
    initial = [hx] if isinstance(hx, Tensor) else list(hx)
    directions = 1 + bidirectional
    each = len(params) // (num_layers * directions)
    finals = []
    for layer in range(num_layers):
        outputs = []
        for backwards in range(directions):
            cell = layer * directions + backwards
            weights = params[cell * each : (cell + 1) * each]
            state = [part[cell : cell + 1] for part in initial]
            options = weights, has_biases, 1, 0.0, train, False, False
            output, final = run(func, values, rows, backwards, state, *options)
            outputs.append(output)
            finals.append(final)
        values = F.dropout(torch.cat(outputs, 1), dropout, train and layer + 1 < num_layers)
    return wrap(values, x._packing), *(torch.cat(parts) for parts in zip(*finals, strict=True))
