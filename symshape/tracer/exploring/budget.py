"""Counts the work of a search over paths, and shows it while it takes long."""

import sys
import time

DEFAULT_STEPS = 500_000
_STEPS_PER_PATH = 20
_QUIET_SECONDS, _SECONDS_PER_UPDATE = 3, 0.5


class SearchBudget:
    """The steps that a search may take. A node is one, and a path or a solver's answer several."""

    def __init__(self, steps: int, shows_progress: bool) -> None:
        self.steps, self.spent, self.paths = steps, 0, 1
        self._nodes = 0
        self._next_update = time.monotonic() + _QUIET_SECONDS if shows_progress else None
        self._shown = ""

    @property
    def is_spent(self) -> bool:
        return self.spent >= self.steps

    @property
    def complaint(self) -> str:
        return f"the budget of {self.steps:,} steps was spent before this branch; raise budget"

    def spend(self, steps: int) -> None:
        self.spent += steps
        if self._next_update is not None and time.monotonic() > self._next_update:
            self._next_update = time.monotonic() + _SECONDS_PER_UPDATE
            share = min(self.spent / self.steps, 1)
            self._show(f"exploring: {self.paths:,} paths, {share:.0%} of the budget")

    def count_nodes(self, total: int) -> None:
        """`total` is the size of the graph now."""
        self.spend(max(total - self._nodes, 0))
        self._nodes = total

    def count_path(self, nodes_left: int, conditions: int) -> None:
        self.paths, self._nodes = self.paths + 1, nodes_left
        self.spend(_STEPS_PER_PATH + conditions // 8)

    def finish(self) -> None:
        if self._shown:
            self._show("")

    def _show(self, text: str) -> None:
        print(text.ljust(len(self._shown)), end="\r", file=sys.stderr, flush=True)
        self._shown = text
