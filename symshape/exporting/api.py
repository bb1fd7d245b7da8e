"""`export`: one program for all the declared sizes at which a model works."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import symshape.bridge  # noqa: F401  (explains a missing torch before anything else imports it)
from symshape.exporting.identity import apart, interchangeable

# isort: split
import torch

from symshape.bridge.internals import imports_for
from symshape.shapes.arguments import assumptions
from symshape.tracer.api import example_arguments, require_callable
from symshape.tracer.recording.examples import Examples

with imports_for("exporting"):
    from symshape.exporting.attempts import Attempt
    from symshape.exporting.refusing import refusal


def export(
    model: Callable[..., Any],
    args: Sequence[Any] | torch.Tensor = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    shapes: Any = None,
    assume: Sequence[str] | str | None = (),
) -> torch.export.ExportedProgram:
    """A program that is right at every declared size where `model` works, and refuses the rest.

    The arguments are those of `trace`. If one program cannot do that, `ExportError` gives the line,
    a size on each side of it, and an `assume` for each that was tried.
    """
    attempt = first_attempt(model, args, kwargs, shapes, assume)
    if attempt.program is None:
        raise refusal(attempt, 'With an example of {sizes}, it exports under assume="{assume}"')
    return attempt.program


def first_attempt(
    model: Callable[..., Any], args: Any, kwargs: Any, shapes: Any, assume: Any
) -> Attempt:
    require_callable(model)
    given, conditions = example_arguments(args, kwargs), assumptions(assume)
    separate = apart(*given)
    args, kwargs = separate or given
    examples = Examples(model, args, kwargs, shapes, conditions)
    # A tensor that is the example of two arguments stays one if the model acts on that, and if
    # their specs allow no other sizes.
    if separate and not interchangeable(examples):
        tied = Examples(model, *given, shapes, conditions)
        specs = [str(leaf.shape) for leaf in examples.leaves]
        twins = [(at, leaf.same_as) for at, leaf in enumerate(tied.leaves)]
        if all(other is None or specs[at] == specs[other] for at, other in twins):
            examples = tied
    return Attempt(examples, examples.point(examples.given), list(examples.assume))
