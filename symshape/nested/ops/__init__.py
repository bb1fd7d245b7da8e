"""The rules, in a module for each family of operations. Importing a module registers its rules."""

from symshape.nested.ops import (  # noqa: F401
    along,
    attention,
    batched,
    composites,
    factories,
    fused,
    indexing,
    joining,
    layers,
    losses,
    multi_head,
    permuting,
    plumbing,
    pointwise,
    products,
    recurrent,
    reductions,
    repeating,
    reshaping,
    windows,
)

# Last, since it gives other spellings to the rules above.
from symshape.nested.ops import operators  # noqa: F401  # isort: skip
