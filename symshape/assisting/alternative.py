"""Tries `ss.export` on a call that torch has refused."""

from typing import Any

from symshape.assisting import sources
from symshape.bridge.internals import wording
from symshape.bridge.internals.export_calls import ExportCall
from symshape.bridge.internals.records import Declaration


def about_our_export(call: ExportCall) -> str | None:
    """The call to write in place of torch's, if it has just succeeded.

    With no dynamic size there is no range to serve, and the model is not run again.
    """
    try:
        # Here, so that `assist` neither waits for the tracer to load nor needs it to work.
        from symshape.exporting.api import first_attempt

        declaration = call.declaration()
        if declaration is None or not declaration.sizes:
            return None
        shapes, assume = _in_our_terms(declaration, len(call.args) + len(call.kwargs))
        if first_attempt(call.module, call.args, call.kwargs, shapes, assume).program is None:
            return None
    except Exception:
        return None
    given = "model, args, kwargs" if call.kwargs else "model, args"
    assumed = f", assume={assume!r}" if assume else ""
    text = [
        "symshape tried ss.export on the unchanged model, and it succeeds. Its program serves each",
        "of these sizes at which the model works, and refuses the rest:",
        f"  ss.export({given}, shapes={shapes!r}{assumed})",
    ]
    if any(low in (0, None) for _, (low, _) in declaration.symbols.values()):
        text.append("Its sizes start at 1. A size of 0 was not tried.")
    return "\n".join(text)


def _in_our_terms(declaration: Declaration, count: int) -> tuple[tuple[Any, ...], list[str]]:
    """`shapes` and `assume`. A size starts at 1, as it does for `ss.export` unless told."""
    names: dict[Any, str] = {}
    assume = []
    for symbol, (wish, (low, high)) in declaration.symbols.items():
        name = names[symbol] = sources.unused_identifier(wish, names.values())
        assume += [f"{name} >= {low}"] if low is not None and low not in (0, 1) else []
        assume += [f"{name} <= {high}"] if high is not None else []
    assume += [wording.python_text(fact, names.get) for fact in declaration.assumptions]

    def entry(size: Any) -> str:
        return "_" if size is None else wording.python_text(size, names.get)

    shapes: dict[Any, Any] = {}
    for (*outer, last), sizes in declaration.sizes.items():
        container = shapes
        for key in outer:
            container = container.setdefault(key, {})
        container[last] = ", ".join(map(entry, sizes))
    return tuple(map(shapes.get, range(count))), assume
