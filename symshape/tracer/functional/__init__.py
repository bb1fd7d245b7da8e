"""Turns a traced graph, with its views and writes, into a pure graph and plain data around it.

`aliasing` finds out who shares memory with whom, `inverses` how a write to a view reaches its base,
`replay` which views to take again afterwards, and `rewriting` builds the `Program`. They read
each node's `NodeInfo`, and `describing` works out those of the new nodes.
"""

from symshape.tracer.functional.aliasing import Impure
from symshape.tracer.functional.program import Program
from symshape.tracer.functional.rewriting import functionalize

__all__ = ["Impure", "Program", "functionalize"]
