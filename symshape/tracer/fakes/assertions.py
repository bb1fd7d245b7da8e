"""Tells whether the program is asking for a truth value on behalf of an `assert` statement."""

import dis
import sys
from types import CodeType

# These only pass the question on.
_GO_BETWEENS = ("symshape.", "torch.overrides")
# Its only questions about data are whether the arguments of a distribution are valid.
_VALIDATOR = "torch.distributions.distribution"


def passing_answer() -> bool | None:
    """The answer that does not fail the assertion, or None if no assertion hangs on it alone."""
    frame = sys._getframe(1)
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith(_GO_BETWEENS):
        frame = frame.f_back
    if frame.f_globals.get("__name__") == _VALIDATOR:
        return True
    return _passing_answer(frame.f_code, frame.f_lasti)


def _passing_answer(code: CodeType, offset: int) -> bool | None:
    listing = list(dis.get_instructions(code))

    def first_from(start: int) -> dis.Instruction:
        idle = ("TO_BOOL", "EXTENDED_ARG", "NOT_TAKEN", "NOP")
        return next(i for i in listing if i.offset >= start and i.opname not in idle)

    def fails(start: int) -> bool:
        found = first_from(start)
        common = found.opname == "LOAD_COMMON_CONSTANT" and found.argrepr == "AssertionError"
        return common or found.opname == "LOAD_ASSERTION_ERROR"

    jump = first_from(max(i.offset for i in listing if i.offset <= offset))
    if jump.opname == "COMPARE_OP" and jump.argrepr.startswith("bool("):
        jump = first_from(jump.offset + 1)  # since Python 3.13, it asks for the truth value itself
    if not (jump.opname.startswith("POP_JUMP") and jump.opname.endswith(("IF_TRUE", "IF_FALSE"))):
        return None
    jumps_if = jump.opname.endswith("IF_TRUE")
    return jumps_if if fails(jump.offset + 1) else not jumps_if if fails(jump.argval) else None
