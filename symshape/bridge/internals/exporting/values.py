"""torch's own symbolic numbers and fake tensors, made from formulas without running any rule."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import sympy
import torch
from torch._dynamo.source import ConstantSource
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx.experimental.sym_node import _NO_HINT, SymNode
from torch.fx.experimental.symbolic_shapes import RuntimeAssert, ShapeEnv, ValueRangesSLoc
from torch.utils import _pytree as pytree
from torch.utils._sympy import functions
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.value_ranges import ValueRanges
from torch.utils._traceback import CapturedTraceback

from symshape.bridge.internals.exporting.recurrences import keep_lengths_symbolic

_SYMBOLIC = (torch.SymInt, torch.SymBool, torch.SymFloat)
_WRAPPERS = {int: torch.SymInt, bool: torch.SymBool, float: torch.SymFloat}


def _as_written(kind: Any) -> Callable[..., Any]:
    return lambda *operands: kind(*operands, evaluate=False)


# Our formulas are in their simplest form, and sympy's search for a simpler one is slow.
_INTEGER_FORMS: dict[Any, Callable[..., Any]] = {
    **{operator.add: sympy.Add, operator.mul: sympy.Mul, operator.sub: operator.sub},
    operator.floordiv: _as_written(functions.FloorDiv),
    operator.mod: _as_written(functions.PythonMod),
    torch.sym_max: _as_written(functions.Max),
    torch.sym_min: _as_written(functions.Min),
}
_COMPARISONS: dict[Any, Callable[..., Any]] = {
    **{operator.eq: _as_written(sympy.Eq), operator.ne: _as_written(sympy.Ne)},
    **{operator.ge: _as_written(sympy.Ge), operator.le: _as_written(sympy.Le)},
}


class TorchAdviser(Protocol):
    """What knows more about the sizes than torch does."""

    is_exact: bool  # whether it matters if torch copies where eager makes a view

    def answer(self, question: Any) -> bool | None:
        """The truth of a sympy condition at every accepted size, if it has one."""

    def expects(self, requirement: Any) -> bool:
        """Whether what an operator requires is true on some side of a branch."""

    def tolerates(self, assumption: Any) -> bool:
        """Hears what torch is about to assume, and says whether that may go without a check."""


class _AdvisedEnv(ShapeEnv):
    """The environment in which torch traces a program again, to decompose or to compile it.

    Left alone, torch takes the example's side of each question, even where it has a general way.
    """

    adviser: TorchAdviser

    def _maybe_evaluate_static(self, expr: Any, **options: Any) -> Any:  # type: ignore[override]
        is_question = isinstance(expr, sympy.logic.boolalg.Boolean) and not expr.is_Atom
        if is_question and not options.get("compute_hint"):
            if (answer := self.adviser.answer(expr)) is not None:
                return sympy.true if answer else sympy.false
            if not options.get("unbacked_only") and self._is_backed(expr):
                return None
        return super()._maybe_evaluate_static(expr, **options)

    _maybe_evaluate_static.cache_clear = ShapeEnv._maybe_evaluate_static.cache_clear  # type: ignore[attr-defined]

    def evaluate_expr(self, orig_expr: Any, hint: Any = None, *args: Any, **options: Any) -> Any:
        if not self._is_backed(orig_expr) or (orig_expr.is_Atom and not orig_expr.is_Symbol):
            return super().evaluate_expr(orig_expr, hint, *args, **options)
        fallback_value = options.get("fallback_value")  # its position differs between releases
        is_question = not isinstance(orig_expr, sympy.Expr)
        if is_question and (answer := self.adviser.answer(orig_expr)) is not None:
            return sympy.true if answer else sympy.false
        if fallback_value is not None and not self.adviser.is_exact:
            return sympy.true if fallback_value else sympy.false
        value = sympy.sympify(orig_expr.xreplace(self.backed_var_to_val) if hint is None else hint)
        if not is_question:
            self._assume(sympy.Eq(orig_expr, value, evaluate=False))
        else:
            self._assume(orig_expr if value else sympy.Not(orig_expr))
        return value

    def guard_or_defer_runtime_assert(self, orig_expr: Any, *args: Any, **options: Any) -> bool:  # type: ignore[override]
        if not self._is_backed(orig_expr) or orig_expr.is_Atom:
            return bool(super().guard_or_defer_runtime_assert(orig_expr, *args, **options))
        if self.adviser.answer(orig_expr) or self.adviser.expects(orig_expr):
            return True
        if holds := bool(orig_expr.xreplace(self.backed_var_to_val)):
            self._assume(orig_expr)
        return holds

    def _assume(self, condition: Any) -> None:
        """Makes it a check in the graphs that torch builds from now on.

        torch's own way would learn the condition first, and then drop the check as known.
        """
        checks = self.deferred_runtime_asserts.setdefault(None, [])
        if self._suppress_guards_tls() or any(check.expr == condition for check in checks):
            return
        if not self.adviser.tolerates(condition):
            checks.append(RuntimeAssert(condition, str(condition), CapturedTraceback.extract()))
            self.num_deferred_runtime_asserts += 1

    def _is_backed(self, expr: Any) -> bool:
        return bool(expr.free_symbols <= self.backed_var_to_val.keys())


def adviser_of(program: torch.export.ExportedProgram) -> TorchAdviser | None:
    values = pytree.tree_leaves([node.meta.get("val") for node in program.graph.nodes])
    fake = next((value for value in values if isinstance(value, FakeTensor)), None)
    return None if fake is None else getattr(fake.fake_mode.shape_env, "adviser", None)


class TorchValues:
    """The source of what the nodes of one program have in `meta["val"]`."""

    def __init__(self, adviser: TorchAdviser) -> None:
        self._env = _AdvisedEnv(prefer_deferred_runtime_asserts_over_guards=True)
        self._env.adviser = adviser
        self._mode = FakeTensorMode(shape_env=self._env, allow_non_fake_inputs=True, export=True)
        keep_lengths_symbolic(self._mode)
        self.ranges: dict[sympy.Symbol, ValueRanges[Any]] = {}

    def input_size(self, hint: int, low: int | None, high: int | None) -> torch.SymInt:
        # torch tells the kind of a symbol by its first letter, so ours cannot keep their names.
        env, name = self._env, f"s{len(self._env.backed_var_to_val)}"
        sign = {} if low is None or low < 0 else {"positive" if low else "nonnegative": True}
        symbol = sympy.Symbol(name, integer=True, **sign)
        env.backed_var_to_val[symbol] = sympy.Integer(hint)
        env.var_to_sources[symbol] = [ConstantSource(name)]
        self._bound(symbol, low, high)
        return self._number(symbol, int, hint)  # type: ignore[no-any-return]

    def from_data(self, kind: type, low: int | None = None, high: int | None = None) -> Any:
        """A new int, bool or float without an example."""
        env = self._env
        make: Any = {int: env.create_unbacked_symint, bool: env.create_unbacked_symbool}
        with env.ignore_fresh_unbacked_symbols():
            number = make.get(kind, env.create_unbacked_symfloat)()
        if kind is int:
            self._bound(symbol_of(number), low, high)
        self.ranges[symbol_of(number)] = env.var_to_range[symbol_of(number)]
        return number

    def _bound(self, symbol: sympy.Symbol, low: int | None, high: int | None) -> None:
        bounds = ValueRanges(-int_oo if low is None else low, int_oo if high is None else high)
        self.ranges[symbol] = self._env.var_to_range[symbol] = bounds
        place = self._env._get_sloc()
        self._env.var_to_range_sloc[symbol] = ValueRangesSLoc(place, place)

    def _number(self, expr: Any, kind: type, hint: Any) -> Any:
        return _WRAPPERS[kind](SymNode(expr, self._env, kind, _NO_HINT if hint is None else hint))

    def apply(self, function: Callable[..., Any], *operands: Any) -> Any:
        """What an arithmetic function gives for plain and symbolic numbers."""
        form = _INTEGER_FORMS.get(function) or _COMPARISONS.get(function)
        kinds = set(map(type, operands))
        if not (form and torch.SymInt in kinds and kinds <= {int, torch.SymInt}):
            if function is math.trunc and kinds == {torch.SymInt}:
                return operands[0]
            with self._env.suppress_guards():
                return function(*operands)
        expr = form(*[sympy.Integer(x) if type(x) is int else x.node._expr for x in operands])
        hints = [hint_of(operand) for operand in operands]
        kind = bool if function in _COMPARISONS else int
        return self._number(expr, kind, None if None in hints else function(*hints))

    def tensor(
        self, shape: Sequence[Any], strides: Sequence[Any], dtype: torch.dtype, device: torch.device
    ) -> FakeTensor:
        with self._env.suppress_guards(), self._env.ignore_fresh_unbacked_symbols():
            meta = torch.empty_strided(shape, strides, dtype=dtype, device="meta")
        return FakeTensor(self._mode, meta, device)

    def weight(self, real: torch.Tensor) -> FakeTensor:
        meta = torch.empty_strided(real.shape, real.stride(), dtype=real.dtype, device="meta")
        fake = FakeTensor(self._mode, meta.requires_grad_(real.requires_grad), real.device)
        if isinstance(real, torch.nn.Parameter):
            fake._is_param = True
        return fake


def hint_of(number: Any) -> Any:
    return number.node._hint if isinstance(number, _SYMBOLIC) else number


def symbol_of(number: Any) -> sympy.Symbol:
    """The one symbol in a number."""
    (symbol,) = number.node._expr.free_symbols
    return symbol


def binding(number: Any, parts: Sequence[int], dim: int | None) -> dict[sympy.Symbol, Any]:
    """For `meta["unbacked_bindings"]`: where in a node's value a new number is."""
    from torch.fx.experimental.symbolic_shapes import CallMethodKey, ConvertIntKey

    path: list[Any] = list(map(pytree.SequenceKey, parts))
    if dim is not None:
        path += [CallMethodKey("size"), pytree.SequenceKey(dim)]
    elif isinstance(number, torch.SymBool):
        path.append(ConvertIntKey())
    return {symbol_of(number): tuple(path)}
