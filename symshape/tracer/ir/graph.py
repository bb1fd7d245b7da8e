"""Builds the `torch.fx` graph: operators, the arithmetic on sizes, and runtime asserts."""

import keyword
import math
import operator
import re
from collections.abc import Callable, Mapping
from functools import reduce
from itertools import takewhile
from typing import Any

import torch
from torch import fx

from symshape.algebra import calls
from symshape.algebra.nodes import Choice, Expr, Node, RealTest, Relation, Symbol, fold
from symshape.algebra.printing import show
from symshape.bridge.internals.graphs.modules import append_node
from symshape.ledger.entries import Role
from symshape.ledger.ledger import Ledger
from symshape.ledger.location import user_location
from symshape.ledger.values import wrap
from symshape.tracer import runtime
from symshape.tracer.ir.info import NodeInfo, describe, info_of

# Where the plain function would branch or fix a size, torch has one that stays symbolic.
SCALAR_FUNCTIONS: dict[str, Callable[..., Any]] = calls.FUNCTIONS | {
    "natural_power": operator.pow,
    "float": torch.sym_float,
    "select": torch.sym_ite,
    "min": torch.sym_min,
    "max": torch.sym_max,
    "**": math.pow,
    "is_integer": runtime.is_integer,
}
# All that a graph calls to compute with plain numbers.
NUMBER_FUNCTIONS = frozenset({*SCALAR_FUNCTIONS.values(), torch.sym_not}) - {
    SCALAR_FUNCTIONS["unknown_float"]
}
# These take any number of operands, and a graph takes two at a time.
_CHAINED = {"min": "min", "max": "max", "and": "&", "or": "|", "group": "+"}
LITERALS: tuple[type, ...] = (bool, int, float, complex, str, type(None))
LITERALS += (torch.dtype, torch.device, torch.layout, torch.memory_format)
_RESERVED_NAMES = frozenset(
    {"self", "torch", "device", "inf", "nan", "math", "operator", "fx_pytree", "boundary"}
    | {"complex", "getattr"}
)
_PLAIN_NAME = re.compile(r"\w+", re.ASCII)
_TAKEN_PARTS = frozenset({*keyword.kwlist, *dir(fx.GraphModule), *dir(type)})


def safe_name(name: str) -> str:
    """The name of a placeholder becomes Python source, so only a plain identifier may pass."""
    name = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_") or "argument"
    is_taken = name in _RESERVED_NAMES or keyword.iskeyword(name) or name[0].isdigit()
    return f"arg_{name}" if is_taken else name


