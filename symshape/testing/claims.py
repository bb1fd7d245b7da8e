"""Assertions that hold for all sizes, or fail with the smallest counterexample."""

from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

from symshape.env.functions import evaluate
from symshape.env.proofs import describe_point, prove
from symshape.env.shape_env import ShapeEnv
from symshape.env.values import Symbolic, SymBool
from symshape.errors import InputError, LimitError
from symshape.prover.enumeration import Point, distance
from symshape.testing.paths import Domain, names_in, parameters_of

# A claim, and what to say about it at a point where it fails.
_Check = tuple[SymBool | bool, Callable[[Point], str]]


def assert_always(
    claim: Any, *, assume: Sequence[str] | str = (), min: int | None = 0, max: int | None = None
) -> None:
    """Assert that `claim` holds for all sizes.

    It is a `SymBool`, which is judged under its environment's facts; or text; or a function of
    sizes, which may branch on them. The sizes of text and of a function run from `min` to `max`,
    and meet the conditions in `assume`.
    """
    __tracebackhide__ = True

    def check(value: Any) -> _Check:
        if not isinstance(value, (SymBool, bool)):
            raise InputError(f"a claim must be a condition, got {type(value).__name__} {value}")
        return value, lambda _: f"{_label(claim)} is false"

    _assert([claim], check, assume, min, max)


def assert_equal(
    left: Any,
    right: Any,
    *,
    assume: Sequence[str] | str = (),
    min: int | None = 0,
    max: int | None = None,
) -> None:
    """Assert that two formulas, for a size or for a shape, are equal for all sizes.

    Each is a symbolic value, text or a function of sizes, as for `assert_always`.
    """
    __tracebackhide__ = True

    def check(a: Any, b: Any) -> _Check:
        def difference(point: Point) -> str:
            values = _evaluated(a, point), _evaluated(b, point)
            return f"{_label(left)} is {values[0]}, but {_label(right)} is {values[1]}"

        return _equality(a, b), difference

    _assert([left, right], check, assume, min, max)


def _assert(
    formulas: list[Any],
    check: Callable[..., _Check],
    assume: Sequence[str] | str,
    low: int | None,
    high: int | None,
) -> None:
    __tracebackhide__ = True
    try:
        if any(isinstance(formula, str) or callable(formula) for formula in formulas):
            failures = _failures_on_every_path(formulas, check, assume, low, high)
        elif assume or (low, high) != (0, None):
            raise InputError("symbolic values bring their own facts: use env.assume and env.symbol")
        else:
            failures = _failures(*check(*formulas), None)
    except LimitError as error:
        raise AssertionError(f"could be neither proved nor refuted: {error}") from None
    if failures:
        point, problem = min(failures, key=lambda failure: distance(failure[0], {}))
        raise AssertionError(f"at {describe_point(point)}: {problem}")


def _failures_on_every_path(
    formulas: list[Any],
    check: Callable[..., _Check],
    assume: Sequence[str] | str,
    low: int | None,
    high: int | None,
) -> list[tuple[Point, str]]:
    names = [_names(formula) for formula in formulas]
    texts = [assume] if isinstance(assume, str) else assume
    assumed = [name for text in texts for name in names_in(text)]
    domain = Domain([name for part in (*names, assumed) for name in part], assume, low, high)

    def compute(env: ShapeEnv) -> list[Any]:
        values = []
        for formula, own in zip(formulas, names, strict=True):
            if callable(formula):
                formula = formula(**{name: env.symbols[name] for name in own})
            values.append(env.parse(formula) if isinstance(formula, str) else formula)
        return values

    failures: list[tuple[Point, str]] = []
    try:
        for run in domain.paths(compute):
            if isinstance(run.error, InputError) and any(isinstance(f, str) for f in formulas):
                raise run.error
            if run.error is not None:
                failures.append((run.point, f"it raises {type(run.error).__name__}: {run.error}"))
            else:
                failures += _failures(*check(*run.result), run.point)
    except LimitError:
        if not failures:
            raise
    return failures


def _failures(
    claim: SymBool | bool, problem: Callable[[Point], str], point: Point | None
) -> list[tuple[Point, str]]:
    if not isinstance(claim, SymBool):
        return [] if claim else [(point or {}, problem(point or {}))]
    proof = prove(claim._ledger, claim._node)
    if proof.holds is None:
        raise LimitError(f"the solver reached its limit on {claim}")
    return (
        []
        if proof.counterexample is None
        else [(proof.counterexample, problem(proof.counterexample))]
    )


def _names(formula: Any) -> list[str]:
    if isinstance(formula, str):
        return names_in(formula)
    if callable(formula):
        return parameters_of(formula)
    if any(isinstance(size, Symbolic) for size in _sizes(formula)):
        raise InputError("a symbolic value cannot be compared with text or a function")
    return []


def _sizes(value: Any) -> Sequence[Any]:
    return value if isinstance(value, (tuple, list)) else [value]


def _equality(a: Any, b: Any) -> SymBool | bool:
    for size in (*_sizes(a), *_sizes(b)):
        if not isinstance(size, (Symbolic, Real)):
            raise InputError(f"a formula must give a size or a shape, got {type(size).__name__}")
    if isinstance(a, (tuple, list)) != isinstance(b, (tuple, list)) or len(_sizes(a)) != len(
        _sizes(b)
    ):
        symbolic = [size for size in (*_sizes(a), *_sizes(b)) if isinstance(size, Symbolic)]
        return SymBool(symbolic[0]._ledger, symbolic[0]._node.algebra.false) if symbolic else False
    equal: Any = True
    for x, y in zip(_sizes(a), _sizes(b), strict=True):
        equal = equal & (x == y)
    return equal if isinstance(equal, SymBool) else bool(equal)


def _evaluated(value: Any, point: Point) -> Any:
    if isinstance(value, (tuple, list)):
        return tuple([evaluate(size, point) for size in value])
    return evaluate(value, point)


def _label(formula: Any) -> str:
    if not callable(formula):
        return str(formula)
    name = getattr(formula, "__name__", "<lambda>")
    return "the function" if name == "<lambda>" else name
