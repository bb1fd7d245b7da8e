"""Compares an unpadded model with a loop over the rows, in value and gradient."""

import torch
from torch.utils import _pytree as pytree

import symshape as ss
from symshape import nested


def tensors_in(result):
    return [leaf for leaf in pytree.tree_leaves(result) if isinstance(leaf, (torch.Tensor, list))]


def without_batch(x, like):
    return x[0] if x.dim() > like.dim() else x


def assert_like_the_loop(model, *columns, fast=None, call=None, jagged=True, tolerance=2e-4):
    """Each of `columns` lists the rows of one argument. Gives the stats."""
    fast, call = fast or ss.unpadded(model), call or (lambda f, *args: f(*args))
    columns = [[x.detach().requires_grad_(x.is_floating_point()) for x in c] for c in columns]
    weights = list(model.parameters()) if isinstance(model, torch.nn.Module) else []
    leaves = [x for x in (*weights, *[x for c in columns for x in c]) if x.requires_grad]
    pack = nested.as_nested_tensor if jagged else ss.by_row
    batched = [leaf.unbind() for leaf in tensors_in(call(fast, *map(pack, columns)))]
    rows = zip(*columns, strict=True)
    looped = [tensors_in(call(model, *[x[None] for x in row])) for row in rows]
    actual = [leaf[row] for row in range(len(looped)) for leaf in batched]
    expected = [x for row in looped for x in row]
    expected = [without_batch(x, like) for x, like in zip(expected, actual, strict=True)]
    options = {"rtol": tolerance, "atol": tolerance, "equal_nan": True}
    torch.testing.assert_close(actual, expected, **options)
    assert [x.requires_grad for x in actual] == [x.requires_grad for x in expected]
    pairs = [(a, b) for a, b in zip(actual, expected, strict=True) if b.requires_grad]
    if pairs:
        directions = [torch.randn_like(b) for _, b in pairs]
        ours, theirs = (
            torch.autograd.grad(results, leaves, directions, materialize_grads=True)
            for results in zip(*pairs, strict=True)
        )
        for a, b in zip(ours, theirs, strict=True):
            scale = tolerance * (1 + float(b.abs().nan_to_num(0, 0).sum()) / max(b.numel(), 1))
            torch.testing.assert_close(a, b, **options | {"atol": 10 * scale})
    return fast.stats


def assert_packed(model, *columns, **options):
    stats = assert_like_the_loop(model, *columns, **options)
    assert (stats.fallbacks, stats.looped_rows) == ([], 0)
    return stats
