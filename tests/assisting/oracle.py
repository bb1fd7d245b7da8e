"""Compares with eager torch, and reads the text that is added to torch's errors."""

import math
import re

import pytest
import torch
from torch.fx.experimental.symbolic_shapes import (
    ConstraintViolationError,
    GuardOnDataDependentSymNode,
)

REFUSALS = (torch._dynamo.exc.UserError, GuardOnDataDependentSymNode, ConstraintViolationError)
FAILURES = (RuntimeError, ValueError, AssertionError, IndexError, ZeroDivisionError)


def outcome(function, inputs):
    """The result, or None for an error."""
    try:
        return function(*inputs)
    except FAILURES:
        return None


def assert_same(converted, eager, inputs):
    """Both give one result, or both fail. Returns whether there was a result."""
    expected, got = outcome(eager, inputs), outcome(converted, inputs)
    shapes = [x.tolist() if not x.is_floating_point() else tuple(x.shape) for x in inputs]
    assert (expected is None) == (got is None), f"eager gives {expected}, not {got}, on {shapes}"
    if expected is not None:
        torch.testing.assert_close(got, expected, atol=1e-4, rtol=1e-4)
    return expected is not None


def refusal(work):
    with pytest.raises(REFUSALS) as caught:
        work()
    return str(caught.value)


def point(text):
    return {name: int(value) for name, value in re.findall(r"(\w+)=(-?\d+)", text)}


def broken_guards(message):
    """Each guard that the message names, with the sizes that are said to break it."""
    pattern = r"\n  (\S.*)\n(?:    (?:that is,|at) .*\n)*    smallest sizes that break it: (.*)"
    return [(guard, point(sizes)) for guard, sizes in re.findall(pattern, message)]


def holds(guard, sizes):
    try:
        return eval(guard, {"math": math, "torch": torch}, sizes)
    except ZeroDivisionError:
        return False


def suggested_dims(message):
    """Runs the suggested declarations, as a user who pasted them would."""
    (code,) = re.findall(r"Verified fix .*:\n((?:  \w+ = .*\n)+)", message)
    dims = {}
    exec(code.replace("\n  ", "\n").strip(), {"Dim": torch.export.Dim}, dims)
    return dims
