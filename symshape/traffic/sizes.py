"""Reads observed sizes: from a list, or from CSV or JSON Lines as people really save them."""

import csv
import io
import json
import os
import re
import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import partial
from itertools import islice
from numbers import Integral
from operator import attrgetter
from typing import Any, NamedTuple

from symshape.display.text import listing
from symshape.errors import InputError, LimitError
from symshape.files.documents import read_file

MAX_BYTES, MAX_ROWS = 64 * 2**20, 1_000_000
_MAX_DISTINCT_SIZES = 100_000
_MAX_DIGITS = 18
_MAX_LINES_ABOVE_HEADER = 50
_COUNT = "count"
_DELIMITERS = ",;\t| "
_SUMMARIES = frozenset({"total", "totals", "grand total", "subtotal", "sum", "mean", "average"})

_DECIMAL = re.compile(r"[+-]?\d+([.,]\d*)?([eE][+-]?\d{1,2})?")
_GROUPED = re.compile(r"[1-9]\d{0,2}([\s'_,]\d{3})+(\.0+)?")
_EITHER_WAY = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")

Sizes = tuple[int, ...]


class Calls(NamedTuple):
    """`repeats` calls in a row with the same sizes, which are in the order of the names."""

    sizes: Sizes
    repeats: int


def observed_calls(observed: Any, names: Sequence[str]) -> list[Calls]:
    if isinstance(observed, (str, os.PathLike)):
        return read_sizes(observed, names)
    if hasattr(observed, "tolist"):  # a tensor, an array or a column of a data frame
        with suppress(TypeError):  # a scalar has no length
            _require_few(len(observed), "sizes")
        observed = observed.tolist()
    if not isinstance(observed, Iterable) or isinstance(observed, (Mapping, bytes)):
        raise InputError(
            f"sizes must be a list, or the path of a file; got {type(observed).__name__}"
        )
    # An iterator may give one dict again and again, with other values.
    records = [dict(r) if isinstance(r, Mapping) else r for r in islice(observed, MAX_ROWS + 1)]
    _require_few(len(records), "sizes")
    rows = (_from_record(row, names, f"item {i} of sizes") for i, row in enumerate(records))
    return _collected(rows, "sizes")


def read_sizes(path: str | os.PathLike[str], names: Sequence[str]) -> list[Calls]:
    data = read_file(path, MAX_BYTES)
    if len(data) > MAX_BYTES:
        raise LimitError(f"{path} is larger than {MAX_BYTES // 2**20} MiB")
    # Excel's "Unicode Text" and PowerShell's `>` write UTF-16. Three bytes show only a mark.
    text = io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data[:3]), "replace").read()
    if "\0" in text:
        raise InputError(f"{path} is a workbook or other binary data; save it as CSV in UTF-8")
    if (items := _json_array(text, names)) is not None:
        _require_few(len(items), str(path))
        rows = (_from_record(row, names, f"{path}, item {i}") for i, row in enumerate(items, 1))
        return _collected(rows, str(path))
    lines = text.rstrip("\x1a").split("\n")
    first = next((line for line in map(str.strip, lines) if not _is_blank(line)), "")
    read = _json_lines if first.startswith(("{", "[")) else _table
    return _collected(read(lines, names, str(path)), str(path))


def _require_few(rows: int, source: str) -> None:
    """Rows are counted before any is parsed, which takes ten times as long."""
    if rows > MAX_ROWS:
        raise LimitError(f"{source} has more than {MAX_ROWS:,} rows; take a sample")


def _collected(rows: Iterable[Calls], source: str) -> list[Calls]:
    calls, distinct = [], set()
    for row in filter(attrgetter("repeats"), rows):
        calls.append(row)
        distinct.add(row.sizes)
        if len(distinct) > _MAX_DISTINCT_SIZES:
            raise LimitError(f"a forecast takes at most {_MAX_DISTINCT_SIZES:,} different sizes")
    if not calls:
        raise InputError(f"{source} holds no sizes")
    return calls


