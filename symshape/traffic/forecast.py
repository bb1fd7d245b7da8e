"""`forecast`: replays the traffic, finds what splits it, and tries ways to pad it."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import symshape.bridge  # noqa: F401  (explains a missing torch before anything else imports it)
from symshape.algebra.evaluation import Evaluator
from symshape.algebra.printing import show
from symshape.display.sources import asked_by, place, source
from symshape.display.text import model_name
from symshape.errors import InputError
from symshape.shapes.arguments import assumptions
from symshape.tracer.api import example_arguments, require_callable
from symshape.traffic.advice import Adviser
from symshape.traffic.failures import by_cause
from symshape.traffic.replay import Replay, Resizable, TraceMade, replay
from symshape.traffic.results import Forecast, Share, Split
from symshape.traffic.sizes import Calls, Sizes, observed_calls

T = TypeVar("T")


def forecast(
    model: Callable[..., Any],
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    sizes: Any,
    shapes: Any = None,
    assume: Sequence[str] | str | None = (),
    max_traces: int = 256,
    progress: bool = False,
) -> Forecast:
    """What `jit(model, shapes=shapes, assume=assume)` would trace for calls at `sizes`, in order.

    The example arguments give the structure, dtypes and fixed sizes. `sizes` is a list of
    `{name: int}`, or of ints if there is one name, or the path of a CSV or JSON Lines file.
    """
    require_callable(model)
    if type(max_traces) is not int or max_traces < 1:
        raise InputError(f"max_traces must be a positive int, got {max_traces!r}")
    program = Resizable(model, *example_arguments(args, kwargs), shapes, assumptions(assume))
    return forecast_calls(program, observed_calls(sizes, program.names), max_traces, progress)


def forecast_calls(program: Resizable, calls: list[Calls], limit: int, progress: bool) -> Forecast:
    totals: Counter[Sizes] = Counter()
    for sizes, repeats in calls:
        totals[sizes] += repeats
    played = replay(program, _with_bar(calls, "tracing", progress), limit)
    splits, splitting = _splits(program, played)
    adviser = Adviser(program, played, totals, lambda plans: _with_bar(plans, "padding", progress))
    failed = [(played.failures[s], program.point(s), count) for s, count in played.failed.items()]
    return Forecast(
        calls=totals.total(),
        shares=[
            Share(program.point(t.sizes), played.served[i], t.env)
            for i, t in enumerate(played.traces)
        ],
        splits=splits,
        paddings=adviser.paddings(splitting),
        failures=by_cause(failed),
        unexamined=played.unexamined,
    )._about(model_name(program.model))


def _with_bar(items: Sequence[T], label: str, shown: bool) -> Iterable[T]:
    if not shown:
        return items
    from tqdm import tqdm

    bar: Iterable[T] = tqdm(items, desc=label, leave=False, miniters=1)
    return bar


def _splits(program: Resizable, played: Replay) -> tuple[list[Split], list[str]]:
    """The lines whose guards caused the retraces, and the names that those guards mention."""
    splits: dict[str, Split] = {}
    splitting: dict[str, None] = {}
    for count, traced in enumerate(played.traces[1:], 1):
        # The earlier trace that agrees for longest shows where this call took a new path.
        evaluate = Evaluator(program.point(traced.sizes))
        index, earlier = max(
            ((_first_failure(other, evaluate), other) for other in reversed(played.traces[:count])),
            key=lambda pair: pair[0],
        )
        if index < 0:
            reason = earlier.compiled.guards.refusal(*program.arguments(traced.sizes))
            new, names = Split("", "", "", [str(reason)], 1), program.names
        else:
            entry = earlier.env._ledger.entries[index]
            asker = asked_by(*entry.origin)
            new = Split(
                place(entry.location), source(entry.location), asker, [show(entry.predicate)], 1
            )
            names = [s.name for s in entry.predicate.algebra.symbols_in(entry.predicate.symbols)]
        splitting |= dict.fromkeys(names)
        if old := splits.get(new.place):
            guards = list(dict.fromkeys(old.guards + new.guards))
            new = old._replace(guards=guards, retraces=old.retraces + 1)
        splits[new.place] = new
    ranked = sorted(splits.values(), key=lambda split: -split.retraces)
    return ranked, [name for name in program.names if name in splitting]


def _first_failure(traced: TraceMade, evaluate: Evaluator) -> int:
    entries = enumerate(traced.env._ledger.entries)
    return next((index for index, entry in entries if evaluate(entry.predicate) is False), -1)
