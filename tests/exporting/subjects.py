"""The whole models that are exported, each with sizes on both sides of its branches."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import einops
import torch
from einops.layers.torch import Rearrange, Reduce
from torch import nn

import symshape as ss
from tests import models
from tests.paths import networks
from tests.tracer.architectures import ARCHITECTURES, TEXT, TWO_TEXTS, tiny_model


class Subject(NamedTuple):
    """`make` gives the `args` and `kwargs` for one of the `sizes`. The first is the example."""

    model: nn.Module
    shapes: Any
    make: Callable[..., tuple[tuple, dict]]
    sizes: list[tuple[int, ...]]
    assume: str | None = None

    def export(self):
        example = self.make(*self.sizes[0])
        return ss.export(self.model, *example, shapes=self.shapes, assume=self.assume)


def architecture(model_type):
    form, settings = ARCHITECTURES[model_type]
    model = tiny_model(model_type, settings)
    ones = [(1,) * len(form.sizes[0])] if form in (TEXT, TWO_TEXTS) else []

    def make(*sizes):
        return (), dict(zip(form.shapes, form.make(*sizes), strict=True))

    return Subject(model, form.shapes, make, [*form.sizes, *ones])


def of_case(build, *sizes, assume=None):
    def subject():
        case = build()
        return Subject(case.module, case.shapes, lambda *s: (case.inputs(*s), {}), sizes, assume)

    return subject


class PatchAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches = Rearrange("b c (h p) (w q) -> b (h w) (p q c)", p=4, q=4)
        self.project, self.pool = nn.Linear(48, 24), Reduce("b n d -> b d", "mean")
        self.token = nn.Parameter(torch.randn(48))

    def forward(self, x):
        token = einops.repeat(self.token, "d -> b d", b=x.shape[0])
        x, parts = einops.pack([token, self.patches(x)], "b * d")
        q, k, v = einops.rearrange(self.project(x), "b n (k h d) -> k b h n d", k=3, h=2)
        weights = einops.einsum(q, k, "b h i d, b h j d -> b h i j").softmax(-1)
        x = einops.rearrange(weights @ v, "b h n d -> b n (h d)")
        return self.pool(x), einops.unpack(x, parts, "b * d")[1]


def patch_attention():
    def make(b, h, w):
        return (torch.randn(b, 3, h, w),), {}

    return Subject(PatchAttention(), ("b, 3, h, w",), make, [(1, 8, 12), (3, 4, 4), (2, 20, 8)])


TEXTS = (1, 11), (3, 1), (1, 1), (2, 40)
SUBJECTS = {
    **{name: of_case(partial(models.CASES[name], 2), *TEXTS) for name in ("bert", "gpt2", "llama")},
    "t5": of_case(partial(models.t5, 2), (1, 11, 7), (3, 1, 5), (2, 6, 1), (1, 1, 1)),
    "resnet": of_case(models.resnet, (1, 64, 96), (2, 33, 1), (3, 70, 51)),
    "vit": of_case(models.vit, (1, 64, 96), (2, 224, 224), (1, 16, 16), (3, 50, 71)),
    "wav2vec2": of_case(partial(models.wav2vec2, 2), (1, 4000), (2, 400), (3, 6001)),
    # On a smaller image it changes its own window, for good.
    "swin": of_case(
        partial(models.swin, (2, 2, 2, 2)),
        *[(1, 448, 672), (2, 225, 225), (1, 448, 231), (1, 256, 448), (2, 301, 290)],
        assume="h > 224 and w > 224",
    ),
    "unet": of_case(networks.unet, (1, 64, 96), (2, 16, 16), (3, 48, 32)),
    "resizing_unet": of_case(networks.resizing_unet, (1, 64, 96), (2, 17, 16), (1, 50, 63)),
    "conditional_unet": of_case(
        networks.conditional_unet, (1, 32, 40, 7), (2, 9, 16, 1), (1, 21, 13, 3), (64, 8, 8, 2)
    ),
    "einops": patch_attention,
    **{name: partial(architecture, name) for name in ARCHITECTURES},
}
