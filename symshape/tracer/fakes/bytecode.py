"""Tells from a frame's bytecode what becomes of a truth value or a text that it asks for."""

import dis
import sys
from bisect import bisect_right
from collections import ChainMap
from functools import lru_cache
from inspect import getattr_static
from itertools import takewhile
from types import CodeType, FrameType

from symshape.ledger.location import Modules

# These only pass the question on.
_GO_BETWEENS = Modules("symshape", "torch.overrides")
# Its only questions about data are whether the arguments of a distribution are valid.
_VALIDATOR = "torch.distributions.distribution"
_IDLE = ("TO_BOOL", "EXTENDED_ARG", "NOT_TAKEN", "NOP")
_JUMPS = frozenset({*dis.hasjrel, *dis.hasjabs})
_SHUFFLES = ("COPY", "DUP_", "ROT_", "SWAP")
# These put a text into a longer one, or into the arguments of a call.
_PASS_TEXT_ON = ("FORMAT_", "CONVERT_VALUE", "BUILD_", "BINARY_ADD", "BINARY_MODULO", "PRECALL")
# Functions that show a text to people and do nothing else with it, by where they are defined.
_REPORTERS = Modules(
    *("builtins.print", "warnings", "_warnings", "_py_warnings", "logging"),
    *("torch._check*", "torch._assert", "transformers.utils.logging"),
    "transformers.utils.import_utils.torch_compilable_check",
)


class _Listing:
    """The instructions of one function, by position, without those that do nothing."""

    def __init__(self, code: CodeType) -> None:
        self._all = list(dis.get_instructions(code))
        self.steps = [step for step in self._all if step.opname not in _IDLE]
        self._offsets = [step.offset for step in self.steps]

    def at(self, offset: int) -> int:
        """The position of the step that runs at `offset`, or else of the next one."""
        start = max(step.offset for step in self._all if step.offset <= offset)
        return bisect_right(self._offsets, start - 1)

    def after(self, offset: int, answer: bool, comparison: str | None) -> int | None:
        """Where `answer` leads, if it settles a jump. `comparison` is the operator that gave it."""
        position = self.at(offset)
        step = self.steps[position]
        if step.opname == "COMPARE_OP":
            # Two tuples ask whether their items are equal. Since Python 3.13, a comparison that
            # a jump follows also asks for the truth of its own result.
            operator, own = step.argval, step.argrepr.startswith("bool(")
            with_number = type(self.steps[position - 1].argval) is int and (
                self.steps[position - 1].opname in ("LOAD_CONST", "LOAD_SMALL_INT")
            )
            if comparison == "==" and operator in ("==", "!=") and not answer:
                answer = operator == "!="
            elif not (own and (with_number or comparison not in (None, "=="))):
                return None
            position += 1
            step = self.steps[position]
        if not (step.opname.startswith("POP_JUMP") and step.opname.endswith(("_TRUE", "_FALSE"))):
            return None
        return self.at(step.argval) if step.opname.endswith("_TRUE") == answer else position + 1

    def fails_an_assertion(self, position: int) -> bool:
        step = self.steps[position]
        if step.opname in ("POP_TOP", "JUMP_FORWARD"):  # from an early link of `a <= b < c`
            return self.fails_an_assertion(
                position + 1 if step.arg is None else self.at(step.argval)
            )
        common = step.opname == "LOAD_COMMON_CONSTANT" and step.argrepr == "AssertionError"
        return common or step.opname == "LOAD_ASSERTION_ERROR"

    def must_raise(self, position: int) -> bool:
        """Whether every way on from here ends in a `raise` statement, with no loop around it."""
        start, reached = position, {position}
        for position, step in enumerate(self.steps[start:], start):
            if position not in reached or step.opname == "RAISE_VARARGS":
                continue
            if step.opname.startswith(("RETURN_", "YIELD_")):
                return False
            if step.opcode in _JUMPS:
                if (target := self.at(step.argval)) < position and target not in reached:
                    return False
                reached.add(target)
            if not step.opname.startswith(("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_ABSOLUTE")):
                reached.add(position + 1)
        return True

    def final_call(self, position: int) -> list[dis.Instruction]:
        """The steps of the statement `f(...)`, if the value made at `position` only goes to `f`."""
        steps, above = self.steps, 0  # how many values lie on the stack above that one
        position += steps[position].opname == "PRECALL"  # in Python 3.11 it may make the call
        for end in range(position + 1, len(steps)):
            step = steps[end]
            if step.opname == "POP_TOP" and not above and steps[end - 1].opname.startswith("CALL"):
                break
            above += _effect(step)
            if above <= 0 and step.opname not in ("KW_NAMES", "PUSH_NULL"):
                joins = step.opname.startswith(_PASS_TEXT_ON) or step.argrepr in ("+", "%")
                is_last = step.opname.startswith("CALL") and steps[end + 1].opname == "POP_TOP"
                if not (joins or is_last):
                    return []
                above = 0
        depth = 0
        for start in range(end, -1, -1):
            if steps[start].opcode in _JUMPS:
                break
            if not (depth := depth + _effect(steps[start])):
                return steps[start:end] if start <= position else []
        return []


