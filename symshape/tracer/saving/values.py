"""Python values as JSON. Whatever JSON has no word for is a list that starts with a tag."""

import reprlib
from collections.abc import Sequence
from enum import Enum
from functools import cache
from typing import Any

import torch
from torch import fx

from symshape.algebra.nodes import Node
from symshape.algebra.table import decode, encode
from symshape.bridge.internals.tracing import OpOverload, find_operator
from symshape.env.shape_env import ShapeEnv
from symshape.errors import InputError, UnsupportedError
from symshape.files.documents import Record
from symshape.ledger.ragged import RaggedDim
from symshape.ledger.values import Symbolic, SymInt, wrap
from symshape.tracer.calls.constants import OfClass, Opaque
from symshape.tracer.calls.trees import Key, Tree, extra_of, has_parts, parts
from symshape.tracer.ir.meta import Meta
from symshape.tracer.saving.classes import describe_class, find_class, imported_class, not_imported

_COLLECTIONS = {cls.__name__: cls for cls in (tuple, list, set, frozenset)}
_TORCH_CONSTANTS = (torch.dtype, torch.layout, torch.memory_format)
_READ_FILES = ("aten.from_file.", "debugprims.")


@cache
def _torch_constants() -> dict[str, Any]:
    return {str(value): value for value in vars(torch).values() if type(value) in _TORCH_CONSTANTS}


class Writer:
    """A function from values to JSON. Store its `tables()` beside the results."""

    def __init__(self) -> None:
        self.positions: dict[str, int] = {}  # by name, of the nodes that are being written
        self._expressions: dict[Node, int] = {}
        self._metas: dict[Meta, int] = {}

    def __call__(self, value: Any) -> Any:
        cls = type(value)
        if cls is fx.Node:
            return ["node", self.positions[value.name]]
        if value is None or cls in (bool, int, str):
            return value
        if cls in _COLLECTIONS.values() or cls is fx.immutable_collections.immutable_list:
            return [cls.__name__.removeprefix("immutable_"), *map(self, value)]
        if cls is Meta:
            return ["meta", self._metas.setdefault(value, len(self._metas))]
        if issubclass(cls, Symbolic):
            return self.expression(value._node)
        return self._rarer(value)

    def _rarer(self, value: Any) -> Any:
        cls = type(value)
        if cls in (float, complex):
            return [cls.__name__, repr(value)]
        if cls is bytes:
            return ["bytes", value.hex()]
        if cls is range:
            return ["range", value.start, value.stop, value.step]
        if value is ...:
            return ["..."]
        if cls in _TORCH_CONSTANTS:
            return ["torch", str(value)]
        if cls is torch.device:
            return ["device", str(value)]
        if isinstance(value, OpOverload):
            return ["operator", str(value)]
        if cls is RaggedDim:
            return ["ragged", value.name, value.coefficient]
        if isinstance(value, type):
            return ["class", *describe_class(value)]
        if cls is OfClass:
            return ["of class", self(value.cls)]
        if isinstance(value, Enum) and value.name in cls.__members__:
            return ["member", describe_class(cls)[0], value.name]
        if cls is Tree:
            return ["tree", *self._structure(value.cls, value.extra, value.children)]
        if has_parts(cls) and not isinstance(value, torch.Tensor):
            return ["object", *self._structure(cls, extra_of(value), list(parts(value).items()))]
        shown = reprlib.repr(value.value if cls is Opaque else value)
        raise UnsupportedError(f"{shown} is not plain data, and a saved trace holds no pickle")

    def _structure(self, cls: Any, extra: Any, items: Sequence[tuple[Key, Any]]) -> list[Any]:
        entries = [[self(key.name), key.attribute, self(part)] for key, part in items]
        return [self(cls), self(extra), *entries]

    def expression(self, node: Node) -> Any:
        return ["expression", self._expressions.setdefault(node, len(self._expressions))]

    def _meta_row(self, meta: Meta) -> dict[str, Any]:
        key, layout = ("order", meta.order) if meta.dense else ("strides", meta.strides)
        return {
            "shape": self(meta.shape),
            "dtype": self(meta.dtype),
            "device": str(meta.device),
            "offset": self(meta.offset),
            key: self(layout),
            "certain": meta.certain,
        }

    def tables(self) -> dict[str, Any]:
        metas = list(map(self._meta_row, self._metas))
        rows, roots = encode(list(self._expressions))
        return {"metas": metas, "expressions": roots, "expression_rows": rows}


