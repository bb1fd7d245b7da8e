"""Clean-up that Ctrl-C cannot cut short."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")


class Undo(list[Callable[[], object]]):
    """Steps that take changes back, last first.

    Each is added before its change is made, and does no harm if it runs early or twice.
    """

    def put_back(self, table: dict[Any, Any], key: Any) -> None:
        """Adds a step that gives `key` the value that it has now, or none."""
        self.append(
            partial(table.update, {key: table[key]}) if key in table else partial(table.pop, key, 0)
        )

    def unwind(self) -> None:
        while self:
            self[-1]()
            del self[-1]


def with_undo(work: Callable[[Undo], T]) -> T:
    undo = Undo()
    try:
        return work(undo)
    finally:
        try:
            undo.unwind()
        finally:
            undo.unwind()  # if the first was interrupted


def replace(owner: type | dict[str, Any], name: str, value: object, undo: Undo) -> None:
    """Sets a member of a class or of a namespace, to be taken back by `undo`."""
    if isinstance(owner, dict):
        undo.put_back(owner, name)
        owner[name] = value
        return
    original = vars(owner).get(name)

    def take_back() -> None:
        if vars(owner).get(name) is value and original is None:
            type.__delattr__(owner, name)
        elif vars(owner).get(name) is value:
            type.__setattr__(owner, name, original)

    undo.append(take_back)
    type.__setattr__(owner, name, value)
