"""Turns the nodes of a merged graph that run only at some sizes into `torch.cond`.

A *run* is a stretch of such nodes. It becomes one `cond` on its first condition, with the rest of
the run on each side.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any

import torch
from torch import fx

from symshape.algebra import logic
from symshape.algebra.arithmetic import extremum
from symshape.algebra.nodes import Predicate
from symshape.errors import UnsupportedError
from symshape.ledger.location import Location
from symshape.ledger.values import SymInt
from symshape.prover.knowledge.facts import Contradiction
from symshape.prover.learning import learn
from symshape.prover.prover import Prover
from symshape.tracer import runtime
from symshape.tracer.ir.effects import call_of
from symshape.tracer.ir.families import families_of
from symshape.tracer.ir.info import info_of, place_of, tensor_of
from symshape.tracer.ir.meta import Meta, Sharing
from symshape.tracer.lowering.conds import add_cond, flattened, shaped
from symshape.tracer.lowering.scope import Scope
from symshape.tracer.merging.segments import Unmergeable
from symshape.tracer.merging.totals import Totals

aten = torch.ops.aten


class Unjoinable(UnsupportedError):
    """A branch that a graph can merge and a program cannot."""

    condition: Predicate
    location: Location | None
    reason: str


def is_conditional(node: fx.Node) -> bool:
    return node.target is runtime.when or node.target is runtime.choose


def ends_run(last: fx.Node, following: fx.Node) -> bool:
    """Branches that follow one another stay apart, or their sides would multiply."""
    has_joined = last.target is runtime.choose and following.target is runtime.when
    return has_joined or not is_conditional(following)


def _conditions(node: fx.Node) -> list[Any]:
    """That it runs at all, and then the one by which it picks."""
    target, args = call_of(node)
    runs = [node.args[0]] if node.target is runtime.when else [True]
    given = [*runs, args[0]] if target is runtime.choose else runs
    return [info_of(x).number._node if type(x) is fx.Node else x for x in given]  # type: ignore[union-attr]


class Branches:
    """The runs of one graph. `add` writes a node that is sure to run."""

    def __init__(
        self, nodes: Sequence[fx.Node], add: Callable[[Scope, fx.Node], None], has_gradients: bool
    ) -> None:
        self._has_gradients = has_gradients
        self._add, self._families = add, families_of(nodes)
        self._times = {node: time for time, node in enumerate(nodes)}
        self._named = {node.name: node for node in nodes}
        self._last_writes = {
            self._named[name]: time for time, n in enumerate(nodes) for name in info_of(n).writes
        }

    def add_run(self, scope: Scope, run: list[fx.Node]) -> None:
        inside = set(run)
        results = [
            n for n in run if any(not (u in inside or info_of(u).redundant) for u in n.users)
        ]
        changed = [self._named[name] for node in run for name in info_of(node).writes]
        written = list({root: None for node in changed for root in self._roots(node, inside)})
        try:
            self._require_copies_to_do(run, results, written)
            self._add_sides(scope, run, [*results, *written], written, scope.symbols.facts, {})
        except Unmergeable as obstacle:
            error = Unjoinable(f"torch.cond cannot join a branch, since {obstacle}")
            error.condition = next(c for n in run for c in _conditions(n) if type(c) is not bool)
            error.location, error.reason = info_of(run[0]).location, str(obstacle)
            raise error from None

    def _roots(self, node: fx.Node, inside: set[fx.Node]) -> list[fx.Node]:
        """The tensors from before the run whose memory `node` may have."""
        if node not in inside:
            return [node]
        info = info_of(node)
        operands = node.all_input_nodes if info.sharing is Sharing.UNKNOWN else []
        sources = [self._named[info.alias]] if info.alias else operands
        return [root for n in sources if info_of(n).tensor for root in self._roots(n, inside)]

    def _require_copies_to_do(
        self, run: list[fx.Node], results: list[fx.Node], written: list[fx.Node]
    ) -> None:
        start, end = self._times[run[0]], self._times[run[-1]]
        operands = {n for node in run for n in node.all_input_nodes if self._times[n] < start}
        if any(len(operands.intersection(self._families[root])) > 1 for root in written):
            raise Unmergeable("one side writes to memory that it gets in two ways")
        for result in results:
            if info_of(result).tensor is None:
                raise Unmergeable("one side reads a layout that later code relies on")
            family = self._families[result]
            # The others that live on, and that would have seen a write to it, or it theirs.
            rivals = [
                member
                for member in family
                if member is not result
                and self._times[member] <= end
                and (
                    member.op != "call_function"
                    or any(self._times.get(user, end + 1) > end for user in member.users)
                )
            ]
            if rivals and any(self._last_writes.get(member, 0) > end for member in family):
                raise Unmergeable("later code writes to memory that only one side shares")
            if any(call_of(member)[0] is aten.as_strided.default for member in family):
                raise Unmergeable("as_strided reads the memory around its result")

    def _add_sides(
        self,
        scope: Scope,
        run: list[fx.Node],
        results: list[fx.Node],
        written: list[fx.Node],
        facts: Prover,
        taken: Mapping[Predicate, bool],
    ) -> None:
        def decide(condition: Any) -> bool | None:
            if type(condition) is bool:
                return condition
            return taken[condition] if condition in taken else facts.decide(condition)

        for position, node in enumerate(run):
            scope.places.move_to(*place_of(info_of(node)))
            answers = [(condition, decide(condition)) for condition in _conditions(node)]
            if answers[0][1] is False:
                continue
            if undecided := [condition for condition, answer in answers if answer is None]:
                rest = run[position:]
                due = [result for result in results if result in rest or result in written]
                self._split(scope, undecided[0], rest, due, written, facts, taken)
                break
            target, args = call_of(node)
            if target is runtime.choose:
                args = args[1:2] if answers[1][1] else args[2:]
            for operand in node.all_input_nodes if target is not runtime.choose else args:
                self._provide(scope, operand)
            if target is runtime.choose:
                scope.known[node] = scope.value(args[0])
            else:
                self._add(scope, node)
        for result in results:
            self._provide(scope, result)

    def _provide(self, scope: Scope, node: Any) -> None:
        """A node that did not run gets a tensor of the right shape, which nothing will read."""
        if type(node) is not fx.Node or not info_of(node).tensor or scope.has(node):
            return
        meta = self._defined(scope, node)
        options = {"dtype": meta.dtype, "device": meta.device}
        value = scope.symbols.tensor(meta.new())
        scope.known[node] = scope.call(
            aten.zeros.default, scope.value([meta.shape]), value, options
        )

    def _defined(self, scope: Scope, node: fx.Node) -> Meta:
        """Its tensor, without gaps and with sizes that exist on every side."""
        meta, facts, ledger = tensor_of(node), scope.symbols.facts, scope.symbols.ledger
        shape = list(meta.shape)
        for dim, size in enumerate(shape) if node.target is runtime.when else ():
            if type(size) is SymInt:
                formula = Totals(facts)(size._node)
                if not facts.proves(logic.nonnegative(formula)):
                    formula = extremum(1, [formula, ledger.algebra.zero])
                shape[dim] = SymInt(ledger, formula)
        return meta.new(shape, order=meta.order)

    def _split(
        self,
        scope: Scope,
        condition: Predicate,
        run: list[fx.Node],
        results: list[fx.Node],
        written: list[fx.Node],
        facts: Prover,
        taken: Mapping[Predicate, bool],
    ) -> None:
        provers = {}
        for way in (True, False):
            try:
                provers[way] = learn(facts, condition if way else logic.negate(condition))
            except Contradiction:
                only = {**taken, condition: not way, logic.negate(condition): way}
                return self._add_sides(scope, run, results, written, facts, only)
        holds, metas = scope.number(condition), [self._defined(scope, node) for node in results]
        flat = [scope.symbols.tensor(meta.new([prod(meta.shape)])) for meta in metas]
        sides, originals = [], self._separate_operands(scope, run)
        scope.symbols.adviser.sides += provers.values()
        for way, prover in provers.items():
            sides.append(side := Scope(scope.symbols, scope.places, scope))
            for root in written:  # a side may not write to its operands
                operand = side.find(root)
                side.known[root] = side.call(aten.clone.default, (operand,), operand.meta["val"])
            known = {**taken, condition: way, logic.negate(condition): not way}
            self._add_sides(side, run, results, written, prover, known)
            copies = map(flattened, [side] * len(flat), results, metas, flat)
            side.graph.output(tuple(copies))
        scope.known.update(originals.items())
        scope.places.move_to(*place_of(info_of(run[0])))
        joined, stop = add_cond(scope, holds, sides, flat, self._has_gradients)
        for position, (node, meta) in enumerate(zip(results, metas, strict=True)):
            part = scope.call(operator.getitem, (joined, position), flat[position])
            if stop is not None and meta.dtype.is_floating_point:
                part = scope.call(aten.add.Tensor, (part, stop), flat[position])
            tensor = shaped(scope, part, meta)
            if node in written:
                target = scope.find(node)
                scope.call(aten.copy_.default, (target, tensor), target.meta["val"])
            else:
                scope.known[node] = tensor

    def _separate_operands(self, scope: Scope, run: list[fx.Node]) -> dict[fx.Node, fx.Node]:
        """No two operands of a `cond` may share memory. Gives what the copies stand in for."""
        operands = dict.fromkeys(x for node in run for x in node.all_input_nodes if scope.has(x))
        families, originals = set[int](), dict[fx.Node, fx.Node]()
        for node in [node for node in operands if info_of(node).tensor]:
            if (family := id(self._families[node])) in families:
                tensor = originals[node] = scope.find(node)
                value = scope.symbols.tensor(self._defined(scope, node))
                scope.known[node] = scope.call(aten.clone.default, (tensor,), value)
            families.add(family)
        return originals
