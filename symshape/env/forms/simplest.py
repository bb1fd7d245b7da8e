"""The body of `ShapeEnv.simplify`."""

from symshape.algebra.nodes import Expr, Node, Predicate
from symshape.algebra.printing import Text
from symshape.env.forms.search import smallest_form
from symshape.ledger.ledger import Ledger
from symshape.ledger.values import Symbolic, SymInt, wrap
from symshape.prover.prover import Prover


class _Spelled(SymInt):
    """An integer that prints shorter than its canonical form: `n*(a - b)` for `a*n - b*n`."""

    __slots__ = ("text",)

    def __init__(self, ledger: Ledger, node: Node, text: Text) -> None:
        super().__init__(ledger, node)
        self.text = text

    def __repr__(self) -> str:
        return self.text.text


def simplest(ledger: Ledger, value: Symbolic) -> Symbolic:
    """The smallest equal value that is found under the facts. It is never larger than `value`."""
    node, judge = value._node, ledger.prover
    if isinstance(node, Predicate) and (answer := judge.decide(node)) is not None:
        node = node.algebra.truth(answer)
    elif isinstance(node, Expr) and (only := judge.only_value(node)) is not None:
        node = node.algebra.integer(only)
    prover = judge if isinstance(judge, Prover) else judge.prover
    node, text, is_respelled = smallest_form(node, judge, prover.facts, prover.ranges)
    if isinstance(value, _Spelled) and value.text.size < text.size:
        return value
    result: Symbolic = _Spelled(ledger, node, text) if is_respelled else wrap(ledger, node)
    return result
