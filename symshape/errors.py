"""Every error that symshape raises. Each also derives from the built-in that Python would use."""

from typing import NamedTuple


class SymshapeError(Exception):
    """The base of all symshape errors."""


class InputError(SymshapeError, ValueError):
    """An argument is malformed: a bad name, hint, type, expression text or offsets tensor."""


class LimitError(InputError):
    """An input is past one of the stated size limits."""


class ContradictionError(SymshapeError, ValueError):
    """A condition conflicts with what is known, or with the example values."""


class DivisionByZeroError(SymshapeError, ZeroDivisionError):
    """A divisor is zero, always or at the given values."""


class DataDependentError(SymshapeError, RuntimeError):
    """Python needs a concrete value, and neither the facts nor a hint give one."""


class FrozenError(SymshapeError, RuntimeError):
    """A frozen environment would have needed a new guard."""


class GuardError(SymshapeError, RuntimeError):
    """A trace was called on inputs that it does not cover."""


class RaggedError(SymshapeError, ValueError):
    """A ragged dimension was used as one integer, or mixed with a different one."""


class ShapeError(SymshapeError, RuntimeError):
    """Shapes do not fit an operation."""


class UnsupportedError(SymshapeError, NotImplementedError):
    """symshape cannot do this operation correctly, so it refuses."""


class Side(NamedTuple):
    """One side of a branch that stops an export."""

    sizes: dict[str, int]
    assume: str | None


class ExportError(UnsupportedError):
    """One program cannot serve all the declared sizes at which a model works.

    Attributes:
        location: The line at which the sizes part ways.
        sides: For the example's side and then the other, the `sizes` of one call, and an `assume`
            with which an export at those has succeeded. That is None if none was found.
    """

    location: tuple[str, int] | None = None
    sides: tuple[Side, ...] = ()


class ValidationError(SymshapeError, AssertionError):
    """The solver found a point at which one of symshape's own answers is wrong."""


class MissingDependencyError(SymshapeError, ImportError):
    """An optional dependency is not installed."""
