"""Runs a program once on fake tensors, and gives the graph of that run."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import compress
from operator import not_
from typing import Any, Protocol

import torch
from torch import fx

from symshape.bridge.internals.interception import intercept
from symshape.bridge.internals.modules import has_backward_hooks
from symshape.bridge.internals.undo import Undo, with_undo
from symshape.bridge.internals.wrappers import bare_size, is_ragged
from symshape.bridge.scalars import TORCH_SCALARS
from symshape.bridge.stack import on_roomy_stack
from symshape.errors import DataDependentError, UnsupportedError
from symshape.ledger.entries import Role
from symshape.ledger.location import PLUMBING
from symshape.ledger.ragged import RaggedDim
from symshape.shapes.sizes import Shape, simplified_shape
from symshape.tracer.calls.constants import fingerprint
from symshape.tracer.calls.results import From, Results, sources_of
from symshape.tracer.calls.trees import Tree, contents, has_parts, parts
from symshape.tracer.fakes.builtins import SUBSTITUTES
from symshape.tracer.fakes.fake import FakeTensor, attributes_of
from symshape.tracer.fakes.functions import FunctionMode, enter, name_of
from symshape.tracer.fakes.inference import Rejected
from symshape.tracer.fakes.mode import LastingState, require_ordinary
from symshape.tracer.fakes.numbers import retire
from symshape.tracer.fakes.subclasses import is_wrapper
from symshape.tracer.ir.meta import is_differentiable
from symshape.tracer.ir.reads import Read
from symshape.tracer.recording import interventions
from symshape.tracer.recording.changes import Changes, Outlook
from symshape.tracer.recording.custom_functions import CustomFunctions
from symshape.tracer.recording.inputs import Inputs, TracingPlan
from symshape.tracer.recording.recorder import ModuleCall, Recorder
from symshape.tracer.recording.repetition import ValueNumbers
from symshape.tracer.state.attributes import LOOK_UPS, listen
from symshape.tracer.state.effects import edits_in, restore
from symshape.tracer.state.generators import SEEDING
from symshape.tracer.state.inspections import Inspections
from symshape.tracer.state.memoized import clear_polluted_caches
from symshape.tracer.state.model import ModelState
from symshape.tracer.state.reliances import Reliance
from symshape.tracer.state.surroundings import Surroundings

_CALL_MACHINERY = ("torch.nn.modules.module", "torch.nn.modules.container", "torch.overrides")


@dataclass
class Capture:
    """One run of a program: its graph, its results, and what it read and wrote."""

    graph: fx.Graph
    attributes: dict[str, Any]  # the values of the graph's `get_attr` nodes
    results: Results
    output_shapes: Any
    state: ModelState
    read: set[Read]
    written_leaves: list[int]
    written_attributes: list[str]
    module_calls: list[ModuleCall]
    outlook: Outlook = field(default_factory=Outlook)
    attention: tuple[str, ...] | None = None  # the kernels that were allowed, if it uses any


class Director(Protocol):
    """What may run each call of a model or a module several times, and decide what it gives."""

    def start(self, recorder: Recorder, around: Surroundings, given: list[Any]) -> None:
        """`given` is what the model gets for each leaf of its arguments."""

    def call(self, run: Callable[[], Any], callee: Any, arguments: Any) -> Any:
        """`run` calls `callee` with the `arguments`. The first call is that of the model."""


def capture(model: Callable[..., Any], inputs: Inputs, director: Director | None = None) -> Capture:
    """The graph of one run of `model` on fakes of `inputs`.

    It raises `StaleCall` or `ChangedConstants` where only another `TracingPlan` can give one.
    """
    run = _Recording(model, inputs, director)
    try:
        captured = on_roomy_stack(run.capture)
    finally:
        recorder, run.recorder.ledger.trail = run.recorder, None
        del run
        may_be_kept = recorder.scalars.hashed or recorder.has_live_fakes()
        memoized = clear_polluted_caches() if may_be_kept else []
        retire(recorder.scalars.wrappers)
    if memoized:
        raise LastingState(
            f"{memoized[0]} keeps a random or computed tensor in its cache, which a graph cannot "
            "do. Run the model once before tracing"
        )
    return captured


class _Rehearsed(Exception):
    """Ends the transaction of a run that is only watched."""


class _Recording:
    """A run in progress, with the state around the model noted so that it can be put back."""

    def __init__(
        self, model: Callable[..., Any], inputs: Inputs, director: Director | None
    ) -> None:
        self._model, self._inputs, self._director = model, inputs, director
        self._around = Surroundings(SUBSTITUTES | LOOK_UPS)
        self._around.needs_to_see_all = not inputs.plan.finds_caches
        self.recorder = Recorder(inputs.env._ledger, self._around.names.name_of)
        self.recorder.no_backward = inputs.plan.no_backward
        self.recorder.is_compiling = inputs.plan.is_compiling
        self._functions = CustomFunctions(self.recorder)
        self._ragged: dict[str, RaggedDim] = {}
        self._outlook = Outlook()

    def capture(self) -> Capture:
        recorder, around, inputs = self.recorder, self._around, self._inputs
        builder = recorder.builder
        inspections = Inspections(around.tensors)
        try:
            recorder.on_call = inspections.note
            inputs.add_placeholders(recorder)
            results, outputs, shapes, relied_on = with_undo(self._run)
            empty = [held for held, _, _ in around.empty.values()]
            named = around.names_in_code()
            inspected = inspections.answered(
                builder.attribute_nodes, Read.REQUIRES_GRAD in recorder.read
            )
        finally:
            recorder.on_call = None
            seeded = around.generators.restore()
            around.forget()  # it holds the arguments, and no fake should outlive the run
        used = [value for value in builder.attributes.values() if type(value) is torch.Generator]
        if seeded or not all(map(around.generators.is_lasting, used)):
            raise UnsupportedError(SEEDING)
        self._functions.finish()
        self._guard_attributes()
        tensors = {n: t for n, t in builder.attributes.items() if isinstance(t, torch.Tensor)}
        written = [
            index
            for index, value in enumerate(inputs.values)
            if isinstance(value, torch.Tensor) and recorder.memory_of(value) in recorder.written
        ]
        if any(inputs.signature.leaves[i].inner for i in written):
            recorder.no_backward = "it writes to an argument that is a tensor subclass"
        results.no_backward = recorder.no_backward
        if results.no_backward:
            for position, (node, is_written) in enumerate(self._differentiable_inputs()):
                outputs.append(node)
                results.written += [position] if is_written else []
        builder.output(tuple(outputs))
        state = ModelState(tensors, relied_on, around.codes, empty, named, inspected)
        holds_code = len(tensors) < len(builder.attributes)
        state.is_only_read = not (holds_code or results.changes_state or results.has_objects)
        return Capture(
            builder.graph,
            builder.attributes,
            results,
            shapes,
            state,
            recorder.read,
            written,
            [name for name, t in tensors.items() if recorder.memory_of(t) in recorder.written],
            self.recorder.module_calls,
            self._outlook,
            recorder.attention_at_start if recorder.attends else None,
        )

    def _run(self, undo: Undo) -> tuple[Results, list[Any], Any, list[Reliance]]:
        recorder, around, inputs = self.recorder, self._around, self._inputs
        # It comes first, so that classes are watched until their instances are as they were.
        intercept(
            {**interventions.handlers(recorder, self._functions), "module": self._call_module}, undo
        )
        made: list[Any] = []

        def prepare(named: list[tuple[str, Any]], held: list[Any]) -> None:
            for (_, holder, key, _), value in zip(inputs.signature.held, held, strict=True):
                undo.append(partial(holder.put, key, holder.get(key)))
                holder.put(key, value)
            undo.append(partial(restore, around, inputs.plan == TracingPlan(finds_caches=True)))
            around.add(self._model, "")
            for name, argument in named:
                around.add(argument, name, guarded=not has_parts(type(argument)))

        result, tree, leaves = with_undo(partial(self._call, made, prepare))
        edits = edits_in(around)
        around.may_differ = bool(edits)
        if any(type(leaf) is str and "FakeTensor(" in leaf for leaf in leaves):
            raise UnsupportedError(
                "the program returns a text that shows a tensor, whose values a trace does not "
                "have. Return the tensor, and format it afterwards"
            )
        shapes, changes = self._shapes(tree, result), Changes(around, edits, inputs, made)
        results = None
        recorder.builder.flush_asserts()
        if changes.outlook.outdated and inputs.plan.finds_caches:
            changes.excuse(partial(self._repeats, *self._outcome(tree, leaves)))
        if edits:
            results, leaves = changes.results(result, recorder) or (None, leaves)
        results = results or Results(tree, sources_of(leaves, inputs.values, around.existed))
        given = zip(leaves, results.sources, strict=True)
        outputs = [self._output(leaf) for leaf, source in given if source.kind is From.GRAPH]
        self._outlook = changes.outlook
        return results, outputs, shapes, changes.reliances()

    def _call(
        self, made: list[Any], prepare: Callable[..., None], undo: Undo
    ) -> tuple[Any, Tree, list[Any]]:
        recorder, signature = self.recorder, self._inputs.signature
        given = self._inputs.fake_values(recorder)
        values, leaves = iter(given), list[Any]()
        enter(recorder, undo)
        named = [(name, tree.build(values, made)) for name, tree in signature.trees.items()]
        prepare(named, [entry.tree.build(values) for entry in signature.held])
        args = [argument for _, argument in named[: signature.positional_count]]
        try:
            listen(self._around, undo)
            run = partial(self._model, *args, **dict(named[signature.positional_count :]))
            if self._director:
                self._director.start(recorder, self._around, given)
            result = self._director.call(run, self._model, named) if self._director else run()
            listen(None, undo)
            tree = Tree.of(result, leaves)
        except (DataDependentError, UnsupportedError) as error:
            _name_library_function(error)
            raise
        except Rejected as error:
            raise error.shape_error.with_traceback(error.__traceback__) from None
        for first in recorder.scalars.refusals:
            caught = "(The program caught this error, which a real run never sees.)"
            raise type(first)(f"{first}. {caught}")
        return result, tree, leaves

    def _outcome(self, tree: Tree, leaves: list[Any]) -> tuple[Any, list[Any]]:
        """The constant part of a result, and the graph's values for the rest."""
        traced = [issubclass(type(leaf), (torch.Tensor, *TORCH_SCALARS)) for leaf in leaves]
        constants = map(fingerprint, compress(leaves, map(not_, traced)))
        return (tree, *constants), list(map(self._output, compress(leaves, traced)))

    def _repeats(self, constants: Any, outputs: list[Any]) -> bool:
        """Whether another run gives this result. It leaves no mark on the graph."""
        recorder, builder, numbers = self.recorder, self.recorder.builder, ValueNumbers()
        ledger = recorder.ledger
        first, alike = numbers.of_run(list(builder.graph.nodes), outputs), False
        mark, calls, entries = builder.last, len(self.recorder.module_calls), len(ledger.entries)
        saved = (set(recorder.written), recorder.no_backward, self._functions.kept[:])
        with suppress(_Rehearsed), recorder.scalars.attempt():
            with suppress(Exception):
                found = with_undo(partial(self._call, [], lambda named, held: None))
                others, outputs = self._outcome(*found[1:])
                second = numbers.of_run(builder.after(mark)[::-1], outputs)
                guarded = any(entry.role is Role.GUARD for entry in ledger.entries[entries:])
                alike = (others, second) == (constants, first) and not guarded
            raise _Rehearsed
        builder.rewind(mark)
        recorder.written, recorder.no_backward, self._functions.kept = saved
        del self.recorder.module_calls[calls:]
        return alike

    def _differentiable_inputs(self) -> Iterator[tuple[fx.Node, bool]]:
        """The node of each, and whether autograd would record a write to it."""
        recorder, inputs = self.recorder, self._inputs
        builder, leaves = recorder.builder, inputs.signature.leaves
        found = [(node, inputs.values[i], leaves[i].inner) for i, node in inputs.nodes.items()]
        found += [(builder.attribute_nodes[id(v)], v, False) for v in builder.attributes.values()]
        for node, value, is_inner in found:
            if isinstance(value, torch.Tensor) and is_differentiable(value.dtype):
                yield node, not is_inner and recorder.memory_of(value) in recorder.written_with_grad

    def _call_module(self, module: torch.nn.Module, with_hooks: Any, args: Any, kwargs: Any) -> Any:
        ledger, result = self.recorder.ledger, None
        outer, ledger.module_path = ledger.module_path, self._around.path_of(module)
        try:
            if with_hooks and has_backward_hooks(module):
                raise UnsupportedError(
                    f"cannot trace the backward hook on a {type(module).__name__}: a graph has no "
                    "module boundaries. Remove the hook before tracing"
                )
            if self._director:
                run = partial(with_hooks or module.forward, *args, **kwargs)
                result = self._director.call(run, module, (args, kwargs))
            else:
                result = (with_hooks or module.forward)(*args, **kwargs)
        finally:
            found: Any = result.values() if isinstance(result, dict) else result
            found = found if isinstance(result, (dict, tuple, list)) else [result]
            shapes = tuple([part._meta.shape for part in found if type(part) is FakeTensor])
            self.recorder.module_calls.append(
                ModuleCall(ledger.module_path, type(module).__name__, shapes)
            )
            ledger.module_path = outer
        return result

    def _output(self, leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor) and type(leaf) is not FakeTensor:
            require_ordinary(leaf)
        return self.recorder.value(leaf)

    def _shapes(self, tree: Tree, result: Any) -> Any:
        """`result` with a tuple of sizes for each tensor, and None for every other leaf."""
        leaves: list[Any] = []

        def outline(tree: Tree, value: Any) -> Tree:
            if isinstance(value, torch.Tensor) or tree.cls in (None, torch.Size, slice):
                leaves.append(self._shape(value) if isinstance(value, torch.Tensor) else None)
                return Tree()
            found = parts(value)
            children = tuple((key, outline(child, found[key])) for key, child in tree.children)
            is_view = tree.cls is not None and tree.cls.__name__ == "dict_items"
            return Tree(list if is_view else tree.cls, children, tree.extra)

        return outline(tree, result).build(iter(leaves))

    def _shape(self, tensor: torch.Tensor) -> Shape:
        if not is_wrapper(tensor):
            return simplified_shape(self.recorder.meta_of(tensor).shape)
        from_torch = self.recorder.scalars.from_torch
        return simplified_shape(
            self._ragged_dim(size) if is_ragged(size) else from_torch(size)
            for size in bare_size(tensor)
        )

    def _ragged_dim(self, size: torch.SymInt) -> RaggedDim:
        if str(size) not in self._ragged:
            given = {str(other): name for name, other in self._inputs.ragged.items()}
            name = given.get(str(size)) or self._inputs.new_name("j")
            self._ragged[str(size)] = self._inputs.env.ragged(name)
        return self._ragged[str(size)]

    def _guard_attributes(self) -> None:
        inputs = self._inputs
        for index, node in inputs.nodes.items():
            for name in sorted(n for at, n in self.recorder.attributes_read if at is node):
                attributes = attributes_of(inputs.values[index])
                leaf = inputs.signature.leaves[index]
                if any(isinstance(item, torch.Tensor) for item in contents(attributes.get(name))):
                    raise UnsupportedError(
                        f"the program reads a tensor from the attribute {name} of {leaf.label}. "
                        "Pass it as an argument"
                    )
                leaf.attributes[name] = (
                    fingerprint(attributes[name]) if name in attributes else None
                )


def _name_library_function(error: Exception) -> None:
    """If torch's own code hit the problem, say which of its functions the program had called."""
    called = None
    for frame, _ in traceback.walk_tb(error.__traceback__):
        module = str(frame.f_globals.get("__name__"))
        if frame.f_code is FunctionMode.__torch_function__.__code__:
            called = called or name_of(frame.f_locals["func"])
        elif not PLUMBING.run(frame):
            called = None
        elif module.startswith("torch._functorch."):
            called = called or "a torch.func transform"
        elif module.startswith("torch.") and "._" not in module and module not in _CALL_MACHINERY:
            owner = frame.f_locals.get("self")
            name = frame.f_code.co_name
            called = called or f"{module}.{name if owner is None else type(owner).__name__}"
    if called and called not in str(error) and not called.startswith("torch.Tensor.__"):
        error.args = (f"in {called}: {error}",)
