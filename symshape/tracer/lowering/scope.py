"""A graph of an exported program in the making: the whole, or one side of a branch."""

from __future__ import annotations

import linecache
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import fx

from symshape.algebra.nodes import Node
from symshape.algebra.printing import show
from symshape.bridge.internals.exporting.programs import ASSERT
from symshape.bridge.internals.graphs.modules import append_node
from symshape.bridge.internals.tracing import OpOverload
from symshape.errors import UnsupportedError
from symshape.ledger.location import Location
from symshape.ledger.values import Symbolic
from symshape.tracer.ir.info import info_of
from symshape.tracer.lowering.numbers import Numbers
from symshape.tracer.lowering.symbols import Symbols

aten = torch.ops.aten


class Places:
    """Where a node comes from, as torch's tools expect it. `kinds` has each module's class."""

    def __init__(self, kinds: Mapping[str, str]) -> None:
        self._kinds, self._known = kinds, dict[Any, dict[str, Any]]()
        self.move_to("", None)

    def move_to(self, module: str, location: Location | None) -> None:
        if (module, location) not in self._known:
            steps = module.split(".") if module else []
            paths = [".".join(steps[:count]) for count in range(len(steps) + 1)]
            kinds = self._kinds
            stack = {f"L__self__{path}": (path, kinds[path]) for path in paths if path in kinds}
            meta: dict[str, Any] = {"nn_module_stack": stack}
            if location is not None:
                file, line = location
                text = linecache.getline(file, line).strip()
                meta["stack_trace"] = f'  File "{file}", line {line}, in forward\n    {text}\n'
            self._known[module, location] = meta
        self.meta, self.location = self._known[module, location], location


class Scope:
    """A graph, with what stands in it for each traced node and each formula."""

    def __init__(self, symbols: Symbols, places: Places, outer: Scope | None = None) -> None:
        self.graph, self.symbols, self.places, self.outer = fx.Graph(), symbols, places, outer
        # For a traced node, a symbol or a float from data. An inner scope starts with none.
        self.known: dict[fx.Node | Node, Any] = {}
        self.lifted: dict[fx.Node, fx.Node] = {}  # the placeholder for each node of the outer scope
        self.branches: dict[str, fx.GraphModule] = {}
        self.number = Numbers(self.arithmetic, self.find, symbols.facts)

    def placeholder(self, name: str, value: Any) -> fx.Node:
        node = append_node(self.graph, name, "placeholder", name, (), {})
        node.target, node.meta["val"] = node.name, value
        return node

    def call(self, target: Any, args: Any, value: Any, kwargs: Any = None) -> fx.Node:
        is_operator = type(target) is OpOverload
        name = target.overloadpacket.__name__.strip("_") if is_operator else target.__name__
        node = append_node(self.graph, name, "call_function", target, tuple(args), kwargs or {})
        node.meta.update(self.places.meta, val=value)
        if is_operator:
            node.meta["torch_fn"] = node.name, f"OpOverload.{target.__name__}"
        return node

    def arithmetic(self, function: Callable[..., Any], *operands: Any) -> Any:
        values = [x.meta["val"] if type(x) is fx.Node else x for x in operands]
        value = self.symbols.values.apply(function, *values)
        is_constant = fx.Node not in map(type, operands) and function.__name__ != "neg"
        return value if is_constant else self.call(function, operands, value)

    def size(self, tensor: fx.Node, dim: int) -> fx.Node:
        return self.call(aten.sym_size.int, (tensor, dim), tensor.meta["val"].shape[dim])

    def stride(self, tensor: fx.Node, dim: int) -> fx.Node:
        return self.call(aten.sym_stride.int, (tensor, dim), tensor.meta["val"].stride(dim))

    def check(self, holds: Any, problem: str) -> None:
        if holds is not True:
            self.call(ASSERT, (holds, problem), None)

    def value(self, value: Any) -> Any:
        """What stands here for an argument of a traced node."""
        kind = type(value)
        if kind is fx.Node:
            number = None if value in self.known else info_of(value).number
            return self.find(value) if number is None else self.value(number)
        if issubclass(kind, (list, tuple)):
            return [self.value(item) for item in value]
        if issubclass(kind, (Symbolic, Node)):
            return self.number(getattr(value, "_node", value))
        return value

    def has(self, node: fx.Node) -> bool:
        return node in self.known or (self.outer is not None and self.outer.has(node))

    def find(self, key: fx.Node | Node) -> Any:
        if key not in self.known:
            if self.outer is None:
                raise KeyError(key)
            found = self.outer.find(key)
            self.known[key] = self.lift(found) if type(found) is fx.Node else found
            if type(found) is fx.Node and isinstance(found.meta["val"], torch.SymFloat):
                assert isinstance(key, Node)
                raise UnsupportedError(f"a branch of a program cannot take the float {show(key)}")
        return self.known[key]

    def lift(self, outer: fx.Node) -> fx.Node:
        if outer not in self.lifted:
            first = next(iter(self.graph.nodes), None)
            with self.graph.inserting_before(first):
                self.lifted[outer] = self.placeholder(outer.name, outer.meta["val"])
        return self.lifted[outer]
