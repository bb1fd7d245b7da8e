"""Says why no one program serves a model, with an assumption that was tried for each side."""

import ast
from collections.abc import Sequence
from contextlib import suppress

from symshape.algebra.parsing import syntax_tree
from symshape.algebra.printing import show
from symshape.display.sources import place, source
from symshape.display.text import describe_point, model_name
from symshape.errors import ExportError, Side
from symshape.exporting.attempts import Attempt
from symshape.prover.solver.enumeration import Point

_MAX_ROUNDS = 4  # each may bring a branch to light that the one before hid


def refusal(attempt: Attempt, remedy: str) -> ExportError:
    """`remedy` is a sentence with a place for `sizes` and one for `assume`."""
    assert attempt.obstacle is not None
    condition, location, reason, beyond, works_beyond = attempt.obstacle
    sides = [Side(attempt.sizes, _assumption_for(attempt, attempt.sizes))]
    if beyond is not None:
        sides.append(Side(beyond, _assumption_for(attempt, beyond) if works_beyond else None))
    name, where = model_name(attempt.examples.model), f" at {place(location)}" if location else ""
    lines = [
        f"one program cannot serve all the sizes at which {name} "
        f"{'works' if works_beyond else 'may work'}: its way{where} depends on whether "
        f"{show(condition)}"
    ]
    lines += [f"    {text}"] if location and (text := source(location)) else []
    lines += [f"The sides stay apart, since {reason}."] if reason else []
    for side in sides:
        sizes = describe_point(side.sizes)
        if side.assume is not None:
            lines.append(remedy.format(sizes=sizes, assume=side.assume))
        elif works_beyond or side is sides[0]:
            lines.append(f"It works at {sizes}, but no assumption was found to export it.")
        else:
            lines.append(f"It is not known whether it works at {sizes}.")
    error = ExportError("\n".join(lines))
    error.location, error.sides = location, tuple(sides)
    return error


def _assumption_for(first: Attempt, sizes: Point) -> str | None:
    """One under which an export at `sizes` has just succeeded. It includes the user's own."""
    examples, conditions = first.examples, list(first.assume)
    with suppress(Exception):
        attempt = first if sizes == first.sizes else Attempt(examples, sizes, conditions)
        for _ in range(_MAX_ROUNDS):
            if attempt.obstacle is None:
                return _joined(conditions)
            branches = [guard.predicate for guard in attempt.guards if guard.kind != "requirement"]
            conditions += map(show, dict.fromkeys([*branches, attempt.obstacle.condition]))
            attempt = Attempt(examples, sizes, [_joined(conditions)])
    return None


def _joined(conditions: Sequence[str]) -> str:
    if len(conditions) < 2:
        return conditions[0] if conditions else "True"
    is_loose = (ast.BoolOp, ast.IfExp)
    return " and ".join(
        f"({text})" if isinstance(syntax_tree(text), is_loose) else text for text in conditions
    )
