"""Why a guard stays in a trace that was to merge its branches."""

from typing import Any

from symshape.algebra import logic
from symshape.algebra.evaluation import Evaluator
from symshape.algebra.nodes import Predicate
from symshape.display.text import listing
from symshape.prover.solver.enumeration import Point
from symshape.tracer.exploring.grouping import Doubt, Path, PathGroup, Raise


def blame(group: PathGroup, outside: Point) -> dict[str, Any]:
    """The fields of the guard at which some sizes `outside` leave the paths of `group`."""
    holds, members = Evaluator(outside), set(group.paths)
    cell, tests = group.tree, list[Predicate]()
    while cell.test is not None and not members.isdisjoint(cell.leaves()):
        tests, cell = [cell.test, logic.negate(cell.test)], cell.sides[not holds(cell.test)]
    leaves = group.tree.leaves()
    other = cell.leaf_where(holds)
    if other is None or other in members:  # floats can steer a run as no sizes were found to
        other = next(path for path in leaves if path not in members)
    guards = [entry for path in (*group.paths, *leaves) for entry in path.guards]
    entry = next((entry for entry in guards if entry.predicate in tests), guards[0])
    fields = {"location": entry.location, "origin": entry.origin, "advice": entry.advice}
    if isinstance(other.ending, Raise):
        return fields | {"kind": "requirement", "location": other.ending.location or entry.location}
    return fields | {"unmerged": difference(group.paths[0], other)}


def difference(ours: Path, theirs: Path) -> str:
    """What keeps two paths apart."""
    if isinstance(theirs.ending, Doubt):
        return f"the other side cannot be traced: {theirs.ending.reason}"
    if isinstance(theirs.ending, Raise) or isinstance(ours.ending, Raise):
        return "one side raises"
    if ours.obstacle or theirs.obstacle:
        return ours.obstacle or theirs.obstacle
    if ours.of_result != theirs.of_result:
        return "the results differ in structure, rank, dtype, layout or a Python value"
    if names := [
        key for key in dict.fromkeys([*ours.changed, *theirs.changed]) if type(key) is str
    ]:
        return f"the two sides may leave different values in {listing(names)}"
    if ours.plain != theirs.plain:
        return "the results have different plain ints"
    return "the two sides leave different Python state, or tensors that share memory differently"
