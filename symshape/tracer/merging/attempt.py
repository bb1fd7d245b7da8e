"""Records a program again with its branches merged, or else says why its plain trace stands."""

from collections.abc import Callable

from symshape.errors import DataDependentError, UnsupportedError
from symshape.tracer.exploring.budget import DEFAULT_STEPS, SearchBudget
from symshape.tracer.merging.copies import settle_copies
from symshape.tracer.merging.merger import Merger
from symshape.tracer.recording.capture import Capture, Director
from symshape.tracer.recording.inputs import Inputs

Recorded = tuple[Inputs, Capture]


def merged(run: Callable[[Director], Recorded], inputs: Inputs, plain: Capture) -> Recorded:
    """`run` records the program as it did for `plain`, but under a director."""
    budget = SearchBudget(DEFAULT_STEPS, shows_progress=True)
    try:
        if any(leaf.inner for leaf in inputs.signature.leaves):
            raise UnsupportedError("an argument is a tensor subclass")
        if plain.outlook.unseen:
            raise UnsupportedError(plain.outlook.unseen)
        general, captured = run(Merger(budget))
        nodes = set(captured.graph.nodes)
        if not all(nodes.issuperset(node.all_input_nodes) for node in nodes):
            raise UnsupportedError("the model keeps a tensor from one run for the next")
        settle_copies(captured.graph, captured.read)
        return general, captured
    except (DataDependentError, UnsupportedError) as obstacle:
        inputs.env._ledger.blame_branches(0, str(obstacle).partition(". ")[0])
        return inputs, plain
    finally:
        budget.finish()
