"""Builds the pure graph: each write becomes a new value, and each view is taken again from that."""

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import fx

from symshape.bridge.internals.tracing import OpOverload, schema_of
from symshape.ledger.ledger import Ledger
from symshape.ledger.values import Symbolic, SymInt
from symshape.tracer import runtime
from symshape.tracer.functional.aliasing import Aliasing, Handle, Impure, Operation
from symshape.tracer.functional.describing import describe_new_nodes
from symshape.tracer.functional.memory import (
    NEED_A_LAYOUT,
    Memory,
    StridedMemory,
    can_be_addressed,
    is_detached,
    require_distinct_elements,
    strided_views,
)
from symshape.tracer.functional.program import Among, Input, Place, Program, Slot, Take, Write
from symshape.tracer.functional.replay import plan_replay
from symshape.tracer.ir.effects import plain_form, written_names
from symshape.tracer.ir.graph import NUMBER_FUNCTIONS, GraphBuilder
from symshape.tracer.ir.info import NodeInfo, describe, info_of
from symshape.tracer.ir.meta import Sharing
from symshape.tracer.ir.reads import Read
from symshape.tracer.recording.capture import Capture

aten = torch.ops.aten

_LAYOUT_READS = (aten.sym_stride.int, aten.sym_storage_offset.default, runtime.is_contiguous)
_FILLS = (aten.zero_.default, aten.fill_.Scalar, aten.fill_.Tensor, aten.copy_.default)
_WITHOUT_EFFECT = NUMBER_FUNCTIONS | {operator.getitem, runtime.get_rng_state}
_NO_WRITES: dict[str, Any] = {"writes": (), "tracked": False, "resizes": False}


def functionalize(captured: Capture, ledger: Ledger, history: bool) -> tuple[Program, set[Read]]:
    """The program, and what it relies on besides the guards that this adds to `ledger`.

    `history` says whether autograd records the example call. Raises `Impure` if there is no pure
    graph. Where a write and the values that it reads overlap, the graph reads first.
    """
    rewriter = _Rewriter(captured, ledger, history)
    return rewriter.program(), rewriter.read


