"""What shape rules ask about sizes. Each function takes plain and symbolic values alike."""

from collections.abc import Iterable, Sequence
from typing import Any, cast

from symshape.algebra.calls import constant_value
from symshape.algebra.evaluation import Evaluator
from symshape.algebra.nodes import Algebra, Expr
from symshape.errors import ShapeError
from symshape.ledger.entries import Kind
from symshape.ledger.values import Symbolic, SymBool, SymInt, wrap

Size = int | SymInt
Shape = Sequence[Size]
Condition = bool | SymBool


def decide(condition: Condition) -> bool | None:
    if isinstance(condition, SymBool):
        return condition._ledger.prover.decide(condition._node)
    return bool(condition)


def known(condition: Condition) -> bool:
    """Cheaper than `decide`, which also tries to prove the opposite."""
    if isinstance(condition, SymBool):
        return condition._ledger.prover.proves(condition._node)
    return bool(condition)


def example(value: Any) -> Any:
    """The value for the example sizes, or None if it depends on data. Records no guard."""
    return value.hint if isinstance(value, Symbolic) else value


def roughly(value: Any) -> Any:
    """A typical value, for choices that cannot affect a result. Unknown data counts as 2."""
    if not isinstance(value, Symbolic):
        return value
    ledger, node = value._ledger, value._node
    typical = ledger.guess(node)
    if typical is None:
        unknown = {symbol.name: 2 for symbol in node.algebra.symbols_in(node.symbols)}
        typical = Evaluator(unknown | ledger.hints | ledger.guesses)(node)
    return 2 if typical is None else typical


def likely(condition: Condition) -> bool:
    """Whether it is known, or holds for the example. Records no guard."""
    if (answer := decide(condition)) is None and isinstance(condition, SymBool):
        condition._ledger.observe(condition._node)
    return bool(example(condition)) if answer is None else answer


def follow(condition: Condition) -> bool | None:
    """Like `bool`, but None where the condition depends on data."""
    answer = decide(condition)
    return answer if answer is not None or example(condition) is None else bool(condition)


def require(
    condition: Condition, problem: str, *details: object, unless: Condition = False
) -> None:
    """Make `condition` a guard or a runtime assert, or raise. `details` fill in `problem`.

    The operation may also work in another way where `unless` holds. If the facts leave room for
    that, `condition` is a choice between the two, and so a branch.
    """
    if known(condition):
        return
    problem = problem.format(*details)
    if not isinstance(condition, SymBool) or not condition._node.symbols:
        raise ShapeError(problem)
    is_choice = unless is True or (unless is not False and not known(condition | ~unless))
    kind: Kind = "branch" if is_choice else "requirement"
    condition._ledger.require(condition._node, ShapeError, problem, kind)


def simplified(value: Size) -> Size:
    """The simplest equal value under the facts: a plain number if they leave just one."""
    if not isinstance(value, Symbolic):
        return value
    node = value._ledger.prover.simplify(value._node)
    plain = constant_value(node)
    return cast(Size, wrap(value._ledger, node) if plain is None else plain)


def expr_of(size: Size, algebra: Algebra) -> Expr:
    return size._node if isinstance(size, SymInt) else algebra.integer(size)


def simplified_shape(shape: Iterable[Any]) -> tuple[Size, ...]:
    return tuple([simplified(size) for size in shape])


def wrap_dim(dim: int, rank: int) -> int:
    """The position of a dimension that may count from the end. A scalar allows 0 and -1."""
    extent = max(rank, 1)
    if not -extent <= dim < extent:
        raise ShapeError(f"dimension {dim} is out of range for a shape of rank {rank}")
    return int(dim % extent)


def with_size(shape: Shape, dim: int, *sizes: Size) -> tuple[Size, ...]:
    """`shape` with the dimension at position `dim` replaced by any number of others."""
    return (*shape[:dim], *sizes, *shape[dim + 1 :])
