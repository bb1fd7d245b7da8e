"""The points at which torch gives up on a question about sizes, and lets a helper try.

Two matter. A question about data that torch cannot settle raises an error or takes a default. A
guard that it cannot prove over a declared range is refused once the trace is over. A helper is
asked only there. The other wrappers here keep the user's line, and step around faults of torch.
"""

import dataclasses
import inspect
import linecache
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NamedTuple, Protocol
from weakref import WeakSet

import sympy
import torch
from torch._dynamo.exc import UserError, UserErrorType
from torch._guards import CompileContext
from torch.fx.experimental import symbolic_shapes
from torch.fx.experimental.symbolic_shapes import (
    ConstraintViolationError,
    GuardOnDataDependentSymNode,
)

from symshape.bridge.internals import different_internals, lines, shape_envs
from symshape.bridge.internals.export_calls import ExportCall
from symshape.bridge.internals.patches import Function, Patches, Target, attempt
from symshape.bridge.internals.records import NOWHERE

# What torch can compute in a graph, save and load, whatever its version or back end.
_PLAIN = frozenset(
    {
        *("Symbol", "Integer", "Zero", "One", "NegativeOne", "Add", "Mul", "Max", "Min"),
        *("FloorDiv", "CleanDiv", "Mod", "PythonMod", "And", "Or"),
        *("Equality", "Unequality", "LessThan", "GreaterThan"),
        *("StrictLessThan", "StrictGreaterThan"),
    }
)


class Review(NamedTuple):
    """A helper's verdict on torch's guards."""

    kept: list[Any]  # the guards that do not follow from the declarations and from each other
    advice: Callable[[], str]


class Helper(Protocol):
    """A prover that torch's questions are passed on to."""

    def may_overrule(self, shape_env: Any, question: Any, default: bool) -> bool:
        """Whether to ask for an answer, where torch is content to take a default."""

    def answer(
        self, shape_env: Any, question: Any, default: bool | None, asserted: bool
    ) -> bool | int | None:
        """The value, if it is certain and not just the default. It may be `asserted` later."""

    def advise(self, shape_env: Any, question: Any) -> str:
        """What to add to the error about a question that has no answer."""

    def fixed(self, guard: Any) -> None:
        """torch has just made this guard, to hold a number to its value in the example."""

    def checking(self, shape_env: Any) -> None:
        """torch is about to hold the guards so far against the declared ranges."""

    def review(self, shape_env: Any) -> Review: ...

    def export(self, call: ExportCall, run: Callable[[], Any]) -> Any: ...


patches = Patches[Helper]()
_after_refusal: WeakSet[Any] = WeakSet()
_answered: WeakSet[Any] = WeakSet()  # the environments in which an answer was asserted


@contextmanager
def helped_by(helper: Helper) -> Iterator[None]:
    with patches.applied(_TARGETS, helper):
        _check_behaviour()
        # torch looks at the innermost frame outside these files, to blame it or to see whether it
        # is an assert statement. The entry does nothing once our frames are gone.
        symbolic_shapes.uninteresting_files().add(_settle.__code__.co_filename)
        yield


def _evaluate_expr(original: Function) -> Function:
    # Releases differ in what comes between the question and the default.
    position = list(inspect.signature(original).parameters).index("fallback_value") - 2

    def evaluate(shape_env: Any, orig_expr: Any, *args: Any, **kwargs: Any) -> Any:
        helpers = patches.listeners
        if not helpers:
            return original(shape_env, orig_expr, *args, **kwargs)
        count = len(shape_env.guards)
        try:
            result = original(shape_env, orig_expr, *args, **kwargs)
        except GuardOnDataDependentSymNode as error:
            answer = _settle(helpers[0], shape_env, orig_expr, None)
            if answer is None:
                add_advice(error, attempt(lambda: helpers[0].advise(shape_env, orig_expr)))
                raise
            return answer
        if len(shape_env.guards) > count and shape_envs.asks_for_a_number(orig_expr):
            attempt(lambda: helpers[0].fixed(shape_env.guards[-1].expr))
        default: Any = args[position] if len(args) > position else kwargs.get("fallback_value")
        # An answer of torch's own is a sympy object, so this is true only if it had none.
        if result is default and helpers[0].may_overrule(shape_env, orig_expr, result):
            answer = _settle(helpers[0], shape_env, orig_expr, result)
            return result if answer is None else answer
        return result

    return evaluate


