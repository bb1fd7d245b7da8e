"""Plain text for people: lists, counts and columns, cut to a length that can be read."""

from collections.abc import Mapping, Sequence
from functools import partial

MAX_LISTED, _MAX_COLUMN = 12, 44


def printable(text: str) -> str:
    """Spells out control characters, which could move a terminal's cursor or reorder a line."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."


def listing(texts: Sequence[str], conjunction: str = "and") -> str:
    *most, last = abridged(texts)
    return f"{', '.join(most)} {conjunction} {last}" if most else last


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def abridged(texts: Sequence[str]) -> Sequence[str]:
    if len(texts) <= MAX_LISTED:
        return texts
    shown = MAX_LISTED - 2
    return [*texts[:shown], f"... ({len(texts) - shown - 1:,} more)", texts[-1]]


def cut(lines: Sequence[str], shown: int, noun: str) -> list[str]:
    more = len(lines) - shown
    return [*lines[:shown], f"... and {counted(more, f'more {noun}')}"] if more > 0 else list(lines)


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [min(max(map(len, column)), _MAX_COLUMN) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def describe_point(point: Mapping[str, int]) -> str:
    return ", ".join(f"{name}={value}" for name, value in point.items()) or "any sizes"


def shape_text(shape: Sequence[object]) -> str:
    return f"({', '.join(map(str, shape))})"


def model_name(model: object) -> str:
    """Its own name or its class's, with the checkpoint that a Hugging Face model came from."""
    while isinstance(model, partial):
        model = model.func
    name = str(getattr(model, "__name__", type(model).__name__))
    checkpoint = getattr(model, "name_or_path", None)
    return f"{name} ({checkpoint})" if checkpoint and isinstance(checkpoint, str) else name
