"""What a front end tells reports. It stands apart, so that telling needs no solver."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from symshape.algebra.nodes import Predicate


class Provenance(NamedTuple):
    """The shapes that a tracer leaves with the environment of a trace."""

    inputs: Sequence[tuple[str, Sequence[Any]]] = ()  # a label and a shape
    output: Any = None  # shapes, in the structure of the result
    modules: Sequence[tuple[str, str, Sequence[Sequence[Any]]]] = ()  # path, class, output shapes
    model: str = ""
    notes: Sequence[str] = ()
    is_torch: bool = True  # whether advice for `torch.export` has a place
    exact: Predicate | None = None  # where a front end's answer leaves nothing out; None for always
