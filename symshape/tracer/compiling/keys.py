"""The keys of the disk cache. They come from graphs and guards, never from a model's source."""

import hashlib
import json
import sys
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import fx

from symshape import version
from symshape.algebra.nodes import Node
from symshape.algebra.printing import show
from symshape.tracer.guarding.guards import Guards
from symshape.tracer.recording.capture import Capture
from symshape.tracer.saving.graphs import write_graph
from symshape.tracer.saving.values import Writer


@cache
def versions() -> str:
    """A working copy changes without a new version number, so the tracer's source counts too."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parent.parent.rglob("*.py")):
        digest.update(path.read_bytes())
    names = (version.__version__, torch.__version__, torch.version.git_version, sys.version)
    return " ".join([*names, digest.hexdigest()])


class _KeyWriter(Writer):
    """A writer that gives equal text for equal expressions."""

    def expression(self, node: Node) -> Any:
        return show(node)  # the rows of a table would depend on what the prover did in between


def graph_key(graph: fx.Graph, *context: Any) -> str:
    write = _KeyWriter()
    described = [versions(), write_graph(graph, write), write(context), write.tables()]
    return hashlib.sha256(json.dumps(described).encode()).hexdigest()


def trace_key(guards: Guards, captured: Capture, history: bool) -> str:
    """It leaves out the example's sizes, so another example finds the same entry."""
    ledger, tensors = guards.env._ledger, guards.state.tensors
    return graph_key(
        captured.graph,
        [(name, symbol.low, symbol.high) for name, symbol in ledger.symbols.items()],
        [(entry.role.value, show(entry.predicate)) for entry in ledger.entries],
        [(leaf.meta, leaf.size, leaf.requires_grad) for leaf in guards.signature.leaves],
        [(name, tensor.requires_grad) for name, tensor in tensors.items()],
        sorted(what.value for what in guards.read),
        (guards.settings, guards.grad_mode, history, guards.attention),
    )
