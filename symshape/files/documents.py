"""Versioned JSON documents: size limits, checked fields, and files that are written whole."""

import json
import os
import reprlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from symshape.errors import InputError, LimitError
from symshape.files.atomic import FilePath, replacing

MAX_BYTES = 16 * 2**20

_TYPE_NAMES: dict[type, str] = {
    int: "an integer",
    str: "text",
    bool: "true or false",
    type(None): "null",
    list: "a list",
}


class Record:
    """A JSON object whose fields are checked as they are read. `where` names it in errors."""

    def __init__(self, data: object, where: str) -> None:
        if not isinstance(data, dict):
            raise InputError(f"{where} must be a JSON object, got {reprlib.repr(data)}")
        self._data, self.where = data, where

    def __contains__(self, key: str) -> bool:
        return key in self._data

    def get(self, key: str, *types: type) -> Any:
        if key not in self._data:
            raise InputError(f'{self.where} has no "{key}"')
        value = self._data[key]
        if type(value) not in types:
            expected = " or ".join(_TYPE_NAMES[kind] for kind in types)
            raise InputError(
                f'"{key}" of {self.where} must be {expected}, got {reprlib.repr(value)}'
            )
        return value

    def one_of(self, key: str, choices: list[Any]) -> Any:
        if (value := self.get(key, *dict.fromkeys(map(type, choices)))) not in choices:
            raise InputError(f'"{key}" of {self.where} must be one of {choices}, got {value!r}')
        return value

    def optional_integer(self, key: str) -> int | None:
        value: int | None = self.get(key, int, type(None))
        return value

    def records(self, key: str) -> list["Record"]:
        return [Record(item, f"{key}[{index}]") for index, item in enumerate(self.get(key, list))]


def dump_document(kind: str, version: int, fields: Mapping[str, Any]) -> str:
    """ASCII text with one field, or one item of a list, on each line, so that it diffs well."""

    def layout(value: object) -> str:
        if not (isinstance(value, list) and value):
            return json.dumps(value)
        return "[\n    " + ",\n    ".join(map(json.dumps, value)) + "\n  ]"

    document = {"format": kind, "version": version, **fields}
    try:
        lines = [f"  {json.dumps(key)}: {layout(value)}" for key, value in document.items()]
    except ValueError as error:  # an integer with too many digits
        raise LimitError(f"cannot write JSON: {error}") from None
    text = "{\n" + ",\n".join(lines) + "\n}\n"
    _check_size(text)
    return text


def parse_document(text: str | bytes, kind: str, version: int) -> Record:
    """Refuses a document of another kind, or of a version above `version`."""
    if not isinstance(text, (str, bytes)):
        raise InputError(f"expected JSON text, got {type(text).__name__}")
    _check_size(text)
    try:
        # Given bytes, `json` tells UTF-8, -16 and -32 apart, with or without a byte order mark.
        content = text.encode(errors="surrogatepass") if isinstance(text, str) else text
        data = json.loads(content, object_pairs_hook=_without_repeats)
    except RecursionError:
        raise LimitError("the JSON is nested too deeply") from None
    except json.JSONDecodeError as error:
        raise InputError(_syntax_problem(error)) from None
    except ValueError as error:
        raise InputError(f"not valid JSON: {error}") from None
    if not isinstance(data, dict) or data.get("format") != kind:
        raise InputError(f'expected a JSON object with "format": "{kind}"')
    document = Record(data, "the document")
    if not 1 <= (found := document.get("version", int)) <= version:
        advice = "; upgrade symshape to read it" if found > version else ""
        raise InputError(
            f"the document has version {found}, but this symshape reads versions from 1 up to "
            f"{version}{advice}"
        )
    return document


def _syntax_problem(error: json.JSONDecodeError) -> str:
    if not error.doc.strip():
        return "the JSON is empty"
    unclosed = error.doc.count("{") > error.doc.count("}")
    return f"{'the JSON is cut short' if unclosed else 'not valid JSON'}: {error}"


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            raise ValueError(f"the key {reprlib.repr(key)} appears twice in one object")
        fields[key] = value
    return fields


def _check_size(text: str | bytes) -> None:
    if len(text) > MAX_BYTES:
        raise LimitError(f"a JSON document may have at most {MAX_BYTES // 2**20} MiB")


def read_file(path: FilePath, limit: int = MAX_BYTES) -> bytes:
    """The file's content, or just enough of it to be refused as too large."""
    with file_errors(f"cannot read {path}: "), open(os.fspath(path), "rb") as file:
        return file.read(limit + 1)


def write_file(path: FilePath, text: str) -> None:
    with file_errors(f"cannot write {path}: "), replacing(path) as file:
        file.write(text.encode())


@contextmanager
def file_errors(prefix: str = "") -> Iterator[None]:
    """Inside, a bad path or a failure of the file system is an `InputError` with the cause."""
    try:
        yield
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"{prefix}{getattr(error, 'strerror', None) or error}") from error
