"""The ranges in which torch's helpers expect bounds. Importing this module loads sympy."""

from typing import Any

import sympy
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.value_ranges import ValueRanges


def of_integer(low: int | None, high: int | None) -> Any:
    return ValueRanges(-int_oo if low is None else low, int_oo if high is None else high)


def of_condition(answer: bool | None) -> Any:
    return ValueRanges(sympy.sympify(answer is True), sympy.sympify(answer is not False))
