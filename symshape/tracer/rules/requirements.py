"""What eager checks, and torch's descriptions of these operators do not. Those give the result."""

from typing import Any

from symshape import shapes
from symshape.shapes.sizes import require
from symshape.tracer.ir.meta import Meta
from symshape.tracer.rules.call import Call
from symshape.tracer.rules.registry import rule


@rule("addmv")
def matrix_times_vector(call: Call, added: Meta, matrix: Meta, vector: Meta, **scales: Any) -> Any:
    shapes.expand(added.shape, matrix.shape[:1])
    return NotImplemented


@rule("view_as_complex")
def view_as_complex(call: Call, x: Meta) -> Any:
    if x.certain and x.rank:
        steps = [
            (n == 1) | (step % 2 == 0) for n, step in zip(x.shape[:-1], x.strides, strict=False)
        ]
        for holds in (x.strides[-1] == 1, x.offset % 2 == 0, *steps):
            require(holds, "the pairs of {} do not line up in memory", x, unless=x.numel == 0)
    return NotImplemented


@rule("soft_margin_loss")
def soft_margin_loss(call: Call, x: Meta, target: Meta, *options: Any) -> Any:
    shapes.expand(target.shape, x.shape)
    return NotImplemented


@rule("_softmax_backward_data _log_softmax_backward_data")
def softmax_backward(call: Call, gradient: Meta, output: Meta, *options: Any) -> Any:
    for ours, theirs in zip(gradient.shape, output.shape, strict=False):
        require(ours == theirs, "the gradient {} does not fit {}", gradient, output)
    return NotImplemented


@rule("native_group_norm")
def group_norm(call: Call, x: Meta, *rest: Any) -> Any:
    for parameter in call.metas[1:]:
        require(parameter.numel == call.named["C"], "{} does not fit {}", parameter, x)
    return NotImplemented


@rule("put put_")
def put(call: Call, x: Meta, index: Meta, source: Meta, *options: Any) -> Any:
    require(index.numel == source.numel, "cannot put {} at the indices {}", source, index)
    return NotImplemented


@rule("grid_sampler")
def grid_sample(call: Call, x: Meta, grid: Meta, *options: Any) -> Any:
    for size in x.shape[2:]:
        require(size >= 1, "cannot sample from {}: it is empty", x)
    return NotImplemented


_TRANSFORMS = [
    f"{i}{kind}fft{rank}" for i in ("", "i") for kind in ("", "r", "h") for rank in ("", "2", "n")
]


@rule(" ".join(["_fft_c2c _fft_r2c _fft_c2r stft stft.center", *[f"fft_{t}" for t in _TRANSFORMS]]))
def fourier_transform(call: Call, *args: Any, **options: Any) -> Any:
    """Some libraries refuse an empty tensor. Having a rule makes us ask eager about that."""
    return NotImplemented