def _guard_int(original: Function) -> Function:
    def guard_int(sizes: Any, question: Any) -> Any:
        """Inductor asks again when it lowers an operation, and not through the environment."""
        try:
            return original(sizes, question)
        except GuardOnDataDependentSymNode:
            helpers = patches.listeners
            answer = _settle(helpers[0], sizes.shape_env, question, None) if helpers else None
            if answer is None:
                raise
            return int(answer)

    return guard_int


def _settle(helper: Helper, shape_env: Any, question: Any, default: bool | None) -> Any:
    """States the answer as `torch._check` would, so that it is checked, and later passes see it."""
    asserted = _takes_asserts(shape_env) and _is_plain(question)
    answer = attempt(lambda: helper.answer(shape_env, question, default, asserted))
    if answer is None:
        return None
    claim = shape_envs.claim(question, answer)
    if asserted and not shape_env.guard_or_defer_runtime_assert(claim, f"{lines.current_line()}"):
        return None
    if asserted:
        _answered.add(shape_env)
    return sympy.sympify(answer)


def _remove_unused(original: Function) -> Function:
    def remove(output: Any, *args: Any, **kwargs: Any) -> Any:
        """Dynamo deletes each check that it knows to be true, and then the unused read of data.

        Once an answer has pinned a value, that takes in the very checks that it was proved from.
        """
        helped = patches.listeners and output.shape_env in _answered
        conditions = _checks_on_data(output.graph) if helped else set()
        hidden = {node: node.meta.pop("example_value") for node in conditions}
        try:
            return original(output, *args, **kwargs)
        finally:
            for node, value in hidden.items():
                node.meta["example_value"] = value

    return remove


def _checks_on_data(graph: torch.fx.Graph) -> set[torch.fx.Node]:
    """The conditions of the checks that were about data when they were made."""
    return {
        condition
        for check in graph.find_nodes(op="call_function", target=torch._check)
        for condition in check.all_input_nodes
        if isinstance(value := condition.meta.get("example_value"), torch.SymBool)
        and symbolic_shapes.free_unbacked_symbols(value.node._expr)
    }


def is_refusal(error: Exception) -> bool:
    """Whether an export has failed over sizes."""
    if isinstance(error, UserError):
        about_data = isinstance(error.__cause__ or error.__context__, GuardOnDataDependentSymNode)
        return about_data or error.error_type is UserErrorType.CONSTRAINT_VIOLATION
    return isinstance(error, (ConstraintViolationError, GuardOnDataDependentSymNode))


def late_violation(advice: str) -> Exception:
    message = f"Constraints violated, by a condition found after torch's own check.\n\n{advice}"
    return UserError(UserErrorType.CONSTRAINT_VIOLATION, message)


def is_compiling(shape_env: Any) -> bool:
    return CompileContext.try_get() is not None and not shape_env.frozen


def _takes_asserts(shape_env: Any) -> bool:
    return not (
        shape_env.frozen
        or shape_env.runtime_asserts_frozen
        or shape_env._error_on_new_guards
        or shape_env._suppress_guards_tls()
    )


def _is_plain(question: Any) -> bool:
    return all(
        type(part).__name__ in _PLAIN or (part.is_Pow and part.exp.is_Integer and part.exp > 0)
        for part in sympy.preorder_traversal(question)
    ) and all(symbol.is_integer for symbol in question.free_symbols)


def _produce_guards(original: Function) -> Function:
    def produce(shape_env: Any, *args: Any, **kwargs: Any) -> Any:
        helpers = patches.listeners
        if not helpers or kwargs.get("guards") is not None:
            return original(shape_env, *args, **kwargs)
        helpers[0].checking(shape_env)
        try:
            return original(shape_env, *args, **kwargs)
        except ConstraintViolationError as error:
            review = attempt(lambda: helpers[0].review(shape_env))
            if review is None:
                raise
            if len(review.kept) == len(shape_env.guards):
                _refuse(shape_env, error, review)
                raise
        # The proved guards stay in the environment, so an exported program still checks them.
        try:
            return original(shape_env, *args, **kwargs | {"guards": review.kept})
        except ConstraintViolationError as error:
            _refuse(shape_env, error, review)
            raise

    return produce


def _refuse(shape_env: Any, error: Exception, review: Review) -> None:
    add_advice(error, attempt(review.advice))
    if shape_env.dim_constraints is not None:
        _after_refusal.add(shape_env.dim_constraints)


