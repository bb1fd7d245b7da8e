"""What, besides sizes, can steer a program. What it never read needs no guard."""

from enum import Enum


class Read(Enum):
    """Something besides sizes that a program has looked at."""

    LAYOUT = "layout"  # the strides of the dimensions that have more than one element
    STRIDES = "strides"
    OFFSET = "offset"
    STORAGE = "storage"  # the memory around an argument, which `as_strided` can reach
    WEIGHTS = "weights"  # the strides and `requires_grad` of the tensors that the graph holds
    REQUIRES_GRAD = "requires_grad"
    GRAD_MODE = "grad mode"
