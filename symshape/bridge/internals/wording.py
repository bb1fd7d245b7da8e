"""Writes torch's expressions in Python, with the names that the user's code has for their parts."""

import ast
from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any

import torch
from torch._dynamo import symbolic_convert, variables
from torch._dynamo.variables.lazy import LazyVariableTracker
from torch._dynamo.variables.tensor import SymNodeVariable
from torch.utils._sympy.printers import PythonPrinter

from symshape.bridge.internals import lines

# Of a list or dict in a local variable, only so many items are looked at.
_MAX_ITEMS = 64


def python_text(expression: Any, name_of: Callable[[Any], str | None]) -> str:
    """`name_of` is offered every part, and must know every symbol."""

    class NamingPrinter(PythonPrinter):
        """A printer that writes the user's name for each part that has one."""

        def _print(self, part: Any, **options: Any) -> str:
            name = name_of(part)
            return super()._print(part, **options) if name is None else f"({name})"

        def _print_Add(self, total: Any, order: Any = None) -> str:
            """`n - 1`, where torch writes `(-1) + n`."""
            terms = [(term.could_extract_minus_sign(), term) for term in total.args]
            terms.sort(key=lambda pair: (pair[0], pair[1].is_number))
            texts = [
                f"{'-' if minus else '+'} ({self._print(-t if minus else t)})" for minus, t in terms
            ]
            return f"({' '.join(texts).removeprefix('+ ')})"

    try:
        text = NamingPrinter().doprint(expression)
        return ast.unparse(ast.parse(text, mode="eval"))  # without the needless brackets
    except (NotImplementedError, SyntaxError, RecursionError):
        return str(expression)


def without_branches(text: str) -> str:
    """`and`, `or`, `not`, `min` and `max` would each ask the question that a check is to settle."""

    class WithoutBranches(ast.NodeTransformer):
        """A rewriter of Python's logic into operators that ask for no truth value."""

        def visit_BoolOp(self, tree: ast.BoolOp) -> ast.expr:
            operator = ast.BitAnd() if isinstance(tree.op, ast.And) else ast.BitOr()
            parts: list[ast.expr] = [self.visit(value) for value in tree.values]
            return reduce(lambda a, b: ast.BinOp(a, operator, b), parts)

        def visit_UnaryOp(self, tree: ast.UnaryOp) -> ast.AST:
            if isinstance(tree.op, (ast.Not, ast.Invert)):
                return ast.Call(ast.Name("torch.sym_not"), [self.visit(tree.operand)], [])
            return self.generic_visit(tree)

        def visit_Call(self, tree: ast.Call) -> ast.AST:
            if (name := ast.unparse(tree.func)) not in ("min", "max"):
                return self.generic_visit(tree)
            parts: list[ast.expr] = [self.visit(part) for part in tree.args]
            return reduce(lambda a, b: ast.Call(ast.Name(f"torch.sym_{name}"), [a, b], []), parts)

    return ast.unparse(WithoutBranches().visit(ast.parse(text, mode="eval")))


def local_names() -> dict[Any, str]:
    """For each symbolic integer in reach of the line that is being traced, how to write it."""
    names: dict[Any, str] = {}
    for name, value in _locals().items():
        for text, size in _sizes_in(name, value, depth=2):
            expr = getattr(size.node, "expr", None)
            if getattr(expr, "free_symbols", None) and len(text) < len(names.get(expr, text * 2)):
                names[expr] = text
    return names


def _locals() -> dict[str, Any]:
    translator = getattr(symbolic_convert.tls, "current_tx", None)
    translator = translator and translator.output.current_tx
    line = lines.current_line()
    while translator is not None:
        if translator.f_code.co_filename == line.filename:
            return dict(translator.symbolic_locals)
        translator = getattr(translator, "parent", None)
    frame = next(lines.running_frames(), None)
    return {} if frame is None else dict(frame.f_locals)


def _sizes_in(name: str, value: Any, depth: int) -> Iterator[tuple[str, torch.SymInt]]:
    value = _example(value)
    if isinstance(value, torch.SymInt):
        yield name, value
    elif isinstance(value, torch.Tensor) and not value.is_nested:
        for dim, size in enumerate(value.shape):
            yield from _sizes_in(f"{name}.shape[{dim}]", size, 0)
    elif depth and isinstance(value, (list, tuple, dict)):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        for (key, item), _ in zip(items, range(_MAX_ITEMS), strict=False):
            if type(key) in (int, str):
                yield from _sizes_in(f"{name}[{key!r}]", item, depth - 1)


def _example(value: Any) -> Any:
    """What one of Dynamo's variables stands for. Looking at a lazy one would add guards."""
    if LazyVariableTracker in type(value).__mro__:
        value = value.unwrap() if value.is_realized() else None
    if isinstance(value, SymNodeVariable):
        return value.sym_num
    if isinstance(value, variables.TensorVariable):
        return value.proxy.node.meta.get("example_value")
    return value.items if isinstance(value, variables.BaseListVariable) else value