def _effect(step: dis.Instruction) -> int:
    return dis.stack_effect(step.opcode, step.arg)


_listing = lru_cache(maxsize=256)(_Listing)


def passing_answer(comparison: str | None) -> bool | None:
    """The answer that does not fail an `assert`, or None if none hangs on this answer alone."""
    frame = _GO_BETWEENS.caller_of(sys._getframe(1))
    if frame.f_globals.get("__name__") == _VALIDATOR:
        return True
    listing = _listing(frame.f_code)
    for answer in (False, True):
        position = listing.after(frame.f_lasti, answer, comparison)
        if position is not None and listing.fails_an_assertion(position):
            return not answer
    return None


def raises_after(frame: FrameType, answer: bool, comparison: str | None) -> bool:
    """Whether `frame` is sure to raise if the truth value that it is asking for is `answer`."""
    listing = _listing(frame.f_code)
    position = listing.after(frame.f_lasti, answer, comparison)
    return position is not None and listing.must_raise(position)


def only_reports(frame: FrameType) -> bool:
    """Whether the text that `frame` is making goes into an error, a log or the console alone."""
    listing = _listing(frame.f_code)
    position = listing.at(frame.f_lasti)
    if listing.must_raise(position) or _REPORTERS.run(frame):
        return True
    steps = [step for step in listing.final_call(position) if step.opname != "PUSH_NULL"]
    constants = [frame.f_code.co_consts[s.arg or 0] for s in steps if s.opcode in dis.hasconst]
    if not steps or any(type(names) is tuple and "file" in names for names in constants):
        return False  # the program may read back what it prints into a file
    variables = ChainMap(dict(frame.f_locals), frame.f_globals, frame.f_builtins)
    called = variables.get(steps[0].argval) if steps[0].opcode not in dis.hasconst else None
    for step in takewhile(lambda step: step.opname in ("LOAD_ATTR", "LOAD_METHOD"), steps[1:]):
        called = getattr_static(called, step.argval, None)
    return _REPORTERS[f"{getattr(called, '__module__', '')}.{getattr(called, '__name__', '')}"]


def only_adds_to(code: CodeType, offset: int) -> bool:
    """Whether the container that is loaded at `offset` is only appended to, or given an item."""
    listing = _listing(code)
    first, *rest = listing.steps[listing.at(offset) + 1 :]
    if first.opname in ("LOAD_ATTR", "LOAD_METHOD"):
        return first.argval in ("append", "extend")
    above = _effect(first) if first.opname.startswith("LOAD_") else 0  # values on top of it
    for step in rest:
        if step.opname == "STORE_SUBSCR" or above < 1:
            return above == 1
        if step.opcode in _JUMPS or step.opname.startswith(_SHUFFLES):
            break
        above += _effect(step)
    return False
