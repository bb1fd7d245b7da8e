"""The report on a whole environment."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from symshape.collector import collecting_rarely
from symshape.display.explanation import Explanation, plain_data
from symshape.errors import LimitError, MissingDependencyError
from symshape.explain.fixes import Fix
from symshape.explain.provenance import Provenance
from symshape.explain.report.findings import Findings, investigate
from symshape.explain.report.html import report_html
from symshape.explain.report.partition import by_guards
from symshape.explain.report.text import report_text
from symshape.ledger.guard import Guard, guard_for
from symshape.ledger.ledger import Ledger
from symshape.regions.minimal import Minimal, minimal_guards
from symshape.regions.region import Snapshot

_MAX_SYMBOLS, _MAX_ENTRIES = 2_000, 10_000


class Report(Explanation):
    """The accepted sizes, the guards that matter by source line, fixes, and the modules' shapes.

    It describes the environment as it was when the report was asked for.
    """

    def __init__(self, ledger: Ledger, provenance: Provenance | None) -> None:
        if len(ledger.symbols) > _MAX_SYMBOLS or len(ledger.entries) > _MAX_ENTRIES:
            raise LimitError(
                f"a report covers at most {_MAX_SYMBOLS} symbols and {_MAX_ENTRIES} conditions, "
                f"but there are {len(ledger.symbols)} and {len(ledger.entries)}"
            )
        self._snapshot, self._provenance = Snapshot(ledger), provenance or Provenance()
        # A Guard belongs to the live ledger. The explorer needs one that records no more.
        self._live, self._ledger = ledger, ledger.as_it_stands()

    @cached_property
    def _minimal(self) -> Minimal:
        return minimal_guards(self._snapshot)

    @cached_property
    @collecting_rarely()
    def _findings(self) -> Findings:
        return investigate(self._snapshot, self._provenance, self._minimal)

    @property
    def guards(self) -> list[Guard]:
        """Guards that accept just what all the guards do, given the bounds and assumptions."""
        return [self._guard(index) for index in self._minimal.kept]

    @property
    def redundant(self) -> dict[Guard, list[Guard]]:
        """Each of the other guards, with those of `guards` that imply it."""
        implied = sorted(self._minimal.implied_by.items())
        return {self._guard(index): list(map(self._guard, reasons)) for index, reasons in implied}

    @property
    def pinned(self) -> dict[str, int]:
        """The symbols that guards hold to one value."""
        return {pinned.name: pinned.value for pinned in self._findings.pinned}

    @property
    def fixes(self) -> list[Fix]:
        """The assumptions that make the guards needless, and the Dims for `torch.export`."""
        return list(self._findings.fixes)

    def _guard(self, index: int) -> Guard:
        return guard_for(self._live, self._snapshot.entries[index])

    def plot(
        self,
        *names: str,
        ranges: Mapping[str, range] | None = None,
        at: Mapping[str, int] | None = None,
    ) -> Any:
        """A matplotlib figure of one or two symbols, coloured by the first guard that refuses.

        `ranges` says which of their values to draw. Other symbols are as in `at`, or the example.
        """
        with notebook_extra("plot"):
            from symshape.explain.report.plot import plot
        is_exact = self._provenance.exact is not self._ledger.algebra.false
        return plot(by_guards(self._snapshot), names, ranges or {}, at or {}, is_exact)

    def explore(self, *names: str, ranges: Mapping[str, range] | None = None) -> Any:
        """An ipywidgets explorer, with a slider for each symbol that has an example, or `names`."""
        with notebook_extra("explore"):
            from symshape.explain.report.explorer import explorer
        return explorer(self._ledger, self._snapshot, self._provenance, names, ranges or {})

    def __repr__(self) -> str:
        return report_text(self._findings)

    def _repr_html_(self) -> str:
        return report_html(self._findings)

    def as_dict(self) -> dict[str, Any]:
        data: dict[str, Any] = plain_data(self._findings)
        return data


@contextmanager
def notebook_extra(method: str) -> Iterator[None]:
    """A block of imports that `method` needs, and that only the extra provides."""
    try:
        yield
    except ImportError as error:
        raise MissingDependencyError(
            f"{method} needs {error.name or 'a missing package'}: install symshape with its "
            '"notebook" extra, as in pip install ".[notebook]"'
        ) from error
