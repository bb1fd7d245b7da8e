"""Shape specs such as `"b, 3, 2*n - 1, ..."`, declared in an environment from example shapes."""

import ast
from collections.abc import Callable, Mapping, Sequence
from itertools import islice

from symshape.algebra import logic, operators
from symshape.algebra.nodes import Algebra, Expr, Node, Predicate, Relation, Symbol
from symshape.algebra.parsing import parse, syntax_tree
from symshape.env.shape_env import ShapeEnv
from symshape.errors import InputError, ShapeError, SymshapeError
from symshape.ledger.ledger import Ledger
from symshape.ledger.values import SymInt
from symshape.shapes.arguments import as_shape
from symshape.shapes.binding import Binder
from symshape.shapes.sizes import Size


def spec_texts(spec: str, label: str) -> list[str]:
    """The text of each entry, as written."""
    try:
        tree = syntax_tree(spec.strip() or "()")
        parts = tree.elts if isinstance(tree, (ast.Tuple, ast.List)) else [tree]
        entries = [ast.get_source_segment(spec.strip(), part) or "" for part in parts]
    except InputError as error:
        raise type(error)(f"in the spec of {label}: {error}") from None
    if entries.count("...") > 1:
        raise InputError(f"the spec {spec!r} of {label} has more than one '...'")
    return entries


def spec_entries(spec: str | None, shape: Sequence[int], label: str) -> list[str]:
    """The text of each dimension, with `_` and `...` filled in from the example."""
    if spec is None:
        return [str(size) for size in shape]
    if not isinstance(spec, str):
        raise InputError(f'the spec of {label} must be text such as "b, 3" or None, got {spec!r}')
    entries = spec_texts(spec, label)
    if "..." in entries:
        at = entries.index("...")
        entries[at : at + 1] = ["_"] * (len(shape) - len(entries) + 1)
    if len(entries) != len(shape):
        raise ShapeError(
            f"{label} has {len(shape)} dimension(s), with the shape {tuple(shape)}, but its spec "
            f"{spec!r} lists {len(entries)}"
        )
    return [str(size) if text == "_" else text for text, size in zip(entries, shape, strict=True)]


def _concrete(shape: object, label: str) -> tuple[int, ...]:
    sizes = as_shape(shape)
    if any(type(size) is not int for size in sizes):
        raise InputError(f"the shape of {label} must hold plain ints, got {sizes}")
    return tuple(map(int, sizes))


class _Unchecked:
    """Reads text for its form alone, before there are hints to check it against."""

    def require(self, condition: Predicate, error: type[SymshapeError], problem: str) -> None:
        if condition is condition.algebra.false:
            raise error(problem)

    def branch(self, condition: Predicate) -> bool:
        return condition is not condition.algebra.false


def formula_of(text: str, ledger: Ledger) -> Expr:
    """The size that `text` names, read without recording anything."""
    size = parse(text, ledger.algebra, ledger.lookup, _Unchecked())
    if not isinstance(size, Expr):
        raise InputError(f"a size must be an integer, got {text!r}")
    return size


