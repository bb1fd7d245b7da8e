"""Whole models whose domains are known, with narrow layers and random weights."""

from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional as F

from tests.models import Case, bert, gpt2, swin, t5, wav2vec2


def convolutions(inputs, outputs, layers):
    """The usual block has two."""
    widths = [inputs, *[outputs] * (2 * layers)]
    units = [
        (nn.Conv2d(a, b, 3, padding=1), nn.BatchNorm2d(b), nn.ReLU(True))
        for a, b in pairwise(widths)
    ]
    return nn.Sequential(*[layer for unit in units for layer in unit])


class UNet(nn.Module):
    """Four levels. With `resize`, it scales each upsampled map to the size of its skip."""

    def __init__(self, resize, layers):
        super().__init__()
        pairs = list(pairwise([2, 4, 8, 16, 32]))
        self.first, self.last = convolutions(3, 2, layers), nn.Conv2d(2, 3, 1)
        self.downs = nn.ModuleList(convolutions(a, b, layers) for a, b in pairs)
        self.ups = nn.ModuleList(Up(b, a, resize, layers) for a, b in reversed(pairs))

    def forward(self, x):
        x, skips = self.first(x), []
        for down in self.downs:
            skips.append(x)
            x = down(F.max_pool2d(x, 2))
        for up in self.ups:
            x = up(x, skips.pop())
        return self.last(x)


class Up(nn.Module):
    def __init__(self, wide, narrow, resize, layers):
        super().__init__()
        self.grow, self.resize = nn.ConvTranspose2d(wide, narrow, 2, stride=2), resize
        self.mix = convolutions(2 * narrow, narrow, layers)

    def forward(self, x, skip):
        x = self.grow(x)
        if self.resize and x.shape[2:] != skip.shape[2:]:
            x = F.interpolate(x, size=skip.shape[2:], mode="bilinear")
        return self.mix(torch.cat([skip, x], 1))


def unet(resize=False, layers=1):
    def make(b, h, w):
        return (torch.randn(b, 3, h, w),)

    return Case(UNet(resize, layers).eval(), ("b, 3, h, w",), {"b": 2, "h": 64, "w": 96}, make)


def resizing_unet(layers=1):
    return unet(True, layers)


def conditional_unet(layers=1):
    from diffusers import UNet2DConditionModel

    network = UNet2DConditionModel(
        block_out_channels=(8, 8, 16, 16),
        norm_num_groups=4,
        cross_attention_dim=8,
        attention_head_dim=2,
        layers_per_block=layers,
    )

    def make(b, h, w, s):
        return torch.randn(b, 4, h, w), torch.tensor(10), torch.randn(b, s, 8)

    example = {"b": 2, "h": 32, "w": 40, "s": 7}
    return Case(network.eval(), ("b, 4, h, w", None, "b, s, 8"), example, make)


WHOLE_MODELS = {
    make.__name__: make
    for make in (unet, resizing_unet, swin, conditional_unet, bert, gpt2, t5, wav2vec2)
}
