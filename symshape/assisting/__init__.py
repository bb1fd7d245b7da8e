"""Lends the prover to torch.export and torch.compile, and explains their guards."""

from symshape.bridge.internals import imports_for

with imports_for("assist and from_torch"):
    from symshape.assisting.importing import from_torch
    from symshape.assisting.recompiles import record_compiles
    from symshape.assisting.session import assist

__all__ = ["assist", "from_torch", "record_compiles"]
