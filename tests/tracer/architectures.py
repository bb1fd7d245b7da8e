"""Tiny models of many `transformers` architectures, with random weights. Nothing is fetched."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import transformers as hf

from tests.models import VOCABULARY, padded_tokens, tokens

# Each config takes those of these settings that it has.
TINY = {
    **dict.fromkeys(("hidden_size", "d_model", "n_embd", "dim", "emb_dim", "embedding_size"), 32),
    **dict.fromkeys(("intermediate_size", "d_ff", "ffn_dim", "hidden_dim", "d_inner"), 48),
    **dict.fromkeys(("encoder_ffn_dim", "decoder_ffn_dim", "moe_intermediate_size"), 48),
    **dict.fromkeys(("num_hidden_layers", "num_layers", "n_layer", "n_layers"), 2),
    **dict.fromkeys(("encoder_layers", "decoder_layers", "num_decoder_layers"), 1),
    **dict.fromkeys(("num_attention_heads", "num_heads", "n_head", "n_heads"), 4),
    **dict.fromkeys(("encoder_attention_heads", "decoder_attention_heads"), 4),
    **dict.fromkeys(("num_local_experts", "num_experts", "n_routed_experts"), 4),
    **dict.fromkeys(("pad_token_id", "bos_token_id", "decoder_start_token_id"), 0),
    **{"num_key_value_heads": 2, "num_experts_per_tok": 2, "head_dim": 8, "d_kv": 8, "d_head": 8},
    **{"vocab_size": VOCABULARY, "eos_token_id": 2, "rotary_dim": 4, "patch_size": 8},
    **{"image_size": 32, "conv_dim": (16,) * 7, "num_conv_pos_embeddings": 16},
}


class Form(NamedTuple):
    """A kind of input: its specs, a maker, and the sizes of the example and of later calls."""

    shapes: dict[str, str]
    make: Callable[..., tuple[torch.Tensor, ...]]
    sizes: list[tuple[int, ...]]


TEXT = Form(
    {"input_ids": "b, s", "attention_mask": "b, s"}, padded_tokens, [(3, 11), (1, 20), (2, 5)]
)
TWO_TEXTS = Form(
    TEXT.shapes | {"decoder_input_ids": "b, t"},
    lambda b, s, t: (*padded_tokens(b, s), tokens(b, t)),
    [(3, 11, 7), (1, 20, 4), (2, 5, 9)],
)
IMAGE = Form(
    {"pixel_values": "b, 3, h, w"},
    lambda b, h, w: (torch.randn(b, 3, h, w),),
    [(3, 64, 96), (1, 96, 64), (2, 128, 160)],
)
FIXED_IMAGE = IMAGE._replace(sizes=[(3, 32, 32), (1, 32, 32), (5, 32, 32)])
WAVE = Form(
    {"input_values": "b, n"}, lambda b, n: (torch.randn(b, n),), [(3, 4000), (1, 2500), (2, 6001)]
)
SPECTROGRAM = Form(
    {"input_features": "b, 80, 20", "decoder_input_ids": "b, t"},
    lambda b, t: (torch.randn(b, 80, 20), tokens(b, t)),
    [(3, 7), (1, 4), (2, 9)],
)
STAGES = {"hidden_sizes": [8, 16], "depths": [1, 1]}

# By model type: the form of its input, and the settings that `TINY` does not cover.
ARCHITECTURES = {
    **dict.fromkeys(("roberta", "albert", "electra", "deberta-v2", "mpnet"), (TEXT, {})),
    **dict.fromkeys(("gpt_neox", "gptj", "opt", "bloom", "falcon", "phi3"), (TEXT, {})),
    **dict.fromkeys(("mistral", "mixtral", "qwen3", "gemma2", "modernbert"), (TEXT, {})),
    **dict.fromkeys(("bart", "mt5"), (TWO_TEXTS, {})),
    **dict.fromkeys(("deit", "beit", "clip_vision_model"), (FIXED_IMAGE, {})),
    "dinov2": (IMAGE, {}),
    "convnext": (IMAGE, STAGES | {"num_stages": 2}),
    "regnet": (IMAGE, STAGES | {"groups_width": 4}),
    "mobilenet_v1": (IMAGE, {"depth_multiplier": 0.1}),
    **dict.fromkeys(("hubert", "wavlm", "data2vec-audio"), (WAVE, {})),
    "whisper": (SPECTROGRAM, {"max_source_positions": 10}),
}


def tiny_model(model_type, settings):
    defaults = hf.AutoConfig.for_model(model_type).to_dict()
    fitting = {
        name: value
        for name, value in TINY.items()
        if name in defaults and isinstance(defaults[name], (list, tuple)) == (type(value) is tuple)
    }
    return hf.AutoModel.from_config(
        hf.AutoConfig.for_model(model_type, **fitting | settings)
    ).eval()
