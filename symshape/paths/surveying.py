"""Follows every path through a whole model to its end, and keeps no graph."""

from collections.abc import Callable
from typing import Any

import torch

from symshape.algebra.printing import show
from symshape.ledger.entries import Entry, Role
from symshape.ledger.ledger import Ledger
from symshape.shapes.sizes import Shape
from symshape.tracer.calls.trees import Key, Tree
from symshape.tracer.exploring.decisions import Cell
from symshape.tracer.exploring.grouping import Doubt, Path, Raise
from symshape.tracer.exploring.search import ExploredCall, Explorer
from symshape.tracer.fakes.fake import FakeTensor
from symshape.tracer.state.attributes import unheard

Place = tuple[Key, ...]  # the steps from a result to one of its parts


def label_of(place: Place) -> str:
    return "result" + "".join(map(str, place))


class Surveyed(BaseException):
    """Ends the run of the model, once all its paths are known."""


class Surveyor(Explorer):
    """An explorer that leaves the paths of the model in `tree`."""

    most_values = 4096
    tree: Cell[Path]
    outlines: dict[Path, dict[Place, int]]  # the rank of each tensor that a path returns

    def begin(self, run: Callable[[], Any], roots: list[Any]) -> ExploredCall:
        return (_InnerCall if self.calls else _ModelCall)(self, run, roots)


class _InnerCall(ExploredCall):
    """The call of a module. It ends in doubt if only data could tell whether it passes."""

    def _ending(self, error: BaseException | None, entries: list[Entry]) -> Raise | Doubt | None:
        ending = super()._ending(error, entries)
        is_sure = not isinstance(ending, Doubt)
        return (is_sure and _asserts_on_sizes(entries, self._ledger)) or ending


class _ModelCall(_InnerCall):
    """The call of the model, of whose result only the shapes matter."""

    _explorer: Surveyor

    def result(self) -> Any:
        self._explorer.outlines = {}
        first = self._entry.context.copy().run(self._another_path)
        stuck = Doubt("the model can reach an iterator or a queue, which cannot go back", None)
        tree = self._explore(first) if self._can_run_again else None
        self._explorer.tree = tree if tree and self._can_run_again else Cell(Path(stuck))
        self._go_back(first.example)
        with unheard():
            self._entry.restore()
        raise Surveyed

    def _describe(self, path: Path, result: Any) -> None:
        shapes = _shapes_in(result)
        ranks = self._explorer.outlines[path] = {at: len(shape) for at, shape in shapes.items()}
        path.sizes = [size for shape in shapes.values() for size in shape]
        if path.ending is None and not path.obstacle:
            path.structure = tuple(ranks.items())


def _asserts_on_sizes(entries: list[Entry], ledger: Ledger) -> Doubt | None:
    """A condition on data alone is the caller's to meet. This finds one that sizes affect."""
    asserts = [entry for entry in entries if entry.role is Role.RUNTIME_ASSERT]
    for entry in asserts:
        symbols = entry.predicate.symbols
        for earlier in ledger.entries:
            symbols |= earlier.predicate.symbols if earlier.predicate.symbols & symbols else 0
        names = [symbol.name for symbol in ledger.algebra.symbols_in(symbols)]
        if any(name in ledger.hints or name in ledger.guesses for name in names):
            return Doubt(f"whether {show(entry.predicate)} depends on data", entry.location)
    return None


def _shapes_in(result: Any) -> dict[Place, Shape]:
    """The shape of each tensor in a result."""
    leaves: list[Any] = []
    found: dict[tuple[Any, ...], tuple[Place, Shape]] = {}
    for place, leaf in zip(list(Tree.of(result, leaves).paths()), leaves, strict=True):
        if isinstance(leaf, torch.Tensor):
            shape = leaf._meta.shape if type(leaf) is FakeTensor else tuple(leaf.shape)
            # The result of a transformers model has each part as an item and as an attribute.
            found.setdefault(tuple(key.name for key in place), (place, shape))
    return dict(found.values())
