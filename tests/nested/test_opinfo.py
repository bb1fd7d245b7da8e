"""Each sample of an operator is cut into rows. The oracle is the operator on each row."""

import pytest
import torch

from tests.nested.opinfo import POINTWISE, REDUCTIONS, samples
from tests.nested.oracle import assert_rows, assert_same_gradients, jagged

pytestmark = [pytest.mark.long, pytest.mark.filterwarnings("ignore::UserWarning")]


def parts(result):
    return [result] if isinstance(result, torch.Tensor) else list(result)


def cut(tensor, shortest):
    """Three rows: all of `tensor`, its end, and all but its last item."""
    size = len(tensor)
    return [tensor * 1 if tensor.requires_grad else tensor.clone()] + [
        tensor[start:stop].clone()
        for start, stop in ((size - shortest, size), (0, max(size - 1, shortest)))
    ]


def compare(found, loop, rows):
    actual, expected = [], []
    for result, *each in zip(parts(found), *map(parts, loop), strict=True):
        assert_rows(result, each)
        actual, expected = [*actual, *result.unbind()], expected + each
    if leaves := [row for row in rows if row.requires_grad]:
        assert_same_gradients(actual, expected, leaves)


@pytest.mark.parametrize("op", POINTWISE, ids=lambda op: op.full_name)
def test_pointwise(op):
    compared = 0
    for sample in samples(op):
        arguments = [sample.input, *sample.args]
        shapes = [item.shape for item in arguments if isinstance(item, torch.Tensor)]
        whole = torch.broadcast_shapes(*shapes)
        if not whole or "memory_format" in sample.kwargs:
            continue
        # Tensors that span the first dimension become jagged. The others broadcast against them.
        spans = [
            isinstance(item, torch.Tensor) and item.dim() == len(whole) and len(item) == whole[0]
            for item in arguments
        ]
        columns = [
            cut(item, 0) if span else [item] * 3
            for item, span in zip(arguments, spans, strict=True)
        ]
        rows = [row for column, span in zip(columns, spans, strict=True) if span for row in column]
        loop = [op(*each, **sample.kwargs) for each in zip(*columns, strict=True)]
        operands = [jagged(c) if span else c[0] for c, span in zip(columns, spans, strict=True)]
        compare(op(*operands, **sample.kwargs), loop, rows)
        compared += 1
        if op.inplace_variant and spans[0] and not sample.broadcasts_input:
            target, *others = (x.detach() if torch.is_tensor(x) else x for x in operands)
            if isinstance(loop[0], torch.Tensor) and loop[0].dtype == target.dtype:
                target = target.clone()
                assert op.inplace_variant(target, *others, **sample.kwargs) is target
                assert_rows(target, loop)
    assert compared


def split_dim(op, sample):
    """The sample's arguments, without the dimensions that it reduces, and those dimensions."""
    args, kwargs = list(sample.args), dict(sample.kwargs)
    place = 1 if "norm" in op.name else 0
    if len(args) > place and not isinstance(args[place], bool):
        dim, *rest = args[place:]
        names = ("unbiased", "keepdim") if op.name[:3] in ("var", "std") else ("keepdim",)
        return args[:place], kwargs | dict(zip(names, rest, strict=False)), dim
    return args, kwargs, kwargs.pop("dim", None)


@pytest.mark.parametrize("op", REDUCTIONS, ids=lambda op: op.full_name)
def test_reduction(op):
    compared = 0
    for sample in samples(op):
        tensor, (args, kwargs, dim) = sample.input, split_dim(op, sample)
        if not tensor.dim() or not tensor.numel() or dim in ((), []):
            continue
        rows = cut(tensor, min(len(tensor), 3))
        if dim is None:
            if kwargs.get("keepdim") or op.variant_test_name == "nuc":
                continue
            found, expected = (
                parts(op(x, *args, **kwargs)) for x in (jagged(rows), torch.cat(rows))
            )
            torch.testing.assert_close(found, expected, equal_nan=True)
            if tensor.requires_grad:
                assert_same_gradients(found, expected, rows)
            compared += 1
            continue
        several = isinstance(dim, (list, tuple))
        shifted = [d + (d >= 0) for d in (dim if several else [dim])]
        # Once with the rows as they are, and once with the ragged dimension last.
        for each in (rows, [row.movedim(0, -1) for row in rows]):
            if op.name == "norm" and op.variant_test_name == "nuc" and each is not rows:
                continue
            x = jagged(rows) if each is rows else jagged(rows).movedim(1, -1)
            found = op(x, *args, dim=shifted if several else shifted[0], **kwargs)
            compare(found, [op(row, *args, dim=dim, **kwargs) for row in each], rows)
        compared += 1
    assert compared
