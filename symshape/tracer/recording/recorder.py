"""The fake mode that also writes down, as a graph, each operator that the program calls."""

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import fx

from symshape.bridge.internals import tracing as internals
from symshape.bridge.internals.tracing import OpOverload
from symshape.bridge.internals.wrappers import is_torch_jagged
from symshape.bridge.scalars import TORCH_SCALARS
from symshape.errors import DataDependentError, SymshapeError, UnsupportedError
from symshape.ledger.ledger import Ledger
from symshape.ledger.location import user_location
from symshape.ledger.values import Symbolic, SymBool, SymInt
from symshape.shapes.sizes import Shape, Size, known, roughly
from symshape.tracer import runtime
from symshape.tracer.fakes import contents, indices
from symshape.tracer.fakes.certainty import require_certainty
from symshape.tracer.fakes.fake import FakeTensor, Storage, escaped, tracks_grad
from symshape.tracer.fakes.inference import for_the_program
from symshape.tracer.fakes.mode import VIEWS_WITHOUT_HISTORY, FakeMode, takes_parts
from symshape.tracer.fakes.recipes import recipe_for
from symshape.tracer.fakes.subclasses import acts_on_each_part, is_wrapper, tensors_in
from symshape.tracer.ir import layouts
from symshape.tracer.ir.effects import may_write, written_arguments
from symshape.tracer.ir.graph import LITERALS, GraphBuilder
from symshape.tracer.ir.info import describe
from symshape.tracer.ir.meta import Alias, Same, Sharing, is_differentiable
from symshape.tracer.ir.reads import Read
from symshape.tracer.recording.no_grad import NoGradViews
from symshape.tracer.rules import ReadsData, rule_for

aten = torch.ops.aten

_PLAIN, _ATTENTION = frozenset(LITERALS), aten.scaled_dot_product_attention.default
# Composite operators whose parts have no autocast policy either.
_UNTOUCHED_BY_AUTOCAST = re.compile(r".*(dropout|_norm|softmax|_as)\.|(flatten|one_hot|item)\.")


class _Traits(NamedTuple):
    """What a recorder asks of each operator. One look-up finds all, as torch's hash is slow."""

    schema: internals.Schema
    autocast_reaches_parts: bool
    reads_value: bool
    indexes: bool
    may_write: bool


@cache
def _traits(op: OpOverload) -> _Traits:
    schema = internals.schema_of(op)
    plain = any(schema.returned) or _UNTOUCHED_BY_AUTOCAST.match(op.__name__)
    reached = schema.composite and not (plain and rule_for(op))
    return _Traits(schema, reached, op in contents.READS, op in indices.INDEXING, may_write(op))


def _lacks_policy(op: OpOverload, args: Sequence[Any]) -> bool:
    """Whether autocast leaves the operator as it is on the device of its arguments."""
    tensors = tensors_in(args)
    devices = [tensor.device.type for tensor in tensors if not tensor.is_cpu]
    return internals.schema_of(op).autocast.isdisjoint(devices or ["cpu"][: len(tensors)])


def _resizes(described: Any) -> bool:
    parts = described if type(described) is tuple else (described,)
    return any(type(part) is Same and part.meta is not None for part in parts)


class ModuleCall(NamedTuple):
    """One call of a module: its path, the name of its class, and the shapes that it returned."""

    path: str
    kind: str
    shapes: tuple[Shape, ...]


