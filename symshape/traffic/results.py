"""What a forecast found, as text, HTML and data."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from symshape.algebra.printing import show
from symshape.display.explanation import Explanation, plain_data
from symshape.display.markup import Content, Html, code, faint, joined, panel, section, table, tag
from symshape.display.text import aligned, counted, cut, describe_point, listing, shortened
from symshape.env.shape_env import ShapeEnv
from symshape.regions.region import Snapshot
from symshape.regions.words import describe
from symshape.tracer.compiling.wrappers import DEFAULT_MAX_TRACES
from symshape.traffic.padding import Plan

_MAX_ROWS, _MAX_GUARDS, _BAR_PIXELS = 10, 3, 120


T = TypeVar("T")


class Share(NamedTuple):
    """One trace: the sizes that it is made at, the calls that it serves, and its environment."""

    example: dict[str, int]
    calls: int
    env: ShapeEnv


class Split(NamedTuple):
    """A line whose guards send calls to new traces."""

    place: str
    source: str
    asker: str
    guards: list[str]
    retraces: int


class _Extended:
    """A named tuple's further fields, which it has as attributes: programs may unpack the tuple."""

    def _with(self: T, **fields: Any) -> T:
        vars(self).update(fields)
        return self

    def _asdict(self) -> dict[str, Any]:
        return {**super()._asdict(), **vars(self)}  # type: ignore[misc]


class _PaddingFields(NamedTuple):
    """What a `Padding` unpacks to."""

    rules: Plan
    traces: int
    waste: float


class Padding(_Extended, _PaddingFields):
    """A rule for padding sizes, and what it costs.

    `waste` is how many more elements the inputs have once padded: 0.1 is a tenth more.
    It `cures` that many of the calls that raise. `traces` and `waste` are for those and the calls
    that work already.
    """

    cures: int = 0

    def pad(self, sizes: dict[str, int]) -> dict[str, int]:
        """The sizes to which this plan pads those of one call."""
        return {name: self.rules[name](n) if name in self.rules else n for name, n in sizes.items()}

    def __str__(self) -> str:
        return "pad " + "; ".join(f"{name} to {rule}" for name, rule in self.rules.items())


class _FailureFields(NamedTuple):
    """What a `Failure` unpacks to."""

    reason: str
    example: dict[str, int]
    calls: int


class Failure(_Extended, _FailureFields):
    """Calls for which `jit` would raise at one guard, or else at one line.

    `reason` is the error for the `example`. `guard` is empty if the model itself raises.
    """

    guard: str = ""
    place: str = ""
    source: str = ""


