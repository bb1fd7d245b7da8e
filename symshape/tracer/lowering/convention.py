"""The arguments and results of an exported program, in structures that torch can save.

torch knows tuples, lists, dicts and the classes that are registered with its pytree. Any other
object has a *plain form*: a dict of its attributes, or a tuple of its items.
"""

import operator
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import torch
from torch import fx

from symshape.algebra.evaluation import Evaluator
from symshape.bridge.internals.exporting.programs import flatten, leaf_names, leaf_sources
from symshape.errors import GuardError, UnsupportedError
from symshape.ledger.values import SymInt
from symshape.tracer.calls.constants import fingerprint
from symshape.tracer.calls.results import From
from symshape.tracer.calls.signature import Leaf, Signature
from symshape.tracer.calls.trees import contents, has_parts, parts
from symshape.tracer.ir.info import info_of
from symshape.tracer.recording.capture import Capture

_RESULT_LITERALS: tuple[type, ...] = (bool, int, float, type(None))  # torch loads no text there
_LITERALS = (*_RESULT_LITERALS, str)
_leaves_of_call: ContextVar[Sequence[Any] | None] = ContextVar("leaves_of_call", default=None)


class _Number(int):
    """An int that is told from its equals by identity."""


class _Opaque:
    """Stands for a constant argument that no program can take."""

    __slots__ = ("label",)

    def __init__(self, leaf: Leaf) -> None:
        self.label = f"{leaf.label} is {leaf.shown}"


class Convention:
    """How the leaves of a trace's arguments and its graph's outputs map to those of a program.

    Each of `inputs` and `outputs` is a pair: the position among the trace's, or else None and a
    constant.
    """

    def __init__(self, signature: Signature, captured: Capture, sizes: Evaluator) -> None:
        self._signature, self._results = signature, captured.results
        self.names = list(signature.trees)
        if taken := {"torch", "self", "pytree", "fx_pytree"}.intersection(self.names):
            raise UnsupportedError(f"torch cannot run a program with an argument {min(taken)!r}")
        examples = _examples(signature.leaves, sizes)
        given, _ = self._arguments(examples)
        plain = _plain(given, _LITERALS)
        leaves, self.takes = flatten(plain)
        self.inputs = _located(leaves, examples, _LITERALS)
        named = dict(zip(self.names, [*plain[0], *plain[1].values()], strict=True))
        self.input_names, self.sources = leaf_names(named), leaf_sources(named)
        self._require_each_input()
        self.examples = self.takes.unflatten([int(x) if type(x) is _Number else x for x in leaves])

        count = sum(source.kind is From.GRAPH for source in captured.results.sources)
        # An object may hold one tensor twice, as an item and as an attribute.
        nodes: Any = captured.graph.output_node().args[0]
        self._firsts = [nodes.index(node) for node in nodes[:count]]
        distinct = {
            at: torch.empty(0)
            if type(nodes[at]) is fx.Node and info_of(nodes[at]).tensor
            else _Number()
            for at in self._firsts
        }
        markers = [distinct[first] for first in self._firsts]
        _, containers = self._arguments(examples)
        result = captured.results.build_apart(markers, examples, containers)
        leaves, self.gives = flatten(plain_result := _plain(result, _RESULT_LITERALS))
        found = _located(leaves, [*markers, *examples], _RESULT_LITERALS)
        # For each output that is an argument itself, that one's position.
        self.passed_on = {
            output: at - count
            for output, (at, _) in enumerate(found)
            if at is not None and at >= count
        }
        self.outputs = [(None, None) if o in self.passed_on else x for o, x in enumerate(found)]
        changed = [containers[position] for position in captured.outlook.changed_arguments]
        needed = set(map(id, contents([result, changed]))) - set(map(id, leaves))
        if not needed.isdisjoint(map(id, markers)):
            raise UnsupportedError(
                "it stores a result in one of its arguments and does not return it, which a "
                "program cannot do. Return it, or write into a tensor that is already there"
            )
        self.needs_adapting = bool(changed) or plain is not given or plain_result is not result

    def _arguments(self, leaves: Sequence[Any]) -> tuple[Any, list[Any]]:
        """The pair of `args` and `kwargs`, and the containers in them."""
        signature, remaining, made = self._signature, iter(leaves), list[Any]()
        built = [(name, tree.build(remaining, made)) for name, tree in signature.trees.items()]
        count = signature.positional_count
        return (tuple(value for _, value in built[:count]), dict(built[count:])), made

    def _require_each_input(self) -> None:
        positions = [position for position, _ in self.inputs]
        count = self._signature.argument_leaves
        for position, leaf in enumerate(self._signature.leaves[:count]):
            if leaf.in_graph and position not in positions:
                raise UnsupportedError(f"torch's pytree leaves {leaf.label} out of its container")

    def adapt(self, module: fx.GraphModule) -> None:
        """Lets the module of a program take and give the model's own objects."""
        module.register_forward_pre_hook(self._to_plain, with_kwargs=True, prepend=True)
        module.register_forward_hook(self._from_plain)

    def _to_plain(self, module: Any, args: Any, kwargs: Any) -> Any:
        signature = self._signature
        _leaves_of_call.set(None)
        try:
            values = signature.values(signature.arguments(args, kwargs))
        except GuardError:
            if flatten((args, kwargs))[1] == self.takes:
                return None
            raise
        for leaf, value in zip(signature.leaves, values, strict=True):
            if leaf.constant is not None and fingerprint(value) != leaf.constant:
                raise GuardError(f"{leaf.label} is {value!r}, not {leaf.shown}")
        _leaves_of_call.set(values)
        return self.takes.unflatten([x if at is None else values[at] for at, x in self.inputs])

    def _from_plain(self, module: Any, args: Any, result: Any) -> Any:
        if (values := _leaves_of_call.get()) is None:
            return result
        _leaves_of_call.set(None)
        positions = [at for at, _ in self.outputs]
        given = dict(zip(positions, self.gives.flatten_up_to(result), strict=True))
        outputs = [given.get(first) for first in self._firsts]
        return self._results.build_apart(outputs, values, getattr(values, "containers", []))


