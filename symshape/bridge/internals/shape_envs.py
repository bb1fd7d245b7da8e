"""Reads torch's `ShapeEnv`. Nothing here changes one."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, wraps
from typing import Any, NamedTuple, ParamSpec, TypeVar

import sympy
import torch
from torch.fx.experimental import symbolic_shapes
from torch.utils._sympy.functions import FloorDiv

from symshape.bridge.internals import different_internals, lines
from symshape.bridge.internals.records import NOWHERE, Bounds, EnvRecord, Statement, Variable
from symshape.ledger.location import Location

P = ParamSpec("P")
T = TypeVar("T")

ShapeEnv = symbolic_shapes.ShapeEnv


def reads_internals(function: Callable[P, T]) -> Callable[P, T]:
    """Turns a missing private name into an error that says what is the matter."""

    @wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return function(*args, **kwargs)
        except (AttributeError, ImportError) as error:
            raise different_internals(str(error)) from error

    return checked


class Tracked(NamedTuple):
    """A size of an input, and what the user declared about it."""

    value: Any
    constraint: Any


def tracked_inputs(shape_env: Any) -> list[Any]:
    """torch forgets these once Dynamo is done."""
    return list(shape_env.tracked_fakes or ())


def tracked_sizes(inputs: list[Any]) -> dict[str, Tracked]:
    """By source."""
    found: dict[str, Tracked] = {}

    def visit(source: str, value: Any, context: Any) -> None:
        if isinstance(value, (int, torch.SymInt)):
            found[source] = Tracked(value, getattr(context, "constraint", None))
        elif isinstance(value, torch.Tensor):
            constraints = (context and context.constraint_sizes) or [None] * value.dim()
            for dim, size in enumerate(value.shape):
                found[f"{source}.size()[{dim}]"] = Tracked(size, constraints[dim])
            for name, inner in getattr(context, "inner_contexts", {}).items():
                visit(f"{source}.{name}", getattr(value, name), inner)

    for tracked in inputs:
        visit(tracked.source.name, tracked.fake, tracked.symbolic_context)
    return found


def fixed_by_example(tracked: dict[str, Tracked]) -> Iterator[Variable]:
    """The sizes that were to be dynamic, and got no symbol because they are 0 or 1."""
    for source, (value, constraint) in tracked.items():
        size = getattr(value.node, "_expr", None) if isinstance(value, torch.SymInt) else value
        if constraint is not None and not constraint.warn_only and size in (0, 1):
            yield Variable(source, source, int(size), (None, None), NOWHERE)


def ends(value_range: Any) -> Bounds:
    low, high = value_range.lower, value_range.upper
    return int(low) if low.is_Integer else None, int(high) if high.is_Integer else None


def variable(shape_env: Any, symbol: Any, tracked: dict[str, Tracked]) -> Variable | None:
    """None for a float."""
    if not symbol.is_integer:
        return None
    sources = shape_env.var_to_sources.get(symbol)
    # A view's base may share a size with it, and the user knows only the view.
    source = min((s.name for s in sources or ()), key=lambda name: "._base" in name, default=None)
    hint = shape_env.backed_var_to_val.get(symbol)
    if hint is not None and not hint.is_Integer:
        ragged = hint._val, hint._coeff
        return Variable(symbol.name, source, None, (None, None), NOWHERE, ragged=ragged)
    if hint is None:
        return Variable(symbol.name, source, None, (None, None), _birthplace(shape_env, symbol))
    known = shape_env.var_to_range.get(symbol)
    low, high = (None, None) if known is None else ends(known)
    dim = shape_env.source_name_to_debug_name.get(source)
    # Unless a size is declared, torch takes it to be neither 0 nor 1.
    least = None if not symbol.is_positive or low is None else 2 if low >= 2 and not dim else 0
    bounds: Bounds = least, None
    constraint = tracked[source].constraint if source in tracked else None
    declared = isinstance(constraint, symbolic_shapes.StrictMinMaxConstraint)
    dynamic = constraint is not None and not constraint.warn_only
    if declared and constraint is not None:
        wanted_low, wanted_high = ends(constraint.vr)
        # A declared end counts only if torch has adopted it, and so will check it.
        if wanted_low is not None and low is not None and (least or 0) <= wanted_low <= low:
            bounds = wanted_low, None
        if wanted_high is not None and high is not None and high <= wanted_high:
            bounds = bounds[0], wanted_high
    return Variable(symbol.name, source, int(hint), bounds, NOWHERE, declared, dynamic, dim)


def input_symbols(shape_env: Any) -> list[Any]:
    return list(shape_env.var_to_sources)


def is_backed(shape_env: Any, symbol: Any) -> bool:
    return symbol in shape_env.backed_var_to_val


def _spec_variables(shape_env: Any) -> dict[Any, Any]:
    return getattr(shape_env, "_spec_symbol_to_compile_symbol", {})


def is_spec_variable(shape_env: Any, symbol: Any) -> bool:
    return symbol in _spec_variables(shape_env).values()


def pinned_spec_variables(shape_env: Any) -> Iterator[tuple[str, int, Location]]:
    """Those of a `ShapesSpec` that a line has left one value. torch checks that only in a run."""
    for declared, symbol in _spec_variables(shape_env).items():
        low, high = ends(shape_env.var_to_range[symbol])
        if low is not None and low == high:
            places = [line for _, line in range_statements(shape_env, symbol, (low, high))]
            if known := [place for place in places if place != NOWHERE]:
                yield declared.name.partition("#")[0], low, known[-1]


def is_length(shape_env: Any, symbol: Any) -> bool:
    """Whether it is a number from data that cannot be negative, and is no flag."""
    known = shape_env.var_to_range[symbol]
    return bool(shape_env.is_unbacked_symint(symbol) and known.lower >= 0 and known.upper > 1)


def _birthplace(shape_env: Any, symbol: Any) -> Location:
    stack = shape_env.var_to_stack.get(symbol)
    location = NOWHERE if stack is None else lines.in_summary(stack.summary())
    slocs = shape_env.var_to_range_sloc.get(symbol)
    if location is not NOWHERE or slocs is None:
        return location
    # Dynamo's stack has no line of the user's. The range has, until a check moves its ends.
    lower, upper = lines.in_sloc(slocs.lower), lines.in_sloc(slocs.upper)
    low, high = ends(shape_env.var_to_range[symbol])
    return lower if low is None or lower == upper else upper if high is None else NOWHERE


def runtime_asserts(shape_env: Any) -> Iterator[Any]:
    """Those that torch puts into the graph. It leaves out the ones that it cannot compute there."""
    for group in list(shape_env.deferred_runtime_asserts.values()):
        for item in group:
            if _is_emitted(item.expr):
                yield item


@lru_cache(maxsize=4096)
def _is_emitted(condition: Any) -> bool:
    return not symbolic_shapes._has_uninterpretable_sympy_function(condition)


def ranges(shape_env: Any) -> Iterator[tuple[Any, Bounds]]:
    """As guards and checks have narrowed them."""
    for symbol, value_range in list(shape_env.var_to_range.items()):
        if symbol.is_Symbol and symbol.is_integer:
            yield symbol, ends(value_range)


def within(symbol: Any, bounds: Bounds) -> list[Any]:
    """A condition for each closed end."""
    tests = zip((sympy.Ge, sympy.Le), bounds, strict=True)
    return [test(symbol, end, evaluate=False) for test, end in tests if end is not None]


def range_statements(shape_env: Any, symbol: Any, bounds: Bounds) -> list[Statement]:
    slocs = shape_env.var_to_range_sloc[symbol]
    halves = ((bounds[0], None), slocs.lower), ((None, bounds[1]), slocs.upper)
    return [
        Statement(condition, lines.in_sloc(sloc))
        for half, sloc in halves
        for condition in within(symbol, half)
    ]


def equality(left: Any, right: Any) -> Any:
    return sympy.Eq(left, right, evaluate=False)


def asks_for_a_number(question: Any) -> bool:
    return isinstance(question, sympy.Expr)


def claim(question: Any, answer: bool | int) -> Any:
    """The condition that a question has this answer."""
    if isinstance(answer, bool):
        return question if answer else sympy.Not(question)
    return equality(question, sympy.Integer(answer))


def knowledge(shape_env: Any) -> dict[Any, None]:
    """The conditions that hold whenever the traced program runs this far, ranges aside."""
    conditions = [guard.expr for guard in shape_env.guards]
    conditions += [item.expr for item in runtime_asserts(shape_env)]
    conditions += [_replacement(*pair) for pair in shape_env.replacements.items()]
    return dict.fromkeys(conditions)


_replacement = lru_cache(maxsize=4096)(equality)


def is_absorbed(shape_env: Any, guard: Any) -> bool:
    """Whether torch has turned a guard into a substitution, which it checks on the inputs."""
    return shape_env.replace(guard.expr) is sympy.true


def remaining_symbols(shape_env: Any, expression: Any) -> set[Any]:
    """Those that are left after torch's substitutions."""
    return set(shape_env.replace(expression).free_symbols)


