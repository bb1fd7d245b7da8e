"""A jagged tensor in a notebook: a bar for each row's length, and its first values."""

from typing import Any

from symshape.display.markup import Content, code, faint, panel, table, tag
from symshape.display.text import counted, shape_text

_SHOWN_ROWS, _SHOWN_VALUES, _BAR_PIXELS = 12, 6, 200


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
        table(("row", "length", "shape", "values"), cells),
        faint(f"... and {counted(hidden, 'more row')}") if hidden else None,
    )