def plain_leaves(result: Any) -> list[Any]:
    """The leaves that a loaded program has for this result of the model."""
    return flatten(_plain(result, _RESULT_LITERALS))[0]


def _examples(leaves: Sequence[Leaf], sizes: Evaluator) -> list[Any]:
    """A trace keeps no data, so the tensors are zeros."""

    def plain(size: Any) -> int:
        return int(sizes(size._node) or 0) if type(size) is SymInt else int(size)

    values: list[Any] = []
    for leaf in leaves:
        if leaf.inner:
            raise UnsupportedError(
                f"{leaf.label} is a part of a tensor subclass. Pass its dense tensors, such as the "
                "values and the offsets of a jagged one"
            )
        if leaf.same_as is not None:
            values.append(values[leaf.same_as])
        elif meta := leaf.meta:
            shape = list(map(plain, meta.shape))
            empty = torch.empty_permuted(shape, meta.order, dtype=meta.dtype, device=meta.device)
            values.append(empty.zero_())
        elif leaf.size is not None:
            values.append(_Number(plain(leaf.size)))
        elif leaf.constant and leaf.constant[0] in [kind.__name__ for kind in _LITERALS]:
            kind, text = leaf.constant
            values.append(float(text) if kind == "float" else None if kind == "NoneType" else text)
        else:
            values.append(_Opaque(leaf))
    return values


def _plain(value: Any, literals: tuple[type, ...]) -> Any:
    """The value itself, if torch knows all the classes in it."""
    leaves, structure = flatten(value)
    opened = [_opened(leaf, literals) if _is_foreign(leaf) else leaf for leaf in leaves]
    return value if all(map(operator.is_, opened, leaves)) else structure.unflatten(opened)


def _is_foreign(value: Any) -> bool:
    return has_parts(type(value)) and not isinstance(value, (_Opaque, _Number, torch.Tensor))


def _opened(value: Any, literals: tuple[type, ...]) -> Any:
    found = parts(value)
    is_numbered = all(key == (position, False) for position, key in enumerate(found))
    if found and is_numbered and not isinstance(value, dict):
        return tuple(_plain(part, literals) for part in found.values())
    # Its other constants, such as a dtype, are those of the example.
    return {
        key.name: _plain(part, literals)
        for key, part in found.items()
        if isinstance(part, (torch.Tensor, *literals)) or _is_foreign(part)
    }


def _located(
    leaves: Sequence[Any], markers: Sequence[Any], literals: tuple[type, ...]
) -> list[tuple[int | None, Any]]:
    positions = {
        id(marker): position
        for position, marker in reversed(list(enumerate(markers)))
        if isinstance(marker, (torch.Tensor, _Number))
    }
    for leaf in leaves:
        if type(leaf) is _Opaque:
            raise UnsupportedError(
                f"{leaf.label}, and a program takes only tensors, numbers, texts and None. Pass "
                "it inside a function of your own that calls the model"
            )
        if id(leaf) not in positions and type(leaf) not in literals:
            raise UnsupportedError(
                f"it returns a {type(leaf).__name__} that a program cannot give. Leave that out, "
                "in a function of your own that calls the model"
            )
    return [(positions.get(id(leaf)), None if id(leaf) in positions else leaf) for leaf in leaves]
