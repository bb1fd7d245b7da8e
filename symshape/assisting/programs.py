"""The environment that accepts just what an exported program's own check of its inputs does.

That check is not quite what was declared. It lets sizes of 0 and 1 through unless the minimum is
above 2, and it asks a dimension declared as `4*k` to be a multiple of 4 only if the trace relied
on that.
"""

import re
from contextlib import suppress
from functools import partial
from typing import Any

from symshape.algebra import logic, operators
from symshape.algebra.arithmetic import primitive_form, scale, shift, subtract
from symshape.algebra.division import floordiv
from symshape.algebra.nodes import Expr, Node, Symbol
from symshape.assisting import sources, translation
from symshape.assisting.draft import Draft, NotAboutSizes
from symshape.assisting.translation import Translation
from symshape.bridge.internals.records import (
    NOWHERE,
    Bounds,
    ProgramInput,
    ProgramRecord,
    SizeRecord,
)
from symshape.errors import SymshapeError, UnsupportedError
from symshape.ledger.ledger import Ledger
from symshape.ledger.location import Location


class ProgramDraft(Draft):
    """A draft that holds what an exported program checks of its inputs."""

    def __init__(self, record: ProgramRecord) -> None:
        super().__init__()
        self._inputs = record.inputs
        self._theirs = Ledger()  # for telling apart expressions over torch's symbols
        self._ranges = self._read_ranges(record.ranges)
        self._by_expression: dict[Node, Expr] = {}
        self._by_place: dict[tuple[tuple[str, ...], str], Expr] = {}
        self._symbols: dict[str, Expr] = {}  # what each of torch's symbols equals
        self._pinned: list[tuple[Expr, int]] = []
        self._formulas: list[tuple[Expr, Any]] = []  # as `2*n` in a `ShapesSpec`
        self._declare_inputs()
        self._relate_derived_dims()
        for size, formula in self._formulas:
            self.state(partial(self._equation, size, formula), NOWHERE)
        for code, location in record.guards:
            self.state(partial(translation.of_code, code, self.ledger, self._at_source), location)
        for symbol, value in self._pinned:
            translation.record(self.ledger, [logic.zero(shift(symbol, -value))], NOWHERE)
        self._state_asserts(record)

    def _their_symbol(self, name: str) -> Expr:
        name = sources.unused_identifier(name, ())
        if name not in self._theirs.symbols:
            self._theirs.declare(name, None, None, None)
        return self._theirs.lookup(name)

    def _their_node(self, size: SizeRecord) -> Node:
        return translation.of_expression(
            size.expression, self._theirs, lambda symbol: self._their_symbol(str(symbol))
        ).node

    def _read_ranges(self, ranges: dict[str, Bounds]) -> dict[Node, Bounds]:
        found = {}
        for text, bounds in ranges.items():
            try:
                found[translation.of_code(text, self._theirs, self._their_symbol).node] = bounds
            except SymshapeError as error:
                self.left_out.append(str(error))
        return found

    def _declare_inputs(self) -> None:
        for item in self._inputs:
            for tail, size in item.sizes.items():
                if not (tail == "" or tail.startswith(".size")):
                    continue
                name = sources.symbol_name(item.path, tail)
                if size.ragged is not None:
                    batch = self._by_place.get((item.path, ".size()[0]"))
                    self.declare_ragged(name, size.ragged[0], batch)
                    continue
                node = self._their_node(size)
                if not node.symbols:
                    continue
                if node not in self._by_expression:
                    low, high = self._ranges.get(node, (None, None))
                    if low is None or low <= 2:
                        low = 0 if tail else None
                    self._by_expression[node] = self.declare(name, size.hint, (low, high))
                    if all(s.name.startswith("u") for s in node.algebra.symbols_in(node.symbols)):
                        self._formulas.append((self._by_expression[node], size.expression))
                self._by_place[item.path, tail] = self._by_expression[node]

    def _equation(self, size: Expr, formula: Any) -> Translation:
        """The program asserts this, but torch's record of the assert has become `True`."""
        lookup = partial(self._in_graph, None)
        value, defined = translation.of_expression(formula, self.ledger, lookup)
        return Translation(operators.compare("==", size, value), defined)

    def _relate_derived_dims(self) -> None:
        """Dimensions such as `2*k` and `3*k + 1`, where no input has the size `k` itself."""
        firsts: dict[str, tuple[Expr, int]] = {}
        linear = []
        for node, ours in self._by_expression.items():
            if isinstance(node, Expr) and node.degree == 1:
                root, factor, offset = primitive_form(node)
                if isinstance(root.atom, Symbol):
                    linear.append((root.atom.name, shift(ours, -offset), factor, root is node))
        self._symbols = {name: multiple for name, multiple, _, direct in linear if direct}
        for name, multiple, factor, _ in [row for row in linear if row[0] not in self._symbols]:
            first, first_factor = firsts.setdefault(name, (multiple, factor))
            difference = subtract(scale(first, factor), scale(multiple, first_factor))
            translation.assume(self.ledger, logic.zero(difference), NOWHERE)
        for name, (multiple, factor) in firsts.items():
            self._symbols[name] = floordiv(multiple, self.ledger.algebra.integer(factor))

    def _at_source(self, source: str) -> Expr:
        path, tail = sources.split(source)
        item = self._input(path)
        if item is None or tail not in item.sizes:
            raise UnsupportedError(f"{source} is not a size of an input")
        if item.sizes[tail].ragged is not None:
            raise NotAboutSizes
        if (item.path, tail) not in self._by_place:
            size = item.sizes[tail]
            symbol = self.declare(
                sources.symbol_name(item.path, tail), size.hint, (0 if tail else None, None)
            )
            self._by_place[item.path, tail] = symbol
            # A guard can mention a fixed size only if it was dynamic until the trace pinned it.
            if size.hint is not None and (not tail or tail.startswith(".size")):
                self._pinned.append((symbol, size.hint))
        return self._by_place[item.path, tail]

    def _input(self, path: tuple[str, ...]) -> ProgramInput | None:
        if len(path) == 2 and path[0] == "flat_args" and re.fullmatch(r"[0-9]{1,9}", path[1]):
            return next(iter(self._inputs[int(path[1]) :]), None)
        # The program's signature spells out *args as args_0, and drops the name of **kwargs.
        for form in (path, ("_".join(path[:2]), *path[2:]), path[1:]):
            for item in self._inputs:
                if item.path == form:
                    return item
        return next((item for item in self._inputs if item.name == "_".join(path).lower()), None)

    def _state_asserts(self, record: ProgramRecord) -> None:
        def translate(condition: Any, location: Location | None) -> Translation:
            lookup = partial(self._in_graph, location)
            return translation.of_expression(condition, self.ledger, lookup)

        for condition, location in record.asserts:  # at the lines that produce the data
            with suppress(SymshapeError):
                translate(condition, location)
        lines: dict[Node, Location] = {}
        for condition, location in record.lines:
            with suppress(SymshapeError):
                lines.setdefault(translate(condition, None).node, location)
        for condition, location in record.asserts:
            with suppress(SymshapeError):
                location = lines.get(translate(condition, None).node, location)
            self.state(partial(translate, condition, None), location)

    def _in_graph(self, made_at: Location | None, symbol: Any) -> Expr:
        name = str(symbol)
        if name not in self._symbols:
            if name.startswith("z"):
                raise NotAboutSizes
            if made_at is None or not name.startswith("u"):
                raise UnsupportedError(f"torch's symbol {name} is not a size of an input")
            self._symbols[name] = self.declare(name, None, (None, None), made_at)
        return self._symbols[name]
