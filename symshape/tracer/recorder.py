"""The fake mode that also writes down, as a graph, each operator that the program calls."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from symshape.bridge.internals import tracing as internals
from symshape.bridge.internals.tracing import OpOverload
from symshape.bridge.scalars import TORCH_SCALARS
from symshape.env.ledger import Ledger
from symshape.env.location import user_location
from symshape.env.values import Symbolic, SymBool, SymInt
from symshape.errors import DataDependentError, SymshapeError, UnsupportedError
from symshape.shapes.sizes import Size, known, roughly
from symshape.tracer import layouts, runtime
from symshape.tracer.fake import FakeTensor
from symshape.tracer.graph import GraphBuilder
from symshape.tracer.mode import FakeMode
from symshape.tracer.rules import ReadsData, rule_for
from symshape.tracer.rules.call import unused_name

aten = torch.ops.aten

_LITERALS = (
    bool,
    float,
    complex,
    str,
    torch.dtype,
    torch.device,
    torch.layout,
    torch.memory_format,
)


class Recorder(FakeMode):
    """The graph replays the very operators that the program called, so it shares memory, writes in
    place and differentiates just as the program does. Only branches need guards.
    """

    def __init__(self, ledger: Ledger, name_of: Callable[[torch.Tensor], str | None]) -> None:
        super().__init__(ledger)
        self.builder = GraphBuilder(ledger)
        self.inputs: list[FakeTensor] = []
        self.read: set[str] = set()  # which of "strides", "offset" and "grad" steered the program
        self.no_backward: str | None = None  # why gradients through the graph would be wrong
        self.began_with_grad = torch.is_grad_enabled()
        self._began_inferring = torch.is_inference_mode_enabled()
        self._name_of = name_of
        self._captured: dict[int, fx.Node] = {}

    def run(self, op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if self.depth:
            return super().run(op, args, kwargs)
        schema = internals.schema_of(op)
        try:
            # Autocast may act on the parts of such an operator, and the graph must hold its casts.
            opaque = schema.composite and not (schema.autocast or rule_for(op))
            if opaque and internals.caller_autocasts():
                raise ReadsData
            result = super().run(op, args, kwargs)
        except ReadsData:
            return self._record_parts(op, args, kwargs)
        except (DataDependentError, UnsupportedError) as error:
            self.scalars.refusals.append(error)
            raise
        except (RuntimeError, IndexError, ValueError):
            self._pin([*args, *kwargs.values()])  # the program may catch this, and carry on
            raise
        except Exception as error:  # Python would take a TypeError from `+=` as a cue to try `+`
            raise self._refusal(op, error) from error
        if schema.written or not (args and result is args[0]):
            self._record(op, args, kwargs, result)
        return result

    def _record_parts(self, op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        try:
            with internals.as_the_caller(), self:
                return op.decompose(*args, **kwargs)
        except SymshapeError:
            raise
        except RuntimeError as error:
            raise self._refusal(op, error) from error

    def _refusal(self, op: OpOverload, cause: Exception) -> UnsupportedError:
        refusal = UnsupportedError(f"cannot trace {op}: {cause}")
        self.scalars.refusals.append(refusal)
        return refusal

    def _pin(self, values: Sequence[Any]) -> None:
        self.read.add("strides")
        for value in values:
            if isinstance(value, (list, tuple)):
                self._pin(value)
            elif type(value) is FakeTensor and value.owner is self:
                self._pin(value.shape)
            elif isinstance(value, TORCH_SCALARS):
                number = self.scalars.from_torch(value)
                if isinstance(number, Symbolic) and number.hint is not None:
                    self.ledger.specialize(number._node)

    def _record(
        self, op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any
    ) -> None:
        self.builder.flush_asserts()
        detached = self._outside_autograd() and torch.Tag.inplace_view not in op.tags
        operand = (
            self._detached if detached and op is not aten.requires_grad_.default else self.value
        )
        node = self.builder.operator(
            op, tuple([operand(arg) for arg in args]), {k: operand(v) for k, v in kwargs.items()}
        )
        self._adopt(result, node)

    def _outside_autograd(self) -> bool:
        if torch.is_grad_enabled():
            return False
        if internals.inside_custom_function():
            self.no_backward = "the program uses a custom torch.autograd.Function"
            return False
        return self.began_with_grad or torch.is_inference_mode_enabled() > self._began_inferring

    def _detached(self, value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            return [self._detached(item) for item in value]
        if isinstance(value, torch.Tensor) and (value.is_floating_point() or value.is_complex()):
            return self.builder.operator(aten.detach.default, (self.value(value),), {})
        return self.value(value)

    def value(self, value: Any) -> Any:
        """What stands for an operator's argument in the graph."""
        if type(value) is FakeTensor:
            self.meta_of(value)
            return value.source
        if type(value) is int or value is None or isinstance(value, _LITERALS):
            return value
        if isinstance(value, (list, tuple)):
            return [self.value(item) for item in value]
        if isinstance(value, TORCH_SCALARS):
            return self.builder.scalar(self.scalars.expression(value))
        if id(value) not in self._captured:
            name = self._name_of(value) if isinstance(value, torch.Tensor) else None
            self._captured[id(value)] = self.builder.attribute(value, name)
        return self._captured[id(value)]

    def _adopt(self, result: Any, node: fx.Node) -> None:
        """Note where the graph finds each new tensor, and each new symbol."""
        if isinstance(result, (list, tuple)):
            for position, item in enumerate(result):
                if item is not None:
                    self._adopt(item, self.builder.call(operator.getitem, node, position))
        elif type(result) is FakeTensor:
            if result.source is None:
                result.source = node
            node.meta["shape"], node.meta["dtype"] = result.metadata.shape, result.metadata.dtype
            for dim, size in enumerate(result.metadata.shape if self.made else ()):
                if any(size._node is s._node for s in self.made if isinstance(size, SymInt)):
                    self.builder.bind(
                        size._node.atom, self.builder.call(aten.sym_size.int, node, dim)
                    )
        elif self.made:
            if isinstance(result, torch.SymBool):
                node = self.builder.call(torch.sym_ite, node, 1, 0)
            self.builder.bind(self.made[0]._node.atom, node)

    # A program that reads a layout gets our formula where that is certain, and the graph checks it.
    # Elsewhere it gets a symbol that the graph reads from the real tensor.

    def stride(self, tensor: FakeTensor, dim: int) -> Any:
        if self.depth:
            return super().stride(tensor, dim)
        meta = tensor.metadata
        given = any(tensor is other for other in self.inputs)
        certain = meta.certain and (given or known(meta.shape[dim] >= 2))
        real = self.builder.call(aten.sym_stride.int, self.value(tensor), dim)
        return self._layout_number(real, meta.strides[dim], certain, "strides")

    def storage_offset(self, tensor: FakeTensor) -> Any:
        if self.depth:
            return super().storage_offset(tensor)
        real = self.builder.call(aten.sym_storage_offset.default, self.value(tensor))
        return self._layout_number(real, tensor.metadata.offset, tensor.metadata.certain, "offset")

    def has_layout(self, tensor: FakeTensor, op: OpOverload, options: Sequence[Any]) -> bool:
        expected = super().has_layout(tensor, op, options)
        if self.depth or op not in layouts.CONTIGUITY_QUESTIONS:
            return expected
        condition = layouts.contiguity(tensor.metadata, op, options)
        if tensor.metadata.certain and isinstance(condition, SymBool):
            expected = self.ledger.branch(condition._node, expected)
        memory_format = {"memory_format": options[0]} if options else {}
        real = self.builder.graph.call_method("is_contiguous", (self.value(tensor),), memory_format)
        self._check_layout(real, expected, "strides")
        return expected

    def _layout_number(self, real: fx.Node, formula: Size, certain: bool, what: str) -> Any:
        if certain:
            result = self.scalars.to_torch(formula)
            self._check_layout(real, self.value(result), what)
            return result
        name = unused_name(self.ledger, what.removesuffix("s"))
        symbol = SymInt(self.ledger, self.ledger.declare(name, None, 0, None))
        self.ledger.guesses[name] = roughly(formula)
        self.builder.bind(self.ledger.symbols[name], real)
        return self.scalars.to_torch(symbol)

    def _check_layout(self, real: fx.Node, expected: Any, what: str) -> None:
        self.read.update((what, "strides"))
        claim = f"the assumption about the {what} that {user_location()} read"
        self.builder.call(runtime.require, self.builder.call(operator.eq, real, expected), claim)

    def requires_grad(self, tensor: FakeTensor) -> bool:
        if not self.depth:
            self.read.add("grad")
        return tensor.tracks_grad
