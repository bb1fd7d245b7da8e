"""`python -m tests.nested.page` writes the manual's list of operations from what the tests run."""

import textwrap
from pathlib import Path

from tests.nested import opinfo
from tests.nested.families import FAMILIES
from tests.nested.test_batch import DENSE, ROWS

PAGE = Path(__file__).parents[2] / "docs" / "jagged-operations.md"
INTRODUCTION = """\
# Operations on jagged tensors

This page is written from the tests by `python -m tests.nested.page`. Each entry is compared, in
value and gradient, with dense torch code on the separate sequences. Rules cover whole families, so
the entries are samples. [Jagged tensors](jagged.md) has the semantics and the limits.

| name | meaning |
| --- | --- |
| `x`, `y` | Jagged, `(batch, ragged, 4)`, with equal lengths |
| `z` | Jagged, `(batch, ragged, 4)`, with other lengths |
| `ids` | Jagged integers, `(batch, ragged)`, with the lengths of `x` |
| `R`, `Q` | Dense, `(batch, 1, 4)` and `(batch, 3, 4)` |
| `W`, `W1`, `CW`, `HW`, `E` | Dense weights: `(6, 4)`, `(4,)`, `(4, 4, 3)`, `(2, 2, 3)`, `(10, 4)` |
| `heads(x)`, `sdpa` | `x.unflatten(-1, (2, 2)).transpose(1, 2)`, `F.scaled_dot_product_attention` |
| `assign(x, i, v)` | `x[i] = v`, on a copy |
| `mha`, `mha_kv` | `nn.MultiheadAttention`; the same with `add_bias_kv` and `add_zero_attn` |
| `tel`, `encoder`, `decoder` | `nn.TransformerEncoderLayer`, `nn.TransformerEncoder`, `nn.TransformerDecoderLayer` |
| `gru`, `lstm`, `rnn`, `conv`, `bag`, ... | The `torch.nn` layers of those names, with `batch_first=True` where they take it |
"""  # noqa: E501


def _table(families):
    lines = ["| family | expressions |", "| --- | --- |"]
    for title, texts in families.items():
        cell = "<br>".join(f"`{text}`".replace("|", "\\|") for text in texts)
        lines.append(f"| {title} | {cell} |")
    return "\n".join(lines)


def _names(operators):
    names = sorted({op.name.replace("nn.functional", "F") for op in operators}, key=str.lower)
    return textwrap.fill(", ".join(f"`{name}`" for name in names) + ".", 100)


def render():
    batch = {"Along the batch": ROWS, "From the whole batch to a dense result": DENSE}
    left_out = "\n".join(f"| `{part}` | It {why}. |" for part, why in opinfo.LEFT_OUT.items())
    sections = [
        INTRODUCTION.rstrip(),
        "## Expressions",
        _table(FAMILIES | batch),
        "## Operators from torch's OpInfo database",
        "These run on torch's own samples in `float64`, `complex128`, `int64` and `bool`.",
        "### Pointwise, and in place where torch has that form",
        _names(opinfo.POINTWISE),
        "### Reductions, over dense dimensions, the ragged one and the whole tensor",
        _names(opinfo.REDUCTIONS),
        "### Left out of the sweep",
        f"| in the name | why |\n| --- | --- |\n{left_out}",
    ]
    return "\n\n".join(sections) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render())
