"""Functions that have no packed form here, and so run on rows of equal length at a time."""

from __future__ import annotations

from typing import Any

import torch.nn.functional as F
from torch import Tensor

from symshape.nested.core.packing import canonical_dims
from symshape.nested.core.registry import name_of, rule, unsupported
from symshape.nested.core.tensor import NestedTensor
from symshape.nested.kernels.rowwise import by_rows

_MATRIX = """
    cdist det slogdet logdet inv inverse pinv pinverse solve solve_triangular cholesky matrix_exp
    matrix_power matrix_rank svdvals svd eigvalsh eigh qr cond
"""
# Where a function takes the dimensions that it works along, counting the tensor, and their default.
# A default of 0 stands for any that includes the batch.
_ALONG: dict[str, tuple[int | None, str, Any]] = {
    "searchsorted vander stft multinomial": (None, "", -1),
    "fft ifft rfft irfft hfft ihfft": (2, "dim", -1),
    "fft2 ifft2 rfft2 irfft2 hfft2 ihfft2": (2, "dim", (-2, -1)),
    "fftn ifftn rfftn irfftn hfftn ihfftn": (2, "dim", 0),
    "fftshift ifftshift": (1, "dim", 0),
    "gradient": (None, "dim", 0),
    "trapz trapezoid cumulative_trapezoid": (None, "dim", -1),
    "rot90": (2, "dims", 0),
    "matrix_norm": (2, "dim", (-2, -1)),
    _MATRIX: (None, "", (-2, -1)),
}
_DIMS = {name: entry for names, entry in _ALONG.items() for name in names.split()}
# These take images, although their names do not say "2d".
_IMAGE_LAYERS = ("unfold", "pixel_shuffle", "pixel_unshuffle")


@rule(*_DIMS)
def _along_dims(func: Any, *args: Any, **kwargs: Any) -> Any:
    place, keyword, default = _DIMS[name_of(func)]
    dims = args[place] if place is not None and place < len(args) else kwargs.get(keyword)
    x = next(item for item in (*args, *kwargs.values()) if isinstance(item, NestedTensor))
    if 0 in canonical_dims(default if dims is None else dims, x.dim()):
        raise unsupported(f"{name_of(func)} along the batch", "Name other dimensions")
    return by_rows(func, *args, **kwargs)


def layer_by_rows(func: Any, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """A layer of `torch.nn.functional`. With too few dimensions, it would not see a batch."""
    name = name_of(func)
    least = 5 if "3d" in name else 4 if "2d" in name or name in _IMAGE_LAYERS else 3
    if not isinstance(x, NestedTensor) or x.dim() < least:
        raise unsupported(f"{name} unless the input is jagged, with {least} dimensions")
    return by_rows(func, x, *args, weights=True, **kwargs)


rule("diag_embed")(by_rows)
rule(
    "conv2d conv_transpose2d max_pool2d avg_pool2d lp_pool1d lp_pool2d adaptive_avg_pool2d",
    "adaptive_max_pool2d adaptive_max_pool1d_with_indices local_response_norm channel_shuffle",
    "pixel_shuffle pixel_unshuffle max_pool2d_with_indices adaptive_max_pool2d_with_indices",
    "conv3d conv_transpose3d max_pool3d avg_pool3d adaptive_avg_pool3d adaptive_max_pool3d",
    F.unfold,
)(layer_by_rows)
