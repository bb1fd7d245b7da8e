"""Compares symbolic shape logic with the real thing, at sizes that the solver picks."""

from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import Any

from symshape.display.text import describe_point
from symshape.errors import GuardError, InputError, MissingDependencyError
from symshape.ledger.functions import evaluate
from symshape.prover.solver.enumeration import Point, distance, points_around
from symshape.testing.boundaries import boundary_sizes, ordinary_sizes
from symshape.testing.paths import SPREAD, Run, SizeSpace, parameters_of, spread

_SMALL_POINTS = 200
_MAX_EXPLORED_PATHS = 32


def check_rule(
    rule: Callable[..., Any],
    operation: Callable[..., Any],
    *,
    assume: Sequence[str] | str = (),
    min: int = 0,
    max: int = 32,
) -> int:
    """Check a shape rule against the real operation. Returns the number of sizes tried.

    Both take the same named sizes. `rule` gets symbols and returns a shape. `operation` gets ints
    and returns an array or a shape. Where one of them raises, the other must raise too. A symbolic
    result is held to every size that its guards accept, so a missing guard is found as well.
    """
    __tracebackhide__ = True
    domain = SizeSpace(parameters_of(rule), assume, min, max)
    if set(parameters_of(operation)) != set(domain.names):
        raise InputError(
            f"the rule takes {domain.names}, but the operation {parameters_of(operation)}"
        )
    unconstrained = domain.env()
    small = points_around(list(unconstrained._ledger.symbols.values()), {})
    points = [domain.nearest(spread(domain.names, turn)) for turn in range(len(SPREAD))]
    points += islice(
        filter(unconstrained.accepts, islice(small, 20 * _SMALL_POINTS)), _SMALL_POINTS
    )
    runs: list[Run] = []
    run = None
    failures, seen, worked = [], set(), False
    for point in points:  # the list grows by the boundaries of each new path
        key = tuple([point[name] for name in domain.names])
        if key in seen or not unconstrained.accepts(point):
            continue
        seen.add(key)
        run = next((run for run in runs if run.env.accepts(point)), None)
        if run is None:
            run = domain.run(lambda env: rule(**env.symbols), point)
            if run.error is None and len(runs) < _MAX_EXPLORED_PATHS:
                runs.append(run)
                points += boundary_sizes(run.env, max_size=max)
        worked = worked or run.error is None
        if problem := _disagreement(run, operation, point):
            failures.append((distance(point, {}), key, f"at {describe_point(point)}: {problem}"))
    if failures:
        raise AssertionError(sorted(failures)[0][-1])
    if not worked:
        raise AssertionError(
            f"the rule and the operation both raise at all {len(seen)} sizes tried, "
            f"the rule with {run and run.error!r}"
        )
    return len(seen)


def _disagreement(run: Run, operation: Callable[..., Any], point: Point) -> str | None:
    try:
        result = operation(**point)
    except Exception as error:
        if run.error is not None:
            return None
        return f"the rule gives {_shape(run.result, point)}, but the operation raises {error!r}"
    actual = _shape(result, point)
    if run.error is not None:
        return f"the operation gives {actual}, but the rule raises {run.error!r}"
    expected = _shape(run.result, point)
    return None if expected == actual else f"the rule gives {expected}, but the operation {actual}"


def _shape(value: Any, point: Point) -> Any:
    value = getattr(value, "shape", value)
    if isinstance(value, (tuple, list)):
        return tuple([_shape(part, point) for part in value])
    return evaluate(value, point)


def check_trace(
    trace: Any,
    model: Callable[..., Any],
    make_inputs: Callable[..., Any],
    *,
    max_size: int = 1024,
    rtol: float | None = None,
    atol: float | None = None,
) -> list[dict[str, int]]:
    """Check a trace against eager at ordinary sizes and on each guard's boundary. Returns those.

    `make_inputs` takes the trace's symbols by name, and returns the model's arguments: a tuple, or
    a dict of keywords. It is called twice for each size, under the same seed.
    """
    __tracebackhide__ = True
    try:
        import torch
    except ImportError:
        raise MissingDependencyError("check_trace needs torch: install the torch extra") from None
    if not (callable(trace) and hasattr(trace, "env")):
        raise InputError(f"expected the result of symshape.trace, got {type(trace).__name__}")

    def call(function: Callable[..., Any], point: Point) -> Any:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            inputs = make_inputs(**{name: point[name] for name in names})
            if isinstance(inputs, Mapping):
                return function(**inputs), inputs
            return function(*(inputs if isinstance(inputs, (tuple, list)) else [inputs])), inputs

    names = parameters_of(make_inputs)
    if unknown := [name for name in names if name not in trace.env._ledger.hints]:
        raise InputError(
            f"make_inputs takes {unknown}, but the sizes are {list(trace.env._ledger.hints)}"
        )
    points = [p for p in boundary_sizes(trace.env, max_size=max_size) if trace.env.accepts(p)]
    points += [p for p in ordinary_sizes(trace.env, max_size) if p not in points]
    if not points:
        raise AssertionError(f"the trace accepts no sizes up to max_size={max_size}")
    for point in points:
        where = f"at {describe_point({name: point[name] for name in names})}"
        try:
            expected = call(model, point)
        except Exception as error:
            raise AssertionError(f"{where}: the guards hold, but eager raises {error!r}") from error
        try:
            actual = call(trace, point)
        except GuardError as error:
            raise AssertionError(
                f"{where}: the trace refuses what make_inputs gave: {error}"
            ) from None
        except Exception as error:
            raise AssertionError(f"{where}: eager works, but the trace raises {error!r}") from error
        try:
            torch.testing.assert_close(
                _plain(actual), _plain(expected), rtol=rtol, atol=atol, equal_nan=True
            )
        except AssertionError as error:
            raise AssertionError(f"{where}: the trace differs from eager. {error}") from None
    return points


def _plain(value: Any) -> Any:
    """A result as the lists, dicts, numbers and tensors that torch can compare."""
    if isinstance(value, Mapping):
        return {key: _plain(part) for key, part in value.items()}
    if isinstance(value, (tuple, list)):
        return [_plain(part) for part in value]
    if hasattr(value, "is_nested"):
        return list(value.unbind()) if hasattr(value, "offsets") else value
    if value is None or isinstance(value, (int, float, complex)):
        return value
    fields = getattr(value, "__dict__", None)
    return _plain(fields) if fields and not callable(value) else {repr(value): None}
