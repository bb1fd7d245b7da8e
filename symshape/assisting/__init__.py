"""Lends the prover to torch.export and torch.compile, and explains their guards."""

from symshape.assisting.importing import from_torch

__all__ = ["from_torch"]
