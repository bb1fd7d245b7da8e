"""Puts the exported program of a trace together."""

import re
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import fx, nn
from torch.export import ExportedProgram

from symshape.algebra.evaluation import Evaluator
from symshape.algebra.printing import show
from symshape.bridge.internals.exporting.programs import Weight, exported_program
from symshape.bridge.internals.exporting.values import symbol_of
from symshape.collector import collecting_rarely
from symshape.display.sources import place
from symshape.errors import UnsupportedError
from symshape.ledger.entries import Role
from symshape.ledger.ledger import Ledger, describe_bounds
from symshape.ledger.values import SymInt
from symshape.tracer import runtime
from symshape.tracer.guarding.guards import Guards
from symshape.tracer.ir.graph import safe_name
from symshape.tracer.ir.info import info_of, place_of
from symshape.tracer.lowering.arguments import argument_checks
from symshape.tracer.lowering.branches import Branches, ends_run, is_conditional
from symshape.tracer.lowering.checks import check_inputs
from symshape.tracer.lowering.convention import Convention
from symshape.tracer.lowering.forwards import forward_of, is_custom_call
from symshape.tracer.lowering.hints import general_sizes
from symshape.tracer.lowering.operators import add_call, is_implicit
from symshape.tracer.lowering.rewriting import simplified, writes_through_a_possible_copy
from symshape.tracer.lowering.scope import Places, Scope
from symshape.tracer.lowering.symbols import Symbols
from symshape.tracer.lowering.weights import weights_of
from symshape.tracer.recording.capture import Capture
from symshape.tracer.saving.stateless import nodes_for_state

METADATA_VERSION = 1


@collecting_rarely()
def program_of(
    guards: Guards, captured: Capture, model: nn.Module | None, alike: Sequence[set[int]] = ()
) -> ExportedProgram:
    """Raises `UnsupportedError` with the cause, and with the line if there is one.

    Each of `alike` has the positions of leaves for which a call may give one tensor.
    """
    places = Places(_module_classes(captured, model))
    captured = replace(captured, graph=simplified(captured.graph))
    try:
        with torch.inference_mode(False), torch.no_grad():
            return _Builder(guards, captured, model, places).program(alike)
    except UnsupportedError as error:
        where = f" at {place(places.location)}" if places.location else ""
        error.args = (f"cannot export the model{where}: {error}",)
        raise


def _module_classes(captured: Capture, model: nn.Module | None) -> dict[str, str]:
    modules = model.named_modules(remove_duplicate=False) if model else ()
    qualified = {path: f"{type(m).__module__}.{type(m).__qualname__}" for path, m in modules}
    return {call.path: call.kind for call in captured.module_calls} | qualified


