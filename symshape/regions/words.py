"""Sets of integers in words: "multiples of 8 from 24 to 1024", "1 or more except 196"."""

from collections.abc import Sequence
from itertools import islice
from math import gcd, inf
from typing import NamedTuple

from symshape.display.text import MAX_LISTED, abridged, listing
from symshape.regions.integer_sets import IntegerSet, Stretch

_MAX_SKETCH = 60
# Up to this many members read better one by one than as a pattern, and so do missing ones.
_FEW = 3
_MAX_SIEVED_PERIOD = 1 << 16


class _Phrase(NamedTuple):
    """A stretch of integers, less a few, that one phrase can name."""

    stretch: Stretch
    holes: list[int]


def describe(values: IntegerSet) -> str:
    """Where a list is too long to read, the text says how much it leaves out."""
    if values.size <= 1:
        return f"only {values.low}" if values else "no value"
    texts: list[str] = []
    for stretch, holes in _phrases(values):
        if stretch.size <= (2 if stretch.period == 1 else _FEW):
            texts += map(str, stretch.members(int(stretch.low)))
        else:
            excepted = f" except {listing(list(map(str, holes)))}" if holes else ""
            texts.append(_stretch(stretch) + excepted)
    if len(texts) > 1 and any(
        word in text for text in texts for word in (" except ", " that ", " whose ")
    ):
        return "; or ".join(abridged(texts))
    return listing(texts, "or")


def sketch(values: IntegerSet) -> str:
    """The set if it is quickly said, or else some of its members."""
    text = describe(values).removeprefix("only ")
    if len(text) <= _MAX_SKETCH:
        return text
    return listing([*map(str, sorted(islice(values.around(0), MAX_LISTED // 2))), "others"])


def outline(values: IntegerSet) -> str:
    """The set if it is quickly said, or else the range that it lies in."""
    text = describe(values).removeprefix("only ")
    return text if len(text) <= _MAX_SKETCH else _stretch(Stretch(values.low, values.high))


def _phrases(values: IntegerSet) -> list[_Phrase]:
    """Joins stretches of one pattern that only a few missing members keep apart."""
    phrases: list[_Phrase] = []
    for stretch in values.stretches:
        if phrases:
            last, holes = phrases[-1]
            gap = last.between(last.high + 1, stretch.low - 1)
            same = (last.period, last.residues) == (stretch.period, stretch.residues)
            if same and gap.size <= _FEW and 4 * gap.size < min(last.size, 99) + stretch.size:
                holes.extend(gap.members(int(gap.low)))
                phrases[-1] = _Phrase(last._replace(high=stretch.high), holes)
                continue
        phrases.append(_Phrase(stretch, []))
    return phrases


def _stretch(stretch: Stretch) -> str:
    low, high, period, residues = stretch
    if period == 1:
        if low == -inf:
            return "any integer" if high == inf else f"{high} or less"
        return f"{low} or more" if high == inf else f"{low} to {high}"
    if low == -inf:
        span = "" if high == inf else f" up to {high}"
    else:
        span = f" from {low} up" if high == inf else f" from {low} to {high}"
    if len(residues) == 1 and (residues == (0,) or period == 2):
        return _residue_class(period, residues[0]) + span
    step = gcd(period, *residues)
    if divisors := _sieve(stretch, step):
        kind = "numbers" if step == 1 else _residue_class(step, 0)
        return f"{kind}{span} that are not multiples of {listing(divisors, 'or')}"
    if 2 * len(residues) > period + _FEW:
        missing = sorted(set(range(period)) - set(residues))
        return f"numbers{span} whose remainder by {period} is not {_runs(missing)}"
    return f"numbers{span} that are {_runs(residues)} more than a multiple of {period}"


def _residue_class(period: int, residue: int) -> str:
    return "odd numbers" if residue else f"multiples of {period}"


def _sieve(stretch: Stretch, step: int) -> list[str]:
    """Numbers whose multiples are just those multiples of `step` that the pattern lacks."""
    period = stretch.period
    if len(stretch.residues) == 1 or period > _MAX_SIEVED_PERIOD * step:
        return []
    missing = set(range(0, period, step)) - set(stretch.residues)
    divisors, sieved = [], set[int]()
    for divisor in sorted(residue or period for residue in missing):
        if divisor % period not in sieved and period % divisor == 0:
            divisors.append(str(divisor))
            sieved.update(range(0, period, divisor))
    return divisors if sieved == missing else []


def _runs(numbers: Sequence[int]) -> str:
    runs: list[list[int]] = []
    for number in numbers:
        if runs and runs[-1][-1] == number - 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    texts: list[str] = []
    for run in runs:
        texts += [f"{run[0]} to {run[-1]}"] if len(run) > 2 else map(str, run)
    return listing(texts, "or")
