"""Solver-backed assertions for shape logic. A failure is an `AssertionError`."""

from symshape.testing.boundaries import boundary_sizes
from symshape.testing.claims import assert_always, assert_equal
from symshape.testing.differential import check_rule, check_trace
from symshape.testing.models import assert_works
from symshape.testing.strategies import accepted_sizes

__all__ = [
    "accepted_sizes",
    "assert_always",
    "assert_equal",
    "assert_works",
    "boundary_sizes",
    "check_rule",
    "check_trace",
]