class _Builder:
    """One program in the making."""

    def __init__(
        self, guards: Guards, captured: Capture, model: nn.Module | None, places: Places
    ) -> None:
        self._guards, self._captured, self._model = guards, captured, model
        self._ledger = ledger = guards.env._ledger
        sizes = [size for leaf in guards.signature.leaves for size in leaf.shape or ()]
        bits = [size._node.symbols for size in sizes if type(size) is SymInt]
        names = [n for n, symbol in ledger.symbols.items() if any(symbol.symbols & b for b in bits)]
        hints = general_sizes(captured.graph, ledger, names)
        self._convention = Convention(guards.signature, captured, Evaluator(hints))
        self._scope = Scope(Symbols(ledger, hints), places)
        self._scope.symbols.adviser.is_exact = writes_through_a_possible_copy(captured.graph)

    def program(self, alike: Sequence[set[int]]) -> ExportedProgram:
        scope, captured, convention = self._scope, self._captured, self._convention
        *nodes, last = captured.graph.nodes
        given = captured.graph.find_nodes(op="placeholder")
        arguments = dict(zip(self._guards.signature.graph_inputs(), given, strict=True))
        results = [x if at is None else last.args[0][at] for at, x in convention.outputs]
        for output, position in convention.passed_on.items():
            results[output] = arguments[position]
        unused = nodes_for_state(self._guards, captured, results, "a program")
        nodes = [node for node in nodes if node not in unused]
        self._forwards = {
            node: forward_of(node, captured.attributes, self._ledger)
            for node in nodes
            if is_custom_call(node, captured.attributes)
        }
        weights = self._add_weights()
        self._add_inputs()
        self._add_body(nodes)
        scope.places.move_to("", None)
        outputs = tuple(scope.value(results))
        if any(type(x) is fx.Node and type(x.meta["val"]) is torch.SymBool for x in outputs):
            raise UnsupportedError("it returns a bool that varies, which torch cannot save")
        scope.graph.output(outputs)
        program = exported_program(
            scope.graph,
            scope.branches,
            weights,
            scope.symbols.values.ranges,
            (convention.names, convention.takes, convention.gives),
            convention.examples,
            argument_checks(convention, self._guards.signature.leaves, alike),
            convention.adapt if convention.needs_adapting else None,
        )
        symbols = {str(symbol_of(n)): show(size) for size, n in scope.symbols.inputs.items()}
        metas = [info_of(x).tensor if type(x) is fx.Node else None for x in results]
        shapes = [meta and list(map(str, meta.shape)) for meta in metas]
        about = {"symbols": symbols, "accepts": accepted_sizes(self._ledger), "results": shapes}
        program.graph_module.meta["custom"] = {"symshape": {"version": METADATA_VERSION, **about}}
        return program

    def _add_weights(self) -> list[Weight]:
        scope, captured = self._scope, self._captured
        parts = [(list(captured.graph.nodes), captured.attributes)]
        parts += [(forward.nodes, forward.attributes) for forward in self._forwards.values()]
        held = dict(captured.attributes)
        for _, attributes in parts[1:]:
            new = [
                value for value in attributes.values() if not any(value is v for v in held.values())
            ]
            held |= {f"_constant_{len(held) + at}": value for at, value in enumerate(new)}
        weights = weights_of(self._model, held, captured.written_attributes)
        placeholders: dict[int, fx.Node] = {}
        for weight in weights:
            name = weight.prefix + re.sub(r"\W", "_", weight.name.lower(), flags=re.ASCII)
            node = scope.placeholder(name, scope.symbols.values.weight(weight.tensor))
            placeholders.setdefault(id(weight.tensor), node)
        for nodes, attributes in parts:
            for node in nodes:
                if node.op == "get_attr" and info_of(node).tensor:
                    scope.known[node] = placeholders[id(attributes[str(node.target)])]
        return weights

    def _add_inputs(self) -> None:
        scope, signature, symbols = self._scope, self._guards.signature, self._scope.symbols
        nodes: dict[int, fx.Node] = {}
        for (position, constant), name in zip(
            self._convention.inputs, self._convention.input_names, strict=True
        ):
            if position is None:
                scope.placeholder(safe_name(name), constant)
                continue
            leaf = signature.leaves[position]
            shape = [symbols.input_size(size) for size in leaf.shape or ()]
            value = symbols.dense(shape, leaf.meta.order, leaf.meta) if leaf.meta else shape[0]
            nodes.setdefault(position, scope.placeholder(safe_name(name), value))
        given = self._captured.graph.find_nodes(op="placeholder")
        for position, node in zip(signature.graph_inputs(), given, strict=True):
            if position in nodes:
                scope.known[node] = nodes[position]
        check_inputs(scope, self._guards.env, signature.leaves, nodes, self._guards.read)

    def _add_body(self, nodes: Sequence[fx.Node]) -> None:
        scope, run = self._scope, list[fx.Node]()
        given = [*self._guards.signature.leaves, *self._guards.state.tensors.values()]
        has_gradients = any(x.requires_grad for x in given)  # type: ignore[attr-defined]
        branches = (
            Branches(nodes, self._add, has_gradients) if any(map(is_conditional, nodes)) else None
        )
        for node in [node for node in nodes if not is_implicit(node)]:
            if branches and run and ends_run(run[-1], node):
                branches.add_run(scope, run)
                run = []
            if is_conditional(node):
                run.append(node)
            else:
                scope.places.move_to(*place_of(info_of(node)))
                self._add(scope, node)
        if branches and run:
            branches.add_run(scope, run)

    def _add(self, scope: Scope, node: fx.Node) -> None:
        if node.target is not runtime.apply_function:
            add_call(scope, node)
        elif forward := self._forwards.get(node):
            scope.known |= {inner: scope.value(outer) for inner, outer in forward.given.items()}
            for inner in forward.nodes:
                if not is_implicit(inner):
                    add_call(scope, inner)
            scope.known[node] = scope.value(forward.result)


def accepted_sizes(ledger: Ledger) -> list[str]:
    """The conditions that the sizes of the inputs must all meet, as `ShapeEnv.parse` reads them."""
    bounds = [describe_bounds(s) for name, s in ledger.symbols.items() if name in ledger.hints]
    entries = [entry for entry in ledger.entries if entry.role in (Role.ASSUMPTION, Role.GUARD)]
    return list(dict.fromkeys([*filter(None, bounds), *[show(e.predicate) for e in entries]]))
