"""Makes a model's example arguments again, at other sizes."""

from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any

import torch

from symshape.algebra.evaluation import Evaluator
from symshape.algebra.nodes import Symbol
from symshape.algebra.printing import show
from symshape.env.shape_env import ShapeEnv
from symshape.errors import LimitError, UnsupportedError
from symshape.ledger.acceptance import first_broken
from symshape.ledger.ledger import describe_bounds
from symshape.ledger.values import SymInt
from symshape.tracer.recording.inputs import Inputs

Arguments = tuple[list[Any], dict[str, Any]]
Sizes = tuple[int, ...]


class Examples:
    """A model, with arguments for any sizes: a value for each of its `names`, in order."""

    def __init__(
        self,
        model: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        shapes: Any,
        assume: Sequence[str],
    ) -> None:
        self.model, self.shapes, self.assume = model, shapes, assume
        self._declared = ShapeEnv()
        self._inputs = Inputs(self._declared, model, args, kwargs, shapes, assume)
        leaves = self.leaves = self._inputs.signature.leaves
        if any(leaf.inner for leaf in leaves):
            raise UnsupportedError("this needs plain tensors: sizes do not describe a subclass")
        sizes = [size for leaf in leaves for size in leaf.shape or () if isinstance(size, SymInt)]
        named = {s.name for x in sizes for s in x._node.algebra.symbols_in(x._node.symbols)}
        self.names = [name for name in self._declared.symbols if name in named]
        self.given: Sizes = tuple(self._declared._ledger.hints[name] for name in self.names)

    def point(self, sizes: Sizes) -> dict[str, int]:
        return dict(zip(self.names, sizes, strict=True))

    def sizes(self, point: Mapping[str, int]) -> Sizes:
        return tuple(point[name] for name in self.names)

    def _shapes_at(self, sizes: Sizes) -> list[list[Any]]:
        evaluate = Evaluator(self.point(sizes))
        return [
            [evaluate(s._node) if isinstance(s, SymInt) else s for s in leaf.shape or ()]
            for leaf in self._inputs.signature.leaves
        ]

    def elements(self, sizes: Sizes) -> int:
        """How large the inputs are that vary."""
        leaves = zip(self._inputs.signature.leaves, self._shapes_at(sizes), strict=True)
        return sum(
            prod(max(n or 0, 0) for n in shape) for leaf, shape in leaves if _varies(leaf.shape)
        )

    def undeclared(self, sizes: Sizes) -> str | None:
        """Why these sizes break the specs or the assumptions, if they do."""
        ledger, point = self._declared._ledger, self.point(sizes)
        broken = None if self.shapes is None else first_broken(ledger, point)
        # Without the sizes themselves, so that calls that fail in one way are counted together.
        if isinstance(broken, Symbol):
            return f"{broken.name} is outside its bounds, {describe_bounds(broken)}"
        if broken is not None:
            return f"the sizes break the {broken.role.value} {show(broken.predicate)}"
        if self.lacks_arguments(sizes):
            return "a spec gives a size that is negative or undefined"
        return None

    def lacks_arguments(self, sizes: Sizes) -> bool:
        return any(size is None or size < 0 for shape in self._shapes_at(sizes) for size in shape)

    def arguments(self, sizes: Sizes) -> Arguments:
        """The tensors are never read or written, so the system gives them no real memory."""
        signature, values = self._inputs.signature, list(self._inputs.values)
        for index, (leaf, shape) in enumerate(
            zip(signature.leaves, self._shapes_at(sizes), strict=True)
        ):
            if leaf.same_as is not None:
                values[index] = values[leaf.same_as]
            elif leaf.size is not None:
                values[index] = shape[0]
            elif leaf.meta and _varies(leaf.shape):
                try:
                    empty = torch.empty_permuted(
                        shape, leaf.meta.order, dtype=leaf.meta.dtype, device=leaf.meta.device
                    )
                except (RuntimeError, TypeError):
                    raise LimitError(
                        f"{leaf.label} cannot have the shape {tuple(shape)}: it is too large"
                    ) from None
                values[index] = empty.requires_grad_(leaf.requires_grad)
        remaining = iter(values)
        built = [(name, tree.build(remaining)) for name, tree in signature.trees.items()]
        count = signature.positional_count
        return [value for _, value in built[:count]], dict(built[count:])


def _varies(shape: Sequence[Any] | None) -> bool:
    return any(isinstance(size, SymInt) for size in shape or ())