def proves_alone(shape_env: Any, guard: Any) -> bool:
    # Newer releases have no size-oblivious reasoning.
    options = {"size_oblivious": True} if getattr(guard, "size_oblivious", False) else {}
    return shape_env._maybe_evaluate_static(guard.expr, axioms=(), **options) is not None


def would_merge_wrongly(dividend: Any, divisor: Any) -> bool:
    """Whether torch would take `(a // b) // c` for `a // (b * c)`, though `c` may be negative."""
    top, bottom = dividend.expr, getattr(divisor, "expr", None)
    if bottom is None or bottom.is_nonnegative or not top.has(FloorDiv):
        return False
    if bottom.is_Integer:
        return True
    factor, rest = top.as_coeff_Mul()
    merges = isinstance(rest, FloorDiv) and factor > 0
    return bool(merges and not dividend.shape_env.bound_sympy(bottom).lower >= 0)


def guard_statement(guard: Any) -> Statement:
    return Statement(guard.expr, lines.in_sloc(guard.sloc))


def assert_statement(item: Any) -> Statement:
    return Statement(item.expr, lines.in_summary(item.stack.summary()))


def _is_scaffolding(shape_env: Any, symbol: Any) -> bool:
    """torch makes symbols of its own to rebuild a view of an input, and checks none of them."""
    sources = shape_env.var_to_sources.get(symbol)
    return bool(sources) and all(source.is_ephemeral() for source in sources)