class _Rewriter:
    """One pure graph in the making."""

    def __init__(self, captured: Capture, ledger: Ledger, history: bool) -> None:
        self._captured, self._ledger, self._history = captured, ledger, history
        self._aliasing = Aliasing(captured.graph, list(captured.state.tensors))
        self._builder = GraphBuilder(ledger)
        self.read = {Read.LAYOUT} if self._aliasing.needs_layouts else set[Read]()
        self._inputs: dict[Input, fx.Node] = {}
        self._nodes: dict[fx.Node, Any] = {}  # what stands for a node that gave no tensor
        self._memories: dict[Handle, Memory] = {}  # by root
        self._new: set[fx.Node] = set()  # the calls that stand for no traced node
        self._results: dict[Any, int] = {}
        self._new_layouts = False  # whether a value so far may be laid out unlike eager's
        self._has_written = False  # from then on, a value may at least start at another offset

    def program(self) -> Program:
        aliasing = self._aliasing
        for operation in aliasing.operations:
            self._rewrite(operation)
        for handle in aliasing.restrides:
            require_distinct_elements(handle.root.meta)
            self.read.add(Read.LAYOUT)
        views, places = plan_replay(aliasing, self._place, self._plain, self._new_layouts)
        outputs = [places[v] if type(v) is Handle else self._place(v) for v in aliasing.outputs]
        written = [m for m in self._memories.values() if m.is_written and m.root.given is not None]
        results = [self._result(memory.result()) for memory in written]
        graph = self._builder.graph
        self._builder.output(tuple(value for value, _ in self._results))
        _drop_dead_code(graph)
        inputs = [source for source, node in self._inputs.items() if node.users]
        positions = {source: position for position, source in enumerate(inputs)}
        writes = []
        for memory, result in zip(written, results, strict=True):
            take = Take.STORAGE if isinstance(memory, StridedMemory) else Take.VALUE
            if (source := Input(memory.root.given or 0, take)) not in positions:
                positions[source] = len(inputs)
                inputs.append(source)
            writes.append(Write(positions[source], result, memory.is_hidden))
        _arrange_placeholders(graph, [self._inputs[source] for source in inputs])
        for source in inputs:
            if source.take is Take.STORAGE:
                self._describe_storage(source)
        describe_new_nodes([node for node in graph.nodes if node in self._new], self._ledger)
        return Program(graph, self._builder.attributes, inputs, writes, views, outputs)

    # Values.

    def _emit(self, function: Any, /, *args: Any, **kwargs: Any) -> fx.Node:
        args, kwargs = self._value(args), {k: self._value(v) for k, v in kwargs.items()}
        if self._new_layouts and function in NEED_A_LAYOUT:
            function = aten.reshape.default
        elif self._new_layouts and function is runtime.when and args[1] in NEED_A_LAYOUT:
            args[1] = aten.reshape.default
        if isinstance(function, OpOverload):
            node = self._builder.operator(function, tuple(args), kwargs)
        else:
            node = self._builder.call(function, *args, **kwargs)
        if isinstance(function, OpOverload) or function is runtime.keep_history:
            self._new.add(node)
        return node

    def _value(self, value: Any) -> Any:
        if type(value) is Handle:
            return self._memories[value.root].read(value)
        if type(value) is fx.Node:
            return self._nodes.get(value, value)
        if isinstance(value, (list, tuple)):
            return [self._value(item) for item in value]
        # Not simplified: the graph has not yet checked every fact that is known by now.
        return self._builder.exactly(value._node) if isinstance(value, Symbolic) else value

    def _input(self, source: Input, name: str) -> fx.Node:
        if source not in self._inputs:
            suffix = "" if source.take is Take.VALUE else f"_{source.take.value}"
            self._inputs[source] = self._builder.placeholder(name + suffix)
        return self._inputs[source]

    def _describe_storage(self, source: Input) -> None:
        """No guard says how much memory lies around an argument, so that gets a symbol."""
        root = next(root for root in self._memories if root.given == source.given)
        ledger = self._ledger
        size = SymInt(ledger, ledger.declare(ledger.unused_name("storage"), None, 0, None))
        describe(self._inputs[source], tensor=root.meta.new([size]))

    def _stands_for(self, value: fx.Node, node: fx.Node, source: fx.Node | None = None) -> None:
        """Give `value` the record of the traced `node`, as far as that holds in the pure graph."""
        self._new.discard(value.all_input_nodes[0] if value.target is operator.getitem else value)
        info = info_of(node)
        tensor, sharing = info.tensor, info.sharing
        if tensor and (self._has_written or self._new_layouts) and value.op != "placeholder":
            tensor = tensor.doubted()
        if sharing is Sharing.SELF or value.target is not node.target:  # it is another operator
            sharing = Sharing.VIEW_OR_COPY if source else None
        elif sharing and not source:
            sharing = Sharing.UNKNOWN
        alias = source.name if source else None
        describe(value, info, tensor=tensor, sharing=sharing, alias=alias, **_NO_WRITES)
        if info.number is not None:
            self._builder.bind(info.number._node, value)

    def _add_memory(self, root: Handle, first: Any, name: str = "") -> None:
        views = strided_views(root) if root.children else []
        if not views or not self._by_address(root, views):
            self._memories[root] = Memory(root, self._emit, self._stands_for, first)
            return
        if root.given is not None:
            first = partial(self._input, Input(root.given, Take.STORAGE), name)
            self.read.update((Read.OFFSET, Read.STORAGE))
        self.read.update((Read.LAYOUT, Read.REQUIRES_GRAD, Read.GRAD_MODE))
        self._memories[root] = StridedMemory(root, self._emit, self._stands_for, first)
        self._new_layouts = True

    def _by_address(self, root: Handle, views: Sequence[Handle]) -> bool:
        written = any(handle.writes for handle in root.family(sure=True))
        if not can_be_addressed(root):
            outside = any(handle.given is not None for handle in root.lineage())
            if written or outside or self._new_layouts:
                raise Impure("it calls as_strided on a tensor whose layout is not certain")
            return False
        if self._history:
            # Eager gives no gradient to an element that an earlier view had left out.
            self.read.update((Read.REQUIRES_GRAD, Read.GRAD_MODE))
            if written or any(view.parent is not root for view in views):
                raise Impure("autograd records as_strided on a view, or on written memory")
            require_distinct_elements(root.meta)
        return True

    # Operations.

    def _rewrite(self, operation: Operation) -> None:
        node, given = operation.node, self._aliasing.given
        handle = self._aliasing.made.get(node)
        if handle is not None and handle.shares:
            return  # it was settled to be a view
        value: Any
        self._builder.place = NodeInfo(info_of(node).module, info_of(node).location)
        if node in given:
            value = self._input(Input(given[node]), str(node.target))
        elif node.op == "get_attr":
            value = self._builder.attribute(
                self._captured.attributes[str(node.target)], str(node.target)
            )
        elif operation.written:
            value = self._rewrite_write(operation)
        elif node.target is aten.sym_size.int and operation.args[0].given is not None:
            whole = self._inputs[Input(operation.args[0].given)]
            value = self._builder.operator(node.target, (whole, node.args[1]), {})
        elif node.target in _LAYOUT_READS:
            value = self._read_layout(operation)
        elif node.target is operator.getitem and type(self._nodes.get(node.args[0])) is _Parts:  # type: ignore[arg-type]
            value = self._nodes[node.args[0]].part(node.args[1])  # type: ignore[index]
        else:
            value = self._emit(node.target, *operation.args, **operation.kwargs)
        self._nodes[node] = value
        if type(value) is _Parts and handle is not None:
            value = value.part(0) if operation.resized is None else value.copy(0)
        if type(value) is fx.Node and not (operation.written and handle is None):
            self._stands_for(value, node, self._value(handle and handle.parent))
        if handle is not None:
            self._add_memory(handle, lambda: value, str(node.target))

    def _read_layout(self, operation: Operation) -> fx.Node:
        node, (handle, *dim) = operation.node, operation.args
        if handle.given is not None and node.target is not runtime.is_contiguous:
            source = Input(handle.given, Take.STRIDE if dim else Take.OFFSET, *dim)
            return self._input(source, str(self._inputs[Input(handle.given)].target))
        if self._new_layouts or node.target is aten.sym_storage_offset.default:
            raise Impure("it reads a layout that the pure graph may not have")
        return self._emit(node.target, *operation.args, **operation.kwargs)

    def _rewrite_write(self, operation: Operation) -> Any:
        node, args, kwargs, written, resized = operation
        op, target = node.target, written[0]
        assert isinstance(op, OpOverload)
        self._check_write(operation)
        plain, self._has_written = plain_form(op), True
        result: Any = None
        if op in _FILLS:
            values = [self._filled(target, args[1] if len(args) > 1 else 0)]
        elif plain is not None and args[0] is target:
            values, dtype = [self._emit(plain, *args, **kwargs)], target.meta.dtype
            dtypes = {handle.meta.dtype for handle in _handles(operation)}
            if dtypes != {dtype} or not dtype.is_floating_point:  # the plain form may promote
                values = [self._emit(aten.to.dtype, values[0], dtype)]
        else:
            names = schema_of(op).names
            keys = [
                name if name in kwargs else names.index(name)
                for name in written_names(op, node.args, node.kwargs)
                if name in kwargs or names.index(name) < len(args)
            ]
            call = self._emit(runtime.on_copies, op, keys, *args, **kwargs)
            describe(call, reads_data=info_of(node).reads_data)
            result = _Parts(self._builder, call, len(written))
            values = [
                describe(result.copy(index), tensor=(resized or handle).meta.new(certain=False))
                for index, handle in enumerate(written)
            ]
        for handle, value in zip(written, values, strict=True) if resized is None else ():
            whole = all(h.step and h.step.op is aten.detach.default for h in handle.views())
            keeps = whole and (result is not None or op in _FILLS or torch.Tag.pointwise in op.tags)
            self._memories[handle.root].write(handle, value, keeps, self._history)
            has_views = any(child.shares for child in handle.root.children)
            if handle.root.given is not None or has_views or not keeps:
                self.read.add(Read.LAYOUT)
            self._new_layouts |= not (keeps and handle.root.meta.dense)
        return result

    def _check_write(self, operation: Operation) -> None:
        node, written = operation.node, operation.written
        for handle in written:
            if is_detached(handle.views()):
                self.read.update((Read.REQUIRES_GRAD, Read.GRAD_MODE))
                if info_of(node).tracked:
                    raise Impure("a detached tensor gets a history of its own by a write")
            if any(view.split for view in handle.views()):
                self.read.update((Read.REQUIRES_GRAD, Read.GRAD_MODE))
                if info_of(node).tracked:
                    raise Impure("autograd may forbid its write to one of several views")
            if handle.root.parent is None:
                require_distinct_elements(handle.root.meta)
        if len(written) > 1 or node.target.namespace != "aten":  # type: ignore[union-attr]
            roots = [handle.root for handle in _handles(operation)]
            if any(roots.count(handle.root) > 1 for handle in written):
                raise Impure(f"{node.target} writes to memory that two of its arguments share")

    def _filled(self, target: Handle, source: Any) -> fx.Node:
        """A scatter over all of the target keeps its layout, and gives it a gradient of zero."""
        emit, meta = self._emit, target.meta
        if type(source) is not Handle:
            return emit(aten.fill.Scalar, target, source)
        value = emit(aten.to.device, source, meta.device, meta.dtype)
        value = emit(aten.expand.default, value, list(meta.shape))
        if meta.rank:
            return emit(aten.slice_scatter.default, target, value)
        vector = emit(
            aten.select_scatter.default, emit(aten.unsqueeze.default, target, 0), value, 0, 0
        )
        return emit(aten.reshape.default, vector, [])

    # Results.

    def _result(self, value: Any) -> int:
        return self._results.setdefault((value, type(value)), len(self._results))

    def _place(self, value: Any) -> Place:
        """Where a call finds a number, or the first tensor of some memory."""
        if type(value) is not Handle:
            return Place(Among.RESULTS, self._result(self._value(value)))
        if value.given is not None:
            return Place(Among.GIVEN, value.given)
        return Place(Among.RESULTS, self._result(self._memories[value].result()))

    def _plain(self, argument: Any) -> Any:
        if isinstance(argument, (list, tuple)):
            return [self._plain(item) for item in argument]
        value = self._value(argument)
        return Slot(self._result(value)) if type(value) is fx.Node else value


