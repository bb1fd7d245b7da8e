"""An assertion about a whole model, at every size."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from symshape.display.text import describe_point

if TYPE_CHECKING:
    from symshape.paths.domain import Domain


def assert_works(
    model: Callable[..., Any],
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    shapes: Any = None,
    assume: Sequence[str] | str | None = (),
    returns: Any = None,
    budget: int | None = None,
) -> Domain:
    """Prove that `model` runs at every declared size, or fail with the smallest counterexample.

    The arguments are those of `symshape.domain`. `returns` mirrors the result with specs, as
    `shapes` does the arguments. Sizes at which the answer is unknown fail too.
    """
    __tracebackhide__ = True
    from symshape.paths.api import checked
    from symshape.tracer.exploring.budget import DEFAULT_STEPS

    steps = DEFAULT_STEPS if budget is None else budget
    domain = checked(model, args, kwargs, shapes, assume, returns, steps, progress=False)
    if domain.failures:
        first = domain.failures[0]
        raise AssertionError(
            f"the model fails at {describe_point(first.example)}: {first.message}\n\n{domain}"
        )
    if domain.unknown:
        raise AssertionError(f"not proved: it is {domain.unknown[0]}\n\n{domain}")
    return domain
