"""Limits on reasoning. They count work, not time, so that answers repeat."""


class OutOfBudget(Exception):
    """The question took too much work. Whoever set the budget answers "unknown"."""


class Budget:
    """The steps that one question has left."""

    __slots__ = ("steps",)

    def __init__(self, steps: int) -> None:
        self.steps = steps

    def spend(self, steps: int) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise OutOfBudget
