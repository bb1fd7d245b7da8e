"""Puts an `ExportedProgram` together from its parts, and reads the structures that it takes."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._export.verifier import TrainingIRVerifier
from torch._higher_order_ops.cond import cond_op
from torch.export import ExportedProgram, ModuleCallEntry, ModuleCallSignature
from torch.export import graph_signature as specs
from torch.utils import _pytree as pytree

from symshape.bridge.internals.graphs.modules import graph_module

aten = torch.ops.aten

COND = cond_op
ASSERT = aten._assert_scalar.default
ASSERT_METADATA = aten._assert_tensor_metadata.default
ADAPTIVE_AVERAGE = aten._adaptive_avg_pool2d.default
UNSAFE_VIEW = aten._unsafe_view.default

Structure = pytree.TreeSpec
_NUMBERS = {
    torch.SymInt: specs.SymIntArgument,
    torch.SymBool: specs.SymBoolArgument,
    torch.SymFloat: specs.SymFloatArgument,
}


class Weight(NamedTuple):
    """A tensor that a program holds. A buffer that is not `persistent` is in no `state_dict`."""

    name: str
    tensor: torch.Tensor
    kind: str  # PARAMETER, BUFFER or CONSTANT_TENSOR
    persistent: bool = True

    @property
    def prefix(self) -> str:
        """torch requires it of the placeholder's name."""
        return f"{self.kind[0].lower()}_"


def is_persistent(module: torch.nn.Module, buffer: str) -> bool:
    return buffer not in module._non_persistent_buffers_set


def _can_be_saved(value: Any) -> bool:
    known = pytree.SUPPORTED_SERIALIZED_TYPES.get(type(value))
    return known is not None and known.serialized_type_name != pytree.NO_SERIALIZED_TYPE_NAME_FOUND


def flatten(value: Any) -> tuple[list[Any], Structure]:
    """The leaves and the structure. It opens only the classes that a saved program can name."""
    return pytree.tree_flatten(value, lambda part: not _can_be_saved(part))


def leaf_names(value: Any) -> list[str]:
    """For each leaf, the keys that lead to it, joined by underscores."""
    found, _ = pytree.tree_flatten_with_path(value, lambda part: not _can_be_saved(part))
    return ["_".join(re.findall(r"\w+", pytree.keystr(path))) for path, _ in found]


def leaf_sources(arguments: dict[str, Any]) -> list[str]:
    """For each leaf, how the code of a program's guards refers to it."""
    found, _ = pytree.tree_flatten_with_path(arguments, lambda part: not _can_be_saved(part))
    return [f"L{pytree.keystr(path)}" for path, _ in found]


def classes_in(structure: Structure) -> set[type]:
    inner = [] if structure.is_leaf() else map(classes_in, structure.children())
    return {structure.type}.union(*inner) - {None}


def _argument(value: Any) -> Any:
    if not isinstance(value, fx.Node):
        return specs.ConstantArgument("", value)
    known = value.meta["val"]
    if isinstance(known, torch.Tensor):
        return specs.TensorArgument(value.name)
    kind = _NUMBERS.get(type(known))
    return kind(value.name) if kind else specs.ConstantArgument(value.name, known)


class AdaptedProgram(ExportedProgram):
    """A program whose `module` also takes and gives objects that torch has no structure for.

    Its decomposition keeps that, and the checks that are no part of the graph.
    """

    adapt: Callable[[fx.GraphModule], None] | None = None

    def module(self, *args: Any, **options: Any) -> fx.GraphModule:
        module = super().module(*args, **options)
        if self.adapt:
            self.adapt(module)
        return module

    def run_decompositions(self, *args: Any, **options: Any) -> ExportedProgram:
        checks, self._guards_code = self._guards_code, []  # its fake tensors would not pass them
        try:
            program: Any = super().run_decompositions(*args, **options)
        finally:
            self._guards_code = checks
        program.__class__, program.adapt = AdaptedProgram, self.adapt
        program._guards_code = [*program._guards_code, *self._guards_code]
        return program  # type: ignore[no-any-return]


def exported_program(
    graph: fx.Graph,
    branches: dict[str, fx.GraphModule],
    weights: Sequence[Weight],
    ranges: Mapping[Any, Any],
    call: tuple[list[str], Structure, Structure],
    examples: tuple[tuple[Any, ...], dict[str, Any]],
    checks: list[str],
    adapt: Callable[[fx.GraphModule], None] | None,
) -> ExportedProgram:
    """The graph takes the `weights` first. `call` has the arguments' names, then the structures."""
    placeholders = graph.find_nodes(op="placeholder")
    inputs = [
        specs.InputSpec(
            specs.InputKind[weight.kind],
            specs.TensorArgument(node.name),
            weight.name,
            weight.persistent if weight.kind == "BUFFER" else None,
        )
        for weight, node in zip(weights, placeholders, strict=False)
    ]
    inputs += [
        specs.InputSpec(specs.InputKind.USER_INPUT, _argument(node), None)
        for node in placeholders[len(weights) :]
    ]
    outputs = [
        specs.OutputSpec(specs.OutputKind.USER_OUTPUT, _argument(value), None)
        for value in graph.output_node().args[0]  # type: ignore[union-attr]
    ]
    names, takes, gives = call
    # The constructor would write and compile the graph's code as fx does, which takes most of its
    # time. So it gets a graph that does nothing.
    empty = fx.Graph()
    empty.output(())
    program = (AdaptedProgram if adapt or checks else ExportedProgram)(
        root={},
        graph=empty,
        graph_signature=specs.ExportGraphSignature([], []),
        state_dict={w.name: w.tensor for w in weights if w.persistent},
        range_constraints=dict(ranges),
        module_call_graph=[ModuleCallEntry("", ModuleCallSignature([], [], takes, gives, names))],
        example_inputs=examples,
        constants={w.name: w.tensor for w in weights if not w.persistent},
        verifiers=[TrainingIRVerifier],
    )
    program._graph_module, program._guards_code = graph_module(branches, graph), checks
    program._graph_signature = specs.ExportGraphSignature(inputs, outputs)
    if isinstance(program, AdaptedProgram):
        program.adapt = adapt
    program.validate()
    return program
