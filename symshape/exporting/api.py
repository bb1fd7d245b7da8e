"""`export`: one program for all the declared sizes at which a model works."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import symshape.bridge  # noqa: F401  (explains a missing torch before anything else imports it)

# isort: split
import torch

from symshape.bridge.internals import imports_for
from symshape.shapes.arguments import assumptions
from symshape.tracer.api import example_arguments, require_callable
from symshape.tracer.calls.trees import Tree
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
    args, kwargs = _apart(*example_arguments(args, kwargs))
    examples = Examples(model, args, kwargs, shapes, assumptions(assume))
    return Attempt(examples, examples.point(examples.given), list(examples.assume))


def _apart(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """One tensor may be the example of two arguments. Later calls will give two."""
    leaves, seen = list[Any](), set[int]()
    tree = Tree.of((tuple(args), dict(kwargs)), leaves)
    for position, leaf in enumerate(leaves):
        if isinstance(leaf, torch.Tensor) and id(leaf) in seen:
            leaves[position] = torch.empty_like(leaf, requires_grad=leaf.requires_grad)
        seen.add(id(leaf))
    return tree.build(iter(leaves))
