"""Recurrent layers, whose kernels loop over the length."""

from collections.abc import Sequence
from typing import Any

from symshape.shapes.sizes import require
from symshape.tracer.ir.meta import Meta
from symshape.tracer.rules.call import Call
from symshape.tracer.rules.registry import rule


@rule("lstm.input gru.input rnn_tanh.input rnn_relu.input")
def recurrent(
    call: Call, x: Meta, hidden: Meta | Sequence[Meta], weights: Sequence[Meta], *options: Any
) -> tuple[Meta, ...]:
    named, states = call.named, [hidden] if isinstance(hidden, Meta) else hidden
    call.require_alike(x, *states, *weights)
    directions, problem = 1 + named["bidirectional"], "{} cannot take {} with the state {}"
    details = (call.op, x, states)
    require(all(meta.rank == 3 for meta in (x, *states)), problem, *details)
    batch, length = x.shape[:2] if named["batch_first"] else x.shape[1::-1]
    require((length >= 1) & (x.shape[2] == weights[0].shape[1]), problem, *details)
    for state in states:
        require(state.shape[0] == named["num_layers"] * directions, problem, *details)
        require(state.shape[1] == batch, problem, *details)
    order = (1, 0, 2) if named["batch_first"] else None
    output = x.new((*x.shape[:2], directions * states[0].shape[2]), order=order, certain=False)
    return output, *[state.new(certain=False) for state in states]


@rule("lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell")
def cell(call: Call, x: Meta, hidden: Meta | Sequence[Meta], weight: Meta, *others: Any) -> Any:
    states = [hidden] if isinstance(hidden, Meta) else hidden
    call.require_alike(*call.metas)
    if any(meta.rank != 2 for meta in (x, *states)):
        return NotImplemented
    problem = "{} cannot take {} with the state {}"
    require(x.shape[1] == weight.shape[1], problem, call.op, x, states)
    for state in states:
        fits = (state.shape[0] == x.shape[0]) & (state.shape[1] == others[0].shape[1])
        require(fits, problem, call.op, x, states)
    results = tuple(state.new(certain=False) for state in states)
    return results[0] if isinstance(hidden, Meta) else results