def add_advice(error: Exception, advice: str | None) -> None:
    """In the message, since torch copies that into other errors and drops the rest.

    torch's suggested fixes stay last, since it has a parser that reads them to the end.
    """
    if advice and error.args:
        head, *fixes = str(error.args[0]).partition("\nSuggested fixes:")
        error.args = (f"{head.rstrip()}\n\n{advice}\n{''.join(fixes)}", *error.args[1:])


def _suggesting(original: Function) -> Function:
    def suggest(solver: Any, *args: Any, **kwargs: Any) -> Any:
        """torch can crash while it looks for a fix of its own, and so lose its error and ours."""
        try:
            return original(solver, *args, **kwargs)
        except Exception:
            if solver not in _after_refusal:
                raise
            return ""

    return suggest


def _int_floordiv(original: Function) -> Function:
    def floordiv(a: Any, b: Any) -> Any:
        """torch merges `(n // 2) // -2` into `n // -4`, which is another number when n is 1.

        A proof about that would be no proof about the program. It leaves `-(n // 2) // 2` alone.
        """
        if patches.listeners and shape_envs.would_merge_wrongly(a, b):
            return original(a.neg(), b.neg())
        return original(a, b)

    return floordiv


def _get_sloc(original: Function) -> Function:
    def get_sloc(shape_env: Any, *args: Any, **kwargs: Any) -> Any:
        """Keeps the user's line for a guard, as torch does only under Dynamo."""
        sloc = original(shape_env, *args, **kwargs)
        if sloc.maybe_user_loc is None and patches.listeners:
            line = lines.current_line()
            if line is not NOWHERE:
                source = linecache.getline(*line).strip()
                text = f"{source}  # {line.filename}:{line.lineno} in traced code"
                return dataclasses.replace(sloc, maybe_user_loc=text)
        return sloc

    return get_sloc


def _export(original: Function) -> Function:
    def export(
        mod: Any, args: Any, kwargs: Any = None, dynamic_shapes: Any = None, **options: Any
    ) -> Any:
        run = partial(original, mod, args, kwargs, dynamic_shapes, **options)
        if not patches.listeners:
            return run()
        return patches.listeners[0].export(ExportCall(mod, args, kwargs or {}, dynamic_shapes), run)

    return export


_SHAPES = symbolic_shapes.__name__
_TARGETS = (
    Target(
        _SHAPES,
        "ShapeEnv.evaluate_expr",
        _evaluate_expr,
        leading=("self", "orig_expr"),
        keywords=("fallback_value",),
    ),
    Target(_SHAPES, "ShapeEnv.produce_guards_verbose", _produce_guards, keywords=("guards",)),
    Target(_SHAPES, "DimConstraints.solve", _suggesting),
    Target(_SHAPES, "DimConstraints.prettify_results", _suggesting),
    Target("torch.fx.experimental.sym_node", "SymNode.int_floordiv", _int_floordiv),
    Target("torch._inductor.sizevars", "SizeVarAllocator.guard_int", _guard_int, ("self", "expr")),
    Target("torch._dynamo.output_graph", "OutputGraph.remove_unused_graphargs", _remove_unused),
    Target(_SHAPES, "ShapeEnv._get_sloc", _get_sloc),
    Target("torch.export._trace", "_export", _export, ("mod", "args", "kwargs", "dynamic_shapes")),
)


@cache
@shape_envs.reads_internals
def _check_behaviour() -> None:
    """Has torch record a check, and looks for it where the helper will."""
    shape_env = shape_envs.ShapeEnv(tracked_fakes=[])
    u: Any = shape_env.create_unbacked_symint()
    (u >= 3).node.expect_true("", 0)
    record = shape_envs.snapshot(shape_env)
    _takes_asserts(shape_env)
    found = {
        "a check": [item.expr.free_symbols for item in shape_envs.runtime_asserts(shape_env)]
        == [{u.node.expr}],
        "a range": list(shape_envs.ranges(shape_env)) == [(u.node.expr, (3, None))],
        "a symbol": [variable.hint for variable in record.variables] == [None],
        "its own files": isinstance(symbolic_shapes.uninteresting_files(), set),
    }
    for what, as_expected in found.items():
        if not as_expected:
            raise different_internals(f"it keeps {what} in another way")
