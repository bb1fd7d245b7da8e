"""Runs a program once on fake tensors, and gives the graph of that run."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import fx

from symshape.bridge.internals.interception import intercepting
from symshape.bridge.internals.wrappers import bare_size, is_ragged
from symshape.bridge.stack import on_roomy_stack
from symshape.errors import DataDependentError, UnsupportedError
from symshape.ledger.location import PLUMBING
from symshape.ledger.ragged import RaggedDim
from symshape.shapes.sizes import Shape, simplified_shape
from symshape.tracer.calls.constants import fingerprint
from symshape.tracer.calls.results import From, Results, sources_of
from symshape.tracer.calls.trees import Tree, contents, parts
from symshape.tracer.fakes.fake import FakeTensor, attributes_of
from symshape.tracer.fakes.functions import FunctionMode, name_of, running
from symshape.tracer.fakes.mode import require_ordinary
from symshape.tracer.fakes.numbers import retire
from symshape.tracer.fakes.subclasses import is_wrapper
from symshape.tracer.ir.meta import is_differentiable
from symshape.tracer.ir.reads import Read
from symshape.tracer.recording import interventions
from symshape.tracer.recording.custom_functions import CustomFunctions
from symshape.tracer.recording.inputs import Inputs
from symshape.tracer.recording.recorder import Recorder
from symshape.tracer.state.backups import Backup, clear_polluted_caches, fakes_in
from symshape.tracer.state.generators import SEEDING
from symshape.tracer.state.isolation import Surroundings, stateful
from symshape.tracer.state.model import ModelState

_CALL_MACHINERY = ("torch.nn.modules.module", "torch.nn.modules.container", "torch.overrides")


class ModuleCall(NamedTuple):
    """One call of a module: its path, the name of its class, and the shapes that it returned."""

    path: str
    kind: str
    shapes: tuple[Shape, ...]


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


def capture(model: Callable[..., Any], inputs: Inputs, no_backward: str | None = None) -> Capture:
    """The graph of one run of `model` on fakes of `inputs`.

    It raises `StaleCall` if a custom autograd function cannot stay in the graph. A second try that
    gives that reason as `no_backward` keeps none.
    """
    run = _Recording(model, inputs)
    run.recorder.no_backward = no_backward
    try:
        return on_roomy_stack(run.capture)
    finally:
        recorder = run.recorder
        del run
        if recorder.scalars.hashed or recorder.has_live_fakes():
            clear_polluted_caches()
        retire(recorder.scalars.wrappers)


class _Rehearsed(Exception):
    """Ends the transaction of a run that is only watched."""


class _Recording:
    """A run in progress, with the state around the model noted so that it can be put back."""

    def __init__(self, model: Callable[..., Any], inputs: Inputs) -> None:
        self._model, self._inputs = model, inputs
        self._around = Surroundings(model)
        self.recorder = Recorder(inputs.env._ledger, self._around.name_of)
        self._functions = CustomFunctions(self.recorder)
        self._paths: list[str] = []
        self._calls: list[ModuleCall] = []
        self._ragged: dict[str, RaggedDim] = {}

    def capture(self) -> Capture:
        recorder, around, inputs = self.recorder, self._around, self._inputs
        builder = recorder.builder
        try:
            for value in inputs.values:
                if type(value) is torch.Generator:
                    around.generators.watch(value)
            inputs.add_placeholders(recorder)
            with around.protected(self._enter, self._leave):
                result, tree, leaves = self._call(self._functions)
                sources = sources_of(leaves, inputs.values, around.existed)
                builder.flush_asserts()
                given = zip(leaves, sources, strict=True)
                outputs = [self._output(leaf) for leaf, s in given if s.kind is From.GRAPH]
                shapes = self._shapes(tree, result)
                self._require_stateless()
        finally:
            seeded = around.generators.restore()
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
        results = Results(tree, sources, recorder.no_backward)
        if results.no_backward:
            for position, (node, is_written) in enumerate(self._differentiable_inputs()):
                outputs.append(node)
                results.written += [position] if is_written else []
        builder.output(tuple(outputs))
        return Capture(
            builder.graph,
            builder.attributes,
            results,
            shapes,
            ModelState(tensors, around),
            recorder.read,
            written,
            [name for name, t in tensors.items() if recorder.memory_of(t) in recorder.written],
            self._calls,
        )

    def _call(self, functions: CustomFunctions) -> tuple[Any, Tree, list[Any]]:
        recorder, signature = self.recorder, self._inputs.signature
        values, leaves = iter(self._inputs.fake_values(recorder)), list[Any]()
        containers = {name: Backup(into_modules=False) for name in signature.trees}
        try:
            with intercepting(interventions.handlers(recorder, functions)), running(recorder):
                named = [(name, tree.build(values)) for name, tree in signature.trees.items()]
                for name, argument in named:
                    containers[name].add(argument)
                args = [argument for _, argument in named[: signature.positional_count]]
                result = self._model(*args, **dict(named[signature.positional_count :]))
                tree = Tree.of(result, leaves)
        except (DataDependentError, UnsupportedError) as error:
            _name_library_function(error)
            raise
        finally:
            changed = [name for name, before in containers.items() if before.restore()]
        if recorder.scalars.refusals:
            first = recorder.scalars.refusals[0]
            caught = "(The program caught this error, which a real run never sees.)"
            raise type(first)(f"{first}. {caught}")
        if changed:
            raise UnsupportedError(
                f"the program changes a list, dict or object in its argument {changed[0]}, which "
                "a graph cannot do. Have it work on a copy, and return that"
            )
        if any(type(leaf) is str and "FakeTensor(" in leaf for leaf in leaves):
            raise UnsupportedError(
                "the program returns a text that shows a tensor, whose values a trace does not "
                "have. Return the tensor, and format it afterwards"
            )
        return result, tree, leaves

    def _differentiable_inputs(self) -> Iterator[tuple[fx.Node, bool]]:
        """The node of each, and whether autograd would record a write to it."""
        recorder, inputs = self.recorder, self._inputs
        builder, leaves = recorder.builder, inputs.signature.leaves
        found = [(node, inputs.values[i], leaves[i].inner) for i, node in inputs.nodes.items()]
        found += [(builder.attribute_nodes[id(v)], v, False) for v in builder.attributes.values()]
        for node, value, is_inner in found:
            if isinstance(value, torch.Tensor) and is_differentiable(value.dtype):
                yield node, not is_inner and recorder.memory_of(value) in recorder.written_with_grad

    def _enter(self, path: str) -> None:
        self._paths.append(self.recorder.ledger.module_path)
        self.recorder.ledger.module_path = path

    def _leave(self, module: torch.nn.Module, result: Any) -> None:
        ledger = self.recorder.ledger
        found = result.values() if isinstance(result, dict) else result
        found = found if isinstance(result, (dict, tuple, list)) else [result]
        shapes = tuple([part._meta.shape for part in found if type(part) is FakeTensor])
        self._calls.append(ModuleCall(ledger.module_path, type(module).__name__, shapes))
        ledger.module_path = self._paths.pop() if self._paths else ""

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

    def _require_stateless(self) -> None:
        """A model that stores a traced tensor runs again, to see whether it reads that back."""
        recorder, around = self.recorder, self._around
        builder, changes = recorder.builder, around.changes()
        around.require_nothing_replaced(changes, builder.attribute_nodes)
        kept = [(key, t) for c in changes for key, value in c.gained for t in fakes_in(value)]
        if not kept:
            return
        mark, calls = builder.last, len(self._calls)
        for _, tensor in kept:  # a node of its own tells its uses from those of the same argument
            tensor._source = builder.call(tuple)
        saved = (recorder.written, set(recorder.read), recorder.no_backward)
        recorder.written = set()
        with suppress(_Rehearsed), recorder.scalars.attempt():
            with suppress(Exception):
                leaves = self._call(CustomFunctions(recorder))[2]
                returned = [t._source for t in leaves if type(t) is FakeTensor]
                builder.call(tuple, returned)
            raise _Rehearsed
        still = {id(t) for c in around.changes() for _, value in c.gained for t in fakes_in(value)}
        for key, tensor in kept:
            lasting = id(tensor) in still and tensor._memory not in recorder.written
            if tensor._source.users and (tensor._memory.varies or not lasting):
                raise stateful(key)
        builder.rewind(mark)
        recorder.written, recorder.read, recorder.no_backward = saved
        del self._calls[calls:]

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