def _is_blank(line: str) -> bool:
    """Or a comment. That takes a space, since a row may start with `#12`, or with `#N/A`."""
    return line.split(None, 1)[:1] in ([], ["#"], ["//"])


def _json_array(text: str, names: Sequence[str]) -> list[Any] | None:
    """The items of a file that is one list of calls, as `json.dump` writes it."""
    if not text.lstrip().startswith("["):
        return None
    try:
        items: list[Any] = _parse_json(text)
    except (ValueError, RecursionError):
        return None
    return items if len(names) == 1 or any(isinstance(item, _Pairs) for item in items) else None


def _json_lines(lines: list[str], names: Sequence[str], path: str) -> Iterator[Calls]:
    _require_few(len(lines) - sum(map(_is_blank, lines)), path)
    for number, line in enumerate(lines, 1):
        if not _is_blank(line):
            where = f"{path}, line {number}"
            try:
                record = _parse_json(line.strip().rstrip(","))
            except (ValueError, RecursionError) as error:
                reason = getattr(error, "msg", "too large")
                raise InputError(
                    f"{where}: JSON Lines has one whole object on each line ({reason})"
                ) from None
            yield _from_record(record, names, where)


class _Pairs(list[tuple[str, Any]]):
    """A JSON object that has kept its repeated keys."""


def _parse_json(text: str) -> Any:
    """A float would round a large size, and a dict would hide that a name is given twice."""
    return json.loads(text, parse_float=Decimal, object_pairs_hook=_Pairs)


def _from_record(record: Any, names: Sequence[str], where: str) -> Calls:
    if not isinstance(record, (Mapping, _Pairs)):
        if len(names) > 1 or isinstance(record, (list, tuple)):
            example = json.dumps(dict.fromkeys(names, 8))
            raise InputError(f"{where}: expected sizes like {example}, got {reprlib.repr(record)}")
        record = {names[0]: record}
    pairs = list(record.items() if isinstance(record, Mapping) else record)
    columns = _columns([str(key) for key, _ in pairs], names, where)
    if missing := [name for name in names if name not in columns]:
        raise InputError(f"{where}: no value for {listing(missing)}")
    return _calls([value for _, value in pairs], columns, names, where, "")


def _columns(header: Sequence[str], names: Sequence[str], where: str) -> dict[str, int]:
    """The position of each name that is there. Case counts only where it tells names apart."""
    cells, columns = [cell.strip().strip("'\ufeff") for cell in header], dict[str, int]()
    for name in dict.fromkeys([*names, _COUNT]):
        found = [i for i, cell in enumerate(cells) if cell == name] or [
            i for i, c in enumerate(cells) if c.casefold() == name.casefold() and c not in names
        ]
        if len(found) > 1:
            raise InputError(f"{where}: {name} appears {len(found)} times")
        columns |= {name: found[0]} if found else {}
    return columns


def _table(lines: list[str], names: Sequence[str], path: str) -> Iterator[Calls]:
    start, delimiter, header = _find_header(lines, names, path)
    columns = _columns(header, names, f"{path}, line {start}")
    # In a lone column a comma is a part of the number.
    delimiter = delimiter if len(header) > 1 else ";"
    rows = partial(_rows, lines, start, delimiter, header, path)
    if len(lines) > MAX_ROWS:
        _require_few(sum(1 for _ in islice(rows(), MAX_ROWS + 1)), path)
    for first, consumed, cells in rows():
        where, cells = f"{path}, line {first + 1}", [cell.strip() for cell in cells]
        if consumed - first > 1 and sum(line.count('"') for line in lines[first:consumed]) % 2:
            raise InputError(f"{where}: a quotation mark is never closed")
        if summary := next((c for c in cells if c.casefold().rstrip(":") in _SUMMARIES), None):
            raise InputError(f"{where}: a {summary!r} row is not a call; remove it")
        if any(cells[len(header) :]):
            raise InputError(f"{where}: {len(cells)} cells, but the header has {len(header)}")
        yield _calls(cells + [""] * len(header), columns, names, where, delimiter)