@reads_internals
def snapshot(shape_env: Any) -> EnvRecord:
    tracked = tracked_sizes(tracked_inputs(shape_env))
    # A second pass over a graph makes new symbols for its data, and then renames them.
    renamed = dict(shape_env.unbacked_renamings)
    renamed |= {
        symbol: shape_env.replace(symbol)
        for symbol in list(shape_env.replacements)
        if _is_scaffolding(shape_env, symbol)
    }
    symbols = {
        symbol: None
        for symbol in (*shape_env.backed_var_to_val, *shape_env.var_to_range)
        if symbol.is_Symbol and symbol not in renamed and not _is_scaffolding(shape_env, symbol)
    }

    def current(statements: Iterable[Statement]) -> list[Statement]:
        return [Statement(condition.xreplace(renamed), line) for condition, line in statements]

    statements = current(map(guard_statement, shape_env.guards))
    asserts = current(map(assert_statement, runtime_asserts(shape_env)))
    statements += [item for item in asserts if item.location != NOWHERE]
    for symbol, value in shape_env.replacements.items():
        if symbol in symbols:
            sloc = shape_env.replacements_slocs.get(symbol)
            location = NOWHERE if sloc is None else lines.in_sloc(sloc)
            statements.append(Statement(equality(symbol, value.xreplace(renamed)), location))
    for symbol, bounds in ranges(shape_env):
        if symbol in symbols:
            statements += range_statements(shape_env, symbol, bounds)
    # Last, since a range that says the same may still have its line.
    statements += [item for item in asserts if item.location == NOWHERE]
    sizes, example = {}, {}
    for source, (value, _) in tracked.items():
        symbolic = isinstance(value, torch.SymInt) and hasattr(value.node, "_expr")
        hint = value.node.hint if symbolic else value
        if type(hint) is int:
            sizes[source], example[source] = value.node._expr if symbolic else value, hint
    variables = [variable(shape_env, symbol, tracked) for symbol in symbols]
    return EnvRecord([item for item in variables if item], statements, sizes, example)
