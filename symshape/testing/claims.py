"""Assertions that hold for all sizes, or fail with the smallest counterexample."""

from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

from symshape.algebra.parsing import names_in
from symshape.display.text import describe_point
from symshape.env.shape_env import ShapeEnv
from symshape.errors import InputError, LimitError, SymshapeError
from symshape.explain.proofs import prove, why_unknown
from symshape.ledger.functions import evaluate
from symshape.ledger.values import Symbolic, SymBool
from symshape.prover.solver.enumeration import Point, distance
from symshape.shapes.arguments import assumptions
from symshape.testing.paths import Run, SizeSpace, parameters_of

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
            labels = _label(left, "the left function"), _label(right, "the right function")
            return f"{labels[0]} is {values[0]}, but {labels[1]} is {values[1]}"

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
    sizes = [name for own in names for name in own]
    domain = SizeSpace(_with_assumed(sizes, assumptions(assume)), assume, low, high)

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
            _compare_with_ints(formulas, names, run, domain)
            if run.error is not None:
                failures.append((run.point, f"it raises {type(run.error).__name__}: {run.error}"))
            else:
                failures += _failures(*check(*run.result), run.point)
    except LimitError:
        if not failures:
            raise
    return failures


def _with_assumed(sizes: list[str], conditions: list[str]) -> list[str]:
    """`sizes`, and the names that assumptions tie to them. Any other name is a slip of the pen."""
    pending = {text: names_in([text]) for text in conditions}
    while tied := [text for text, own in pending.items() if not own or set(own) & set(sizes)]:
        sizes = [*sizes, *(name for text in tied for name in pending.pop(text))]
    if pending:
        listed = ", ".join(dict.fromkeys(sizes))
        raise InputError(f"the assumption {next(iter(pending))} is about none of: {listed}")
    return sizes


def _compare_with_ints(
    formulas: list[Any], names: list[list[str]], run: Run, domain: SizeSpace
) -> None:
    """A function that can tell symbols from ints is not the function that its callers get."""

    def on_ints(point: Point) -> list[Any]:
        return [
            formula(**{name: point[name] for name in own}) if callable(formula) else None
            for formula, own in zip(formulas, names, strict=True)
        ]

    if not any(map(callable, formulas)):
        return
    others = [] if run.error else domain.ordinary_points
    for point in [run.point, *filter(run.env.accepts, others)]:
        try:
            plain = on_ints(point)
        except Exception as error:
            if run.error is not None:
                return
            raise AssertionError(f"at {describe_point(point)}: it raises {error!r}") from error
        if run.error is not None:
            if isinstance(run.error, SymshapeError) and not all(map(callable, formulas)):
                return  # the text may be what raised
            raise LimitError(f"it works on ints, but on symbols it raises {run.error!r}")
        for formula, value, expected in zip(formulas, run.result, plain, strict=True):
            if _is_numeric(value) and _is_numeric(expected):
                found, expected = _evaluated(value, point), _evaluated(expected, point)
                if found != expected:
                    raise AssertionError(
                        f"at {describe_point(point)}: {_label(formula)} gives {expected} for ints "
                        f"but {found} for symbols. Does it use isinstance, type or `is`?"
                    )


def _is_numeric(value: Any) -> bool:
    return all(isinstance(size, (Symbolic, Real)) for size in _sizes(value))


def _failures(
    claim: SymBool | bool, problem: Callable[[Point], str], point: Point | None
) -> list[tuple[Point, str]]:
    if not isinstance(claim, SymBool):
        return [] if claim else [(point or {}, problem(point or {}))]
    proof = prove(claim._ledger, claim._node)
    if proof.holds is None:
        raise LimitError(f"{why_unknown(claim._node)}, in {claim}")
    failing = proof.counterexample
    return [] if failing is None else [(failing, problem(failing))]


def _names(formula: Any) -> list[str]:
    if isinstance(formula, str):
        return names_in([formula])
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
    same_kind = isinstance(a, (tuple, list)) == isinstance(b, (tuple, list))
    if not same_kind or len(_sizes(a)) != len(_sizes(b)):
        # A symbolic False, so that the prover finds sizes at which to report it.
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


def _label(formula: Any, anonymous: str = "the function") -> str:
    if not callable(formula):
        return str(formula)
    name = getattr(formula, "__name__", "<lambda>")
    return anonymous if name == "<lambda>" else name