class GraphBuilder:
    """A graph in the making, in which each distinct expression is computed once."""

    def __init__(self, ledger: Ledger) -> None:
        self.graph = fx.Graph()
        self.attributes: dict[str, Any] = {}
        self.attribute_nodes: dict[int, fx.Node] = {}  # by the id of the value
        # What each new node's record starts from. None is the running module and the user's line.
        self.place: NodeInfo | None = None
        self._ledger = ledger
        self._scalars: dict[Node, Any] = {}
        self._entries_seen = 0
        self._prefixes: set[str] = set()
        self._parameters: set[Any] = set()

    def placeholder(self, name: str) -> fx.Node:
        name = safe_name(name)
        node = self._add(None, "placeholder", name, (), {})
        if name in self._parameters:
            node.target = node.name
        self._parameters.add(node.target)
        return node

    def attribute(self, tensor: Any, name: str | None) -> fx.Node:
        """A real tensor that the graph module will hold, under `name` if that is safe."""
        if name is None or not self._is_free(name):
            name = f"_constant{len(self.attributes)}"
            while name in self.attributes or name in self._prefixes:
                name += "_"
        self.attributes[name] = tensor
        path = name
        while path and path not in self._prefixes:
            self._prefixes.add(path)
            path = path.rpartition(".")[0]
        short = "_".join(name.rsplit(".", 2)[-2:])  # fx is slow to check a long name
        node = self._add(short, "get_attr", name, (), {})
        self.attribute_nodes[id(tensor)] = node
        return node

    @property
    def last(self) -> fx.Node | None:
        return next(iter(reversed(self.graph.nodes)), None)

    def after(self, mark: fx.Node | None) -> list[fx.Node]:
        """The nodes that were added since `mark` was the last one, newest first."""
        return list(takewhile(lambda node: node is not mark, reversed(self.graph.nodes)))

    def rewind(self, mark: fx.Node | None) -> None:
        dropped = self.after(mark)
        for node in dropped:
            if node.op == "get_attr":
                del self.attribute_nodes[id(self.attributes.pop(str(node.target)))]
                self._prefixes.discard(str(node.target))
            self.graph.erase_node(node)
        gone, self._entries_seen = set(dropped), min(self._entries_seen, len(self._ledger.entries))
        self._scalars = {key: value for key, value in self._scalars.items() if value not in gone}

    def _is_free(self, name: str) -> bool:
        parent, _, last = name.rpartition(".")
        is_plain = _PLAIN_NAME.fullmatch(last) and last not in _TAKEN_PARTS
        if not is_plain or name in self._prefixes or name[0] == ".":
            return False
        if not parent:
            return last not in ("meta", "training", "_graph", "_code")
        return parent not in self.attributes and (parent in self._prefixes or self._is_free(parent))

    def call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> fx.Node:
        return self._add(None, "call_function", function, args, kwargs)

    def operator(self, op: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> fx.Node:
        return self._add(op.overloadpacket.__name__.strip("_"), "call_function", op, args, kwargs)

    def output(self, values: tuple[Any, ...]) -> None:
        describe(self.graph.output(values), NodeInfo())

    def here(self) -> NodeInfo:
        return NodeInfo(self._ledger.module_path, user_location())

    def _add(self, name: str | None, op: str, target: Any, args: Any, kwargs: Any) -> fx.Node:
        node = append_node(self.graph, name, op, target, args, dict(kwargs))
        return describe(node, self.place or self.here())

    def bind(self, number: Node, value: fx.Node) -> None:
        """From here on, the graph gets `number` from `value`."""
        self._scalars.setdefault(getattr(number, "atom", None) or number, value)
        describe(value, number=wrap(self._ledger, number))

    def scalar(self, node: Node) -> Any:
        """The graph's value for an expression: a node, or a plain number."""
        return self.exactly(self._ledger.prover.simplify(node))

    def exactly(self, node: Node) -> Any:
        """Like `scalar`, but computed as written."""
        value = fold(node, self._emit, self._scalars)
        if type(value) is fx.Node and info_of(value).number is None:
            describe(value, number=wrap(self._ledger, node))
        return value

    def flush_asserts(self) -> None:
        """Check the conditions on data that were recorded since the last call."""
        entries = self._ledger.entries
        for entry in entries[self._entries_seen :]:
            if entry.role is Role.RUNTIME_ASSERT:
                # Not simplified: by now it is a fact, and would prove itself.
                holds = self.exactly(entry.predicate)
                claim = f"{show(entry.predicate)} ({entry.location})"
                self.call(runtime.require, holds, claim, entry.consequence)
        self._entries_seen = len(entries)

    def _emit(self, node: Node) -> Any:
        assert not isinstance(node, Symbol), f"{show(node.expr)} has no source in the graph"
        operands = [self._scalars[child] for child in node.children]
        if isinstance(node, Expr):
            return self._polynomial(node)
        if isinstance(node, Relation):
            return self.call(SCALAR_FUNCTIONS[node.operator], operands[0], 0)
        if not operands:
            return calls.constant_value(node)
        if node.function == "natural_power" and type(operands[0]) is int and operands[0] < 0:
            operands[0] = self.call(operator.neg, -operands[0])  # fx would write `-3 ** n`
        if isinstance(node, Choice) and fx.Node in map(type, operands[1:]):
            # torch's `sym_ite` refuses a symbol beside an int, and either may turn out to be one.
            holds, then, otherwise = operands
            gap = self.call(operator.sub, then, otherwise)
            step = self.call(operator.mul, self.call(torch.sym_ite, holds, 1, 0), gap)
            return self.call(operator.add, otherwise, step)
        if node.function in _CHAINED:
            return self._chain(SCALAR_FUNCTIONS[_CHAINED[node.function]], operands)
        result = self.call(SCALAR_FUNCTIONS[node.function], *operands)
        negated = isinstance(node, RealTest) and not node.expected
        return self.call(torch.sym_not, result) if negated else result

    def _polynomial(self, expr: Expr) -> Any:
        terms = []
        for monomial, coefficient in expr.terms:
            factors = [self._scalars[expr.algebra.atoms[serial]] for serial in monomial]
            if coefficient != 1 or not factors:
                factors.append(coefficient)
            terms.append(self._chain(operator.mul, factors))
        return self._chain(operator.add, terms or [0])

    def _chain(self, function: Callable[..., Any], operands: list[Any]) -> Any:
        return reduce(lambda a, b: self.call(function, a, b), operands)
