"""What every answer has in common: it can be read, displayed, stored and saved."""

from abc import ABC, abstractmethod
from typing import Any, TypeVar

from symshape.display.markup import page
from symshape.display.text import printable
from symshape.files.atomic import FilePath
from symshape.files.documents import write_file

E = TypeVar("E", bound="Explanation")


class Explanation(ABC):
    """Text from `str`, HTML in a notebook, and plain data from `as_dict`."""

    _model = ""

    def _about(self: E, model: str) -> E:
        """The same answer, whose saved page now names `model`."""
        self._model = printable(model)
        return self

    @abstractmethod
    def __repr__(self) -> str: ...

    @abstractmethod
    def _repr_html_(self) -> str: ...

    @abstractmethod
    def as_dict(self) -> dict[str, Any]:
        """The whole answer as JSON values. Unlike the text, it leaves nothing out."""

    def save_html(self, path: FilePath) -> None:
        """Write a page that needs no other file. A failure leaves any earlier file as it was."""
        kind = f"symshape {type(self).__name__.lower()}"
        write_file(path, page(kind, self._repr_html_(), self._model))


def plain_data(value: Any) -> Any:
    """Named tuples become dicts, and other tuples lists."""
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: plain_data(item) for key, item in value.items()}
    return [plain_data(item) for item in value] if isinstance(value, (list, tuple)) else value