class _Parts:
    """The result of `on_copies`: first the copies, and then what the operator itself returned."""

    def __init__(self, builder: GraphBuilder, call: fx.Node, copies: int) -> None:
        self.copy = partial(builder.call, operator.getitem, call)
        self._copies = copies

    def part(self, index: int) -> fx.Node:
        return self.copy(self._copies + index)


def _handles(operation: Operation) -> list[Handle]:
    operands: list[Any] = []
    fx.node.map_aggregate((operation.args, operation.kwargs), operands.append)
    return [operand for operand in operands if type(operand) is Handle]


def _drop_dead_code(graph: fx.Graph) -> None:
    for node in reversed(graph.nodes):
        target = node.target
        if isinstance(target, OpOverload):
            schema = schema_of(target)
            has_effect = schema.random or not schema.returned or target.namespace != "aten"
        else:
            has_effect = target not in _WITHOUT_EFFECT
        if node.op == "call_function" and not (node.users or has_effect):
            graph.erase_node(node)


def _arrange_placeholders(graph: fx.Graph, kept: Sequence[fx.Node]) -> None:
    for node in set(graph.find_nodes(op="placeholder")).difference(kept):
        graph.erase_node(node)
    for node in reversed(kept):
        if (first := next(iter(graph.nodes))) is not node:
            first.prepend(node)