def _rows(
    lines: list[str], start: int, delimiter: str, header: Sequence[str], path: str
) -> Iterator[tuple[int, int, list[str]]]:
    """The range of lines and the cells of each row that is neither blank nor the header."""
    reader = csv.reader(
        _spaced(lines[start:], delimiter), delimiter=delimiter, skipinitialspace=True
    )
    consumed, titles = start, [cell.strip() for cell in header]
    try:
        for cells in reader:
            first, consumed = consumed, start + reader.line_num
            is_blank = not "".join(cells).strip() or _is_blank(lines[first])
            if not (is_blank or _is_same_header(cells, titles)):
                yield first, consumed, cells
    except csv.Error as error:
        raise InputError(f"{path}, line {consumed + 1}: {error}") from None


def _spaced(lines: Iterable[str], delimiter: str) -> Iterable[str]:
    return map(str.strip, lines) if delimiter == " " else lines


def _is_same_header(cells: Sequence[str], titles: list[str]) -> bool:
    """Files that were joined repeat it."""
    return titles[-1] in cells[-1] and [cell.strip().strip("\ufeff") for cell in cells] == titles


def _find_header(lines: list[str], names: Sequence[str], path: str) -> tuple[int, str, list[str]]:
    """How many lines come before the data, the delimiter, and the header's cells."""
    top = [(n, line) for n, line in enumerate(lines, 1) if line.strip()][:_MAX_LINES_ABOVE_HEADER]
    # A title may well hold the names as words, so spaces are the last delimiter to be tried.
    for delimiters in (_DELIMITERS[:-1], " "):
        for number, line in top:
            for delimiter in delimiters:
                text = line.strip(" ").removeprefix("#")[: csv.field_size_limit()]
                cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
                known = {cell.strip().strip("'").casefold() for cell in cells}
                if all(name.casefold() in known for name in names):
                    where = f"{path}, line {number}"
                    if set(names) <= _columns(cells, names, where).keys():
                        return number, delimiter, cells
    number, line = next(((n, line) for n, line in top if not _is_blank(line)), (0, ""))
    if not number or (len(names) == 1 and _DECIMAL.fullmatch(line.strip())):
        return 0, ";", [names[0]]
    raise InputError(
        f"{path}, line {number}: expected a header with a column for {listing(names)}, but it is "
        f"{reprlib.repr(line)}. A size that does not vary can be a number in the shape"
    )


def _calls(
    cells: Sequence[Any], columns: dict[str, int], names: Sequence[str], where: str, delimiter: str
) -> Calls:
    numbers = {name: _whole(cells[i], f"{where}: {name}", delimiter) for name, i in columns.items()}
    repeats = 1 if _COUNT in names else numbers.get(_COUNT, 1)
    return Calls(tuple(numbers[name] for name in names), repeats)


def _whole(value: Any, what: str, delimiter: str) -> int:
    number = value
    if isinstance(value, str):
        text = value.strip()
        if not text:
            raise InputError(f"{what} is empty")
        # Between commas, a point can only be a decimal point and a comma can only group digits.
        if delimiter != "," and _EITHER_WAY.fullmatch(text):
            raise InputError(
                f"{what} is {text}, which could be about {text[:-4]} or {text[:-4]}{text[-3:]}; "
                "write it without a separator"
            )
        if _GROUPED.fullmatch(text):
            text = re.sub(r"[\s'_,]", "", text)
        number = Decimal(text.replace(",", ".")) if _DECIMAL.fullmatch(text) else None
    is_number = isinstance(number, (Integral, float, Decimal)) and not isinstance(number, bool)
    if not is_number or not 0 <= number < 10**_MAX_DIGITS or number != int(number):
        shown = value if isinstance(value, Decimal) else reprlib.repr(value)
        raise InputError(f"{what} is {shown}, not a whole number from 0 to 10**{_MAX_DIGITS}")
    return int(number)
