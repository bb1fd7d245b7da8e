"""Compares an exported program, in each of its later forms, with eager."""

import copy
import io

import pytest
import torch
from torch.utils import _pytree as pytree

REFUSALS = (AssertionError, RuntimeError, ValueError, IndexError)


def reloaded(program):
    file = io.BytesIO()
    torch.export.save(program, file)
    return torch.export.load(io.BytesIO(file.getvalue()))


def forms(program):
    """The modules of the program, of a saved copy, and of its decomposition."""
    return [p.module() for p in (program, reloaded(program), program.run_decompositions())]


def outcome(function, args, kwargs=None):
    """The result, and the arguments afterwards."""
    args, kwargs = copy.deepcopy((args, kwargs or {}))
    torch.manual_seed(0)
    result = function(*args, **kwargs)
    return pytree.tree_structure(result), pytree.tree_leaves((result, args, kwargs))


def assert_alike(module, model, *args, **kwargs):
    (form, actual), (same, expected) = outcome(module, args, kwargs), outcome(model, args, kwargs)
    assert form == same
    for a, b in zip(actual, expected, strict=True):
        if isinstance(b, torch.Tensor):
            torch.testing.assert_close(a, b, rtol=1e-4, atol=1e-4, equal_nan=True)
        else:
            assert a == b


def assert_refuses(module, *args, match=None, **kwargs):
    with pytest.raises(REFUSALS, match=match):
        module(*args, **kwargs)
