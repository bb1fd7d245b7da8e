"""Which rule serves which operator.

A rule takes the `Call` and then the operator's arguments, with a `Meta` for each tensor. It returns
`NotImplemented` to leave a case to torch's own description of the operator.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from symshape.bridge.internals.tracing import OpOverload, find_operator

Rule = Callable[..., Any]
R = TypeVar("R", bound=Rule)

_BY_OPERATOR: dict[OpOverload, Rule] = {}
_BY_TEST: list[tuple[int, Callable[[OpOverload], bool], Rule]] = []


def rule(names: str) -> Callable[[R], R]:
    """Serves the ATen operators in `names`, such as `"view select.int"`."""

    def register(function: R) -> R:
        for name in names.split():
            op = find_operator(f"aten.{name}" if "." in name else f"aten.{name}.default")
            if op is None:
                raise LookupError(
                    f"{function.__name__} is a rule for aten.{name}, which torch lacks"
                )
            _BY_OPERATOR[op] = function
        return function

    return register


def family(test: Callable[[OpOverload], bool], priority: int = 0) -> Callable[[R], R]:
    """Serves each operator that passes `test` and has no rule by name. A high priority wins."""

    def register(function: R) -> R:
        _BY_TEST.append((priority, test, function))
        _BY_TEST.sort(key=lambda entry: -entry[0])
        return function

    return register


@cache
def rule_for(op: OpOverload) -> Rule | None:
    return _BY_OPERATOR.get(op) or next((found for _, test, found in _BY_TEST if test(op)), None)
