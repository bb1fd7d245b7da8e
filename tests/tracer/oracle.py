"""Compares a trace with eager torch."""

import torch
from torch.utils._pytree import tree_leaves

import symshape as ss


def assert_matches(trace, function, *args, **kwargs):
    """Equal results, and equal changes to the arguments."""
    ours, theirs = ([a.clone() if torch.is_tensor(a) else a for a in args] for _ in range(2))
    torch.manual_seed(0)
    result = trace(*ours, **kwargs)
    torch.manual_seed(0)
    torch.testing.assert_close(result, function(*theirs, **kwargs), equal_nan=True)
    torch.testing.assert_close(
        *([a for a in side if torch.is_tensor(a)] for side in (ours, theirs))
    )
    return result


def assert_shapes(trace, result, sizes):
    shapes = [trace.output_shapes] if torch.is_tensor(result) else trace.output_shapes
    for shape, tensor in zip(shapes, tree_leaves(result), strict=True):
        assert tuple(ss.evaluate(size, sizes) for size in shape) == tensor.shape, sizes


def guards(trace):
    return [str(guard.condition) for guard in trace.env.guards]
