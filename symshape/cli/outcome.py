"""What a command hands back: an answer, and the status to exit with."""

from enum import IntEnum
from typing import NamedTuple

from symshape.display.explanation import Explanation


class Status(IntEnum):
    """The exit status of a command."""

    YES = 0
    NO = 1  # the claim is refuted, or sizes are refused
    MISTAKE = 2  # as argparse has it
    UNKNOWN = 3  # a limit was reached
    FAULT = 70  # of symshape's own
    INTERRUPTED = 130


class Outcome(NamedTuple):
    """A command's answer, and the status to exit with."""

    answer: Explanation
    status: Status = Status.YES