class ShapePattern:
    """Declares the symbols that `specs` name, with hints from `examples`, and matches later shapes.

    Both mappings are keyed by a label for each array. A name is at least 1, unless `assume` gives
    it a lower bound such as `n >= 0`. If anything disagrees, the environment stays as it was.
    """

    def __init__(
        self,
        env: ShapeEnv,
        specs: Mapping[str, str | None],
        examples: Mapping[str, Sequence[int]],
        assume: Sequence[str] | str = (),
    ) -> None:
        if not (isinstance(specs, Mapping) and isinstance(examples, Mapping)):
            raise InputError('specs and examples must be keyed by label, as in {"x": "b, 3"}')
        assume = [assume] if isinstance(assume, str) else assume
        examples = {label: _concrete(shape, label) for label, shape in examples.items()}
        if set(specs) != set(examples):
            raise InputError(f"there are specs for {list(specs)}, but shapes for {list(examples)}")
        self._ranks = {label: len(examples[label]) for label in specs}
        self._labels = [f"dimension {d} of {k}" for k, n in self._ranks.items() for d in range(n)]
        self._texts = [t for k in specs for t in spec_entries(specs[k], examples[k], k)]
        ledger = env._ledger
        with ledger.transaction():
            for name, hint, low in self._survey(self._flatten(examples), assume):
                env.symbol(name, hint, min=low)
            for text in assume:
                env.assume(env.parse(text))
            sizes = self._read(lambda text: env.parse(text)._node)
        self._binder = Binder(sizes, self._labels)
        flat = (size.value if size.value is not None else SymInt(ledger, size) for size in sizes)
        self.shapes: dict[str, tuple[Size, ...]] = {
            label: tuple(islice(flat, rank)) for label, rank in self._ranks.items()
        }

    def bind(self, shapes: Mapping[str, Sequence[int]]) -> dict[str, int]:
        """The value of each name. Raises `ShapeError` if the shapes do not have this pattern."""
        return self._binder(self._flatten(shapes))

    def _flatten(self, shapes: Mapping[str, Sequence[int]]) -> list[int]:
        sizes: list[int] = []
        for label, rank in self._ranks.items():
            if not isinstance(shapes, Mapping) or label not in shapes:
                raise InputError(f"no shape is given for {label}")
            shape = _concrete(shapes[label], label)
            if len(shape) != rank:
                raise ShapeError(f"{label} has {len(shape)} dimension(s), not {rank}")
            sizes += shape
        return sizes

    def _read(self, read: Callable[[str], Node]) -> list[Expr]:
        sizes = []
        for text, label in zip(self._texts, self._labels, strict=True):
            try:
                size = read(text)
            except SymshapeError as error:
                raise type(error)(f"in the spec for {label}: {error}") from None
            if not isinstance(size, Expr):
                raise InputError(f"the spec for {label} must be an integer, got {text!r}")
            sizes.append(size)
        return sizes

    def _survey(self, concrete: list[int], assume: Sequence[str]) -> list[tuple[str, int, int]]:
        """Each name with its hint and lower bound, worked out in an algebra of their own."""
        algebra, symbols = Algebra(), dict[str, Symbol]()

        def declare(name: str) -> Expr:
            if name not in symbols:
                symbols[name] = Symbol(algebra, name, None, None, backed=False)
            return symbols[name].expr

        def lookup(name: str) -> Expr:
            if name not in symbols:
                named = ", ".join(symbols) or "nothing"
                raise InputError(f"an assumption mentions {name!r}, but the specs name {named}")
            return symbols[name].expr

        sizes = self._read(lambda text: parse(text, algebra, declare, _Unchecked()))
        binder = Binder(sizes, self._labels)
        hints, lows = binder(concrete), dict.fromkeys(symbols, 1)
        for text in assume:
            condition = operators.as_predicate(parse(text, algebra, lookup, _Unchecked()))
            for part in logic.conjuncts(condition):
                if isinstance(part, Relation) and part.operator in (">=", "=="):
                    (monomial, factor), atom = part.expr.terms[0], part.expr.children[0]
                    alone = len(part.expr.children) == len(monomial) == factor == 1
                    if alone and isinstance(atom, Symbol):
                        lows[atom.name] = min(lows[atom.name], -part.expr.constant_term)
        for symbol, position, _, _ in binder.steps:
            name = symbol.name
            if hints[name] < lows[name]:
                raise ShapeError(
                    f"{self._labels[position]} gives {name} = {hints[name]}, but a named dimension "
                    f'is at least {lows[name]}; allow it with assume=["{name} >= {hints[name]}"]'
                )
        if missing := [name for name in symbols if name not in hints]:
            raise InputError(f"cannot work out {', '.join(missing)}: no size depends on it")
        return [(name, hints[name], lows[name]) for name in symbols]