class Reader:
    """The inverse of `Writer`. Malformed data raises one of `DAMAGE`."""

    def __init__(self, document: Record, env: ShapeEnv) -> None:
        self.env, self.version, ledger = env, document.get("version", int), env._ledger
        self.nodes: list[fx.Node] = []  # of the graph that is being read
        rows = decode(document.get("expression_rows", list), ledger.algebra, ledger.lookup)
        self._expressions = [wrap(ledger, rows[i]) for i in document.get("expressions", list)]
        self._metas: list[Meta] = []
        self._metas += map(self._meta, document.get("metas", list))
        self._classes: dict[tuple[str, ...], type] = {}

    def __call__(self, data: Any, *types: type) -> Any:
        """The value, which must be of one of `types` if any are given."""
        value = data if data is None or type(data) in (bool, int, str) else self._tagged(data)
        if types and not isinstance(value, types):
            raise TypeError(f"expected a {types[0].__name__}, got {reprlib.repr(data)}")
        return value

    def items(self, data: Any, *types: type) -> list[Any]:
        values = list(self(data, list, tuple))
        if not all(isinstance(value, types) for value in values):
            raise TypeError(f"expected a list of {types[0].__name__}, got {reprlib.repr(data)}")
        return values

    def _tagged(self, data: Any) -> Any:
        match data:
            case ["node", int(position)]:
                return self.nodes[position]
            case ["tuple" | "list" | "set" | "frozenset" as name, *items]:
                return _COLLECTIONS[name](map(self, items))
            case ["meta", int(position)]:
                return self._metas[position]
            case ["expression", int(position)]:
                return self._expressions[position]
            case ["float" | "complex" as name, str(text)]:
                return float(text) if name == "float" else complex(text)
            case ["bytes", str(text)]:
                return bytes.fromhex(text)
            case ["range", int(start), int(stop), int(step)]:
                return range(start, stop, step)
            case ["..."]:
                return ...
            case ["torch", str(name)]:
                return _torch_constants()[name]
            case ["device", str(name)]:
                return torch.device(name)
            case ["operator", str(name)]:
                return _operator(name)
            case ["ragged", str(name), int(coefficient)]:
                return self.env.ragged_dims[name] * coefficient
            case ["class", *description]:
                if (key := tuple(description)) not in self._classes:
                    self._classes[key] = find_class(*description)
                return self._classes[key]
            case ["of class", cls]:
                return OfClass(self(cls, type))
            case ["member", str(name), str(member)]:
                if (found := imported_class(name)) is None or not issubclass(found, Enum):
                    raise not_imported(name)
                return found.__members__[member]
            case ["tree", cls, extra, *entries]:
                children = [(self._key(k, flag), self(part, Tree)) for k, flag, part in entries]
                return Tree(cls and self._container(cls), tuple(children), self(extra))
            case ["object", cls, extra, *entries]:
                keys = tuple((self._key(name, flag), Tree()) for name, flag, _ in entries)
                tree = Tree(self._container(cls), keys, self(extra))
                if not tree.is_tensor:
                    return tree.build(iter([self(part) for _, _, part in entries]))
        raise ValueError(f"{reprlib.repr(data)} is no value")

    def _key(self, name: Any, attribute: Any) -> Key:
        return Key(self(name, str) if attribute else self(name), bool(attribute))

    def _container(self, data: Any) -> type:
        cls: type = self(data, type)
        if not has_parts(cls):
            raise TypeError(f"a {cls.__name__} is no container")
        return cls

    def _meta(self, data: Any) -> Meta:
        shape = self.items(data["shape"], int, SymInt)
        order = self.items(data["order"], int) if "order" in data else None
        strides = None if order is not None else self.items(data["strides"], int, SymInt)
        dims = sorted(order) if order is not None else list(range(len(strides or ())))
        if dims != list(range(len(shape))):
            raise ValueError("a layout does not fit its shape")
        return Meta(
            shape,
            self(data["dtype"], torch.dtype),
            torch.device(data["device"]),
            order=order,
            strides=strides,
            offset=self(data["offset"], int, SymInt),
            certain=self(data["certain"], bool),
        )


DAMAGE = (TypeError, ValueError, LookupError, AttributeError, RuntimeError, ArithmeticError)


def _operator(name: str) -> OpOverload:
    if name.startswith(_READ_FILES):
        raise InputError(f"it calls {name}, which reads files")
    op = find_operator(name)
    if op is None:
        raise InputError(f"it calls {name!r}; import the library that defines that operator first")
    return op