@dataclass(repr=False)
class Forecast(Explanation):
    """The traces that some calls would cost `jit`.

    `shares` is in the order of tracing. `unexamined` counts the calls past `max_traces`.
    """

    calls: int
    shares: list[Share]
    splits: list[Split]
    paddings: list[Padding]
    failures: list[Failure]
    unexamined: int

    @property
    def traces(self) -> int:
        return len(self.shares)

    @property
    def _raising(self) -> int:
        return sum(failure.calls for failure in self.failures)

    def _bounded(self, count: str) -> str:
        return f"At least {count}" if self.unexamined else count

    def _on_failures(self) -> str:
        return self._bounded(f"{self._raising:,} of {counted(self.calls, 'call')} would raise")

    def _on_traces(self) -> str:
        others = counted(self.calls - self._raising, "other call" if self.failures else "call")
        return self._bounded(f"{counted(self.traces, 'trace')} for {others}")

    def _on_padding(self) -> str:
        cures = self.paddings[0].cures if self.paddings else 0
        if not cures:
            return "Padding that would cut them"
        return (
            f"Padding that would cure {'them' if cures == self._raising else f'{cures:,} of them'}"
        )

    def _in_order(self, failures: T, traces: T, splits: T, padding: T) -> list[tuple[str, T]]:
        """The sections under their headings. Padding follows what it would help with."""
        raising = [(self._on_failures(), failures)] if self.failures else []
        working = [(self._on_traces(), traces), ("What splits them", splits)]
        advice = [(self._on_padding(), padding)]
        if any(plan.cures for plan in self.paddings):
            return raising + advice + working
        return raising + working + advice

    def _warnings(self) -> list[str]:
        notes = []
        if self.unexamined:
            notes.append(
                f"max_traces was reached, with {counted(self.unexamined, 'call')} unserved."
            )
        if self.traces > DEFAULT_MAX_TRACES:
            notes.append(
                f"jit stops at {DEFAULT_MAX_TRACES} traces, unless its max_traces is raised."
            )
        return notes

    @cached_property
    def _accepts(self) -> list[str]:
        return [_conditions(share.env, list(share.example)) for share in self.shares]

    def _ranked(self) -> list[tuple[int, Share, str]]:
        numbered = zip(range(1, self.traces + 1), self.shares, self._accepts, strict=True)
        return sorted(numbered, key=lambda row: -row[1].calls)

    def _padding_rows(self) -> list[list[str]]:
        return [
            [counted(p.traces, "trace"), f"{p.waste:.1%} more input", str(p)] for p in self.paddings
        ]

    def __repr__(self) -> str:
        shares = [[f"#{n}", f"{s.calls / self.calls:6.1%}", text] for n, s, text in self._ranked()]
        splits = [
            f"{s.place}  {s.source}".strip()
            + f"\n    {counted(s.retraces, 'retrace')}: {_some(s.guards)}  {s.asker}".rstrip()
            for s in self.splits
        ]
        sections = self._in_order(
            cut(list(map(_failure_text, self.failures)), _MAX_ROWS, "cause"),
            [*self._warnings(), *cut(aligned(shares), _MAX_ROWS, "trace")],
            cut(splits, _MAX_ROWS, "line"),
            aligned(self._padding_rows()),
        )
        return "\n\n".join("\n  ".join([title, *lines]) for title, lines in sections if lines)

    def _repr_html_(self) -> Html:
        def share(calls: int) -> list[str]:
            bar = tag("span.bar", style=f"width:{_BAR_PIXELS * calls // self.calls}px")
            return [bar, f" {calls / self.calls:.1%}"]

        shares: list[list[Content]] = [
            [n, share(s.calls), describe_point(s.example), text] for n, s, text in self._ranked()
        ]
        splits: list[list[Content]] = [
            [
                [tag("div.faint", s.place), code(s.source)],
                [code(_some(s.guards)), faint(" ", s.asker)],
                s.retraces,
            ]
            for s in self.splits
        ]
        failures: list[list[Content]] = [
            [
                tag("b.bad", f"{f.calls:,}"),
                [tag("div.faint", f.place), code(f.source)],
                [
                    tag("div", "needs ", tag("b", code(_some([f.guard])))) if f.guard else None,
                    tag("div", faint(f"at {describe_point(f.example)}: "), f.reason),
                ],
            ]
            for f in self.failures
        ]
        warnings = [tag("div.alert", note) for note in self._warnings()]
        headers = "trace", "share of calls", "made at", "accepts"
        first, *others = self._in_order(
            table(("calls", "line", "cause"), failures, _MAX_ROWS, "cause"),
            joined([warnings, table(headers, shares, _MAX_ROWS, "trace")]),
            table(("line", "guards", "retraces"), splits, _MAX_ROWS, "line"),
            table((), self._padding_rows()),
        )
        return panel(*first, [section(*other) for other in others])

    def as_dict(self) -> dict[str, Any]:
        shares = zip(self.shares, self._accepts, strict=True)
        return {
            "calls": self.calls,
            "traces": self.traces,
            "unexamined": self.unexamined,
            "shares": [
                {"example": s.example, "calls": s.calls, "accepts": text} for s, text in shares
            ],
            "splits": plain_data(self.splits),
            "paddings": [plain_data(padding) | {"text": str(padding)} for padding in self.paddings],
            "failures": plain_data(self.failures),
        }


def _failure_text(failure: Failure) -> str:
    needs = f", where {_some([failure.guard])} fails" if failure.guard else ""
    lines = [
        counted(failure.calls, "call") + needs,
        f"{failure.place}  {failure.source}".strip(),
        f"at {describe_point(failure.example)}: {failure.reason}",
    ]
    return "\n    ".join(filter(None, lines))


def _some(guards: list[str]) -> str:
    more = len(guards) - _MAX_GUARDS
    texts = [shortened(guard, 120) for guard in guards[:_MAX_GUARDS]]
    return ", ".join(texts) + (f" and {more:,} more" if more > 0 else "")


def _conditions(env: ShapeEnv, names: list[str]) -> str:
    """What the guards ask of each size alone, and then of several. It needs no solver."""
    snapshot = Snapshot(env._ledger)
    region = snapshot.where(c for c in snapshot.conditions if not c.symbols & c.algebra.unbacked)
    texts, leftover = [], region.relations
    for symbol in map(snapshot.symbols.__getitem__, names):
        own = [condition for condition in region.conditions if condition.symbols == symbol.symbols]
        if own and (values := region.own_values(symbol)).exact:
            texts.append(f"{symbol.name}: {describe(values.sure)}")
        else:
            leftover += own
    if leftover:
        texts.append(listing([shortened(show(condition), 120) for condition in leftover]))
    return "; ".join(texts) or "all sizes"
