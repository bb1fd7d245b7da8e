"""`trace`, and the `Trace` that it returns."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from symshape.bridge.internals import tracing as internals
from symshape.env.acceptance import refusal
from symshape.env.shape_env import ShapeEnv
from symshape.errors import GuardError, InputError, UnsupportedError
from symshape.tracer.capture import Capture, capture
from symshape.tracer.conditions import Conditions
from symshape.tracer.inputs import Inputs
from symshape.tracer.trees import Tree


class Trace:
    """One run of a model, generalised to every input that takes the same path. `trace` makes it.

    `env` holds the symbols and guards. `output_shapes` mirrors the result, with a tuple of sizes
    for each tensor. `graph` takes the model's arguments and checks no guard.
    """

    def __init__(self, env: ShapeEnv, inputs: Inputs, captured: Capture) -> None:
        self.env = env
        self.graph: fx.GraphModule = captured.graph
        self.output_shapes: Any = captured.output_shapes
        self._inputs, self._no_backward = inputs, captured.no_backward
        self._conditions = Conditions(inputs.leaves, captured.captured, captured.read)

    def accepts(self, /, *args: Any, **kwargs: Any) -> bool:
        """Whether the guards hold for these arguments. Runtime asserts are checked by a call."""
        try:
            self._checked(args, kwargs)
        except GuardError:
            return False
        return True

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run the graph, or raise `GuardError` with the guard that fails."""
        arguments = self._checked(args, kwargs)
        with internals.without_autocast():  # the graph holds its own casts
            result = self.graph(*arguments)
        if self._no_backward and torch.is_grad_enabled():
            leaves: list[Any] = []
            tree = Tree.of(result, leaves)
            return tree.build(_without_backward(leaf, self._no_backward) for leaf in leaves)
        return result

    def _checked(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        arguments, leaves, sizes = self._inputs.match(args, kwargs)
        if problem := refusal(self.env._ledger, sizes) or self._conditions.refusal(leaves, sizes):
            raise GuardError(problem)
        return arguments

    def __repr__(self) -> str:
        lines = [f"  {label}: {shape}" for label, shape in self._inputs.pattern.shapes.items()]
        lines.append(f"  result: {self.output_shapes}")
        lines += [f"  guard {guard}" for guard in self.env.guards]
        lines += [f"  runtime assert {check}" for check in self.env.runtime_asserts]
        return "\n".join(["Trace", *lines])


def trace(
    model: Callable[..., Any],
    args: Sequence[Any] | torch.Tensor = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    shapes: Any = None,
    assume: Sequence[str] | str = (),
) -> Trace:
    """Run `model` on tensors that have the examples' dtypes, symbolic sizes and no data.

    `shapes` mirrors the arguments, with a spec such as `"b, 3, 2*n - 1"` for each tensor, or None
    to keep it static. Without it, every dimension is symbolic. `assume` lists preconditions on the
    names. The model is left as it was.
    """
    if not callable(model):
        raise InputError(f"the model must be a module or a function, got {type(model).__name__}")
    args = (args,) if isinstance(args, torch.Tensor) else args
    if not isinstance(args, (tuple, list)):
        raise InputError(f"args must be a tuple of example arguments, got {type(args).__name__}")
    if not isinstance(kwargs or {}, Mapping):
        raise InputError(f"kwargs must be a dict of example arguments, got {type(kwargs).__name__}")
    env = ShapeEnv()
    env._ledger.check_function = internals.CHECK_FUNCTION
    assume = [assume] if isinstance(assume, str) else assume
    inputs = Inputs(env, model, args, kwargs or {}, shapes, assume)
    captured = capture(env._ledger, model, inputs)
    env.freeze()  # a later guard would not be one that the graph was made under
    return Trace(env, inputs, captured)


class _NoBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, reason: str) -> torch.Tensor:
        ctx.reason = reason
        return tensor.detach()

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> Any:
        raise UnsupportedError(f"this trace cannot give gradients: {ctx.reason}")


def _without_backward(value: Any, reason: str) -> Any:
    tracked = isinstance(value, torch.Tensor) and value.requires_grad
    return _NoBackward.apply(value, reason) if tracked else value
