"""The small languages of the command line: sizes, constants and shape specs."""

import ast
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from symshape.algebra.parsing import syntax_tree
from symshape.errors import InputError

_NAMED = re.compile(r"\s*([^\W\d]\w*)\s*=(?!=)(.*)", re.DOTALL)
_SIZE = re.compile(r"[\s,;]*((?!\d)[\w:./]+)\s*=\s*([+-]?\d{1,18})(?:[\s,;]+|$)")


class Spec(NamedTuple):
    """One `--shape`: the argument's name if it has one, each dimension's text, and the dtype."""

    name: str | None
    dims: list[str]
    dtype: str | None

    @property
    def text(self) -> str:
        return "".join(f"{dim}, " for dim in self.dims)


def uses(formulas: Iterable[str], operator: type[ast.operator]) -> bool:
    return any(isinstance(n, operator) for text in formulas for n in ast.walk(syntax_tree(text)))


def parse_sizes(texts: Sequence[str], flag: str, known: Sequence[str]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for text in texts:
        position = 0
        while position < len(text) or not position:
            found = _SIZE.match(text, position)
            if found is None:
                raise InputError(f"{flag} takes sizes such as h=224,w=256, got {text!r}")
            name, position = unicodedata.normalize("NFKC", found[1]), found.end()
            if name not in known:
                raise InputError(f"{flag} names {name}, but the names are {', '.join(known[:20])}")
            if sizes.setdefault(name, int(found[2])) != int(found[2]):
                raise InputError(f"{flag} gives {name} two values")
    return sizes


def parse_spec(text: str) -> Spec:
    named = _NAMED.fullmatch(text)
    body, _, dtype = (named[2] if named else text).partition(":")
    try:
        tree = syntax_tree(body.strip() or "()")
    except InputError as error:
        raise type(error)(f'in --shape: {error}; write it like "b, 3, h, w"') from None
    parts = tree.elts if isinstance(tree, (ast.Tuple, ast.List)) else [tree]
    dims = [ast.get_source_segment(body.strip(), part) or "" for part in parts]
    if {"_", "..."} & set(dims):
        raise InputError(f"in --shape {text!r}: there is no example for _ or ... to keep")
    if "-1" in dims:
        raise InputError(f"in --shape {text.strip()!r}: a size that varies takes a name, not -1")
    return Spec(named[1] if named else None, dims, dtype.strip().removeprefix("torch.") or None)


def parse_tensors(texts: Sequence[str]) -> list[Spec]:
    if not texts:
        raise InputError('give each tensor argument a --shape, as in --shape "b, 3, h, w"')
    return list(map(parse_spec, texts))


def parse_constants(texts: Sequence[str]) -> dict[str, Any]:
    constants = {}
    for text in texts:
        named = _NAMED.fullmatch(text)
        if named is None:
            raise InputError(f"--arg takes NAME=VALUE, got {text!r}")
        try:
            constants[named[1]] = ast.literal_eval(syntax_tree(named[2]))
        except (ValueError, TypeError, RecursionError):
            raise InputError(
                f"--arg {text!r}: the value must be a Python literal, such as True, 2 or 'mean'"
            ) from None
    return constants
