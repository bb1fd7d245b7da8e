"""One node as its rule sees it, and the table of rules."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from onnx import AttributeProto, helper

import symshape as ss
from symshape.onnx.values import CannotTell, Shape, Value, has_few_items

if TYPE_CHECKING:
    from symshape.onnx.scopes import GraphScope

# It gives a shape or a `Value`, or a list of those for several outputs.
Rule = Callable[["OnnxCall"], Any]
RULES: dict[tuple[str, str], Rule] = {}


def rule(names: str, domain: str = "") -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update({(domain, name): function for name in names.split()})
        return function

    return register


class OnnxCall:
    """One node. `call[i]` is the shape of input `i`. One that is left out is None in `inputs`."""

    __slots__ = ("attributes", "env", "inputs", "kind", "opset", "outputs", "scope")

    def __init__(
        self,
        scope: GraphScope,
        kind: str,
        inputs: Sequence[Value | None],
        attributes: Mapping[str, AttributeProto],
        outputs: int,
        opset: int,
    ) -> None:
        self.scope, self.env, self.kind, self.opset = scope, scope.env, kind, opset
        self.inputs, self.attributes, self.outputs = inputs, attributes, outputs

    def has(self, position: int) -> bool:
        return position < len(self.inputs) and self.inputs[position] is not None

    def value(self, position: int) -> Value:
        if not self.has(position):
            raise ss.InputError(f"input {position} is missing")
        return self.inputs[position]  # type: ignore[return-value]

    def __getitem__(self, position: int) -> Shape:
        if (shape := self.value(position).shape) is None:
            raise CannotTell
        return shape

    @property
    def shapes(self) -> list[Shape]:
        return [self[position] for position in range(len(self.inputs)) if self.has(position)]

    def get(self, name: str, default: Any = None) -> Any:
        if name not in self.attributes:
            return default
        value = helper.get_attribute_value(self.attributes[name])
        return value.decode() if type(value) is bytes else value

    def attribute(self, name: str) -> Any:
        if (value := self.get(name)) is None:
            raise ss.InputError(f"the attribute {name} is missing")
        return value

    def knows(self, condition: Any) -> bool:
        return condition if type(condition) is bool else self.env.decide(condition) is True

    def choose(self, condition: Any, then: Any, otherwise: Any) -> Any:
        answer = condition if type(condition) is bool else self.env.decide(condition)
        return (
            ss.sym_ite(condition, then, otherwise) if answer is None else [otherwise, then][answer]
        )

    def require(self, condition: Any) -> None:
        if condition is False:
            raise ss.ShapeError(f"it cannot take {', '.join(map(str, self.shapes))}")
        if condition is not True:
            self.env.check(condition)

    def require_same(self, first: Sequence[Any], second: Sequence[Any]) -> None:
        self.require(len(first) == len(second))
        for a, b in zip(first, second, strict=True):
            self.require(a is b or a == b)

    def require_fit(self, shape: Shape, target: Sequence[Any]) -> None:
        """That `shape` broadcasts to `target`, and leaves it as it is."""
        self.require(len(shape) <= len(target))
        for size, wanted in zip(reversed(shape), reversed(target), strict=False):
            self.require(size is wanted or (size == wanted) | (size == 1))

    def rank(self, position: int, *ranks: int) -> Shape:
        self.require(len(self[position]) in ranks)
        return self[position]

    def axis(self, axis: int, rank: int) -> int:
        self.require(-rank <= axis < rank)
        return axis % rank

    def fresh(self, low: Any = 0, high: Any = None, source: int | None = None) -> Any:
        """A size that depends on what is in the inputs, or in the one at `source`."""
        inputs = self.inputs if source is None else self.inputs[source : source + 1]
        if not any(value.on_data for value in inputs if value):
            self.scope.doubt("a size follows from values that were not worked out")
        return self.env.fresh(low, high)

    def runtimes_differ(self, case: str) -> None:
        self.scope.doubt(f"onnxruntime departs from the standard for {case}")

    def numbers(self, position: int) -> list[Any]:
        """The integers in an input. Those that come from data get symbols."""
        value = self.value(position)
        if value.items is None:
            shape = self[position]
            if not has_few_items(shape):
                raise CannotTell(f"the length of input {position} is not known")
            if not value.on_data:
                self.scope.doubt(f"the values of input {position} were not worked out")
            return self.scope.symbols_for(value)
        return value.items

    def constants(self, position: int, name: str = "") -> list[Any] | None:
        """The plain numbers in an input, or in the attribute that it was in earlier opsets."""
        if not self.has(position):
            found: list[Any] | None = self.get(name)
            return found
        items = [] if self[position] == (0,) else self.value(position).items
        if items is None or not all(isinstance(item, (int, float)) for item in items):
            raise CannotTell(f"input {position} is not a constant")
        return items

    def rearranged(self, shape: Sequence[Any]) -> Value:
        """The first input's elements, in their order and in another shape."""
        source = self.value(0)
        return Value(tuple(shape), source.dtype, source.items, source.span)


def with_size(shape: Shape, axis: int, *sizes: Any) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])
