"""Why a guard stays in a trace that was to merge its branches."""

from symshape.display.text import listing
from symshape.tracer.exploring.grouping import Doubt, Path, Raise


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
