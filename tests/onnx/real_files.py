"""Published and exported models, against onnxruntime on both sides of each guard.

    python -m tests.onnx.real_files

It downloads two models, and exports the others to a folder that it keeps.
"""

import logging
import tempfile
import warnings
from pathlib import Path

import onnx

import symshape as ss
from tests.onnx.oracle import assert_agrees

FOLDER = Path(tempfile.gettempdir(), "symshape-onnx-files")
PUBLISHED = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
}
OURS = ("bert", "t5", "resizing_unet", "einops")
GIVEN = {"input_lengths": lambda point: point["phonemes"], "scales": lambda point: [0.6, 1, 0.8]}


def export_with_torchscript(name, path):
    import torch
    import transformers as hf

    from tests.models import FirstOutput
    from tests.paths.networks import unet

    sizes = {"hidden_sizes": [8, 16, 20, 32], "decoder_hidden_size": 16, "num_labels": 3}
    segformer = hf.SegformerForSemanticSegmentation(hf.SegformerConfig(**sizes))
    model = unet().module if name == "unet" else FirstOutput(segformer, "pixel_values")
    options = {"input_names": ["x"], "dynamic_axes": {"x": {0: "b", 2: "h", 3: "w"}}}
    torch.onnx.export(model, (torch.randn(2, 3, 64, 96),), path, dynamo=False, **options)


def export_with_ours(name, path):
    from symshape.exporting.api import first_attempt
    from symshape.exporting.shipping import ship
    from tests.exporting.subjects import SUBJECTS

    subject = SUBJECTS[name]()
    example = subject.make(*subject.sizes[0])
    ship(first_attempt(subject.model, *example, subject.shapes, ()), str(path), str)


def path_of(name):
    if name in PUBLISHED:
        from huggingface_hub import hf_hub_download

        return hf_hub_download(*PUBLISHED[name])
    FOLDER.mkdir(exist_ok=True)
    if not (path := FOLDER / f"{name}.onnx").exists():
        logging.disable(logging.WARNING)
        warnings.simplefilter("ignore")
        (export_with_ours if name in OURS else export_with_torchscript)(name, path)
    return path


NAMES = (*PUBLISHED, "unet", "segformer", *OURS)

if __name__ == "__main__":
    for name in NAMES:
        model = onnx.load(path_of(name))
        graph = ss.from_onnx(model)
        assert graph.exact or name == "t5", graph.notes  # it finds its buckets with a logarithm
        names = [name for name, symbol in graph.env.symbols.items() if symbol.hint is not None]
        points = ss.testing.boundary_sizes(graph.env, max_size=600)
        points += [
            {n: 1 + turn * (3 + 4 * at) % 70 for at, n in enumerate(names)} for turn in range(6)
        ]
        ran = assert_agrees(model, graph, points, GIVEN)
        print(f"{name}: agrees at {len(points)} sizes, of which {ran} run", flush=True)
