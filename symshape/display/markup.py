"""HTML in which text can only be text: whatever is not already `Html` is escaped."""

from collections.abc import Iterable, Sequence
from html import escape
from itertools import starmap

from symshape.display.text import counted

# Folded lists end here, so that a page stays light whatever it describes.
_MAX_FOLDED = 2000

# No colour is fixed. Each is mixed with the text's own, so it suits any light or dark theme.
# A class is repeated where a rule has to outweigh a notebook's own. A phone has no room for
# columns, so there a row's cells flow on, each after its header.
_STYLE = """
.symshape{--faint:color-mix(in srgb,currentColor 72%,transparent);
--rule:color-mix(in srgb,currentColor 18%,transparent);
font:13px/1.45 system-ui,sans-serif;max-width:72em;margin:4px 0 12px;overflow-wrap:anywhere}
.symshape .title{font-size:15px;font-weight:600;margin:0 0 6px}
.symshape .heading{font-weight:600;margin:14px 0 3px}
.symshape.symshape table{border-collapse:collapse;table-layout:auto;margin:0;width:100%;
font-size:inherit;color:inherit}
.symshape.symshape table tr,.symshape.symshape table tr:nth-child(n):hover,
.symshape.symshape table tbody tr:nth-child(n){background:none}
.symshape.symshape th,.symshape.symshape td{text-align:left;vertical-align:top;max-width:none;
line-height:inherit;padding:3px 14px 3px 0;border-bottom:1px solid var(--rule);
overflow-wrap:break-word}
.symshape.symshape th{font-weight:400;color:var(--faint);white-space:nowrap}
.symshape.symshape.symshape code{font:12px/1.5 ui-monospace,Menlo,Consolas,monospace;
background:none;color:inherit;padding:0;margin:0;white-space:pre-wrap;word-break:normal}
.symshape.symshape td code,.symshape.symshape td div{overflow-wrap:anywhere}
.symshape.symshape td:first-child code{overflow-wrap:normal}
.symshape .faint,.symshape summary{color:var(--faint)}
.symshape summary{cursor:pointer}
.symshape .good{color:color-mix(in srgb,#12a150 62%,currentColor)}
.symshape .bad{color:color-mix(in srgb,#f03e3e 68%,currentColor)}
.symshape .alert{padding:5px 10px;margin:6px 0;border-left:3px solid #e8a317;background:#e8a31722}
.symshape .nested{margin-left:1.1em}
.symshape .bar{display:inline-block;height:.75em;min-width:1px;background:#3d8bd4}
.symshape .histogram{display:flex;align-items:flex-end;gap:1px;height:72px;max-width:40em;
border-bottom:1px solid var(--faint)}
.symshape .histogram .bar{flex:1}
.symshape .scale{display:flex;justify-content:space-between;max-width:40em;margin-bottom:8px}
@media (max-width:720px){
.symshape.symshape table,.symshape.symshape tbody{display:block}
.symshape.symshape tr{display:flex;flex-wrap:wrap;gap:0 12px;padding:3px 0;
border-bottom:1px solid var(--rule)}
.symshape.symshape td:empty,.symshape.symshape tr.headers{display:none}
.symshape.symshape td{display:block;min-width:0;padding:0;border:0;overflow-wrap:anywhere}
.symshape.symshape td:first-child code{overflow-wrap:anywhere}
.symshape td[data-header]::before{content:attr(data-header) " ";color:var(--faint)}
.symshape .nested{margin-left:.6em}}
""".replace("\n", "")
_HEADING = "font:600 19px/1.3 system-ui,sans-serif;margin:0 0 10px;overflow-wrap:anywhere"


class Html(str):
    """Markup that this module made."""


Content = str | int | None | Iterable["Content"]


def joined(content: Content) -> Html:
    if isinstance(content, Html):
        return content
    if isinstance(content, (str, int)):
        return Html(escape(str(content)))
    return Html("".join(map(joined, content or ())))


def tag(name: str, *content: Content, **attributes: str) -> Html:
    """`name` may end in classes, as in "div.alert"."""
    element, *classes = name.split(".")
    attributes |= {"class": " ".join(classes)} if classes else {}
    written = "".join(f' {key}="{escape(value)}"' for key, value in attributes.items())
    return Html(f"<{element}{written}>{joined(content)}</{element}>")


def code(text: str) -> Html:
    return tag("code", text) if text else Html()


def faint(*content: Content) -> Html:
    body = joined(content)
    return tag("span.faint", body) if body else body


def section(heading: str, *content: Content) -> Html:
    body = joined(content)
    return joined([tag("div.heading", heading), body]) if body else body


def fold(summary: Content, *content: Content) -> Html:
    return tag("details", tag("summary", summary), content)


def first_few(items: Sequence[Html], shown: int, noun: str) -> Html:
    rest = items[shown:]
    return joined([items[:shown], _rest(rest, noun, joined(rest[:_MAX_FOLDED]))])


def table(
    headers: Sequence[str], rows: Sequence[Sequence[Content]], shown: int = 24, noun: str = "row"
) -> Html:
    def cell(column: int, content: Content) -> Html:
        return tag("td", content, **{"data-header": headers[column]} if headers else {})

    def part(some: Sequence[Sequence[Content]]) -> Html:
        head = tag("tr.headers", [tag("th", header) for header in headers]) if headers else None
        body = [tag("tr", starmap(cell, enumerate(row))) for row in some]
        return tag("table", head, body) if some else Html()

    rest = rows[shown:]
    return joined([part(rows[:shown]), _rest(rest, noun, part(rest[:_MAX_FOLDED]))])


def open_table(rows: Sequence[Sequence[Content]], noun: str) -> Html:
    """A table with no fold in it."""
    return joined([table((), rows[:_MAX_FOLDED], _MAX_FOLDED), _left_out(len(rows), noun)])


def _left_out(count: int, noun: str) -> Html | None:
    more = count - _MAX_FOLDED
    return tag("div.faint", f"... and {counted(more, f'more {noun}')}") if more > 0 else None


def _rest(items: Sequence[object], noun: str, rendered: Html) -> Html | None:
    cut = _left_out(len(items), noun)
    return fold(counted(len(items), f"more {noun}"), rendered, cut) if items else None


def panel(title: Content, *content: Content) -> Html:
    """A self-contained fragment. Its classes keep MathJax from reading `$` as mathematics."""
    heading = tag("div.title", title) if title else None
    body = tag("div.symshape.tex2jax_ignore.mathjax_ignore", heading, content)
    return joined([Html(f"<style>{_STYLE}</style>"), body])


def page(title: str, fragment: str, subject: str = "") -> str:
    """A document around a `panel`, headed by its `subject`. It may load nothing and run nothing."""
    heading = tag("h1", subject, style=_HEADING) if subject else ""
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width">'
        '<meta name="color-scheme" content="light dark">'
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
        f"{tag('title', f'{subject}: {title}' if subject else title)}</head>"
        f'<body style="margin:20px min(28px,3vw)">{heading}{fragment}</body></html>\n'
    )
