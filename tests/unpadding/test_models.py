"""Unmodified models equal the loop over their rows, and none falls back on it."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from symshape.unpadding import axes
from tests.models import tokens
from tests.tracer.architectures import ARCHITECTURES, tiny_model
from tests.unpadding.oracle import assert_packed

LENGTHS = (7, 12, 1, 7, 3)


def sentences(lengths=LENGTHS):
    return [tokens(n) for n in lengths]


@pytest.mark.parametrize("name", ["bert", "mpnet", "modernbert", "gpt2", "llama", "bloom"])
def test_language_models(name):
    model = tiny_model(name, {"local_attention": 8} if name == "modernbert" else {})
    assert assert_packed(model, sentences()).traces <= 3


def test_t5_with_both_stacks():
    def call(model, source, target):
        return model(source, decoder_input_ids=target)

    assert_packed(tiny_model("t5", {}), sentences(), sentences((4, 1, 6, 9, 3)), call=call)


def test_wav2vec2():
    model = tiny_model("wav2vec2", ARCHITECTURES["hubert"][1])
    assert_packed(model, [torch.randn(n) for n in (1500, 400, 2222, 1500)])


class NanoGPT(nn.Module):
    """With `slopes` it has ALiBi, and with `shifts` the relative positions of Transformer-XL."""

    def __init__(self, slopes=False, shifts=False):
        super().__init__()
        self.words, self.places = nn.Embedding(128, 16), nn.Parameter(torch.randn(32, 16))
        self.mix, self.norm, self.head = nn.Linear(16, 48), nn.LayerNorm(16), nn.Linear(16, 128)
        self.register_buffer("causal", torch.ones(32, 32).tril().view(1, 1, 32, 32))
        self.slopes, self.shifts = slopes, shifts

    def forward(self, ids):
        b, t = ids.size()
        x = self.words(ids) + self.places[:t]
        q, k, v = (y.view(b, t, 2, 8).transpose(1, 2) for y in self.mix(x).split(16, dim=2))
        scores = q @ k.transpose(-2, -1) / math.sqrt(8)
        if self.slopes:
            distance = torch.arange(t)[None] - torch.arange(t)[:, None]
            scores = scores + torch.tensor([0.5, 0.25])[:, None, None] * distance
        if self.shifts:
            relative = torch.einsum("bhid,jhd->bhij", q, self.places[:t].flip(0).view(t, 2, 8))
            scores = scores + F.pad(relative, (1, 0)).view(b, 2, t + 1, t)[:, :, 1:]
        scores = scores.masked_fill(self.causal[:, :, :t, :t] == 0, float("-inf"))
        y = (scores.softmax(-1) @ v).transpose(1, 2).contiguous().view(b, t, 16)
        y += x
        logits = self.head(self.norm(y))
        return logits, scores, F.cross_entropy(logits.view(-1, 128), ids.view(-1))


@pytest.mark.parametrize("options", [{}, {"slopes": True}, {"shifts": True}], ids=str)
def test_attention_by_hand(options):
    assert assert_packed(NanoGPT(**options), sentences()).traces <= 2


def test_a_cnn_on_images_of_different_sizes():
    model = nn.Sequential(
        *(nn.Conv2d(3, 4, 3, 2), nn.BatchNorm2d(4), nn.ReLU(True), nn.MaxPool2d(2)),
        nn.Conv2d(4, 4, 1),
    ).eval()
    images = [torch.randn(3, h, w) for h, w in [(9, 14), (20, 7), (9, 14), (5, 5)]]
    assert_packed(model, images, jagged=False)
    model.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2)])
    assert_packed(model, images, jagged=False)


@pytest.mark.parametrize("name", ["bert", "llama"])
def test_attention_in_one_call_as_on_a_gpu(name, monkeypatch):
    calls = []
    original = axes.attend_packed
    monkeypatch.setattr(axes, "PACKED_ON", {"cpu"})
    monkeypatch.setattr(axes, "attend_packed", lambda *a, **k: calls.append(a) or original(*a, **k))
    assert_packed(tiny_model(name, {}), sentences((7, 12, 2, 7)))
    assert [call[3] for call in calls] == [[7, 12, 2, 7]] * 2