class Recorder(FakeMode):
    """A fake mode that builds a graph of the very operators that the program calls.

    So the graph shares memory, writes in place and differentiates just as the program does.
    """

    def __init__(self, ledger: Ledger, name_of: Callable[[torch.Tensor], str | None]) -> None:
        super().__init__(ledger)
        self.builder = GraphBuilder(ledger)
        self.read: set[Read] = set()
        self.module_calls: list[ModuleCall] = []
        self.written: set[Storage] = set()
        self.written_with_grad: set[Storage] = set()
        self.no_backward: str | None = None  # why gradients through the graph would be wrong
        self.is_compiling = True  # what torch then says, so that libraries skip what reads data
        self.began_with_grad = torch.is_grad_enabled()
        # For each argument's node, the attributes of the example; and those that were looked up.
        self.attributes: dict[fx.Node, Mapping[str, Any]] = {}
        self.attributes_read: set[tuple[fx.Node, str]] = set()
        self._began_inferring = torch.is_inference_mode_enabled()
        self._default_dtype = torch.get_default_dtype()
        self.attention_at_start, self.attends = internals.attention_kernels(), False
        self._no_grad = NoGradViews()
        self._name_of = name_of

    def run(self, op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if self.depth:
            return super().run(op, args, kwargs)
        if torch.get_default_dtype() is not self._default_dtype:
            raise self.refusal(
                "cannot trace a program that changes the default dtype: the graph would not repeat "
                "that. Pass dtype= to the functions that make tensors"
            )
        schema, autocast_reaches_parts, reads_value, indexes, writes = _traits(op)
        outer, self.ledger.operation = self.ledger.operation, op
        # A trace must serve other values in a buffer too, but a domain is for those that it has.
        known_args = contents.as_known(args, self) if self.ledger.needs_certainty else args
        if trail := self.ledger.trail:
            trail.observed.clear()
        try:
            # Autocast may act on the parts of such an operator, and the graph must hold its casts.
            if autocast_reaches_parts and _lacks_policy(op, args) and internals.caller_autocasts():
                raise ReadsData
            if reads_value and (known_value := contents.value_of(op, known_args)) is not None:
                return self.scalars.to_torch(known_value)
            result = super().run(op, args, kwargs)
            if self.ledger.needs_certainty:
                require_certainty(self, op, args, kwargs, result)
            if indexes:
                named = schema.by_name(known_args, kwargs)
                indices.require_indices_to_fit(op, named, result, self.scalars.from_torch)
        except ReadsData:
            return self._record_parts(op, args, kwargs)
        except (DataDependentError, UnsupportedError) as error:
            self.scalars.refusals.append(error)
            raise
        except (RuntimeError, IndexError, ValueError) as error:
            if trail:
                for condition in list(trail.observed):
                    self.ledger.branch(condition)
            else:
                self._pin([*args, *kwargs.values()])  # the program may catch this, and carry on
            vars(error)["operation"] = op
            if self.ledger.needs_certainty and (theirs := vars(error).get("in_eager")):
                error.args = theirs.args  # a handler may read the message
            raise for_the_program(error) from error.__cause__
        except Exception as error:  # Python would take a TypeError from `+=` as a cue to try `+`
            raise self.refusal(f"cannot trace {op}: {error}") from error
        finally:
            self.ledger.operation = outer
        if schema.written or not (args and result is args[0]):
            found = contents.of_result(op, known_args, kwargs, result, self.scalars.from_torch)
            if self.ledger.needs_certainty and type(result) is FakeTensor:
                result._recipe = recipe_for(op, args, kwargs, result, self.scalars.from_torch)
            self.builder.place = self.builder.here()  # once, for its operands' nodes too
            try:
                self._record(op, args, kwargs, result, writes)
            finally:
                self.builder.place = None
            if found:
                contents.attach(found, result)
        return result

    def _record_parts(self, op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        try:
            with internals.as_the_caller(), self:
                return op.decompose(*args, **kwargs)
        except SymshapeError:
            raise
        except RuntimeError as error:
            raise self.refusal(f"cannot trace {op}: {error}") from error

    def leave_to_subclass(
        self, op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        if op in layouts.METADATA_QUERIES or takes_parts(op, args, kwargs):
            return super().leave_to_subclass(op, args, kwargs)
        tensors = tensors_in([*args, *kwargs.values()])
        if any(map(is_torch_jagged, tensors)):
            self.require_untracked_jagged(tensors)
        kinds, mark = (
            tuple(dict.fromkeys(type(t) for t in tensors if is_wrapper(t))),
            self.builder.last,
        )
        result = NotImplemented
        if len(kinds) == 1:
            with self:
                result = kinds[0].__torch_dispatch__(op, kinds, tuple(args), dict(kwargs))
        calls = [node.target for node in self.builder.after(mark)]
        if op is not aten.detach.default and not acts_on_each_part(op, tensors, result, calls):
            # Autograd would work on the outer tensors, which the graph does not hold.
            self.no_backward = "a tensor subclass runs its operators below autograd"
        return result

    def _pin(self, values: Sequence[Any]) -> None:
        self.read.add(Read.LAYOUT)
        for value in values:
            if isinstance(value, (list, tuple)):
                self._pin(value)
            elif type(value) is FakeTensor and value._owner is self:
                self._pin(value.shape)
            elif isinstance(value, TORCH_SCALARS):
                number = self.scalars.from_torch(value)
                if isinstance(number, Symbolic) and number.hint is not None:
                    self.ledger.specialize(number._node)

    def _record(
        self, op: OpOverload, args: Any, kwargs: Mapping[str, Any], result: Any, can_write: bool
    ) -> None:
        self.builder.flush_asserts()
        detached = self._outside_autograd() and not (
            internals.schema_of(op).restrides or op is aten.requires_grad_.default
        )
        # A detached alias would get the new shape, and not the tensor itself.
        resized = (
            written_arguments(op, args, kwargs) if detached and _resizes(self.described) else []
        )
        tensors: list[fx.Node] = []

        operands = self._operands((*args, *kwargs.values()), tensors, resized if detached else None)
        named = dict(zip(kwargs, operands[len(args) :], strict=True)) if kwargs else kwargs
        node = self.builder.operator(op, tuple(operands[: len(args)]), named)
        if self.made:
            describe(node, reads_data=True)
        if can_write and (changed := written_arguments(op, args, kwargs)):
            writes = tuple([other.name for other in written_arguments(op, node.args, node.kwargs)])
            describe(node, writes=writes, tracked=self.tracked, resizes=_resizes(self.described))
            memories = [s for t in changed for s in self.memory_of(t).candidates()]
            self.written.update(memories)
            for memory in memories:
                memory.writes += 1
            if self.tracked:
                self.written_with_grad.update(memories)
        self._adopt(result, self.described, node, tensors)
        if op is _ATTENTION:
            self.attends, kernels = True, internals.attention_kernels()
            if kernels != self.attention_at_start:
                node.target, node.args = runtime.attend_with, (list(kernels), *node.args)
        if detached:
            self._note_no_grad(op, tensors_in([*args, *kwargs.values()]), result, self.described)

    def _operands(self, values: Sequence[Any], tensors: list[fx.Node], attached: Any) -> list[Any]:
        """Also notes the `tensors`. Unless `attached` is None, it detaches all but those."""
        found: list[Any] = []
        for value in values:
            kind = type(value)
            if kind in _PLAIN:
                found.append(value)
            elif kind is list or kind is tuple:
                found.append(self._operands(value, tensors, attached))
            elif not issubclass(kind, torch.Tensor):
                found.append(self.value(value))
            else:
                stays = attached is None or any(value is other for other in attached)
                tensors.append(node := self.value(value) if stays else self._detached(value))
                found.append(node)
        return found

    def _note_no_grad(
        self, op: OpOverload, given: list[torch.Tensor], result: Any, described: Any
    ) -> None:
        if type(result) is list or type(result) is tuple:
            for item, part in zip(result, described, strict=True):
                self._note_no_grad(op, given, item, part)
        elif type(result) is FakeTensor and type(described) is not Same:
            is_view = type(described) is Alias and op not in VIEWS_WITHOUT_HISTORY
            if is_view and is_differentiable((source := given[described.source]).dtype):
                self._no_grad.note_view(result, described.sharing, tracks_grad(source))
            else:
                self._no_grad.note_new(result)

    def may_yet_change(self, node: fx.Node) -> bool:
        return self._no_grad.holds(node)

    def _outside_autograd(self) -> bool:
        if internals.is_grad_enabled():
            return False
        return self.began_with_grad or internals.is_inference_mode_enabled() > self._began_inferring

    def switch_grad_mode(self, enabled: bool) -> None:
        # Switching to the mode that is on leaves no mark, but it would in the other mode.
        if not self.began_with_grad or (enabled and torch.is_grad_enabled()):
            self.read.add(Read.GRAD_MODE)
        super().switch_grad_mode(enabled)

    def _detached(self, tensor: torch.Tensor) -> fx.Node:
        node: fx.Node = self.value(tensor)
        if not is_differentiable(tensor.dtype):
            return node
        detached = self.builder.operator(aten.detach.default, (node,), {})
        meta = self.meta_of(tensor)
        return describe(detached, tensor=meta, sharing=Sharing.VIEW, alias=node.name)

    def value(self, value: Any) -> Any:
        """What stands for an operator's argument in the graph."""
        kind = type(value)
        if kind is FakeTensor:
            if value._owner is not self:
                raise escaped("a trace")
            if self._no_grad.is_in_use and not self._outside_autograd():
                self._no_grad.release(value._source, self.read)
            return value._source
        if issubclass(kind, LITERALS):
            return value
        if issubclass(kind, TORCH_SCALARS):
            return self.builder.scalar(self.scalars.expression(value))
        node = self.builder.attribute_nodes.get(id(value))
        if node is None:
            tensor = issubclass(kind, torch.Tensor)
            node = self.builder.attribute(value, self._name_of(value) if tensor else None)
            if tensor:
                describe(node, tensor=self.meta_of(value))
        return node

    def _adopt(self, result: Any, described: Any, node: fx.Node, tensors: list[fx.Node]) -> None:
        """Note where the graph finds each new tensor, and each new symbol."""
        if type(result) is list or type(result) is tuple:
            for position, item in enumerate(result):
                if item is not None:
                    part = self.builder.call(operator.getitem, node, position)
                    self._adopt(item, described[position], part, tensors)
        elif isinstance(result, torch.Tensor):
            if type(result) is FakeTensor and result._source is None:
                result._source = node
            meta = self.meta_of(result)
            if type(described) is Alias or type(described) is Same:
                sharing = described.sharing if type(described) is Alias else Sharing.SELF
                describe(node, tensor=meta, sharing=sharing, alias=tensors[described.source].name)
            else:
                describe(node, tensor=meta)
            for dim, size in enumerate(meta.shape if self.made else ()):
                if isinstance(size, SymInt) and any(size._node is s._node for s in self.made):
                    size_node = self.builder.call(aten.sym_size.int, node, dim)
                    self.builder.bind(size._node, size_node)
        elif self.made and isinstance(result, TORCH_SCALARS):
            number = self.scalars.expression(result)
            if isinstance(result, torch.SymBool):
                number, node = self.made[0]._node, self.builder.call(torch.sym_ite, node, 1, 0)
            self.builder.bind(number, describe(node, reads_data=True))

    # A program that reads a layout gets our formula where that is certain, and the graph checks it.
    # Elsewhere it gets a symbol that the graph reads from the real tensor.

    def stride(self, tensor: FakeTensor, dim: int) -> Any:
        if self.depth:
            return super().stride(tensor, dim)
        meta = tensor._meta
        certain = meta.certain and (tensor._source in self.attributes or known(meta.shape[dim] > 1))
        real = self.builder.call(aten.sym_stride.int, self.value(tensor), dim)
        return self._layout_number(real, meta.strides[dim], certain, Read.STRIDES)

    def storage_offset(self, tensor: FakeTensor) -> Any:
        if self.depth:
            return super().storage_offset(tensor)
        real = self.builder.call(aten.sym_storage_offset.default, self.value(tensor))
        # `contiguous` gives certain strides, but the offset depends on whether it copies.
        certain = tensor._meta.certain and tensor._memory.perhaps is None
        return self._layout_number(real, tensor._meta.offset, certain, Read.OFFSET)

    def has_layout(self, tensor: FakeTensor, op: OpOverload, options: Sequence[Any]) -> bool:
        expected = super().has_layout(tensor, op, options)
        if self.depth or op not in layouts.CONTIGUITY_QUESTIONS:
            return expected
        condition = layouts.contiguity(tensor._meta, op, options)
        if tensor._meta.certain and isinstance(condition, SymBool):
            expected = self.ledger.branch(condition._node, expected)
        memory_format = {"memory_format": options[0]} if options else {}
        real = self.builder.call(runtime.is_contiguous, self.value(tensor), **memory_format)
        self._check_layout(real, expected, Read.LAYOUT, tensor._meta.certain)
        return expected

    def _layout_number(self, real: fx.Node, formula: Size, certain: bool, what: Read) -> Any:
        if certain:
            result = self.scalars.to_torch(formula)
            self._check_layout(real, self.value(result), what, certain)
            return result
        name = self.ledger.unused_name(what.value.removesuffix("s"))
        symbol = SymInt(self.ledger, self.ledger.declare(name, None, 0, None))
        self.ledger.guesses[name] = roughly(formula)
        self.builder.bind(symbol._node, real)
        return self.scalars.to_torch(symbol)

    def _check_layout(self, real: fx.Node, expected: Any, what: Read, certain: bool) -> None:
        self.read.update((what, Read.LAYOUT))
        claim = f"the assumption about the {what.value} that {user_location()} read"
        holds = self.builder.call(operator.eq, real, expected)
        for node in (real, holds, self.builder.call(runtime.require, holds, claim)):
            describe(node, redundant=certain)

    def requires_grad(self, tensor: torch.Tensor) -> bool:
        tracked = tracks_grad(tensor)
        if not self.depth:
            self.read.update((Read.REQUIRES_GRAD, Read.GRAD_MODE))
            if tracked and type(tensor) is FakeTensor and self._no_grad.is_in_doubt(tensor):
                raise self.refusal(
                    "cannot trace requires_grad here: it depends on whether reshape or contiguous "
                    "copied a tensor under torch.no_grad(). Call detach() on that tensor first"
                )
        return tracked

    def deep_copy(self, tensor: FakeTensor) -> torch.Tensor:
        meta = tensor._meta
        starts_storage = type(meta.offset) is int and not (meta.offset or tensor._memory.perhaps)
        if self.depth or (meta.certain and meta.dense and starts_storage):
            self.read.update((Read.LAYOUT, Read.OFFSET))
            return super().deep_copy(tensor)
        self.builder.flush_asserts()
        with internals.without_dispatch_modes(), internals.without_torch_function():
            copy = self.fake(meta.doubted() if tensor._memory.perhaps else meta)
        copy._source = self.builder.call(runtime.deep_copy, self.value(tensor))
        copy._memory.varies = tensor._memory.varies
        describe(copy._source, tensor=copy._meta)
        return copy

    def missing_attribute(self, tensor: FakeTensor, name: str) -> Any:
        node = tensor._original or tensor._source
        attributes = self.attributes.get(node)
        if attributes is not None and not name.startswith("__"):
            self.attributes_read.add((node, name))
            if name in attributes and not tensor._original:
                return attributes[name]
            if name in attributes:
                # The copy of a parameter is a parameter, with no other attributes.
                self.attributes_read.add((node, mark := internals.PARAMETER_MARK))
                if name == mark or mark not in attributes:
                    return vars(tensor).setdefault(name, deepcopy(attributes[name]))
        return super().missing_attribute(tensor, name)
