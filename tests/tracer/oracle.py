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


def _tensors(value):
    return [leaf for leaf in tree_leaves(value) if torch.is_tensor(leaf)]


def _memory(tensor):
    """All of the storage, so that a write beside the tensor shows too."""
    return torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage()).clone()


def observe(function, make_arguments, layouts=True):
    """All that a caller can tell about one call.

    `make_arguments` gets a function like `torch.randn`, whose results collect gradients.
    """
    sources = []

    def source(*shape, grad=False):
        tensor = torch.randn(shape, generator=generator).mul(4).round().requires_grad_(grad)
        sources.extend([tensor] if grad else [])
        return tensor

    generator = torch.Generator().manual_seed(0)
    arguments = make_arguments(source)
    torch.manual_seed(0)
    result = function(*arguments)
    tensors = _tensors((arguments, result))
    filled = [tensor for tensor in tensors if tensor.numel()]
    addresses = [tensor.untyped_storage().data_ptr() for tensor in filled]
    seen = {
        "values": [
            leaf.detach() if torch.is_tensor(leaf) else leaf for leaf in tree_leaves(result)
        ],
        "arguments": [(tensor.detach(), _memory(tensor)) for tensor in _tensors(arguments)],
        "identity": [[id(t) for t in tensors].index(id(tensor)) for tensor in tensors],
        "aliasing": [addresses.index(address) for address in addresses],
        "requires_grad": [tensor.requires_grad for tensor in tensors],
    }
    if layouts:
        seen["offsets"] = [tensor.storage_offset() for tensor in filled]
        seen["strides"] = [
            [stride for size, stride in zip(t.shape, t.stride(), strict=True) if size > 1]
            for t in filled
        ]
    tracked = [tensor for tensor in tensors if tensor.requires_grad]
    if tracked and sources:
        loss = sum((tensor * source(*tensor.shape)).sum() for tensor in tracked)
        seen["gradients"] = torch.autograd.grad(loss, sources, materialize_grads=True)
    return seen


def assert_acts_alike(ours, eager, make_arguments, layouts=True):
    """Values, writes, identity, aliasing, offsets, strides and gradients."""
    actual, expected = (observe(f, make_arguments, layouts) for f in (ours, eager))
    torch.testing.assert_close(actual, expected, equal_nan=True, rtol=1e-4, atol=1e-4)


def mutating_calls(graph_module):
    schemas = (getattr(node.target, "_schema", None) for node in graph_module.graph.nodes)
    return [schema.name for schema in schemas if schema is not None and schema.is_mutable]
