"""Declares a symbol for each dimension of a model's inputs that varies."""

import keyword
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from onnx import GraphProto, TypeProto, ValueInfoProto

import symshape as ss
from symshape.onnx.values import Value, plain

# A name that is not being called, or one between backticks.
_NAME = re.compile(r"`([^`]+)`|(?<![\w.])([^\W\d]\w*)(?![\w(])")
_DERIVED = re.compile(r"\d+\*[^\W\d]\w*( [-+] \d+)?")  # as torch writes `4*Dim("k") + 1`
_ARITHMETIC = re.compile(r"[-+*(]|//")


def _names_in(text: str) -> list[str]:
    return [a or b for a, b in _NAME.findall(text) if not keyword.iskeyword(b)]


def _is_name(text: str) -> bool:
    with suppress(ss.InputError):
        ss.ShapeEnv().symbol(text)
        return True
    return False


def _as_formula(name: str) -> str:
    """The file's own name for a size where the engine takes it, and else one like it."""
    if not _is_name(name):
        name = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")
        name = name if _is_name(name) else f"size_{name}"
    return name if name.isidentifier() else f"`{name}`"


def _entries(spec: Any) -> list[str]:
    if isinstance(spec, (tuple, list)):
        return list(map(str, spec))
    if not isinstance(spec, str):
        raise ss.InputError(f'a spec is a text such as "b, 3, h, w", got {spec!r}')
    # A comma inside brackets belongs to a call of `min` or `max`.
    return [part.strip() for part in re.split(r",(?![^(]*\))", spec) if part.strip()]


def _declared(value: ValueInfoProto, named: set[str]) -> list[str] | None:
    """A formula counts as one if the file names its symbols elsewhere, or if it is a multiple."""
    kind = _inner(value.type)
    if not (kind.HasField("tensor_type") and kind.tensor_type.HasField("shape")):
        return None
    entries = []
    for position, dim in enumerate(kind.tensor_type.shape.dim):
        text = dim.dim_param
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            entries.append(str(dim.dim_value))
        elif _DERIVED.fullmatch(text) or (
            _ARITHMETIC.search(text) and named.issuperset(_names_in(text) or [""])
        ):
            entries.append(text)
        else:
            is_named = any(map(str.isalpha, text))
            entries.append(_as_formula(text if is_named else f"{value.name}_{position}"))
    return entries


def _inner(kind: TypeProto) -> TypeProto:
    return kind.optional_type.elem_type if kind.HasField("optional_type") else kind


def _specs(inputs: Sequence[ValueInfoProto], shapes: Any) -> dict[str, list[str] | None]:
    named = {dim.dim_param for value in inputs for dim in value.type.tensor_type.shape.dim}
    specs = {value.name: _declared(value, named - {""}) for value in inputs}
    shapes = {} if shapes is None else [shapes] if isinstance(shapes, str) else shapes
    if isinstance(shapes, (tuple, list)) and len(shapes) <= len(specs):
        shapes = dict(zip(specs, shapes, strict=False))
    if not isinstance(shapes, Mapping) or not shapes.keys() <= specs.keys():
        raise ss.InputError(f"shapes must have specs for some of {list(specs)}, got {shapes!r}")
    for name, spec in shapes.items():
        if spec is not None:
            given, own = _entries(spec), specs[name]
            if own is not None and len(own) != len(given):
                raise ss.InputError(f"{name} has {len(own)} dimensions, but its spec is {spec!r}")
            specs[name] = [own[at] if own and x == "_" else x for at, x in enumerate(given)]
    return specs


def _least_values(names: Sequence[str], assume: Sequence[str]) -> dict[str, int]:
    """A size is at least 1, unless an assumption gives it a lower bound of 0."""
    scratch = ss.ShapeEnv()
    symbols = {name: scratch.symbol(name, min=None) for name in names} if assume else {}
    for text in assume:
        scratch.assume(scratch.parse(text))
    lows = {name: scratch.bounds(symbol)[0] for name, symbol in symbols.items()}
    return {name: int(lows.get(name) != 0) for name in names}


def declare_inputs(
    env: ss.ShapeEnv, graph: GraphProto, shapes: Any, assume: Sequence[str]
) -> dict[str, Value]:
    """An input that has an initializer is a constant."""
    constants = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in constants]
    specs = _specs(inputs, shapes)
    texts = [entry for entries in specs.values() for entry in entries or ()]
    names = list(dict.fromkeys(name for text in texts for name in _names_in(text)))
    for name, least in _least_values(names, assume).items():
        with env.label(f"the inputs (assume {name} >= 0 to allow 0)" if least else "the inputs"):
            env.symbol(name, min=least)
    with env.label("assume"):
        for text in assume:
            env.assume(env.parse(text))
    values = {}
    for value in inputs:
        kind, entries = _inner(value.type).tensor_type, specs[value.name]
        with env.label(f"the input {value.name}"):
            shape = None if entries is None else tuple(plain(env.parse(text)) for text in entries)
            for size in shape or ():
                env.check(size >= 0)
            for size, dim in zip(shape or (), kind.shape.dim, strict=False):
                if dim.HasField("dim_value") and dim.dim_value >= 0:
                    env.check(size == dim.dim_value)
        values[value.name] = Value(shape, kind.elem_type, on_data=True)
    return values
