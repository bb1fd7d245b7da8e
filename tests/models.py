"""Eight public architectures at full depth, narrow and with random weights. Nothing is fetched."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import transformers as hf

NARROW = {"hidden_size": 64, "num_attention_heads": 4, "intermediate_size": 128}
VOCABULARY = 128


class FirstOutput(torch.nn.Module):
    """A transformers model that takes its inputs by position and returns one tensor."""

    def __init__(self, network, *names, **options):
        super().__init__()
        self.network, self.names, self.options = network.eval(), names, options
        self.requires_grad_(False)

    def forward(self, *inputs):
        return self.network(**dict(zip(self.names, inputs, strict=True)), **self.options)[0]


class Case(NamedTuple):
    module: torch.nn.Module
    shapes: tuple[str, ...]
    example: dict[str, int]
    inputs: Callable[..., tuple[torch.Tensor, ...]]


def tokens(*shape):
    return torch.randint(3, VOCABULARY, shape)


def padded_tokens(b, s):
    return tokens(b, s), (torch.arange(s) < torch.randint(1, s + 1, (b, 1))).long()


def language(network, **options):
    module = FirstOutput(network, "input_ids", "attention_mask", **options)
    return Case(module, ("b, s", "b, s"), {"b": 3, "s": 37}, padded_tokens)


def images(network, h=224, w=256, **options):
    module, example = FirstOutput(network, "pixel_values", **options), {"b": 3, "h": h, "w": w}
    return Case(module, ("b, 3, h, w",), example, lambda b, h, w: (torch.randn(b, 3, h, w),))


def bert(layers=12):
    config = hf.BertConfig(vocab_size=VOCABULARY, num_hidden_layers=layers, **NARROW)
    return language(hf.BertModel(config))


def gpt2(layers=12):
    config = hf.GPT2Config(
        vocab_size=VOCABULARY, n_embd=64, n_head=4, n_layer=layers, bos_token_id=0, eos_token_id=0
    )
    return language(hf.GPT2LMHeadModel(config), use_cache=False)


def llama(layers=32):
    config = hf.LlamaConfig(
        vocab_size=VOCABULARY, num_hidden_layers=layers, num_key_value_heads=2, **NARROW
    )
    return language(hf.LlamaForCausalLM(config), use_cache=False)


def t5(layers=6):
    config = hf.T5Config(
        vocab_size=VOCABULARY, d_model=64, d_kv=16, d_ff=128, num_heads=4, num_layers=layers
    )
    module = FirstOutput(hf.T5Model(config), "input_ids", "decoder_input_ids", use_cache=False)
    example = {"b": 3, "s": 37, "t": 23}
    return Case(module, ("b, s", "b, t"), example, lambda b, s, t: (tokens(b, s), tokens(b, t)))


def resnet():
    return images(hf.ResNetModel(hf.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32, 64, 128])))


def vit():
    return images(hf.ViTModel(hf.ViTConfig(**NARROW)), interpolate_pos_encoding=True)


def wav2vec2(layers=12):
    network = hf.Wav2Vec2Model(
        hf.Wav2Vec2Config(conv_dim=(16,) * 7, num_hidden_layers=layers, **NARROW)
    )
    module = FirstOutput(network, "input_values")
    return Case(module, ("b, n",), {"b": 3, "n": 4000}, lambda b, n: (torch.randn(b, n),))


def swin(depths=(2, 2, 6, 2)):
    config = hf.SwinConfig(embed_dim=12, num_heads=[1, 2, 3, 4], depths=list(depths))
    return images(hf.SwinModel(config), 448, 672)


CASES = {make.__name__: make for make in (bert, gpt2, llama, t5, resnet, vit, wav2vec2, swin)}
