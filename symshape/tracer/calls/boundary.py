"""Lets a graph of dense tensors be called with the program's own arguments."""

from collections.abc import Sequence
from typing import Any

from torch import fx

from symshape.bridge.internals.graphs.modules import graph_module
from symshape.tracer.calls.results import Results
from symshape.tracer.calls.signature import Signature


class Boundary(fx.graph.CodeGen):
    """Writes the first and last line of `forward`: the nodes in between see no container."""

    def __init__(self, signature: Signature, results: Results) -> None:
        super().__init__()
        self._signature, self._results = signature, results
        self._inputs = signature.graph_inputs()
        takes_all = signature.is_flat and len(self._inputs) == len(signature.trees)
        self._is_plain = takes_all and not results.changes_state

    def __deepcopy__(self, memo: object) -> "Boundary":
        return self

    def module(self, graph: fx.Graph, attributes: dict[str, Any]) -> fx.GraphModule:
        graph.set_codegen(self)
        return graph_module(attributes, graph)

    def unpack(self, arguments: Sequence[Any]) -> tuple[Sequence[Any], list[Any]]:
        leaves = self._signature.values(arguments)
        return leaves, [leaves[index] for index in self._inputs]

    def process_inputs(self, *args: Any) -> Any:
        return self.unpack(args)[1]

    def process_outputs(self, outputs: Any, leaves: Sequence[Any] | None = None) -> Any:
        return self._results.build(outputs, leaves)

    def additional_globals(self) -> list[tuple[str, Any]]:
        return [] if self._is_plain and self._results.is_plain else [("boundary", self)]

    def gen_fn_def(self, free_vars: list[str], *args: Any, **options: Any) -> str:
        if self._is_plain:
            return super().gen_fn_def(free_vars, *args, **options)
        names = ", ".join(free_vars)
        return f"def forward(self, *_given):\n    _leaves, [{names}] = boundary.unpack(_given)"

    def generate_output(self, output_args: Any, **options: Any) -> str:
        if self._results.is_plain:
            single = self._results.tree.cls is None
            return f"return {output_args[0] if single else output_args!r}"
        leaves = "" if self._is_plain else ", _leaves"
        return f"return boundary.process_outputs({output_args!r}{leaves})"
