"""Finds the call that asked a symbolic number for its plain value, and the edit that avoids it.

The function is read from the running frame's bytecode and variables. So one under another name is
found, and another call on the same line, or a function of the user's named `int`, is not blamed.
"""

import dis
import math
import sys
from collections import ChainMap
from inspect import getattr_static
from types import FrameType, ModuleType

from symshape.bridge import torch
from symshape.bridge.internals import lines

_VARIABLES = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_FAST")
_GOTOS = ("JUMP_FORWARD", "JUMP_ABSOLUTE", "JUMP_BACKWARD")
_IDLE = ("PUSH_NULL", "EXTENDED_ARG", "NOT_TAKEN", "NOP")
# By the function and the type of its argument. None stands for a tensor, which converts in C++.
_EDITS: dict[tuple[object, type | None], str] = {
    (int, torch.SymInt): "dropping int()",
    (int, torch.SymFloat): "torch.sym_int()",
    (int, None): "torch.sym_int(tensor.item())",
    (float, torch.SymInt): "torch.sym_float()",
    (float, torch.SymFloat): "dropping float()",
    (float, None): "torch.sym_float(tensor.item())",
    (len, torch.SymInt): ".shape[0]",
    (math.sqrt, torch.SymInt): "torch.sym_sqrt()",
    (math.sqrt, torch.SymFloat): "torch.sym_sqrt()",
}


def edit() -> str | None:
    """What to change, if the traced line is now in a call that has a symbolic counterpart."""
    caller = next(lines.running_frames(), None)
    if caller is None:
        return None
    inner = sys._getframe()
    while inner.f_back is not None and inner.f_back is not caller:
        inner = inner.f_back
    number = type(inner.f_locals.get("self"))
    operand = number if number in (torch.SymInt, torch.SymFloat) else None
    called = _called_by(caller)
    for (function, argument), form in _EDITS.items():
        if function is called and argument is operand:
            name = getattr(function, "__name__", "")
            return f"{name}() asks for a plain number; {form} keeps it symbolic"
    return None


def _called_by(frame: FrameType) -> object:
    """The function that a frame is calling, if it is a variable or a member of a module."""
    steps = _running_call(frame)
    if not steps or not steps[0][0].opname.startswith(_VARIABLES):
        return None
    (first, height), *rest = steps
    called = ChainMap(dict(frame.f_locals), frame.f_globals, frame.f_builtins).get(first.argval)
    while rest and rest[0][0].opname in ("LOAD_ATTR", "LOAD_METHOD"):
        step, height = rest.pop(0)
        is_module = isinstance(called, ModuleType)
        called = getattr_static(called, step.argval, None) if is_module else None
    # All that follows must be arguments, which lie above the function: not as in `f(x).g(y)`.
    if not rest or rest[0][0].is_jump_target:
        return None
    return called if all(top > height or "JUMP" in step.opname for step, top in rest) else None


def _running_call(frame: FrameType) -> list[tuple[dis.Instruction, int]]:
    """The steps that load the function and its arguments, each with the stack's height after it."""
    steps = list(dis.get_instructions(frame.f_code))
    end = max(index for index, step in enumerate(steps) if step.offset <= frame.f_lasti)
    end += steps[end].opname == "PRECALL"  # in Python 3.11 it may make the call
    if not steps[end].opname.startswith("CALL"):
        return []
    before, found = {steps[end + 1].offset: 1}, list[tuple[dis.Instruction, int]]()
    for index in range(end, -1, -1):
        step = steps[index]
        jumps = step.opname in _GOTOS
        if (after := before.get(step.argval if jumps else steps[index + 1].offset)) is None:
            break
        before[step.offset] = after - dis.stack_effect(step.opcode, step.arg, jump=jumps)
        idle = step.opname in _IDLE and not step.is_jump_target
        if index < end and step.opname != "PRECALL" and not idle:
            found.append((step, after))
        if not before[step.offset]:
            return found[::-1]
    return []
