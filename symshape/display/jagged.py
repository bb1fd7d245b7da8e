"""A jagged tensor in a notebook: a histogram of its lengths, and its first rows."""

from collections import Counter
from typing import Any

from symshape.display.markup import Content, Html, code, faint, joined, panel, table, tag
from symshape.display.text import counted, shape_text

_SHOWN_ROWS, _SHOWN_VALUES, _BAR_PIXELS = 12, 6, 200
_MAX_BINS = 40


def jagged_html(tensor: Any) -> str | None:
    """None, for plain text, where there is no data to show or more than one ragged dimension."""
    try:
        lengths: list[int] = tensor.lengths().tolist()
        rows = [tensor.detach()[index] for index in range(min(len(lengths), _SHOWN_ROWS))]
        samples = [row.flatten()[:_SHOWN_VALUES].tolist() for row in rows]
    except (RuntimeError, ValueError):
        return None
    longest, total = max(lengths, default=0), sum(lengths)
    cells: list[list[Content]] = []
    for index, (row, length, sample) in enumerate(zip(rows, lengths, samples, strict=False)):
        bar = tag("span.bar", style=f"width:{_BAR_PIXELS * length // (longest or 1)}px")
        values = [str(value) if isinstance(value, int) else f"{value:.4g}" for value in sample]
        values += ["..."] * (row.numel() > len(sample))
        cells.append(
            [index, [bar, f" {length}"], code(shape_text(row.shape)), code(", ".join(values))]
        )
    facts = [f"{tensor.dtype} on {tensor.device}", counted(len(lengths), "row")]
    if total:
        facts.append(f"lengths {min(lengths)} to {longest}, {total:,} in all")
        facts.append(f"padded it would be {len(lengths) * longest / total:.1f} times as large")
    hidden = len(lengths) - len(rows)
    return panel(
        f"NestedTensor {shape_text(tensor.shape)}",
        faint("; ".join(facts)),
        _histogram(lengths) if hidden else None,
        table(("row", "length", "shape", "values"), cells),
        faint(f"... and {counted(hidden, 'more row')}") if hidden else None,
    )


def _histogram(lengths: list[int]) -> Html:
    """Each bin spans equally many whole lengths, so that rounding makes none taller."""
    low, high = min(lengths), max(lengths)
    step = (high - low) // _MAX_BINS + 1
    counts = Counter((length - low) // step for length in lengths)
    tallest, bars = max(counts.values()), []
    for index, start in enumerate(range(low, high + 1, step)):
        which = f"{start} to {start + step - 1}" if step > 1 else start
        height = f"max(2px,{counts[index] / tallest:.1%})" if counts[index] else 0
        note = f"{counted(counts[index], 'row')} of length {which}"
        bars.append(tag("span.bar", style=f"height:{height}", title=note))
    caption = f"rows by length; the tallest bar is {tallest:,}"
    scale = [faint(low), faint(caption), faint(low + len(bars) * step - 1)]
    return joined([tag("div.histogram", bars), tag("div.scale", scale)])
