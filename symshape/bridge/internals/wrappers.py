"""What tensor subclasses that were written for `torch.compile` expect of a tracer."""

from functools import cached_property
from typing import Any

import torch

TORCH_JAGGED_MODULE = "torch.nested._internal.nested_tensor"


class TorchStandIn:
    """A fake tensor of torch's own, which ours show when they are flattened.

    A subclass asks torch's `is_fake` whether it may read its inner tensors, and asks
    `detect_fake_mode` for a maker of ragged sizes. Both look inside whatever can be flattened.
    """

    @cached_property
    def tensor(self) -> Any:
        from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
        from torch.fx.experimental.symbolic_shapes import ShapeEnv

        with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
            mode = FakeTensorMode(shape_env=ShapeEnv())
            return FakeTensor(mode, torch.empty(0, device="meta"), torch.device("cpu"))

    def ragged_size(self) -> torch.SymInt:
        import sympy

        mode = self.tensor.fake_mode
        with mode:
            size: torch.SymInt = mode.create_symbolic_nested_int()
        # Broadcasting asks whether a size is 1.
        env = mode.shape_env
        env.axioms.update(dict(env.get_implications(sympy.Ne(size.node.expr, 1))))
        return size


def is_ragged(size: object) -> bool:
    return isinstance(size, torch.SymInt) and bool(size.node.is_nested_int())


def has_plain_factor(size: Any) -> bool:
    """Whether this is a ragged size of `torch.nested`, which only an int can multiply."""
    return is_ragged(size) and type(size.node).__name__ == "NestedIntNode"


def is_torch_jagged(value: object) -> bool:
    return type(value).__module__ == TORCH_JAGGED_MODULE


def bare_size(tensor: torch.Tensor) -> tuple[Any, ...]:
    with torch._C.DisableTorchFunction():
        return tensor.shape


def bare_requires_grad(tensor: torch.Tensor) -> bool:
    with torch._C.DisableTorchFunction():
        return tensor.requires_grad
