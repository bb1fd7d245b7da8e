"""Shapes for an LSTM and a GRU. torch finds them step by step, which fixes the length."""

from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode

aten = torch.ops.aten


def keep_lengths_symbolic(mode: FakeTensorMode) -> None:
    """It changes this one object, since torch does not know a subclass of the mode."""
    usual = mode.dispatch

    def dispatch(func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not aten.lstm.input and func is not aten.gru.input:
            return usual(func, types, args, kwargs or {})
        names = [argument.name for argument in func._schema.arguments]
        given = dict(zip(names, args, strict=False)) | (kwargs or {})
        x, states = given["input"], given["hx"] if func is aten.lstm.input else [given["hx"]]
        width = states[0].shape[-1] * (2 if given["bidirectional"] else 1)
        with mode:
            if given["batch_first"]:  # eager computes with the steps first
                output = x.new_empty(x.shape[1], x.shape[0], width).transpose(0, 1)
            else:
                output = x.new_empty(*x.shape[:2], width)
            return output, *[state.new_empty(state.shape) for state in states]

    mode.dispatch = dispatch  # type: ignore[method-assign]
