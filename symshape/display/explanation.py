"""What every answer has in common: it can be read, displayed, stored and saved."""

from abc import ABC, abstractmethod
from typing import Any

from symshape.display.markup import page
from symshape.files.atomic import FilePath
from symshape.files.documents import write_file


class Explanation(ABC):
    """Text from `str`, HTML in a notebook, and plain data from `as_dict`."""

    @abstractmethod
    def __repr__(self) -> str: ...

    @abstractmethod
    def _repr_html_(self) -> str: ...

    @abstractmethod
    def as_dict(self) -> dict[str, Any]:
        """The whole answer as JSON values. Unlike the text, it leaves nothing out."""

    def save_html(self, path: FilePath) -> None:
        """Write a page that needs no other file. A failure leaves any earlier file as it was."""
        write_file(path, page(f"symshape {type(self).__name__.lower()}", self._repr_html_()))


def plain_data(value: Any) -> Any:
    """Named tuples become dicts, and other tuples lists."""
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: plain_data(item) for key, item in value.items()}
    return [plain_data(item) for item in value] if isinstance(value, (list, tuple)) else value
