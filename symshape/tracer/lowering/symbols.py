"""torch's symbolic value for each of a trace's sizes and tensors."""

import operator
from collections.abc import Hashable, Sequence
from typing import Any

import torch

from symshape.algebra.arithmetic import extremum
from symshape.algebra.evaluation import Evaluator
from symshape.algebra.nodes import Expr, Node, Symbol
from symshape.bridge.internals.exporting.values import TorchValues, hint_of, symbol_of
from symshape.ledger.ledger import Ledger
from symshape.ledger.values import SymInt
from symshape.prover.solver.enumeration import Point
from symshape.shapes.sizes import Shape, Size, expr_of
from symshape.tracer.ir.meta import Meta
from symshape.tracer.lowering.advising import TraceAdviser
from symshape.tracer.lowering.numbers import Numbers


class Symbols:
    """The symbols of one program. Each formula that is the size of an input has its own.

    With a symbol for `n` and the size `2*n`, torch would drop the check that the size is even.
    """

    def __init__(self, ledger: Ledger, hints: Point) -> None:
        self.ledger, self.facts = ledger, ledger.lasting_prover
        self.adviser = TraceAdviser(ledger)
        self.values = TorchValues(self.adviser)
        self.bound: dict[Node, Any] = {}  # the value of each of our symbols
        self.number = Numbers(self.values.apply, self.bound.__getitem__, self.facts)
        self.inputs: dict[Expr, torch.SymInt] = {}
        self._at_hints = Evaluator(hints)
        self._tensors: dict[Hashable, Any] = {}

    def input_size(self, size: Size) -> Any:
        expr = self.facts.simplify(expr_of(size, self.ledger.algebra))
        if expr.value is None and expr not in self.inputs:
            low, high = (end if type(end) is int else None for end in self.facts.bounds(expr))
            hint = int(self._at_hints(expr) or 0)
            if low is not None and low == high:
                return low
            number = self.inputs[expr] = self.values.input_size(hint, low, high)
            self.adviser.add_input(symbol_of(number), expr, hint)
        return self.inputs.get(expr, expr.value)

    def from_data(self, source: Node, kind: type) -> Any:
        """A new value for a symbol, or for a float, that an operator reads from a tensor."""
        bounds = (source.low, source.high) if isinstance(source, Symbol) else ()
        number = self.values.from_data(kind, *bounds)
        self.adviser.formulas[symbol_of(number)] = getattr(source, "expr", source)
        self.bound[source] = torch.sym_ite(number, 1, 0) if kind is bool else number
        return number

    def size(self, size: Size) -> Any:
        return self.number(size._node) if type(size) is SymInt else size

    def _natural(self, size: Size) -> Any:
        """On a side of a branch that the example does not take, a formula may be negative."""
        value = self.size(size)
        if type(size) is SymInt and (hint_of(value) or 0) < 0:
            return self.number(extremum(1, [size._node, self.ledger.algebra.zero]))
        return value

    def tensor(self, meta: Meta) -> Any:
        """Tensors that are alike share one value, since making it is slow."""
        if (key := meta.key()) not in self._tensors:
            shape = list(map(self._natural, meta.shape))
            if meta.dense:
                self._tensors[key] = self.dense(shape, meta.order, meta)
            else:
                strides = list(map(self._natural, meta.strides))
                self._tensors[key] = self.values.tensor(shape, strides, meta.dtype, meta.device)
        return self._tensors[key]

    def dense(self, shape: Shape, order: Sequence[int], like: Meta) -> Any:
        """A new tensor without gaps, of torch's own sizes."""
        strides, step = list[Any]([1] * len(shape)), 1
        for dim in reversed(order):
            strides[dim] = step
            step = self.values.apply(operator.mul, step, shape[dim])
        return self.values.tensor(shape, strides, like.dtype, like.device)
