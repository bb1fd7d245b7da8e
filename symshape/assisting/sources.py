"""torch's text for a place in the inputs, such as `L['x'].size()[0]`, and our names for it."""

import re
import unicodedata
from collections.abc import Container
from keyword import iskeyword

# What follows a tensor in a source.
_PROPERTY = re.compile(r"\.(size|stride)\(\)\[(\d+)\]$|\.storage_offset\(\)$")
_KEY = re.compile(r"""\[\s*'([^']*)'\s*\]|\[\s*"([^"]*)"\s*\]|\[([^\]]*)\]|\.(\w+)""")


def split(source: str) -> tuple[tuple[str, ...], str]:
    """The keys that lead to a value, and the property of it: `("x",), ".size()[0]"`."""
    found = _PROPERTY.search(source)
    place, tail = (source[: found.start()], found[0]) if found else (source, "")
    keys = tuple("".join(groups) for groups in _KEY.findall(place))
    return keys or (place,), tail


def symbol_name(path: tuple[str, ...], tail: str) -> str:
    """`x_0` for the first dimension of `x`, as in `ss.trace`."""
    found = _PROPERTY.search(tail)
    role = [] if not found else ["offset"] if not found[1] else [found[1], found[2]]
    keys = [key for key in path if key not in ("_modules", "_parameters", "_buffers")]
    return "_".join([key.strip("_") or key for key in keys + role[role[:1] == ["size"] :]])


def spelling(source: str) -> str:
    """As the user would write it: `x.shape[0]`."""
    text = re.sub(r"""^[LG]\[['"](\w+)['"]\]""", r"\1", source)
    return re.sub(r"\.size\(\)(\[\d+\])$", r".shape\1", text)


def unused_identifier(wish: str, taken: Container[str]) -> str:
    letters = unicodedata.normalize("NFKC", wish)
    name = "".join(letter if f"_{letter}".isidentifier() else "_" for letter in letters)
    if not name.isidentifier():
        name = f"_{name}"
    while name in taken or iskeyword(name):
        name += "_"
    return name
