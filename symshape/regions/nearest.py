"""`env.nearest`: the accepted sizes with the least sum of differences from the given ones."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from symshape.algebra import logic
from symshape.algebra.arithmetic import extremum, linear_combination, scale, shift
from symshape.algebra.nodes import Symbol
from symshape.display.text import describe_point
from symshape.errors import LimitError
from symshape.ledger.acceptance import first_broken, plain_values
from symshape.ledger.ledger import Ledger
from symshape.prover.knowledge.budget import OutOfBudget
from symshape.prover.solver.enumeration import Outcome, Point, ever_nearer, merged, nearest_first
from symshape.regions.region import Region, Snapshot

# The work to spend on trying points in order, before the solver is asked and after it has failed.
_QUICK_SEARCH, _LONG_SEARCH = 10_000, 400_000
_MAX_SOLVER_ROUNDS = 200


class Closest(NamedTuple):
    """An accepted point, or None. `certain` says that there is none, or none closer."""

    point: Point | None
    certain: bool


def nearest(ledger: Ledger, values: Mapping[str, int]) -> Point | None:
    refused = first_broken(ledger, values) is not None
    values = plain_values(values)
    point, certain = closest(Snapshot(ledger).region, values)
    if certain:
        return point
    if not refused:
        return values
    found = f"; the best that it found is {describe_point(point)}" if point else ""
    raise LimitError(f"the solver cannot tell which accepted sizes are nearest{found}")


def closest(region: Region, values: Point, long_search: int = _LONG_SEARCH) -> Closest:
    """A symbol that `values` lacks may be anything, and the result lacks it too."""
    found = [_closest_in_part(part, values, long_search) for part in region.parts]
    if Closest(None, True) in found:
        return Closest(None, True)
    point = merged(part.point for part in found)
    if not isinstance(point, dict):
        return Closest(None, False)
    return Closest({name: point[name] for name in values}, all(c.certain for c in found))


def _closest_in_part(region: Region, values: Point, long_search: int) -> Closest:
    given = [symbol for symbol in region.symbols if symbol.name in values]
    if not given:
        example = region.example
        return Closest({} if isinstance(example, dict) else None, example is not None)
    complete = len(given) == len(region.symbols)
    if complete and (found := _try_in_order(region, values, _QUICK_SEARCH)):
        return found
    found = _ask_solver(region, given, values)
    if found.certain or not complete:
        return found
    return _try_in_order(region, values, long_search) or found


def _try_in_order(region: Region, values: Point, work: int) -> Closest | None:
    count = len(region.symbols)
    axes = [region.own_values(s).possible.around(values[s.name]) for s in region.symbols]
    points = nearest_first(axes, [values[symbol.name] for symbol in region.symbols])
    with suppress(OutOfBudget):
        for point in islice(points, 1 + int(work / (1 + count**2 / 4 + region.holds.cost))):
            if region.holds(point):
                return Closest(
                    dict(zip([s.name for s in region.symbols], point, strict=True)), True
                )
        if next(points, None) is None:
            return Closest(None, True)
    return None


def _ask_solver(region: Region, given: Sequence[Symbol], values: Point) -> Closest:
    offsets = [shift(symbol.expr, -values[symbol.name]) for symbol in given]
    sizes = [(extremum(1, [offset, scale(offset, -1)]), -1) for offset in offsets]
    negated_distance = linear_combination(given[0].algebra, sizes)
    origin = region.hints | values
    outcome = region.find(origin)
    if outcome is None:
        outcome = region.example
    if not isinstance(outcome, dict):
        return Closest(None, outcome is False)

    def within(limit: int) -> Outcome:
        return region.also(logic.nonnegative(shift(negated_distance, limit))).find(origin)

    first = {symbol.name: outcome[symbol.name] for symbol in given}
    found, certain = ever_nearer(first, values, within, _MAX_SOLVER_ROUNDS, likely_best=True)
    return Closest(found[-1], certain)
